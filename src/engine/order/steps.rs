//! Taking shards, running their steps, meetings, and moving the commit point.

use super::descriptor::{Descriptor, Progress};
use super::log::Entry;
use super::{Order, Turn, Work};
use crate::base::fault::{Fault, injected};
use crate::base::sync::{AtomicBool, Ordering, fence};
use crate::base::{ShardId, ShardSet};
use crate::engine::meeting::Arrival;

/// After passing over this many rounds, a shard's cursor is worth a write.
const WORTH_SKIPPING: u64 = 16;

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
                let is_away = &self.order.cores[self.core.index()].is_away;
                if shard == self.core {
                    self.hold(shard);
                } else {
                    is_away.store(true, Ordering::Relaxed);
                    self.hold(shard);
                    is_away.store(false, Ordering::Relaxed);
                }
            }
        }
    }

    /// Runs a shard that this core has taken, until it is let go or lent.
    fn hold(&mut self, shard: ShardId) {
        let state = &self.order.shards[shard.index()];
        while self.budget > 0 {
            let next = self.order.log.next_step(shard, self.order.resume_at(shard));
            state
                .cursor
                .store(next.map_or_else(|end| end, |it| it.position() + 1), Ordering::Release);
            let Ok(entry) = next else { break };
            if !self.run_step(shard, entry) {
                return;
            }
        }
        state.taken.store(false, Ordering::Release);
        if !injected(Fault::NoReleaseRecheck) {
            fence(Ordering::SeqCst);
            self.look_after(shard);
        }
    }

    /// Says whether this core still has the shard afterwards.
    fn run_step(&mut self, shard: ShardId, entry: Entry) -> bool {
        let (round, position) = (self.order.log.named_by(entry), entry.position());
        let step = round.try_with_round(position, |work| {
            let turn = Turn { position, now: round.now() };
            let step = round.claim(shard).then(|| self.work.run_step(shard, work, turn))?;
            if step.holds_replies {
                round.held.store(true, Ordering::Release);
            }
            // From here on a core that calls the meeting off may finish the step, so the round is held open.
            Some(step.party.map(|party| {
                self.order.shards[shard.index()].lent_to.swap(entry.0, Ordering::AcqRel);
                (party, self.work.meeting_of(party, work).arrive(party.len()))
            }))
        });
        let Some(Some(meeting)) = step else { return true };
        self.budget -= 1;
        let Some((party, arrival)) = meeting else {
            self.finish(round, 1);
            return true;
        };
        match arrival {
            Arrival::Last => self.meet(entry, party, shard),
            Arrival::Early if injected(Fault::LenderRunsOn) => {}
            Arrival::Early => {
                party.iter().for_each(|other| self.look_after(other));
                return false;
            }
            Arrival::CalledOff if self.order.recall(shard, entry) => self.finish(round, 1),
            Arrival::CalledOff => return false,
        }
        true
    }

    /// Lets the shards that are lent to the meeting of a round go on, if it has yet to begin. The later
    /// meetings of `shard` with those that have not come would each keep it as long, so they go too.
    pub fn call_off(&mut self, shard: ShardId, mut entry: Entry) {
        let absent = self.call_off_if(shard, entry, |_| true);
        while !absent.is_empty()
            && let Ok(later) = self.order.log.next_step(shard, entry.position() + 1)
        {
            self.call_off_if(shard, later, |party| party.intersects(absent));
            entry = later;
        }
    }

    /// If it has called the meeting off, says which shards had not come.
    fn call_off_if(
        &mut self,
        shard: ShardId,
        entry: Entry,
        is_stuck: impl Fn(ShardSet) -> bool,
    ) -> ShardSet {
        let round = self.order.log.named_by(entry);
        let party = round.try_with_round(entry.position(), |work| {
            let party = self.work.party_to_call_off(shard, work).filter(|it| is_stuck(*it))?;
            self.work.meeting_of(party, work).call_off(party.len()).then_some(party)
        });
        let party = party.flatten().unwrap_or_default();
        let mut absent = party;
        for member in party.iter().filter(|member| self.order.recall(*member, entry)) {
            absent.remove(member);
            self.order.shards[member.index()].taken.store(false, Ordering::Release);
            self.finish(round, 1);
            fence(Ordering::SeqCst);
            self.look_after(member);
        }
        absent
    }

    /// Runs a meeting, hands the lent shards back, and keeps `own`.
    fn meet(&mut self, entry: Entry, party: ShardSet, own: ShardId) {
        let round = self.order.log.named_by(entry);
        let turn = Turn { position: entry.position(), now: round.now() };
        party
            .iter()
            .for_each(|it| self.order.shards[it.index()].lent_to.store(0, Ordering::Relaxed));
        if round.with_round(|work| self.work.run_meeting(party, work, turn)) {
            round.held.store(true, Ordering::Release);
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
        if round.unfinished.fetch_sub(steps as u32, Ordering::AcqRel) as usize > steps + 1 {
            return;
        }
        if round.held.load(Ordering::Relaxed) {
            round.with_round(|work| self.work.assemble(work));
        }
        round.unfinished.store(0, Ordering::Release);
        if injected(Fault::CommitOutOfOrder) && round.held.swap(false, Ordering::Relaxed) {
            self.work.post(round.with_round(|work| self.work.commit(work, 0)));
        }
        fence(Ordering::SeqCst);
        if !round.held.load(Ordering::Relaxed) {
            self.order.wake_if_asleep(round.owner, self.work);
        }
        self.commit();
    }

    fn commit(&self) {
        let Order { log, committing, .. } = self.order;
        while log.is_committable() && try_take(&committing.0) {
            let mut owners = ShardSet::default();
            while let Some(entry) = log.next_to_commit()
                && let (round, position) = (log.named_by(entry), entry.position())
                && let progress @ (Progress::Held | Progress::Over) = round.progress(position)
            {
                let deliveries = (progress == Progress::Held).then(|| {
                    owners.insert(round.owner);
                    round.with_round(|work| self.work.commit(work, position))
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

impl<R> Order<R> {
    /// Whether a shard is free and has a step to run.
    pub(super) fn is_runnable(&self, shard: ShardId) -> bool {
        let state = &self.shards[shard.index()];
        if state.taken.load(Ordering::Acquire) {
            return false;
        }
        let start = self.resume_at(shard);
        let next = self.log.next_step(shard, start);
        if let Err(end) = next
            && end > start + WORTH_SKIPPING
        {
            // Behind a slow round the commit point stands still, and this search would grow.
            state.cursor.fetch_max(end, Ordering::Release);
        }
        next.is_ok()
    }

    pub(super) fn resume_at(&self, shard: ShardId) -> u64 {
        self.shards[shard.index()].cursor.load(Ordering::Acquire).max(self.log.commit_point())
    }

    /// For a meeting that has been called off. Whoever gets true has the shard, and finishes its step.
    fn recall(&self, shard: ShardId, entry: Entry) -> bool {
        let lent_to = &self.shards[shard.index()].lent_to;
        lent_to.compare_exchange(entry.0, 0, Ordering::AcqRel, Ordering::Acquire).is_ok()
            || injected(Fault::RecallsTwice)
    }
}
