//! Writes large files past the page cache, through one `glommio` executor that lasts as long as
//! the server.
//!
//! A snapshot is written once and seldom read. In the cache it would count against a container's
//! memory, and its write-back would hold up the syncs of the append-only file.
//!
//! glommio panics where it could fail: when it is short of descriptors or threads as it starts, and
//! when `statfs` or a read of sysfs fails as it opens a file. So it starts before there are clients,
//! and opens only the null device. For each write, that descriptor is pointed at the caller's file.
//! A panic that remains, such as at an error from `io_uring_enter`, stops this thread alone.
#![expect(clippy::disallowed_types, reason = "this is where files are")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{panic, thread};

use glommio::io::{DmaFile, OpenOptions};
use glommio::{LocalExecutorBuilder, timer};
use nix::errno::Errno;

use crate::base::threads;
use crate::storage::heap::Exemption;

/// A multiple of any device's block.
pub(super) const CHUNK_LEN: usize = 1 << 20;
const THREAD_NAME: &str = "disk";
const NULL_DEVICE: &str = "/dev/null";
/// glommio can go to sleep with a task still runnable, so a timer is kept armed.
const TICK: Duration = Duration::from_millis(1);
/// How often whoever waits for the thread looks whether it has panicked.
const WATCH_PERIOD: Duration = Duration::from_millis(50);

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
pub(super) struct DirectWriter(Sender<Request>);

struct Request {
    file: Arc<File>,
    offset: u64,
    chunk: Vec<u8>,
    reply: Sender<Written>,
}

/// A chunk that the writer has finished with.
pub(super) struct Written {
    pub offset: u64,
    pub chunk: Vec<u8>,
    /// How much of it is in the file. Writing the rest through the cache shows any real error.
    pub len: usize,
}

pub(super) struct Pending<T>(Receiver<T>);

impl DirectWriter {
    pub(super) fn start() -> io::Result<Self> {
        contain_panics();
        let ((requests, queue), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        threads::builder(THREAD_NAME, threads::PLAIN_STACK_BYTES)?.spawn(move || {
            if let Err(error) = serve(queue, || _ = report.send(Ok(()))) {
                _ = report.send(Err(error));
            }
        })?;
        Pending(outcome).wait()?.map(|()| Self(requests))
    }

    pub(super) fn is_usable(&self) -> bool {
        !HAS_PANICKED.load(Ordering::Relaxed)
    }

    /// `file` has `O_DIRECT` set, and `chunk` has [`CHUNK_LEN`] bytes.
    pub(super) fn write(&self, file: &Arc<File>, offset: u64, chunk: Vec<u8>) -> Pending<Written> {
        let (reply, written) = mpsc::channel();
        _ = self.0.send(Request { file: Arc::clone(file), offset, chunk, reply });
        Pending(written)
    }
}

impl<T> Pending<T> {
    pub(super) fn wait(self) -> io::Result<T> {
        loop {
            match self.0.recv_timeout(WATCH_PERIOD) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Timeout) if !HAS_PANICKED.load(Ordering::Relaxed) => {}
                Err(_) => return Err(io::Error::other("the thread for direct I/O has failed")),
            }
        }
    }
}

/// A panic ends the process once its hook returns, so on the writer's thread the hook never does.
/// That thread holds no lock and no data of the server's.
fn contain_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if thread::current().name() != Some(THREAD_NAME) {
            return report(info);
        }
        log::warn!("Direct I/O has stopped: {}", info.payload_as_str().unwrap_or("no cause given"));
        HAS_PANICKED.store(true, Ordering::Relaxed);
        loop {
            thread::park();
        }
    }));
}

fn serve(requests: Receiver<Request>, on_ready: impl FnOnce()) -> io::Result<()> {
    let null = File::open(NULL_DEVICE)?;
    // The rings' registered memory counts against `ulimit -l`, and these writes do not use it.
    let executor = LocalExecutorBuilder::default().io_memory(0).make()?;
    executor.run(async {
        let ticker = async {
            loop {
                timer::sleep(TICK).await;
            }
        };
        glommio::spawn_local(ticker).detach();
        let outlet = OpenOptions::new().write(true).dma_open(NULL_DEVICE).await?;
        on_ready();
        // It blocks here between writes, so the timer costs an idle server nothing.
        for Request { file, offset, chunk, reply } in requests {
            let len = write(&outlet, &file, offset, &chunk).await.unwrap_or(0);
            // Otherwise the file would keep its space after it has been deleted.
            _ = redirect(&outlet, &null);
            drop(file);
            _ = reply.send(Written { offset, chunk, len });
        }
        Ok(())
    })
}

async fn write(outlet: &DmaFile, file: &File, offset: u64, chunk: &[u8]) -> io::Result<usize> {
    redirect(outlet, file)?;
    let _exemption = Exemption::of(chunk.len());
    let mut buffer = outlet.alloc_dma_buffer(chunk.len());
    buffer.as_bytes_mut().copy_from_slice(chunk);
    Ok(outlet.write_at(buffer, offset).await?)
}

/// Makes the outlet's descriptor stand for `file`. It takes no free descriptor and no name.
#[expect(unsafe_code, reason = "glommio gives its descriptor only as a number")]
fn redirect(outlet: &DmaFile, file: &File) -> io::Result<()> {
    // SAFETY: both are open, and the outlet's stays open and stays its own.
    Errno::result(unsafe { libc::dup3(file.as_raw_fd(), outlet.as_raw_fd(), libc::O_CLOEXEC) })?;
    Ok(())
}

/// glommio counts a task's wakers in 16 bits, and its tasks here last as long as the server.
#[test]
fn one_executor_outlasts_any_number_of_writes() {
    // A host that refuses io_uring has no writer.
    let Ok(writer) = DirectWriter::start() else { return };
    let file = Arc::new(tempfile::tempfile().unwrap());
    for round in 0..40_000 {
        let written = writer.write(&file, round % 8 * 512, vec![1; 512]).wait().unwrap();
        assert_eq!(written.len, 512);
    }
    assert_eq!(file.metadata().unwrap().len(), 8 * 512);
}
