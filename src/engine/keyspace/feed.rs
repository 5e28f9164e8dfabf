//! The queue between the shards and the job that writes their snapshot.

use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

use atomic_waker::AtomicWaker;

use crate::base::sync::{AtomicBool, Gauge, Mutex, Ordering, lock};
use crate::base::{Millis, ShardId};
use crate::formats::rdb::{self, Usage, Version};
use crate::storage::heap::size_class;
use crate::storage::table::Entry;

/// Shards stop walking while this many bytes wait. They still add what writes are about to change.
const FULL: usize = 4 << 20;
/// Past this, writes displace keys only at a set pace. A disk that is faster than that pace keeps
/// the queue at this size. Behind a slower one it grows, and writes go on.
const PACED: usize = 16 << 20;
/// In bytes a second, unless all the data would then take longer than [`LONGEST_PACING`] seconds.
const LEAST_PACE: usize = 32 << 20;
const LONGEST_PACING: usize = 16;
/// How many grants writes may save up, or owe. Rounds that were already planned overdraw.
const CARRIED_GRANTS: isize = 6;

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
        weight: Weight,
    },
}

/// What a portion counts as until the job has finished with it.
#[derive(Debug, Clone, Copy)]
pub struct Weight {
    /// Towards the queue's limits.
    pub(super) queued: usize,
    /// The memory that only the snapshot needs.
    pub(super) held: usize,
}

impl Portion {
    pub fn key_count(&self) -> usize {
        if let Self::Encoded { keys, .. } = self { *keys } else { 1 }
    }

    pub fn weight(&self) -> Weight {
        match self {
            Self::Encoded { bytes, .. } => {
                let held = size_class(bytes.capacity());
                Weight { queued: held, held }
            }
            Self::Large { weight, .. } => *weight,
        }
    }
}

#[derive(Default)]
pub struct Feed {
    portions: Mutex<Vec<Portion>>,
    /// The weights of the portions here and those that the job has not finished with.
    queued: AtomicUsize,
    held: AtomicUsize,
    /// The most that this snapshot has held.
    peak: AtomicUsize,
    /// How many more bytes writes may displace while they are paced.
    allowance: AtomicIsize,
    /// The memory in use at the cut.
    data_bytes: AtomicUsize,
    /// How many keys the snapshot has, and how many of them its job has written.
    pub keys: Gauge,
    pub written_keys: Gauge,
    /// A bit for each shard that is walking.
    walking: [AtomicU64; ShardId::LIMIT / 64],
    holds_writes: AtomicBool,
    is_cancelled: AtomicBool,
    pub waker: AtomicWaker,
    /// Woken when writes begin to be paced.
    pub pacer: AtomicWaker,
}

impl Feed {
    /// Makes it ready for the next snapshot. A slow reader `holds_writes` back, or else is dropped.
    pub fn reset(&self, holds_writes: bool) {
        self.holds_writes.store(holds_writes, Ordering::Relaxed);
        self.is_cancelled.store(false, Ordering::Relaxed);
        self.peak.store(0, Ordering::Relaxed);
    }

    pub fn expect_keys(&self, keys: usize) {
        self.keys.set(keys as u64);
        self.written_keys.set(0);
    }

    /// At the cut.
    pub fn set_data_bytes(&self, bytes: usize) {
        self.data_bytes.store(bytes, Ordering::Relaxed);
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

    /// Whether a write may have to copy something first.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.is_any_walking() || self.queued() > 0
    }

    #[inline]
    pub fn wants_step_of(&self, shard: ShardId) -> bool {
        let (word, bit) = self.bit_of(shard);
        word.load(Ordering::Relaxed) & bit != 0 && self.queued() < FULL
    }

    #[inline]
    fn is_any_walking(&self) -> bool {
        self.walking.iter().any(|word| word.load(Ordering::Acquire) != 0)
    }

    #[inline]
    fn bit_of(&self, shard: ShardId) -> (&AtomicU64, u64) {
        (&self.walking[shard.index() / 64], 1 << (shard.index() % 64))
    }

    #[inline]
    pub fn paces_writes(&self) -> bool {
        self.queued() >= PACED && self.holds_writes.load(Ordering::Relaxed)
    }

    /// Whether writes must wait: for the next grant, or for the disk once all the data is queued.
    #[inline]
    pub fn is_overfull(&self) -> bool {
        self.paces_writes()
            && (self.allowance.load(Ordering::Relaxed) <= 0
                || self.queued() >= PACED + self.data_bytes.load(Ordering::Relaxed))
    }

    /// Lets paced writes displace what is due for `period`. A large debt is forgiven, so that no
    /// write waits for long.
    pub fn grant(&self, period: Millis) {
        let pace = LEAST_PACE.max(self.data_bytes.load(Ordering::Relaxed) / LONGEST_PACING);
        // A brief stall of the disk costs little memory, and a slow disk soon stops slowing writes.
        let pace = pace + self.queued().saturating_sub(PACED) / 2;
        let due = (pace / 1000 * period.0 as usize) as isize;
        let add = |left: isize| (left + due).clamp(-CARRIED_GRANTS * due, CARRIED_GRANTS * due);
        self.allowance.update(Ordering::Relaxed, Ordering::Relaxed, add);
    }

    /// The memory that only the snapshot needs.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    pub fn peak_bytes(&self) -> usize {
        self.peak.load(Ordering::Relaxed)
    }

    #[inline]
    fn queued(&self) -> usize {
        self.queued.load(Ordering::Relaxed)
    }

    /// About how much of the queue is there only because writes displaced it.
    pub fn displaced(&self) -> usize {
        self.queued().saturating_sub(FULL)
    }

    /// The portions so far, or `None` once the last has been taken.
    pub fn take(&self) -> Option<Vec<Portion>> {
        let is_over = !self.is_any_walking();
        Some(std::mem::take(&mut *lock(&self.portions))).filter(|all| !(is_over && all.is_empty()))
    }

    /// The job has finished with a portion. If this returns true, the cores must be woken.
    pub fn release(&self, Weight { queued, held }: Weight) -> bool {
        self.held.fetch_sub(held, Ordering::Relaxed);
        let before = self.queued.fetch_sub(queued, Ordering::Relaxed);
        before >= FULL && before - queued < FULL
    }

    pub(super) fn push(&self, portion: Portion) {
        let Weight { queued, held } = portion.weight();
        self.peak.fetch_max(self.held.fetch_add(held, Ordering::Relaxed) + held, Ordering::Relaxed);
        if self.queued.fetch_add(queued, Ordering::Relaxed) + queued >= PACED {
            self.allowance.fetch_sub(queued as isize, Ordering::Relaxed);
            self.pacer.wake();
        }
        lock(&self.portions).push(portion);
        self.waker.wake();
    }

    pub(super) fn set_walking(&self, shard: ShardId, is_walking: bool) {
        let (word, bit) = self.bit_of(shard);
        match is_walking {
            true => word.fetch_or(bit, Ordering::Release),
            false => word.fetch_and(!bit, Ordering::Release),
        };
        self.waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PORTION: usize = 128 << 10;
    const PERIOD: Millis = Millis(5);

    /// Writers that never rest, for one second. Says how large the queue got.
    fn peak_behind_disk(bytes_a_second: usize, data_bytes: usize) -> usize {
        let (feed, mut peak) = (Feed::default(), 0);
        feed.reset(true);
        feed.set_data_bytes(data_bytes);
        for _ in 0..1000 / PERIOD.0 {
            while !feed.is_overfull() {
                let bytes = Vec::with_capacity(PORTION);
                feed.push(Portion::Encoded { bytes, keys: 1, version: Version::default() });
                feed.take();
            }
            peak = peak.max(feed.held_bytes());
            let queued = feed.queued().min(bytes_a_second / 1000 * PERIOD.0 as usize);
            feed.release(Weight { queued, held: queued });
            feed.grant(PERIOD);
        }
        peak >> 20
    }

    #[test]
    fn the_queue_stays_small_while_the_disk_keeps_up() {
        assert!((16..=18).contains(&peak_behind_disk(50 << 20, 500 << 20)));
    }

    #[test]
    fn behind_a_stuck_disk_writes_go_on_at_their_pace_up_to_the_size_of_the_data() {
        assert!((55..70).contains(&peak_behind_disk(0, 500 << 20)));
        assert!((330..380).contains(&peak_behind_disk(0, 4 << 30)));
        assert_eq!(peak_behind_disk(0, 20 << 20), 36);
    }
}
