//! Commands that wait for a key.
//!
//! A handler that finds nothing says what it waits for, and is run again when that may be there.
//! That happens straight after the command that changed the key, which its
//! [links](crate::engine::links) have given all the waiter's shards. No plan foresees that a stream
//! expires or is evicted, so its reader's router may have to be asked for a step.

use std::sync::Arc;

use smallvec::SmallVec;

use super::data::Wait;
use super::reporting::Call;
use super::server::ServerCtx;
use super::{Outcome, Row, ServerState};
use crate::base::fault::{Fault, injected};
use crate::base::sync::Ordering::Relaxed;
use crate::base::{ShardId, ShardSet, hash};
use crate::engine::error::CmdError;
use crate::engine::keyspace::{Notice, PlannedKey, QueueId, Rank, Ready, Waiter, Waiters};
use crate::protocol::resp::{Args, Replies};
use crate::storage::table::{Entry, Position};

/// Why a router asks for a step over a waiter's shards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaiterTask {
    /// One of its keys has changed, or it is time to poll.
    Retry,
    TimeOut,
    /// Its client has gone.
    Forget,
}

impl ServerState {
    /// The shards of the waiters that a command may serve, if any of them spans shards.
    pub fn linked_shards(&self, row: &Row, args: Args) -> ShardSet {
        let mut shards = ShardSet::default();
        if row.may_wake {
            _ = row.find_keys(args, |at, _| shards |= self.shards_linked_to(args.at(at)));
        }
        shards
    }

    #[inline]
    pub fn shards_linked_to(&self, key: &[u8]) -> ShardSet {
        match injected(Fault::WriteIgnoresLinks) {
            false => self.links.shards_of(hash::of(key)),
            true => ShardSet::default(),
        }
    }
}

impl ServerCtx<'_> {
    /// Puts the running command, which has taken `nanos`, in the queues of its keys.
    pub fn block(&mut self, row: &Row, args: Args, Wait(terms): Wait, nanos: u64) -> Arc<Waiter> {
        let map = self.db.shard_map();
        let (mut queues, mut shards) = (SmallVec::new(), ShardSet::default());
        for key in args.slice(terms.keys.clone()) {
            let (shard, db) = (map.shard_of(key), self.caller.db as usize);
            queues.push(QueueId { shard, index: self.waiters_on(shard).open(db, key) });
            shards.insert(shard);
        }
        if let Some(destination) = terms.destination {
            shards.insert(map.shard_of(args.at(destination)));
        }
        let waiter = Arc::new(Waiter {
            caller: self.caller,
            row: row.number,
            command: terms.command.unwrap_or_else(|| args.into()),
            keys: terms.keys,
            queues,
            kind: terms.kind,
            until_deleted: terms.until_deleted,
            polls: terms.polls,
            shards,
            timeout: terms.timeout,
            nanos: nanos.into(),
            is_woken: false.into(),
            abandoned: false.into(),
            finished: false.into(),
        });
        for (index, queue) in waiter.queues.iter().enumerate() {
            let waiters = self.waiters_on(queue.shard);
            waiters.join(queue.index, &waiter);
            if index == 0 {
                waiters.by_client.insert(waiter.caller.recipient.id, Arc::clone(&waiter));
            }
        }
        waiter
    }

    /// Serves the waiters of the keys that have changed, and of those that serving them changes.
    #[inline(never)]
    pub fn serve_waiters(&mut self) {
        let after = self.db.effects.rank;
        while let Some((ready, home)) = self.next_ready() {
            // What happens between commands keeps its rank, and so its place in the journal.
            if !after.unit().1 {
                self.db.effects.rank = Rank { command: after.command, ..ready.rank }.of_waiters();
            }
            self.serve_queue(ready.db, &ready.key, home);
            self.waiters_on(home).end_serving();
        }
        self.db.effects.rank = after;
        self.become_caller(self.caller);
    }

    fn next_ready(&mut self) -> Option<(Ready, ShardId)> {
        let shards = self.db.shards();
        let turns = shards
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((it.observers.waiters.next_turn()?, at)));
        let (_, first) = turns.min()?;
        Some((shards[first].observers.waiters.begin_serving()?, shards[first].id))
    }

    /// The step that a router asked for. It holds all the waiter's shards.
    pub fn run_waiter_task(&mut self, waiter: &Arc<Waiter>, task: WaiterTask) {
        if waiter.is_woken.swap(false, Relaxed) {
            for (key, queue) in waiter.keys().zip(&waiter.queues) {
                self.serve_queue(waiter.caller.db as usize, key, queue.shard);
            }
        }
        // Polling claims entries, which is a write.
        let polls = waiter.polls && self.conditions.pause.is_none();
        if polls && task != WaiterTask::Forget && !waiter.finished.load(Relaxed) {
            self.retry(waiter, None);
        }
        if task != WaiterTask::Retry
            && (!waiter.finished.load(Relaxed) || injected(Fault::TimeoutAfterServing))
        {
            if task == WaiterTask::TimeOut {
                self.count_ended(waiter);
            }
            self.dismiss(waiter, Replies::null_array);
        }
        self.serve_waiters();
    }

    /// The blocked command of a client, if its first key is on a shard that is held.
    pub fn waiter_of(&mut self, client: u64) -> Option<Arc<Waiter>> {
        let mut shards = self.db.shards().iter();
        shards.find_map(|shard| shard.observers.waiters.by_client.get(&client)).cloned()
    }

    /// Ends a wait, with the reply that `write` makes.
    pub fn release(&mut self, waiter: &Arc<Waiter>, write: impl FnOnce(&mut Replies)) {
        self.count_ended(waiter);
        self.dismiss(waiter, write);
    }

    fn count_ended(&mut self, waiter: &Waiter) {
        let timed = self.timed(waiter.nanos.load(Relaxed));
        self.with_tally(|tally| tally.usage(waiter.row).count_call(timed));
        if self.config.is_slow(timed.nanos) {
            let (row, args) = (self.server.commands.row(waiter.row), waiter.command.args());
            let call = Call { row, args, client: waiter.caller.recipient.id };
            self.job().report_slow(call, timed.nanos, None, self.config);
        }
    }

    /// As [`Self::release`], for a command that does not count as a call.
    pub fn dismiss(&mut self, waiter: &Arc<Waiter>, write: impl FnOnce(&mut Replies)) {
        let mut reply = Replies::default();
        reply.switch_to(waiter.caller.protocol);
        write(&mut reply);
        self.finish(waiter, reply.to_vec(), self.db.effects.list.len());
    }

    /// Ends a wait with an error, which counts as its command's failure.
    pub fn release_with(&mut self, waiter: &Arc<Waiter>, error: &CmdError) {
        let text = error.text("");
        self.with_tally(|tally| tally.count_failure(waiter.row, &text));
        self.release(waiter, |reply| reply.error(&text));
    }

    fn serve_queue(&mut self, db: usize, key: &[u8], shard: ShardId) {
        let planned = PlannedKey { key, hash: hash::of(key), shard, guess: Position::default() };
        let mut from = 0;
        loop {
            self.db.select(db);
            let kind = self.db.peek_at(key, (shard, planned.hash)).map(Entry::kind);
            let Some((index, waiter)) = self.waiters_on(shard).next_candidate(db, key, kind, from)
            else {
                return;
            };
            from = index + 1;
            let own_key =
                || Some(PlannedKey { key: waiter.keys().find(|it| *it == key)?, ..planned });
            if !self.db.holds_all(waiter.shards) {
                // Steps on different shards may race here, and either may win.
                if !waiter.is_woken.swap(true, Relaxed) {
                    self.db.effects.notify(waiter.caller.recipient, Notice::Wake);
                }
            } else if self.retry(&waiter, own_key()) {
                from = index;
            } else {
                self.waiters_on(shard).mark_seen(db, key, index);
            }
        }
    }

    /// Runs a waiter's command again, and says whether the wait is over.
    fn retry(&mut self, waiter: &Arc<Waiter>, planned: Option<PlannedKey>) -> bool {
        let args = waiter.command.args();
        let (caller, row) = (self.caller, self.server.commands.row(waiter.row));
        self.become_caller(waiter.caller);
        if self.restrictions().is_some_and(|user| self.refuses_waiter(waiter, user)) {
            self.caller = caller;
            return true;
        }
        self.db.begin(planned);
        let start = self.reply.begin(usize::MAX);
        let (earlier_effects, started) = (self.db.effects.list.len(), self.host.stopwatch());
        // Its key may have gone to another node.
        let outcome = match self.conditions.watches_slots.then(|| self.slot_of(row, args)).flatten()
        {
            Some(slot) => self.call_if_present(slot, row, args),
            None => self.call(row, args),
        };
        self.db.forget_planned_key();
        let reply = self.reply.split_off(start);
        let nanos = self.host.nanos_since(started);
        waiter.nanos.store(waiter.nanos.load(Relaxed) + nanos, Relaxed);
        self.db.shards()[0].command_tally.busy_nanos += nanos;
        // It is no part of the command that has served it.
        self.lap_start += nanos;
        let is_over = !matches!(outcome, Ok(Outcome::Blocked(_)));
        if is_over {
            if let Err(text) = outcome {
                self.db.shards()[0].command_tally.count_failure(row.number, &text);
            }
            self.count_ended(waiter);
            self.report_end(row, args, None);
            self.finish(waiter, reply, earlier_effects);
        }
        self.caller = caller;
        is_over
    }

    /// The reply goes ahead of the effects that there have been since there were `earlier_effects`.
    fn finish(&mut self, waiter: &Arc<Waiter>, reply: Vec<u8>, earlier_effects: usize) {
        let recipient = waiter.caller.recipient;
        waiter.finished.store(true, Relaxed);
        for (index, queue) in waiter.queues.iter().enumerate() {
            let waiters = self.waiters_on(queue.shard);
            waiters.leave(queue.index, waiter);
            if index == 0 {
                waiters.by_client.remove(&recipient.id);
            }
        }
        self.db.effects.notify_ahead(earlier_effects, recipient, Notice::Served(reply));
    }

    fn waiters_on(&mut self, shard: ShardId) -> &mut Waiters {
        &mut self.db.observers_on(shard).expect("a waiter's keys are keys of its command").waiters
    }
}
