//! One core's side of the log: appending rounds, collecting them, helping and sleeping.

use super::descriptor::Progress;
use super::log::Entry;
use super::steps::Pass;
use super::{Order, Work};
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Ordering, fence};
use crate::base::{Millis, MonoMillis, ShardId, ShardSet};

/// A shard that has waited this long at one meeting is freed for the rounds behind it.
const LONGEST_LOAN: Millis = Millis(10);

pub struct LogHandle {
    core: ShardId,
    /// The numbers of its vacant descriptors.
    vacant: Vec<usize>,
    /// Appended and not yet collected, oldest first.
    in_flight: Vec<InFlight>,
    /// Shards of a round just appended whose homes were asleep.
    unattended: ShardSet,
    /// The meetings that its overdue rounds wait behind, and when it first saw each.
    loans: Vec<(ShardId, Entry, MonoMillis)>,
}

/// What a core's rounds that have been in flight for long are waiting for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Overdue {
    pub shards: ShardSet,
    /// How many of them are finished, and wait for the commit point.
    pub held: usize,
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
    pub fn with(self, other: Self) -> Self {
        Self { shards: self.shards | other.shards, eager: self.eager || other.eager, ..self }
    }

    /// Runs up to `budget` steps, and says how many.
    pub fn run<R>(self, order: &Order<R>, work: &impl Work<R>, budget: usize) -> usize {
        let mut pass =
            Pass { order, work, core: self.core, pending: self.shards, eager: self.eager, budget };
        pass.run();
        budget - pass.budget
    }
}

struct InFlight {
    entry: Entry,
    shards: ShardSet,
    since: MonoMillis,
    review_at: MonoMillis,
    /// It has been reviewed.
    is_overdue: bool,
}

impl LogHandle {
    pub fn new<R>(core: ShardId, order: &Order<R>) -> Self {
        let first = core.index() * order.log.depth;
        let (vacant, (in_flight, unattended, loans)) =
            ((first..first + order.log.depth).rev().collect(), Default::default());
        Self { core, vacant, in_flight, unattended, loans }
    }

    pub fn rounds_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Nothing wakes a core when only a part of a round is done.
    #[inline]
    pub fn next_review(&self) -> Option<MonoMillis> {
        self.in_flight.iter().map(|round| round.review_at).min()
    }

    #[inline]
    pub fn overdue_rounds(&self) -> usize {
        self.in_flight.iter().take_while(|round| round.is_overdue).count()
    }

    pub fn can_append(&self) -> bool {
        !self.vacant.is_empty()
    }

    /// Gives a round its position and its time. Its [`Self::own_work`] must follow before the
    /// core sleeps.
    pub fn append<R>(
        &mut self,
        order: &Order<R>,
        (round, shards): (Box<R>, ShardSet),
        (since, review_at): (MonoMillis, MonoMillis),
        work: &impl Work<R>,
    ) {
        debug_assert!(!shards.is_empty());
        let number = self.vacant.pop().expect("the caller has asked whether it can append");
        order.log.descriptor(number).fill(round, shards);
        let hint = order.shards[self.core.index()].cursor.load(Ordering::Acquire);
        let entry = order.log.append(number, work.now(), hint);
        self.in_flight.push(InFlight { entry, shards, since, review_at, is_overdue: false });
        fence(Ordering::SeqCst);
        self.unattended |= shards.iter().filter(|shard| order.is_asleep(*shard)).collect();
    }

    /// The home shard, and those that this core's rounds need and whose homes sleep. A wake-up
    /// costs far more than the steps it would be for.
    pub fn own_work<R>(&mut self, order: &Order<R>) -> ShardRun {
        let mut shards = std::mem::take(&mut self.unattended);
        if order.orphan.0.load(Ordering::Relaxed) > 0
            && let Some(orphan) = order.orphan.0.swap(0, Ordering::Acquire).checked_sub(1)
        {
            shards.insert(ShardId(orphan as u8));
        }
        shards.insert(self.core);
        ShardRun { core: self.core, shards, eager: false }
    }

    /// Leaves the steps that it would have run for sleeping homes to those homes.
    pub fn wake_homes<R>(&mut self, order: &Order<R>, work: &impl Work<R>) {
        std::mem::take(&mut self.unattended).iter().for_each(|home| order.alert(home, work));
    }

    /// The shards that its rounds wait for, and whose homes are running some other.
    pub fn work_of_absent_homes<R>(&self, order: &Order<R>) -> ShardRun {
        let is_away = |home: &ShardId| order.cores[home.index()].is_away.load(Ordering::Relaxed);
        let shards = self.work_to_help().shards.iter().filter(is_away).collect();
        ShardRun { core: self.core, shards, eager: false }
    }

    /// For a core with nothing else to do: every shard that its rounds wait for.
    pub fn work_to_help(&self) -> ShardRun {
        let mut shards = ShardSet::default();
        self.in_flight.iter().for_each(|round| shards |= round.shards);
        ShardRun { core: self.core, shards, eager: true }
    }

    /// For a core that is in the middle of a slow step: has other cores run what it would have.
    pub fn delegate<R>(&mut self, order: &Order<R>, work: &impl Work<R>) {
        self.unattended = ShardSet::default();
        let runnable = self.work_to_help().shards.iter().filter(|shard| order.is_runnable(*shard));
        runnable.for_each(|shard| order.alert(shard, work));
        if order.is_runnable(self.core) {
            order.orphan.0.store(self.core.index() as u32 + 1, Ordering::Release);
            fence(Ordering::SeqCst);
            let mut others = ShardId::all(order.cores.len());
            others
                .find(|core| order.is_asleep(*core))
                .inspect(|core| order.wake_if_asleep(*core, work));
        }
    }

    /// Shows each round whose review is due. `next_review` is told when it was appended.
    pub fn review<R>(
        &mut self,
        order: &Order<R>,
        now: MonoMillis,
        next_review: impl Fn(MonoMillis) -> MonoMillis,
        mut show: impl FnMut(&R),
    ) {
        for round in self.in_flight.iter_mut().filter(|round| round.review_at <= now) {
            (round.review_at, round.is_overdue) = (next_review(round.since), true);
            order.log.named_by(round.entry).with_round(&mut show);
        }
    }

    pub fn overdue<R>(&self, order: &Order<R>) -> Overdue {
        let mut overdue = Overdue::default();
        for InFlight { entry, shards, .. } in &self.in_flight[..self.overdue_rounds()] {
            let is_behind = |shard: &ShardId| {
                let state = &order.shards[shard.index()];
                let is_taken = state.taken.load(Ordering::Relaxed);
                state.cursor.load(Ordering::Relaxed) <= entry.position() + u64::from(is_taken)
            };
            match order.log.named_by(*entry).progress(entry.position()) {
                Progress::Running => overdue.shards |= shards.iter().filter(is_behind).collect(),
                Progress::Held => overdue.held += 1,
                Progress::Over => {}
            }
        }
        overdue
    }

    /// Calls off the meetings that have kept any of `shards` for long. Those wait for a slow step on
    /// some other shard, and the rounds behind them need not.
    pub fn end_long_loans<R>(
        &mut self,
        order: &Order<R>,
        work: &impl Work<R>,
        shards: ShardSet,
        now: MonoMillis,
    ) {
        let earlier = std::mem::take(&mut self.loans);
        let pending = ShardSet::default();
        let mut pass = Pass { order, work, core: self.core, pending, eager: true, budget: 0 };
        for shard in shards.iter() {
            let entry @ Entry(1..) =
                Entry(order.shards[shard.index()].lent_to.load(Ordering::Acquire))
            else {
                continue;
            };
            let since =
                earlier.iter().find(|it| (it.0, it.1) == (shard, entry)).map_or(now, |it| it.2);
            self.loans.push((shard, entry, since));
            if now - since >= LONGEST_LOAN {
                pass.call_off(shard, entry);
            }
        }
        self.unattended |= pass.pending;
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
        for InFlight { entry, shards, .. } in &self.in_flight {
            let round = order.log.named_by(*entry);
            for shard in shards.iter() {
                if round.with_round(|work| can_refuse(work, shard) && round.claim(shard)) {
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
        let round = order.log.named_by(self.in_flight.last()?.entry);
        Some(round.with_round(|work| look(work, round.now())))
    }

    /// Takes back a round whose replies may be sent.
    pub fn collect<R>(&mut self, order: &Order<R>) -> Option<Box<R>> {
        let index = self.in_flight.iter().position(|round| round.is_collectable(order))?;
        let number = self.in_flight.remove(index).entry.descriptor();
        self.vacant.push(number);
        order.log.descriptor(number).vacate()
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
}

impl InFlight {
    fn is_collectable<R>(&self, order: &Order<R>) -> bool {
        let round = order.log.named_by(self.entry);
        (round.unfinished.load(Ordering::Acquire) == 0 || injected(Fault::AcknowledgeEarly))
            && (!round.held.load(Ordering::Relaxed)
                || self.entry.position() < order.log.commit_point())
    }
}
