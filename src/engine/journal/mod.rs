//! The serial history of writes, on its way to the append-only file and to replicas.
//!
//! Only the commit stage appends writes, so they are in log order. Whatever must happen at an exact
//! point of the history, such as a change of file or of role, goes through that stage as a [`Mark`].

mod appender;
mod backlog;
mod history;
mod replica;
mod sequencer;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;

pub use self::appender::AofFault;
use self::appender::{AofBuffer, Appender};
pub use self::history::{History, Position, Relay, random_id};
pub use self::replica::{Introduction, Phase, Replica};
pub use self::sequencer::{Reach, Record};
use crate::base::UnixMillis;
use crate::base::sync::{Mutex, MutexGuard, Ordering, lock};

/// Runs in the commit stage, after the writes of its command and before any later ones.
pub struct Mark(pub Box<dyn FnOnce(&Journal) + Send + Sync>);

impl std::fmt::Debug for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Mark")
    }
}

/// A point in the history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Offsets {
    /// Bytes given to any append-only file since the server started.
    pub aof: u64,
    /// The replication offset.
    pub stream: u64,
}

pub struct Journal {
    buffers: Mutex<Buffers>,
    appender: Appender,
    /// Replicas within `min-replicas-max-lag`, for routers to read in every round.
    good_replicas: AtomicUsize,
    buffered_bytes: AtomicUsize,
}

/// What the file and the replicas are fed from. Its lock is never held across I/O.
pub struct Buffers {
    aof: AofBuffer,
    pub history: History,
}

/// The buffers under their lock, whose release brings [`Journal::buffered_bytes`] up to date.
pub struct LockedBuffers<'a> {
    buffers: MutexGuard<'a, Buffers>,
    buffered_bytes: &'a AtomicUsize,
}

impl Journal {
    pub fn new(history: History) -> Self {
        Self {
            buffers: Mutex::new(Buffers { aof: AofBuffer::default(), history }),
            appender: Appender::default(),
            good_replicas: AtomicUsize::new(0),
            buffered_bytes: AtomicUsize::new(0),
        }
    }

    pub fn lock(&self) -> LockedBuffers<'_> {
        LockedBuffers { buffers: lock(&self.buffers), buffered_bytes: &self.buffered_bytes }
    }

    /// Lets the commit stage add to the history, and says where that then ends.
    pub fn extend(&self, add: impl FnOnce(&mut Buffers)) -> Offsets {
        let buffers = &mut *self.lock();
        add(buffers);
        self.appender.appended.store(buffers.aof.end, Ordering::Release);
        buffers.history.trim();
        buffers.offsets()
    }

    /// Memory that waits for the disk or for slow replicas.
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn good_replicas(&self) -> usize {
        self.good_replicas.load(Ordering::Relaxed)
    }

    pub fn set_good_replicas(&self, count: usize) {
        self.good_replicas.store(count, Ordering::Relaxed);
    }
}

impl Deref for LockedBuffers<'_> {
    type Target = Buffers;

    fn deref(&self) -> &Buffers {
        &self.buffers
    }
}

impl DerefMut for LockedBuffers<'_> {
    fn deref_mut(&mut self) -> &mut Buffers {
        &mut self.buffers
    }
}

impl Drop for LockedBuffers<'_> {
    #[inline]
    fn drop(&mut self) {
        let Buffers { aof, history } = &*self.buffers;
        let overdue = history.backlog_bytes().saturating_sub(history.backlog_size as usize);
        let bytes = aof.memory_usage() + overdue;
        // Storing the same number again would still take its cache line from every other core.
        if self.buffered_bytes.load(Ordering::Relaxed) != bytes {
            self.buffered_bytes.store(bytes, Ordering::Relaxed);
        }
    }
}

impl Buffers {
    /// The records of one command, which must be applied all or none.
    #[inline]
    pub fn append(&mut self, records: &[Record]) {
        self.aof.append(records);
        self.history.append(records);
    }

    /// Notes the time in the file ahead of the next write, if it is in a new second.
    pub fn stamp(&mut self, now: UnixMillis) {
        self.aof.stamp(now);
    }

    pub fn offsets(&self) -> Offsets {
        Offsets { aof: self.aof.end, stream: self.history.offset() }
    }
}
