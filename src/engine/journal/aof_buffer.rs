//! What has been committed for the append-only file, and not yet taken by its writer.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_channel::oneshot;

use super::batch::{Batch, Sequencer};
use crate::base::UnixMillis;
use crate::base::disk::AppendFile;

/// A point in the history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Offsets {
    /// Bytes given to any append-only file since the server started.
    pub aof: u64,
    /// The replication offset.
    pub stream: u64,
}

/// A file to go on in.
pub struct NextFile {
    pub path: PathBuf,
    pub file: Arc<dyn AppendFile>,
    pub len: u64,
    /// The manifest has it.
    pub is_listed: bool,
}

/// What becomes of the open file at some point of the history. The commit stage only notes it.
pub(super) enum Change {
    Switch(NextFile, oneshot::Sender<io::Result<()>>),
    Close,
    Abandon,
    GiveUp,
}

/// The bytes before a change, and where they end.
pub(super) type Sealed = (Vec<u8>, Offsets, Change);

#[derive(Default)]
pub(super) struct AofBuffer {
    /// Whether new writes are for a file. The writer may not have closed the last one yet.
    pub is_open: bool,
    /// Oldest first. `bytes` follow them.
    pub sealed: VecDeque<Sealed>,
    pub bytes: Vec<u8>,
    /// See [`Offsets::aof`].
    pub end: u64,
    sequencer: Sequencer,
    stamped_second: i64,
    /// Of the buffer that it changes places with at each write.
    pub twin_capacity: usize,
}

impl AofBuffer {
    #[inline]
    pub fn append(&mut self, batch: &Batch) {
        if self.is_open {
            let before = self.bytes.len();
            self.sequencer.write(batch.for_file(), |more| self.bytes.extend_from_slice(more));
            self.end += (self.bytes.len() - before) as u64;
        }
    }

    pub fn memory_usage(&self) -> usize {
        let sealed = self.sealed.iter().map(|(bytes, ..)| bytes.capacity());
        self.bytes.capacity() + self.twin_capacity + sealed.sum::<usize>()
    }

    pub fn stamp(&mut self, now: UnixMillis) {
        if self.is_open && now.0 / 1000 > self.stamped_second {
            self.stamped_second = now.0 / 1000;
            let line = format!("#TS:{}\r\n", self.stamped_second);
            self.bytes.extend_from_slice(line.as_bytes());
            self.end += line.len() as u64;
        }
    }

    /// What follows makes no use of what came before, so it suits the old file and a new one alike.
    pub fn seal(&mut self, end: Offsets, change: Change) {
        (self.is_open, self.sequencer, self.stamped_second) =
            (matches!(change, Change::Switch(..)), Sequencer::default(), 0);
        self.sealed.push_back((std::mem::take(&mut self.bytes), end, change));
    }
}
