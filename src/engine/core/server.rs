//! What the cores share, and what the log's rounds mean.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::wall_clock::WallClock;
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Mutex, lock};
use crate::base::{ShardId, ShardSet, UnixMillis};
use crate::engine::commit::{self, CommitStage, Deliveries};
use crate::engine::context::ServerState;
use crate::engine::exec::{Executor, OtherShards};
use crate::engine::host::Host;
use crate::engine::keyspace::{Effects, Shard};
use crate::engine::meeting::Meeting;
use crate::engine::order::{Order, RoundTime, StepOutcome, Turn, Work};
use crate::engine::plan::Round;
use crate::engine::upkeep::TidyAfter;
use crate::storage::heap;

type PerShard<T> = SmallVec<[T; 8]>;

pub struct Server {
    pub state: Arc<ServerState>,
    pub order: Order<Round>,
    pub commit: CommitStage,
    pub shards: Box<[ShardCell]>,
    pub wall_clock: WallClock,
}

#[repr(align(128))]
pub struct ShardCell {
    /// The log grants a shard to one core at a time, so this is contended only by [`OtherShards`].
    pub shard: Mutex<Shard>,
    pub tidy_after: Arc<TidyAfter>,
}

impl Server {
    /// How many rounds a core may have in the log, those that are overdue included.
    pub const LOG_DEPTH: usize = 64;

    pub fn new(state: Arc<ServerState>, log_depth: usize, rng: &mut fastrand::Rng) -> Self {
        let (basis, cores) = (state.basis.current(), state.routers.len());
        let cell = |id| {
            let mut shard = Shard::new(id, rng.u64(..));
            shard.observers.adopt_listeners(&state.listeners.read());
            shard.adopt(&basis);
            ShardCell { shard: Mutex::new(shard), tidy_after: Arc::default() }
        };
        let shards = ShardId::all(cores).map(cell).collect();
        Self {
            state,
            order: Order::new(cores, log_depth),
            commit: CommitStage::new(cores),
            shards,
            wall_clock: WallClock::new(),
        }
    }

    /// The fault of expiring keys wherever a shard happens to be in the log.
    pub(super) fn expire_outside_log(&self, shard: ShardId, now: UnixMillis) {
        if injected(Fault::ExpiryOutsideLog) {
            let basis = self.state.basis.current();
            lock(&self.shards[shard.index()].shard).expire(now, &basis, &mut Effects::default());
        }
    }
}

/// Runs rounds on one core.
pub(super) struct Worker<'a, E> {
    pub core: ShardId,
    pub server: &'a Server,
    pub environment: &'a E,
    /// See `ServerCtx::pump`.
    pub pump: &'a dyn Fn() -> bool,
    /// Of the stopwatch, unless it has run anything since. The shards that it brings to a meeting share it.
    pub last_reading: Cell<Option<u64>>,
}

impl<E: Host> Worker<'_, E> {
    /// Lets routers know what a step has left to be done.
    #[inline]
    fn publish(&self, shard: &Shard) {
        let falls_behind = self.server.shards[shard.id.index()].tidy_after.publish(shard);
        self.server.state.memory.publish(shard);
        if falls_behind {
            self.server.order.alert(shard.id, self);
        }
    }

    fn executor<'a>(&'a self, round: &'a Round, Turn { position, now }: Turn) -> Executor<'a> {
        Executor {
            server: &self.server.state,
            host: self.environment,
            round,
            position,
            now,
            core: self.core,
            pump: self.pump,
            others: self,
        }
    }
}

impl<E: Host> OtherShards for Worker<'_, E> {
    fn try_with(&self, id: ShardId, act: &mut dyn FnMut(&mut Shard)) -> bool {
        let Ok(mut shard) = self.server.shards[id.index()].shard.try_lock() else { return false };
        let _heap = heap::enter(id);
        act(&mut shard);
        self.publish(&shard);
        true
    }
}

impl<E: Host> Work<Round> for Worker<'_, E> {
    type Deliveries = Deliveries;

    fn now(&self) -> RoundTime {
        self.server.wall_clock.read(self.environment)
    }

    fn run_step(&self, id: ShardId, round: &Round, turn: Turn) -> StepOutcome {
        let cell = &self.server.shards[id.index()];
        let shard = &mut *lock(&cell.shard);
        let (executor, party) = (self.executor(round, turn), round.steps[id].party);
        let reading = self.last_reading.take();
        let now = || {
            let now = reading.unwrap_or_else(|| self.environment.stopwatch());
            self.last_reading.set(Some(now));
            now
        };
        if party.is_some() && executor.only_meets(shard, now) {
            return StepOutcome { holds_replies: round.awaits_commit, party };
        }
        let _heap = heap::enter(id);
        let Some(holds_replies) = executor.run_step(shard) else {
            return StepOutcome::default();
        };
        self.publish(shard);
        StepOutcome { holds_replies, party }
    }

    fn meeting_of<'r>(&self, party: ShardSet, round: &'r Round) -> &'r Meeting {
        &round.steps[party.first().unwrap_or_default()].meeting
    }

    fn party_to_call_off(&self, shard: ShardId, round: &Round) -> Option<ShardSet> {
        round.party_to_call_off(shard)
    }

    #[inline(never)]
    fn run_meeting(&self, party: ShardSet, round: &Round, turn: Turn) -> bool {
        let cell = |id: ShardId| &self.server.shards[id.index()];
        self.last_reading.set(None);
        let (mut guards, mut heaps) = (PerShard::new(), PerShard::new());
        party.iter().for_each(|id| guards.push(lock(&cell(id).shard)));
        for id in party.iter() {
            heaps.push(heap::enter(id));
            heap::reuse_remote_frees();
        }
        let shards = guards.iter_mut().map(|guard| &mut **guard);
        let holds_replies = self.executor(round, turn).run_meeting(party, shards);
        guards.iter().for_each(|shard| self.publish(shard));
        holds_replies
    }

    fn assemble(&self, round: &Round) {
        commit::assemble(round);
    }

    fn commit(&self, round: &Round, position: u64) -> Deliveries {
        self.server.commit.commit((round, position), &self.server.state.journal, self.environment)
    }

    fn post(&self, deliveries: Deliveries) {
        for core in self.server.commit.post(deliveries).iter() {
            self.server.order.alert(core, self);
        }
    }

    fn wake(&self, core: ShardId) {
        self.environment.wake(core);
    }
}
