//! The thread that writes large files past the page cache, while a job fills the next chunk.
//!
//! A snapshot is written once and seldom read. In the cache it would count against a container's
//! memory, and its write-back would hold up the syncs of the append-only file.
#![expect(clippy::disallowed_types, reason = "this is where files are")]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::base::threads;
use crate::storage::heap::{self, Exemption};

/// A multiple of any device's block.
pub(super) const CHUNK_LEN: usize = 1 << 20;
/// `O_DIRECT` refuses memory that is not aligned to the device's block.
const ALIGNMENT: usize = 4096;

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
    /// How many bytes reached the file. Writing the rest through the cache shows any real error.
    pub len: usize,
}

impl DirectWriter {
    pub(super) fn start() -> io::Result<Self> {
        let (requests, queue) = mpsc::channel();
        threads::builder("disk", threads::PLAIN_STACK_BYTES)?.spawn(move || {
            for Request { file, offset, chunk, reply } in queue {
                let len = write_aligned(&file, offset, &chunk).unwrap_or(0);
                // Otherwise the file could keep its space after the job has deleted it.
                drop(file);
                _ = reply.send(Written { offset, chunk, len });
            }
        })?;
        Ok(Self(requests))
    }

    /// `file` has `O_DIRECT` set, and `chunk` has [`CHUNK_LEN`] bytes.
    pub(super) fn write(&self, file: &Arc<File>, offset: u64, chunk: Vec<u8>) -> Receiver<Written> {
        let (reply, written) = mpsc::channel();
        _ = self.0.send(Request { file: Arc::clone(file), offset, chunk, reply });
        written
    }
}

fn write_aligned(file: &File, offset: u64, chunk: &[u8]) -> io::Result<usize> {
    let _exemption = Exemption::of(heap::size_class(ALIGNMENT + chunk.len()));
    let mut buffer = Vec::<u8>::with_capacity(ALIGNMENT + chunk.len());
    let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    buffer.resize(padding, 0);
    buffer.extend_from_slice(chunk);
    file.write_at(&buffer[padding..], offset)
}

/// A refused write would only show as a slower save, since the cache then takes over.
#[test]
fn the_kernel_takes_a_whole_chunk() {
    use nix::fcntl::{FcntlArg, OFlag, fcntl};

    let file = Arc::new(tempfile::tempfile().unwrap());
    // Not every file system has direct I/O.
    _ = fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT));
    let written = DirectWriter::start().unwrap().write(&file, 4096, vec![1; CHUNK_LEN]);
    assert_eq!(written.recv().unwrap().len, CHUNK_LEN);
    assert_eq!(file.metadata().unwrap().len(), 4096 + CHUNK_LEN as u64);
}
