//! The queue between the shards and the job that writes their snapshot.

use std::sync::atomic::AtomicUsize;

use atomic_waker::AtomicWaker;

use crate::base::ShardId;
use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};
use crate::rdb::{self, Usage, Version};
use crate::table::Entry;

/// Shards stop walking while this many bytes wait. They still add what writes are about to change.
const FULL: usize = 4 << 20;
/// Past this a disk is too slow for the rate of writes, and holding them back bounds the memory.
const OVERFULL: usize = 16 << 20;
/// A value of this size is left for the job to encode. It also counts as this size, since it shares
/// its memory with the keyspace.
pub(super) const LARGE: usize = 64 * 1024;

/// How a snapshot's keys are written.
#[derive(Debug, Clone, Copy)]
pub struct Recipe {
    pub as_commands: bool,
    pub options: rdb::Options,
    /// What an eviction policy knows of each key is recorded.
    pub keeps_usage: bool,
}

#[derive(Debug)]
pub enum Portion {
    /// Keys, after a record that selects their database.
    Encoded {
        bytes: Vec<u8>,
        keys: usize,
        version: Version,
    },
    Large {
        db: usize,
        entry: Entry,
        usage: Option<Usage>,
    },
}

impl Portion {
    pub fn weight(&self) -> usize {
        if let Self::Encoded { bytes, .. } = self { bytes.capacity() } else { LARGE }
    }
}

pub struct Feed {
    portions: Mutex<Vec<Portion>>,
    /// Of the portions here and those that the job has not finished with.
    weight: AtomicUsize,
    /// By shard.
    is_walking: Box<[AtomicBool]>,
    holds_writes: AtomicBool,
    is_cancelled: AtomicBool,
    pub waker: AtomicWaker,
}

impl Feed {
    pub fn new(shards: usize) -> Self {
        Self {
            portions: Mutex::default(),
            weight: AtomicUsize::new(0),
            is_walking: (0..shards).map(|_| AtomicBool::new(false)).collect(),
            holds_writes: AtomicBool::new(false),
            is_cancelled: AtomicBool::new(false),
            waker: AtomicWaker::new(),
        }
    }

    /// Makes it ready for the next snapshot. A slow reader `holds_writes` back, or else is dropped.
    pub fn reset(&self, holds_writes: bool) {
        self.holds_writes.store(holds_writes, Ordering::Relaxed);
        self.is_cancelled.store(false, Ordering::Relaxed);
    }

    /// The shards finish their walks all the same, since every key must end up marked.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.waker.wake();
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn wants_step_of(&self, shard: ShardId) -> bool {
        self.is_walking[shard.index()].load(Ordering::Relaxed) && self.weight() < FULL
    }

    #[inline]
    pub fn is_overfull(&self) -> bool {
        self.weight() >= OVERFULL && self.holds_writes.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.weight.load(Ordering::Relaxed)
    }

    /// About how much of the weight is there only because writes displaced it.
    pub fn displaced(&self) -> usize {
        self.weight().saturating_sub(FULL)
    }

    /// The portions so far, or `None` once the last has been taken.
    pub fn take(&self) -> Option<Vec<Portion>> {
        let is_over = !self.is_walking.iter().any(|shard| shard.load(Ordering::Acquire));
        Some(std::mem::take(&mut *lock(&self.portions))).filter(|all| !(is_over && all.is_empty()))
    }

    /// The job has finished with a portion. If this returns true, the cores must be woken.
    pub fn release(&self, weight: usize) -> bool {
        let before = self.weight.fetch_sub(weight, Ordering::Relaxed);
        before >= FULL && before - weight < FULL
    }

    pub(super) fn push(&self, portion: Portion) {
        self.weight.fetch_add(portion.weight(), Ordering::Relaxed);
        lock(&self.portions).push(portion);
        self.waker.wake();
    }

    pub(super) fn set_walking(&self, shard: ShardId, is_walking: bool) {
        self.is_walking[shard.index()].store(is_walking, Ordering::Release);
        self.waker.wake();
    }
}
