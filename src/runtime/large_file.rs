//! A file that is written once from front to back, past the page cache where that is possible.
#![expect(clippy::disallowed_types, reason = "this is where files are")]

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::direct::{CHUNK_LEN, DirectWriter, Written};
use crate::base::disk::BulkFile;
use crate::base::sync::{Mutex, lock};
use crate::storage::heap::Exemption;

/// How many chunks the direct writer may have while the next is filled.
const CHUNKS_IN_FLIGHT: usize = 2;
/// What has gone into the cache is sent on to the disk whenever it has grown by this much, so that
/// dirty pages neither fill memory nor hold up the append-only file's next sync.
const WRITE_BACK_STRIDE: u64 = 4 << 20;

/// The paths of the large files that are being written.
#[derive(Default, Clone)]
pub(super) struct Unfinished(Arc<Mutex<Vec<PathBuf>>>);

impl Unfinished {
    /// For a process that is about to exit. The list stays locked, so that no job goes on to treat
    /// one of the files as finished.
    pub(super) fn remove_all(&self) {
        let paths = lock(&self.0);
        paths.iter().for_each(|path| _ = fs::remove_file(path));
        std::mem::forget(paths);
    }
}

pub(super) struct LargeFile {
    file: Arc<File>,
    path: PathBuf,
    unfinished: Unfinished,
    /// `Some` for as long as the file has `O_DIRECT` set.
    direct: Option<DirectWriter>,
    in_flight: VecDeque<mpsc::Receiver<Written>>,
    syncs_as_it_grows: bool,
    /// How much has been handed on, and the bytes after that.
    len: u64,
    chunk: Vec<u8>,
    /// Keeps `chunk` and the chunks in flight from counting against `maxmemory`.
    exemption: Exemption,
}

impl LargeFile {
    pub(super) fn create(
        path: &Path,
        direct: Option<DirectWriter>,
        unfinished: &Unfinished,
    ) -> io::Result<Self> {
        let mut paths = lock(&unfinished.0);
        let file = Arc::new(File::create_new(path)?);
        paths.push(path.into());
        Ok(Self {
            direct: direct.filter(|_| fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).is_ok()),
            file,
            path: path.into(),
            unfinished: unfinished.clone(),
            in_flight: VecDeque::new(),
            syncs_as_it_grows: true,
            len: 0,
            exemption: Exemption::of(CHUNK_LEN),
            chunk: Vec::with_capacity(CHUNK_LEN),
        })
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        let spare = match self.in_flight.len() {
            CHUNKS_IN_FLIGHT.. => self.collect_oldest()?,
            _ => Vec::new(),
        };
        let offset = self.len;
        self.len += CHUNK_LEN as u64;
        if let Some(direct) = &self.direct {
            let chunk = std::mem::replace(&mut self.chunk, spare);
            self.in_flight.push_back(direct.write(&self.file, offset, chunk));
        } else {
            self.file.write_all_at(&self.chunk, offset)?;
            if self.syncs_as_it_grows && self.len.is_multiple_of(WRITE_BACK_STRIDE) {
                write_back(&self.file)?;
            }
        }
        self.chunk.clear();
        self.exemption.set((1 + self.in_flight.len()) * CHUNK_LEN);
        self.chunk.reserve_exact(CHUNK_LEN);
        Ok(())
    }

    /// Waits for a direct write, completes it if it fell short, and gives its buffer back.
    fn collect_oldest(&mut self) -> io::Result<Vec<u8>> {
        let Some(pending) = self.in_flight.pop_front() else { return Ok(Vec::new()) };
        let Written { offset, chunk, len } = pending.recv().map_err(io::Error::other)?;
        if len < chunk.len() {
            self.use_cache()?;
            self.file.write_all_at(&chunk[len..], offset + len as u64)?;
        }
        Ok(chunk)
    }

    fn use_cache(&mut self) -> io::Result<()> {
        if self.direct.take().is_some() {
            fcntl(&self.file, FcntlArg::F_SETFL(OFlag::empty()))?;
        }
        Ok(())
    }
}

impl BulkFile for LargeFile {
    fn sync_only_at_end(&mut self) {
        self.syncs_as_it_grows = false;
    }

    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(filling) = bytes.split_off(..CHUNK_LEN - self.chunk.len()) {
            self.chunk.extend_from_slice(filling);
            self.write_chunk()?;
        }
        self.chunk.extend_from_slice(bytes);
        Ok(())
    }

    /// The two ends are not whole blocks, so they go through the cache.
    fn finish(mut self: Box<Self>, header: &[u8]) -> io::Result<()> {
        while !self.in_flight.is_empty() {
            self.collect_oldest()?;
        }
        self.use_cache()?;
        self.file.write_all_at(&self.chunk, self.len)?;
        self.file.write_all_at(header, 0)?;
        self.file.sync_all()
    }
}

/// Waits for the writes in flight, so that none outlasts the file.
impl Drop for LargeFile {
    fn drop(&mut self) {
        self.in_flight.drain(..).for_each(|pending| _ = pending.recv());
        lock(&self.unfinished.0).retain(|path| *path != self.path);
    }
}

/// Waits for the write-back that the last call started, and starts that of the pages dirtied since.
#[expect(unsafe_code, reason = "neither std nor nix has this call")]
fn write_back(file: &File) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: it touches none of this process's memory.
    match Errno::result(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) }) {
        Ok(_) => Ok(()),
        // Some sandboxes lack it.
        Err(Errno::ENOSYS | Errno::EPERM) => file.sync_data(),
        // The kernel reports a failed write-back once, so the last sync would not.
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create(path: &Path) -> io::Result<LargeFile> {
        LargeFile::create(path, None, &Unfinished::default())
    }

    #[test]
    fn a_name_that_is_taken_is_refused() {
        let taken = tempfile::NamedTempFile::new().unwrap();
        fs::write(&taken, "another server's").unwrap();
        let refusal = create(taken.path()).err().map(|error| error.kind());
        assert_eq!(refusal, Some(io::ErrorKind::AlreadyExists));
        assert_eq!(fs::read(&taken).unwrap(), b"another server's");
    }

    /// The null device takes writes and refuses a write-back, which shows when one is asked for.
    #[test]
    fn a_stride_is_written_back_as_it_fills_unless_that_is_turned_off() {
        for syncs_as_it_grows in [true, false] {
            let dir = tempfile::tempdir().unwrap();
            let mut file = create(&dir.path().join("file")).unwrap();
            file.file = Arc::new(File::options().write(true).open("/dev/null").unwrap());
            if !syncs_as_it_grows {
                file.sync_only_at_end();
            }
            file.write(&vec![0; WRITE_BACK_STRIDE as usize - 1]).unwrap();
            assert_eq!(file.write(&[0]).is_err(), syncs_as_it_grows);
        }
    }
}
