//! Writes a large file past the page cache, through `glommio` on a thread of its own.
//!
//! A snapshot is written once and seldom read. In the cache it would count against a container's
//! memory, and its write-back would hold up the syncs of the append-only file.
#![expect(clippy::disallowed_types, reason = "this is where files are")]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use glommio::io::{DmaFile, OpenOptions};
use glommio::{LocalExecutorBuilder, timer};

/// A multiple of any device's block.
pub(super) const CHUNK_LEN: usize = 1 << 20;
const QUEUE_LEN: usize = 2;
/// glommio can go to sleep with a task still runnable, so a timer is kept armed.
const TICK: Duration = Duration::from_millis(1);

pub(super) struct DirectWriter {
    chunks: mpsc::SyncSender<Vec<u8>>,
    thread: JoinHandle<io::Result<()>>,
}

impl DirectWriter {
    /// `None` where glommio cannot be used. `file` is empty, and open at `path`.
    pub(super) fn start(file: &File, path: &Path) -> Option<Self> {
        let file = file.try_clone().ok().filter(has_readable_device)?;
        let (path, (chunks, queue)) = (path.to_owned(), mpsc::sync_channel(QUEUE_LEN));
        let thread =
            thread::Builder::new().name("disk".into()).spawn(move || write(&file, path, queue));
        Some(Self { chunks, thread: thread.ok()? })
    }

    /// Takes [`CHUNK_LEN`] bytes. False once a write has failed.
    pub(super) fn push(&self, chunk: Vec<u8>) -> bool {
        self.chunks.send(chunk).is_ok()
    }

    pub(super) fn finish(self) -> io::Result<()> {
        drop(self.chunks);
        self.thread.join().expect("a panic ends the process")
    }
}

/// glommio panics if sysfs has the file's device and not the details of its queue.
fn has_readable_device(file: &File) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    let device = PathBuf::from(format!("/sys/dev/block/{}:0", libc::major(metadata.dev())));
    let is_readable = |name: &&str| fs::read(device.join("queue").join(name)).is_ok();
    match fs::canonicalize(&device) {
        Ok(_) => {
            device.join("slaves").is_dir()
                && ["write_cache", "max_segment_size"].iter().all(is_readable)
        }
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// Whatever the host or the file system refuses to take directly is written through `file`.
fn write(file: &File, path: PathBuf, chunks: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    let copy = async |direct: Option<&DmaFile>| {
        for (chunk, offset) in chunks.iter().zip((0..).step_by(CHUNK_LEN)) {
            let mut written = 0;
            if let Some(direct) = direct {
                let mut buffer = direct.alloc_dma_buffer(chunk.len());
                buffer.as_bytes_mut().copy_from_slice(&chunk);
                written = direct.write_at(buffer, offset).await.unwrap_or(0);
            }
            file.write_all_at(&chunk[written..], offset + written as u64)?;
        }
        Ok(())
    };
    let executor = match LocalExecutorBuilder::default().io_memory(2 * CHUNK_LEN).make() {
        Ok(executor) => executor,
        Err(error) => {
            log::info!("Writing {} without direct I/O: {error}", path.display());
            return super::jobs::block_on(copy(None));
        }
    };
    executor.run(async {
        let ticker = glommio::spawn_local(async {
            loop {
                timer::sleep(TICK).await;
            }
        });
        let direct = OpenOptions::new().read(true).write(true).dma_open(&path).await;
        let refused =
            |error: &_| log::info!("Writing {} without direct I/O: {error}", path.display());
        let direct = direct.inspect_err(refused).ok();
        let outcome = copy(direct.as_ref()).await;
        if let Some(direct) = direct {
            _ = direct.close().await;
        }
        ticker.cancel().await;
        outcome
    })
}
