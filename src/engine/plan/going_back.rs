//! Taking commands out of a finished round, to be planned again: after a failed trial, and after a
//! meeting that was called off.

use super::planner::{Planner, Share};
use super::round::{Client, Resumption, Round, Source, TAIL_RANK, Task, WayBack};
use crate::base::fault::{Fault, injected};
use crate::base::{ShardId, ShardSet};
use crate::protocol::resp::Parser;

/// After so many meetings that were called off, a command's next one waits for as long as it takes.
pub const MOST_CALL_OFFS: u8 = 2;

impl Planner<'_> {
    /// Before each command that takes the slow path. It `meets` if it is likely to begin a tail.
    #[inline]
    pub(super) fn note_way_back(&mut self, share: &mut Share, meets: bool) {
        if share.tail.is_some() {
            return;
        }
        let Client { input, end, commands, ordered, session_before, .. } = &*share.client;
        let call_offs =
            input.retry.as_ref().filter(|_| *commands == 0).map_or(0, |it| it.call_offs);
        let can_go_back = call_offs < MOST_CALL_OFFS && !share.session.caller.is_trusted;
        let has_changed = session_before.is_some() && !injected(Fault::CallOffForgetsSession);
        let resumption =
            Resumption { rank: 0, start: *end, commands: *commands, ordered: *ordered };
        share.way_back = (meets && can_go_back).then(|| {
            self.start_run(share, Source::Local, 0);
            let calls = self.round.local_calls.len();
            let session = has_changed.then(|| Box::new(share.session.clone()));
            let run = self.round.runs.len();
            WayBack { client: share.index, resumption, run, local_calls: calls..calls, session }
        });
    }

    /// At the end of a share that has a tail.
    pub(super) fn way_back_of(&self, share: &mut Share) -> Option<WayBack> {
        let mut way_back = share.way_back.take()?;
        way_back.local_calls.end = self.round.local_calls.len();
        // What the router has run itself may already be among the round's effects.
        let has_local =
            self.round.runs[way_back.run..].iter().any(|run| run.source == Source::Local);
        let has_effects = share.is_ordered || self.round.conditions.reports_all();
        (!(has_local && has_effects)).then_some(way_back)
    }
}

impl Round {
    /// The party that `shard` is in, if all its tails can be planned again.
    pub fn party_to_call_off(&self, shard: ShardId) -> Option<ShardSet> {
        let party = self.steps.party_of(shard)?;
        let mut tails = self.tails.iter().filter(|tail| party.includes(tail.shards));
        let can_go_back = |task: &Task| match task {
            Task::Commands(_, way_back) => way_back.is_some(),
            Task::Waiter(..) => true,
            Task::Exclusive(_, call_offs) => *call_offs < MOST_CALL_OFFS,
        };
        tails.all(|tail| can_go_back(&tail.task)).then_some(party)
    }

    /// Leaves it with the tails whose meetings were called off, and takes their commands out.
    #[inline]
    pub fn take_back_called_off(&mut self) {
        let mut tails = std::mem::take(&mut self.tails);
        tails.retain_mut(|tail| {
            let host = self.host_of(tail.shards.first().unwrap_or_default());
            let is_called_off = self.steps[host].meeting.is_called_off();
            if let (true, Task::Commands(parts, Some(way_back))) = (is_called_off, &mut tail.task) {
                self.steps[host].meeting_results().ends.extend(parts.clone().map(|_| 0));
                self.take_back_tail(way_back);
            }
            #[cfg(test)]
            if let (true, Task::Waiter(waiter, ..)) = (is_called_off, &tail.task) {
                crate::base::sync::lock(&self.undone)
                    .push((waiter.caller.recipient.id as usize - 1, None));
            }
            is_called_off
        });
        self.tails = tails;
    }

    #[cold]
    fn take_back_tail(&mut self, way_back: &mut WayBack) {
        let WayBack { client, resumption, run, local_calls, session } = way_back;
        self.runs[*run..self.clients[*client].runs.end].iter_mut().for_each(|run| run.muted = true);
        for call in &mut self.local_calls[local_calls.clone()] {
            (call.row, call.error) = (None, None);
        }
        self.go_back(*client, *resumption).call_offs += 1;
        self.clients[*client].resumed_session = session.take();
    }

    /// Takes a command whose trial has failed out, with all that followed from its connection.
    /// Says whether the connection has gone back, for this reason or the other.
    #[inline]
    pub fn take_back_failed_trial(&mut self, client: usize) -> bool {
        if let Some(failure) = self.clients[client].failed_trial.take() {
            self.clients[client].resumed_session = None;
            let (rank, lacked) = *failure;
            let at = self.resumptions.partition_point(|one| one.rank < rank.command % TAIL_RANK);
            let retry = self.go_back(client, self.resumptions[at]);
            retry.shards |= lacked;
            retry.trials += 1;
        }
        let client = &mut self.clients[client];
        if !client.has_gone_back && client.commands > 0 {
            client.input.retry = None;
        }
        client.has_gone_back
    }

    #[cold]
    fn go_back(&mut self, client: usize, to: Resumption) -> &mut super::round::Retry {
        let client = &mut self.clients[client];
        (client.end, client.commands, client.ordered) = (to.start, to.commands, to.ordered);
        (client.input.parser, client.returned_session, client.has_gone_back) =
            (Parser::default(), None, true);
        #[cfg(test)]
        crate::base::sync::lock(&self.undone).push((client.token, Some(to.commands)));
        let earlier = client.input.retry.take().filter(|_| to.commands == 0);
        client.input.retry.insert(earlier.unwrap_or_default())
    }
}
