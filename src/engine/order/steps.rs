//! Taking shards, running their steps, meetings, and moving the commit point.

use super::log::Descriptor;
use super::{Order, Work};
use crate::base::fault::{Fault, injected};
use crate::base::sync::{AtomicBool, Ordering, fence};
use crate::base::{ShardId, ShardSet};

/// One core's pass over some shards.
pub(super) struct Pass<'a, R, W> {
    pub order: &'a Order<R>,
    pub work: &'a W,
    pub core: ShardId,
    /// The shards to run if they are free. The caller has fenced since it made their work visible.
    pub pending: ShardSet,
    /// Whether to take any shard that a meeting lacks, not only one whose home sleeps.
    pub eager: bool,
    /// How many more steps to run, so that other cores' rounds cannot starve this one's sockets.
    pub budget: usize,
}

impl<R, W: Work<R>> Pass<'_, R, W> {
    pub fn run(&mut self) {
        while let Some(shard) = self.pending.pop_first() {
            if !self.order.is_runnable(shard) {
                continue;
            } else if self.budget == 0 {
                self.order.wake_if_asleep(shard, self.work);
            } else if try_take(&self.order.shards[shard.index()].taken) {
                self.hold(shard);
            }
        }
    }

    /// Runs a shard that this core has taken, until it is let go or lent.
    fn hold(&mut self, shard: ShardId) {
        let state = &self.order.shards[shard.index()];
        while self.budget > 0 {
            let cursor = state.cursor.load(Ordering::Relaxed);
            let (position, round) = self.order.log.next_step(shard, cursor);
            state.cursor.store(position + u64::from(round.is_some()), Ordering::Relaxed);
            let Some(round) = round else { break };
            if !self.order.log.claim(round, shard, position) {
                continue;
            }
            self.budget -= 1;
            let step = round.with_round(|work| self.work.run_step(shard, work, round.now()));
            if step.holds_replies {
                round.held.store(true, Ordering::Relaxed);
            }
            match step.party {
                None => self.finish(round, 1),
                Some(party) if is_last_to_arrive(round, party) => self.meet(round, party, shard),
                Some(_) if injected(Fault::LenderRunsOn) => {}
                Some(party) => return party.iter().for_each(|other| self.look_after(other)),
            }
        }
        state.taken.store(false, Ordering::Release);
        if !injected(Fault::NoReleaseRecheck) {
            fence(Ordering::SeqCst);
            self.look_after(shard);
        }
    }

    /// Runs a meeting, hands the lent shards back, and keeps `own`.
    fn meet(&mut self, round: &Descriptor<R>, party: ShardSet, own: ShardId) {
        if round.with_round(|work| self.work.run_meeting(party, work, round.now())) {
            round.held.store(true, Ordering::Relaxed);
        }
        let lent = || party.iter().filter(|shard| *shard != own);
        lent()
            .for_each(|lent| self.order.shards[lent.index()].taken.store(false, Ordering::Release));
        self.finish(round, party.len());
        if !injected(Fault::NoHandBackRecheck) {
            fence(Ordering::SeqCst);
            lent().for_each(|shard| self.look_after(shard));
        }
    }

    /// Takes on a shard that may have work, unless its home is awake and so will.
    fn look_after(&mut self, shard: ShardId) {
        if self.eager || shard == self.core || self.order.is_asleep(shard) {
            self.pending.insert(shard);
        }
    }

    pub fn finish(&self, round: &Descriptor<R>, steps: usize) {
        if round.unfinished.fetch_sub(steps as u32, Ordering::AcqRel) as usize > steps {
            return;
        }
        if injected(Fault::CommitOutOfOrder) && round.held.swap(false, Ordering::Relaxed) {
            self.work.post(round.with_round(|work| self.work.commit(work)));
        }
        fence(Ordering::SeqCst);
        if !round.held.load(Ordering::Relaxed) {
            self.order.wake_if_asleep(round.owner, self.work);
        }
        self.commit();
    }

    fn commit(&self) {
        let Order { log, committing, .. } = self.order;
        while log.committable().is_some() && try_take(&committing.0) {
            let mut owners = ShardSet::default();
            while let Some((position, round)) = log.committable() {
                let deliveries = round.held.load(Ordering::Relaxed).then(|| {
                    owners.insert(round.owner);
                    round.with_round(|work| self.work.commit(work))
                });
                log.commit_up_to(position + 1);
                deliveries.into_iter().for_each(|deliveries| self.work.post(deliveries));
            }
            committing.0.store(false, Ordering::Release);
            fence(Ordering::SeqCst);
            owners.iter().for_each(|owner| self.order.wake_if_asleep(owner, self.work));
            if injected(Fault::NoCommitRecheck) {
                return;
            }
        }
    }
}

fn try_take(taken: &AtomicBool) -> bool {
    taken.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_ok()
}

fn is_last_to_arrive<R>(round: &Descriptor<R>, party: ShardSet) -> bool {
    let arrivals = &round.arrivals[party.first().unwrap_or_default().index()];
    let is_last = arrivals.fetch_add(1, Ordering::AcqRel) as usize + 1 == party.len();
    if is_last {
        arrivals.store(0, Ordering::Relaxed);
    }
    is_last
}

impl<R> Order<R> {
    /// Whether a shard is free and has a step to run.
    pub(super) fn is_runnable(&self, shard: ShardId) -> bool {
        let state = &self.shards[shard.index()];
        !state.taken.load(Ordering::Acquire)
            && self.log.next_step(shard, state.cursor.load(Ordering::Relaxed)).1.is_some()
    }
}
