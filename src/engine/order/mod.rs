//! The log of rounds that all cores share.
//!
//! Owns a round from its append until its core collects it. This module says what runs
//! next and on which core; what running means is up to [`Work`].
//!
//! Invariant: each shard runs its steps in log order. The oldest unfinished round is therefore
//! next on every shard it still needs, so shards never wait in a cycle.
//!
//! Invariant: a step that could run always has a core that will notice it. Whoever makes a step
//! runnable fences and then looks at the shard and its home; whoever lets go of a shard, the commit
//! point or its own wakefulness fences and then looks for work. One of the two sees the other.

mod descriptor;
mod handle;
mod log;
mod steps;
mod time;

pub use self::handle::{LogHandle, Overdue, ShardRun};
use self::log::Log;
pub use self::time::RoundTime;
use crate::base::sync::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
use crate::base::{ShardId, ShardSet, UnixMillis};
use crate::engine::meeting::Meeting;

/// What the rounds of type `R` mean.
pub trait Work<R> {
    /// What committing a round leaves to be sent to routers.
    type Deliveries;

    fn now(&self) -> RoundTime;

    /// Runs what `shard` does alone in a round. No other core has the shard meanwhile.
    fn run_step(&self, shard: ShardId, round: &R, turn: Turn) -> StepOutcome;

    fn meeting_of<'r>(&self, party: ShardSet, round: &'r R) -> &'r Meeting;

    /// The party that `shard` is in, if all that it is to do can be planned again.
    fn party_to_call_off(&self, shard: ShardId, round: &R) -> Option<ShardSet>;

    /// Runs what `party` does together. No other core has any of its shards meanwhile. Says
    /// whether the round's replies must wait for the commit point.
    fn run_meeting(&self, party: ShardSet, round: &R, turn: Turn) -> bool;

    /// Makes a finished round whose replies wait ready for [`Self::commit`]. Calls come in any order.
    fn assemble(&self, round: &R);

    /// Passes on the effects of a round whose replies wait. Calls come one at a time, in log order.
    fn commit(&self, round: &R, position: u64) -> Self::Deliveries;

    /// Follows each `commit` once the commit point has moved, so that a router which sees the deliveries
    /// can also collect the round that it came from.
    fn post(&self, deliveries: Self::Deliveries);

    /// Ends the sleep of a core.
    fn wake(&self, core: ShardId);
}

/// A round's place in the order.
#[derive(Debug, Clone, Copy)]
pub struct Turn {
    pub position: u64,
    pub now: UnixMillis,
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
    /// One more than the number of a shard whose home is kept by a slow step elsewhere, or zero.
    orphan: Padded<AtomicU32>,
}

#[repr(align(128))]
struct ShardState {
    /// A core holds the shard, or it is lent to a meeting.
    taken: AtomicBool,
    /// It has no step to begin before this position. Whoever reads it has seen those before appended.
    cursor: AtomicU64,
    /// The entry of the round whose meeting it is lent to, or zero.
    lent_to: AtomicU64,
}

#[repr(align(128))]
struct CoreState {
    /// Only ever swapped, since loom cannot order a plain store against a concurrent swap.
    asleep: AtomicBool,
    /// A hint that it holds another core's shard.
    is_away: AtomicBool,
}

/// Keeps a value off the cache lines of its neighbours.
#[repr(align(128))]
struct Padded<T>(T);

impl<R> Order<R> {
    /// Each core may have `depth` rounds that it has not collected.
    pub fn new(cores: usize, depth: usize) -> Self {
        let log = Log::new(cores, depth);
        let idle = || ShardState {
            taken: AtomicBool::new(false),
            cursor: AtomicU64::new(log.commit_point()),
            lent_to: AtomicU64::new(0),
        };
        Self {
            shards: (0..cores).map(|_| idle()).collect(),
            cores: (0..cores)
                .map(|_| CoreState {
                    asleep: AtomicBool::new(false),
                    is_away: AtomicBool::new(false),
                })
                .collect(),
            committing: Padded(AtomicBool::new(false)),
            orphan: Padded(AtomicU32::new(0)),
            log,
        }
    }

    pub fn depth(&self) -> usize {
        self.log.depth
    }

    /// Whether every round has been committed.
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    /// Takes a free shard, as a core in a slow step has it, or lets go of one that was so taken.
    #[cfg(test)]
    pub fn set_stuck(&self, shard: ShardId, is_stuck: bool) -> bool {
        self.shards[shard.index()].taken.swap(is_stuck, Ordering::Relaxed) != is_stuck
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

    pub fn is_asleep(&self, core: ShardId) -> bool {
        self.cores[core.index()].asleep.load(Ordering::Relaxed)
    }
}
