//! How far the append-only file has come, for the cores whose replies wait for it.
//!
//! Invariant: no core sleeps through the release that it waits for. It asks to be woken, fences and
//! then looks; the writer releases, fences and then looks at who has asked.

use crate::base::fault::{Fault, injected};
use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::base::{ShardId, ShardSet};

/// Reaching either lets something go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Awaited {
    pub offset: u64,
    pub position: u64,
}

impl Awaited {
    pub const NOTHING: Self = Self { offset: u64::MAX, position: u64::MAX };
}

#[repr(align(128))]
pub struct Release {
    /// In bytes given to any file. Replies that reflect no more than this may leave.
    offset: AtomicU64,
    /// The writes of all rounds before this position of the log have been released.
    position: AtomicU64,
    sleepers: [AtomicU64; ShardId::LIMIT / 64],
}

impl Default for Release {
    fn default() -> Self {
        let zero = || AtomicU64::new(0);
        Self { offset: zero(), position: zero(), sleepers: std::array::from_fn(|_| zero()) }
    }
}

impl Release {
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset.load(Ordering::Acquire)
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Acquire)
    }

    /// Has `core` woken at the next release, unless `awaited` has been reached. Says whether it has.
    pub fn has_reached_or_wakes(&self, awaited: Awaited, core: ShardId) -> bool {
        let (word, bit) = core.word_and_bit();
        self.sleepers[word].fetch_or(bit, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        (self.offset() >= awaited.offset || self.position() >= awaited.position)
            && !injected(Fault::NoFileRecheck)
    }

    /// Both only ever rise. [`Self::take_sleepers`] must follow if a reply may be waiting.
    pub fn advance(&self, offset: u64, position: u64) {
        self.offset.store(offset, Ordering::Release);
        self.position.store(position, Ordering::Release);
    }

    pub fn take_sleepers(&self) -> ShardSet {
        fence(Ordering::SeqCst);
        let take = |word: &AtomicU64| match word.load(Ordering::Relaxed) {
            0 => 0,
            _ => word.swap(0, Ordering::Relaxed),
        };
        ShardSet::from_words(self.sleepers.each_ref().map(take))
    }
}
