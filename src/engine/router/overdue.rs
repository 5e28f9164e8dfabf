//! Answering some connections of a round that a slow step holds up.
//!
//! A shard's state at a position of the log does not depend on when other shards get there. So a
//! connection whose own steps have run can be answered, unless it waits for the commit point.

use std::sync::MutexGuard;

use super::Router;
use super::assembly::Outcome;
use crate::base::ShardId;
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Mutex, Ordering};
use crate::engine::plan::{Client, Input, Results, Round, Source};

/// A round that is still in the log, with the results that were in at one moment.
struct SoFar<'r> {
    round: &'r Round,
    /// For each of its shards in order, those of the step and of the meeting that it hosts.
    results: Vec<(ShardId, [Option<MutexGuard<'r, Results>>; 2])>,
}

impl Outcome for SoFar<'_> {
    fn round(&self) -> &Round {
        self.round
    }

    fn of_step(&mut self, shard: ShardId) -> Option<&Results> {
        self.get(shard, 0)
    }

    fn of_meeting(&mut self, host: ShardId) -> Option<&Results> {
        self.get(host, 1)
    }
}

impl<'r> SoFar<'r> {
    fn of(round: &'r Round) -> Self {
        // Whoever runs a step has the lock from its start to its end.
        let if_in =
            |results: &'r Mutex<Results>| results.try_lock().ok().filter(|it| !it.ends.is_empty());
        let of_shard = |shard| {
            let step = &round.steps[shard];
            (shard, [if_in(&step.results), step.party.and_then(|_| if_in(&step.meeting_results))])
        };
        Self { round, results: round.shards.iter().map(of_shard).collect() }
    }

    fn get(&self, shard: ShardId, which: usize) -> Option<&Results> {
        let at = self.results.binary_search_by_key(&shard, |(shard, _)| *shard).ok()?;
        self.results[at].1[which].as_deref()
    }

    /// Whether all replies of a client are in. `split_parts` are those of this and later clients.
    fn has_replies(&self, client: &Client, split_parts: &mut &[ShardId]) -> bool {
        let is_in = |shard: &ShardId, which: usize| self.get(*shard, which).is_some();
        let runs = self.round.runs[client.runs.clone()].iter();
        let missing = runs.filter(|run| match run.source {
            Source::Local => false,
            Source::Step(shard) => !is_in(&shard, 0),
            Source::Tail => !is_in(&self.round.host_of(client.tail_shard.unwrap_or_default()), 1),
            Source::Split(_) => {
                let shards = split_parts.split_off(..run.count as usize).unwrap_or_default();
                !shards.iter().all(|shard| is_in(shard, 0))
            }
        });
        missing.count() == 0
    }
}

impl Router {
    pub fn answer_early(&mut self, round: &Round) {
        let is_open = |client: &Client| {
            !client.is_answered.load(Ordering::Relaxed)
                && client.ordered == 0
                && client.returned_session.is_none()
                && (!client.awaits_commit.load(Ordering::Relaxed)
                    || injected(Fault::AnswersWriterEarly))
                && client.waiter.get().is_none()
                && client.failed_trial.get().is_none()
        };
        if round.conditions.is_monitored || !round.clients.iter().any(is_open) {
            return;
        }
        let (mut so_far, mut split_parts) = (SoFar::of(round), &round.split_shards[..]);
        self.assembler.begin(round);
        for (index, client) in round.clients.iter().enumerate() {
            // Its steps have said all that they will only now that their results are held.
            let is_due = so_far.has_replies(client, &mut split_parts)
                && is_open(client)
                && round.relay.is_none_or(|relay| relay.client != index);
            if !is_due {
                self.assembler.replies(&mut so_far, index, false, |_| {});
                continue;
            }
            client.is_answered.store(true, Ordering::Relaxed);
            let mut copy = Client {
                token: client.token,
                input: Input { bytes: client.input.all()[client.end..].into(), ..Input::default() },
                commands: client.commands,
                last_row: client.last_row,
                session_before: client.session_before.clone(),
                ..Client::default()
            };
            // The parser has kept its place relative to the start of its request.
            copy.input.parser = client.input.parser;
            self.account(&mut copy, None);
            self.pass_replies(&mut so_far, index);
            self.take_back(&mut copy);
            self.charge(copy.token);
        }
    }
}
