//! Upkeep: short steps of work on a shard that no client asks for.
//!
//! Each takes its place in the serial order at the start of a round. A new kind needs only
//! its arms in this file.

use std::sync::Arc;

use fastrand::Rng;

use crate::base::ShardId;
use crate::base::fault::{Fault, injected};
use crate::base::sync::{AtomicI64, Ordering};
use crate::engine::context::{Conditions, ServerState};
use crate::engine::keyspace::{Access, Effects, Shard};
use crate::engine::memory_limit::Relief;
use crate::engine::prelude::*;
use crate::engine::spike::Spike;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upkeep {
    /// Expiry, freeing and compaction.
    Tidy,
    Evict,
    /// Encoding keys for the snapshot that is being taken.
    Snapshot,
    /// Walking keys for a `KEYS`.
    List,
}

impl Upkeep {
    /// In the order in which they run.
    const ALL: [Self; 4] = [Self::Tidy, Self::Evict, Self::Snapshot, Self::List];
    pub const COUNT: usize = Self::ALL.len();

    #[inline]
    fn is_called_for(self, conditions: Conditions) -> bool {
        // A pause promises that the data stays as it is.
        let may_change = conditions.pause.is_none();
        let is_allowed = match self {
            Self::Tidy => may_change,
            Self::Evict => {
                conditions.needs_eviction && (may_change || injected(Fault::EvictsInPause))
            }
            Self::Snapshot | Self::List => true,
        };
        is_allowed && !conditions.is_busy
    }

    /// Every shard of the round is passed. Only eviction concerns any but the `target`.
    pub fn run(
        self,
        shard: &mut Shard,
        target: ShardId,
        (now, basis): (UnixMillis, &Basis),
        effects: &mut Effects,
        job @ Job { server, host }: Job,
    ) {
        let (is_target, config) = (shard.id == target, &basis.config);
        match self {
            Self::Evict => job.time(Spike::EvictionCycle, config, || {
                let relief = Relief::new(now, basis, host);
                server.memory.relieve(shard, is_target, (&relief, basis), effects);
            }),
            _ if !is_target => {}
            Self::Tidy => job.time(Spike::ExpireCycle, config, || {
                shard.free_garbage();
                shard.keep_up_heap(now);
                let started = host.stopwatch();
                shard.expire(now, basis, effects);
                shard.key_tally.expiry_nanos += host.nanos_since(started);
            }),
            Self::Snapshot => {
                job.time(Spike::SnapshotStep, config, || shard.walk(Access::new(now, config)))
            }
            Self::List => list(shard, job),
        }
    }
}

fn list(shard: &mut Shard, Job { server, host }: Job) {
    let started = host.stopwatch();
    let Some((listing, has_ended)) = shard.list() else { return };
    let nanos = host.nanos_since(started);
    listing.count_time(nanos);
    shard.command_tally.busy_nanos += nanos;
    if !shard.is_listing() {
        server.is_listing[shard.id.index()].store(false, Ordering::Relaxed);
    }
    if has_ended && listing.end_shard() {
        host.wake(listing.core);
    }
}

/// After what time a shard has something to tidy. Its home core reads this without the shard.
#[repr(align(128))]
pub struct TidyAfter(AtomicI64);

impl Default for TidyAfter {
    fn default() -> Self {
        Self(i64::MAX.into())
    }
}

impl TidyAfter {
    const AT_ONCE: i64 = i64::MIN;

    /// Follows every step. Says whether the shard has just fallen behind, so its home must be woken.
    #[inline]
    pub fn publish(&self, shard: &Shard) -> bool {
        let (was_behind, is_behind) = (self.is_behind(), shard.is_behind());
        let time = if is_behind { Self::AT_ONCE } else { shard.earliest_deadline().0 };
        self.0.store(time, Ordering::Relaxed);
        is_behind && !was_behind
    }

    pub fn has_passed(&self, now: UnixMillis) -> bool {
        self.0.load(Ordering::Relaxed) < now.0
    }

    #[inline]
    fn is_behind(&self) -> bool {
        self.0.load(Ordering::Relaxed) == Self::AT_ONCE
    }
}

/// Which upkeep one core is to plan, and which it has in flight.
pub struct Schedule {
    home: ShardId,
    server: Arc<ServerState>,
    pub tidy_after: Arc<TidyAfter>,
    in_flight: [u8; Upkeep::COUNT],
    /// A tick has found keys that are due, or it is time to review the heap.
    is_tidying_due: bool,
    rng: Rng,
}

impl Schedule {
    pub fn new(home: ShardId, server: Arc<ServerState>, tidy_after: Arc<TidyAfter>) -> Self {
        let rng = Rng::with_seed(home.index() as u64);
        Self { home, server, tidy_after, in_flight: [0; _], is_tidying_due: false, rng }
    }

    pub fn ask_for_tidying(&mut self) {
        self.is_tidying_due |= self.is_idle(Upkeep::Tidy);
    }

    /// Whether it needs a round although no client does. An idle core asks often, so `conditions` are
    /// read only if there may be work.
    #[inline]
    pub fn needs_round(&self, basis: &Basis, conditions: impl Fn() -> Conditions) -> bool {
        let mut pending =
            Upkeep::ALL.into_iter().filter(|it| self.is_idle(*it) && self.may_want(*it, basis));
        pending.any(|it| it.is_called_for(conditions()))
    }

    /// Gives each upkeep for a new round to `add`. [`Self::on_finished`] must follow for each.
    #[inline]
    pub fn plan(
        &mut self,
        basis: &Basis,
        (conditions, is_backed_up): (Conditions, impl Fn(ShardId) -> bool),
        mut add: impl FnMut(Upkeep, ShardId),
    ) {
        for upkeep in Upkeep::ALL {
            let target = match upkeep {
                _ if !(upkeep.is_called_for(conditions) && self.may_want(upkeep, basis)) => None,
                // Every round may grow, so each evicts whatever is in flight.
                Upkeep::Evict => {
                    self.server.memory.choose_shard(&mut self.rng).filter(|it| !is_backed_up(*it))
                }
                _ => self.is_idle(upkeep).then_some(self.home),
            };
            if let Some(shard) = target {
                self.in_flight[upkeep as usize] += 1;
                self.is_tidying_due &= upkeep != Upkeep::Tidy;
                add(upkeep, shard);
            }
        }
    }

    pub fn on_finished(&mut self, upkeep: Upkeep) {
        self.in_flight[upkeep as usize] -= 1;
    }

    #[inline]
    fn may_want(&self, upkeep: Upkeep, basis: &Basis) -> bool {
        match upkeep {
            Upkeep::Tidy => self.is_tidying_due || self.tidy_after.is_behind(),
            Upkeep::Evict => basis.memory_limit().is_some(),
            Upkeep::Snapshot => self.server.feed.wants_step_of(self.home),
            Upkeep::List => self.server.is_listing[self.home.index()].load(Ordering::Acquire),
        }
    }

    #[inline]
    fn is_idle(&self, upkeep: Upkeep) -> bool {
        self.in_flight[upkeep as usize] == 0
    }
}
