//! The log of rounds that all cores share.
//!
//! Owns a round from its append until the commit point has passed it. This module says what runs
//! next and on which core; what running means is up to [`Work`].
//!
//! Invariant: each shard runs its steps in log order. The oldest unfinished round is therefore
//! next on every shard it still needs, so shards never wait in a cycle.
//!
//! Invariant: a step that could run always has a core that will notice it. Whoever makes a step
//! runnable fences and then looks at the shard and its home; whoever lets go of a shard, the commit
//! point or its own wakefulness fences and then looks for work. One of the two sees the other.

mod handle;
mod log;
mod steps;
mod time;

pub use self::handle::{LogHandle, ShardRun};
use self::log::Log;
pub use self::time::RoundTime;
use crate::base::sync::{AtomicBool, AtomicU64, Ordering, fence};
use crate::base::{ShardId, ShardSet, UnixMillis};

/// What the rounds of type `R` mean.
pub trait Work<R> {
    /// What committing a round leaves to be sent to routers.
    type Deliveries;

    fn now(&self) -> RoundTime;

    /// Runs what `shard` does alone in a round. No other core has the shard meanwhile.
    fn run_step(&self, shard: ShardId, round: &R, now: UnixMillis) -> StepOutcome;

    /// Runs what `party` does together. No other core has any of its shards meanwhile. Says
    /// whether the round's replies must wait for the commit point.
    fn run_meeting(&self, party: ShardSet, round: &R, now: UnixMillis) -> bool;

    /// Passes on the effects of a round whose replies wait. Calls come one at a time, in log order.
    fn commit(&self, round: &R) -> Self::Deliveries;

    /// Follows each `commit` once the commit point has moved, so that a router which sees the deliveries
    /// can also collect the round that it came from.
    fn post(&self, deliveries: Self::Deliveries);

    /// Ends the sleep of a core.
    fn wake(&self, core: ShardId);
}

/// What a shard's step leaves to be done.
#[derive(Debug, Clone, Copy, Default)]
pub struct StepOutcome {
    /// The round's replies must wait for the commit point.
    pub holds_replies: bool,
    /// The shards, this one among them, that must now meet. A round's parties do not overlap.
    pub party: Option<ShardSet>,
}

pub struct Order<R> {
    log: Log<R>,
    shards: Box<[ShardState]>,
    cores: Box<[CoreState]>,
    /// One core at a time moves the commit point.
    committing: Padded<AtomicBool>,
}

#[repr(align(128))]
struct ShardState {
    /// A core holds the shard, or it is lent to a meeting.
    taken: AtomicBool,
    /// It has no unfinished step before this position. Only its holder writes this.
    cursor: AtomicU64,
}

#[repr(align(128))]
struct CoreState {
    /// Only ever swapped, since loom cannot order a plain store against a concurrent swap.
    asleep: AtomicBool,
}

/// Keeps a value off the cache lines of its neighbours.
#[repr(align(128))]
struct Padded<T>(T);

impl<R> Order<R> {
    /// Each core may have `depth` rounds between the commit point and the end of the log.
    pub fn new(cores: usize, depth: usize) -> Self {
        let log = Log::new(cores, depth);
        let idle = || ShardState {
            taken: AtomicBool::new(false),
            cursor: AtomicU64::new(log.commit_point()),
        };
        Self {
            shards: (0..cores).map(|_| idle()).collect(),
            cores: (0..cores).map(|_| CoreState { asleep: AtomicBool::new(false) }).collect(),
            committing: Padded(AtomicBool::new(false)),
            log,
        }
    }

    /// Whether every round has been committed.
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    /// Wakes a core if it sleeps, after something has been left for it.
    pub fn alert(&self, core: ShardId, work: &impl Work<R>) {
        fence(Ordering::SeqCst);
        self.wake_if_asleep(core, work);
    }

    fn wake_if_asleep(&self, core: ShardId, work: &impl Work<R>) {
        if self.is_asleep(core) && self.cores[core.index()].asleep.swap(false, Ordering::Relaxed) {
            work.wake(core);
        }
    }

    fn is_asleep(&self, core: ShardId) -> bool {
        self.cores[core.index()].asleep.load(Ordering::Relaxed)
    }
}
