//! What the log knows of one round.
//!
//! Its core uses a descriptor again as soon as it has collected the round, so any other core may
//! find a later tenant in it. A reader therefore reads what it wants first, and the position last.

use super::RoundTime;
use crate::base::sync::{AtomicBool, AtomicU32, AtomicU64, Ordering, RwLock};
use crate::base::{ShardId, ShardSet, UnixMillis};

const WORDS: usize = ShardId::LIMIT / 64;
/// No round has this position.
const VACANT: u64 = 0;

/// Its first cache line is only read once it is appended, so passing over a round costs one miss.
#[repr(C, align(128))]
pub(super) struct Descriptor<R> {
    mask: [AtomicU64; WORDS],
    time: AtomicU64,
    /// Until the round is appended, this is only the position that it is trying for.
    position: AtomicU64,
    pub owner: ShardId,
    /// How many words of a set of shards are in use.
    words: u8,
    rest_of_line: [u8; 14],
    /// The shards whose steps have begun, or have been withdrawn.
    claimed: [AtomicU64; WORDS],
    /// One for each step, and one for what follows the last.
    pub unfinished: AtomicU32,
    /// Its router may not collect it before the commit point has passed it.
    pub held: AtomicBool,
    /// Readers keep the tenant from changing.
    round: RwLock<Option<Box<R>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Running,
    /// It is finished, and waits for the commit stage.
    Held,
    Over,
}

impl<R> Descriptor<R> {
    pub fn new(owner: ShardId, cores: usize) -> Self {
        Self {
            owner,
            rest_of_line: [0; _],
            words: cores.div_ceil(64) as u8,
            mask: std::array::from_fn(|_| AtomicU64::new(0)),
            time: AtomicU64::new(0),
            position: AtomicU64::new(VACANT),
            claimed: std::array::from_fn(|_| AtomicU64::new(0)),
            unfinished: AtomicU32::new(0),
            held: AtomicBool::new(false),
            round: RwLock::new(None),
        }
    }

    /// For its owner, while it is vacant.
    pub fn fill(&self, round: Box<R>, shards: ShardSet) {
        *self.round.write().expect("a panic ends the process") = Some(round);
        self.held.store(false, Ordering::Release);
        self.unfinished.store(shards.len() as u32 + 1, Ordering::Release);
        for word in 0..self.words.into() {
            self.claimed[word].store(0, Ordering::Relaxed);
            self.mask[word].store(shards.words()[word], Ordering::Release);
        }
    }

    /// Before each attempt to append it.
    pub fn aim_at(&self, position: u64, time: RoundTime) {
        self.time.store(time.0, Ordering::Relaxed);
        self.position.store(position, Ordering::Release);
    }

    /// For its owner, once the round is finished and, if held, committed.
    pub fn vacate(&self) -> Option<Box<R>> {
        let round = &mut *self.round.write().expect("a panic ends the process");
        self.position.store(VACANT, Ordering::Release);
        round.take()
    }

    pub fn now(&self) -> UnixMillis {
        self.time().time()
    }

    pub fn time(&self) -> RoundTime {
        RoundTime(self.time.load(Ordering::Relaxed))
    }

    /// Whether it still has the round that was appended at `position`.
    pub fn has(&self, position: u64) -> bool {
        self.position.load(Ordering::Acquire) == position
    }

    pub fn needs(&self, shard: ShardId, position: u64) -> bool {
        let (word, bit) = shard.word_and_bit();
        self.mask[word].load(Ordering::Acquire) & bit != 0 && self.has(position)
    }

    pub fn progress(&self, position: u64) -> Progress {
        let is_running = self.unfinished.load(Ordering::Acquire) > 0;
        match (is_running, self.held.load(Ordering::Acquire), self.has(position)) {
            (true, _, true) => Progress::Running,
            (_, true, true) => Progress::Held,
            _ => Progress::Over,
        }
    }

    /// `None` if the round at `position` has been collected.
    pub fn try_with_round<T>(&self, position: u64, read: impl FnOnce(&R) -> T) -> Option<T> {
        let round = self.round.read().expect("a panic ends the process");
        round.as_deref().filter(|_| self.has(position)).map(read)
    }

    /// For a round that cannot be collected meanwhile.
    pub fn with_round<T>(&self, read: impl FnOnce(&R) -> T) -> T {
        let round = self.round.read().expect("a panic ends the process");
        read(round.as_ref().expect("a round stays until it is finished and, if held, committed"))
    }

    /// Whether the caller is the first to take on a step: its shard to run it, or its router to
    /// withdraw it. The caller has the round open.
    pub fn claim(&self, shard: ShardId) -> bool {
        let (word, bit) = shard.word_and_bit();
        self.claimed[word].fetch_or(bit, Ordering::AcqRel) & bit == 0
    }
}
