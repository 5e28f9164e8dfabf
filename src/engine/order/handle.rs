//! One core's side of the log: appending rounds, collecting them, helping and sleeping.

use super::steps::Pass;
use super::{Order, Work};
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Ordering, fence};
use crate::base::{ShardId, ShardSet};

pub struct LogHandle {
    core: ShardId,
    /// The last position of each of this core's descriptors, which it uses in turn.
    positions: Box<[u64]>,
    next: usize,
    /// Appended and not yet collected, oldest first.
    in_flight: Vec<InFlight>,
    /// Shards of a round just appended whose homes were asleep.
    unattended: ShardSet,
}

/// Shards for a core to run, if they are free. It does not borrow the handle, which a step that lasts
/// long may need.
#[must_use]
pub struct ShardRun {
    core: ShardId,
    shards: ShardSet,
    eager: bool,
}

impl ShardRun {
    /// Runs up to `budget` steps.
    pub fn run<R>(self, order: &Order<R>, work: &impl Work<R>, budget: usize) {
        Pass { order, work, core: self.core, pending: self.shards, eager: self.eager, budget }
            .run();
    }
}

struct InFlight {
    descriptor: usize,
    position: u64,
    shards: ShardSet,
}

impl LogHandle {
    pub fn new<R>(core: ShardId, order: &Order<R>) -> Self {
        let positions = vec![0; order.log.depth].into();
        Self { core, positions, next: 0, in_flight: Vec::new(), unattended: ShardSet::default() }
    }

    pub fn rounds_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// False while the log is full. The core is then woken when that changes.
    pub fn can_append<R>(&self, order: &Order<R>) -> bool {
        let descriptor = self.next_descriptor();
        self.positions[self.next] < order.log.commit_point()
            && self.in_flight.first().is_none_or(|oldest| oldest.descriptor != descriptor)
    }

    /// Gives a round its position and its time. Its [`Self::own_work`] must follow before the
    /// core sleeps.
    pub fn append<R>(
        &mut self,
        order: &Order<R>,
        round: Box<R>,
        shards: ShardSet,
        work: &impl Work<R>,
    ) {
        debug_assert!(self.can_append(order) && !shards.is_empty());
        let (number, used) = (self.next_descriptor(), self.next);
        let previous = self.positions[used.checked_sub(1).unwrap_or(self.positions.len() - 1)];
        self.next = if used + 1 == self.positions.len() { 0 } else { used + 1 };
        // Holding the round that fills the log is what gets this core woken when there is room.
        let fills_log = self.next == used || self.positions[self.next] >= order.log.commit_point();
        let descriptor = order.log.descriptor(number);
        descriptor.held.store(fills_log, Ordering::Relaxed);
        descriptor.replace_round(Some(round));
        let position = order.log.append(number, shards, work.now(), previous);
        self.positions[used] = position;
        self.in_flight.push(InFlight { descriptor: number, position, shards });
        fence(Ordering::SeqCst);
        self.unattended |= shards.iter().filter(|shard| order.is_asleep(*shard)).collect();
    }

    /// The home shard, and those that this core's rounds need and whose homes sleep. A wake-up
    /// costs far more than the steps it would be for.
    pub fn own_work(&mut self) -> ShardRun {
        let mut shards = std::mem::take(&mut self.unattended);
        shards.insert(self.core);
        ShardRun { core: self.core, shards, eager: false }
    }

    /// For a core with nothing else to do: every shard that its rounds wait for.
    pub fn work_to_help(&self) -> ShardRun {
        let mut shards = ShardSet::default();
        self.in_flight.iter().for_each(|round| shards |= round.shards);
        ShardRun { core: self.core, shards, eager: true }
    }

    /// Finishes steps of this core's rounds that have not begun, with `refuse` in their place.
    pub fn withdraw<R>(
        &self,
        order: &Order<R>,
        work: &impl Work<R>,
        can_refuse: impl Fn(&R, ShardId) -> bool,
        refuse: impl Fn(&R, ShardId),
    ) {
        let pending = ShardSet::default();
        let pass = Pass { order, work, core: self.core, pending, eager: false, budget: 0 };
        for InFlight { descriptor, position, shards } in &self.in_flight {
            let round = order.log.descriptor(*descriptor);
            for shard in shards.iter() {
                if round.with_round(|work| can_refuse(work, shard))
                    && order.log.claim(round, shard, *position)
                {
                    round.with_round(|work| refuse(work, shard));
                    pass.finish(round, 1);
                }
            }
        }
    }

    /// Shows the round that this core appended last, and its time, unless it has been collected.
    #[cfg(test)]
    pub fn newest<R, T>(
        &self,
        order: &Order<R>,
        look: impl FnOnce(&R, crate::base::UnixMillis) -> T,
    ) -> Option<T> {
        let round = order.log.descriptor(self.in_flight.last()?.descriptor);
        Some(round.with_round(|work| look(work, round.now())))
    }

    /// Takes back a round whose replies may be sent.
    pub fn collect<R>(&mut self, order: &Order<R>) -> Option<Box<R>> {
        let index = self.in_flight.iter().position(|round| round.is_collectable(order))?;
        order.log.descriptor(self.in_flight.remove(index).descriptor).replace_round(None)
    }

    /// Announces that the core will sleep, unless it has work here or by `has_other_work`. After
    /// true, whoever leaves it work wakes it.
    pub fn try_sleep<R>(&self, order: &Order<R>, has_other_work: impl FnOnce() -> bool) -> bool {
        order.cores[self.core.index()].asleep.swap(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let has_work = order.is_runnable(self.core)
            || !self.unattended.is_empty()
            || self.in_flight.iter().any(|round| round.is_collectable(order))
            || has_other_work();
        if has_work && !injected(Fault::NoSleepRecheck) {
            self.rise(order);
            return false;
        }
        true
    }

    pub fn rise<R>(&self, order: &Order<R>) {
        order.cores[self.core.index()].asleep.swap(false, Ordering::Relaxed);
    }

    fn next_descriptor(&self) -> usize {
        self.core.index() * self.positions.len() + self.next
    }
}

impl InFlight {
    fn is_collectable<R>(&self, order: &Order<R>) -> bool {
        let round = order.log.descriptor(self.descriptor);
        (round.unfinished.load(Ordering::Acquire) == 0 || injected(Fault::AcknowledgeEarly))
            && (!round.held.load(Ordering::Relaxed) || self.position < order.log.commit_point())
    }
}
