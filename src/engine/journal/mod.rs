//! The serial history of writes, on its way to the append-only file and to replicas.
//!
//! Only the commit stage appends writes, so they are in log order. Whatever must happen at an exact
//! point of the history, such as a change of file or of role, goes through that stage as a [`Mark`].

mod aof_buffer;
mod appender;
mod backlog;
mod batch;
mod history;
mod release;
mod replica;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;

use self::aof_buffer::AofBuffer;
pub use self::aof_buffer::{NextFile, Offsets};
pub use self::appender::AofFault;
use self::appender::Appender;
pub use self::batch::{Batch, Reach, Record};
pub use self::history::{History, Position, Relay, random_id};
pub use self::release::Awaited;
use self::release::Release;
pub use self::replica::{Introduction, Phase, Replica};
use crate::base::UnixMillis;
use crate::base::sync::{AtomicU64, Mutex, MutexGuard, Ordering, lock};

/// Runs in the commit stage, after the writes of its command and before any later ones.
pub struct Mark(pub Box<dyn FnOnce(&Journal) + Send + Sync>);

impl std::fmt::Debug for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Mark")
    }
}

pub struct Journal {
    buffers: Mutex<Buffers>,
    appender: Appender,
    pub release: Release,
    /// A copy of the file's end, for cores to compare with what has been released.
    appended: AtomicU64,
    /// Replicas within `min-replicas-max-lag`, for routers to read in every round.
    good_replicas: AtomicUsize,
    buffered_bytes: AtomicUsize,
}

/// What the file and the replicas are fed from. Its lock is never held across I/O.
pub struct Buffers {
    aof: AofBuffer,
    pub history: History,
    /// It has the writes of all rounds before this position of the log.
    position: u64,
    is_ended: bool,
}

/// The buffers under their lock, whose release brings [`Journal::buffered_bytes`] up to date.
pub struct LockedBuffers<'a> {
    buffers: MutexGuard<'a, Buffers>,
    buffered_bytes: &'a AtomicUsize,
}

impl Journal {
    pub fn new(history: History) -> Self {
        Self {
            buffers: Mutex::new(Buffers {
                aof: AofBuffer::default(),
                history,
                position: 0,
                is_ended: false,
            }),
            appender: Appender::default(),
            release: Release::default(),
            appended: AtomicU64::new(0),
            good_replicas: AtomicUsize::new(0),
            buffered_bytes: AtomicUsize::new(0),
        }
    }

    pub fn lock(&self) -> LockedBuffers<'_> {
        LockedBuffers { buffers: lock(&self.buffers), buffered_bytes: &self.buffered_bytes }
    }

    /// Lets the commit stage add to the history, which then has all rounds before `position`. Says
    /// where it ends.
    pub fn extend(&self, position: u64, add: impl FnOnce(&mut Buffers)) -> Offsets {
        let mut buffers = self.lock();
        if buffers.is_ended {
            return Offsets { aof: u64::MAX, ..buffers.offsets() };
        }
        let before = buffers.aof.end;
        add(&mut buffers);
        buffers.history.trim();
        buffers.position = position;
        let end = buffers.offsets();
        if end.aof == self.release.offset() {
            self.release.advance(end.aof, position);
        } else if end.aof > before {
            self.appended.store(end.aof, Ordering::Release);
            drop(buffers);
            self.writer().wake();
        }
        end
    }

    /// The offset that the file must reach before a reply may reflect all that has been committed.
    #[inline]
    pub fn unreleased_end(&self) -> Option<u64> {
        Some(self.appended.load(Ordering::Acquire)).filter(|end| *end > self.release.offset())
    }

    /// For a server that stops in the middle of a command: nothing more is taken, or acknowledged.
    pub fn end(&self) {
        let mut buffers = self.lock();
        buffers.is_ended = true;
        self.appended.store(u64::MAX, Ordering::Release);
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
        let Buffers { aof, history, .. } = &*self.buffers;
        let overdue = history.backlog_bytes().saturating_sub(history.backlog_size as usize);
        let bytes = aof.memory_usage() + overdue;
        // Storing the same number again would still take its cache line from every other core.
        if self.buffered_bytes.load(Ordering::Relaxed) != bytes {
            self.buffered_bytes.store(bytes, Ordering::Relaxed);
        }
    }
}

impl Buffers {
    #[inline]
    pub fn append(&mut self, batch: &Batch) {
        self.aof.append(batch);
        self.history.append(batch);
    }

    /// Notes the time in the file ahead of the next write, if it is in a new second.
    pub fn stamp(&mut self, now: UnixMillis) {
        self.aof.stamp(now);
    }

    pub fn aof_bytes(&self) -> usize {
        self.aof.memory_usage()
    }

    pub fn offsets(&self) -> Offsets {
        Offsets { aof: self.aof.end, stream: self.history.offset() }
    }
}
