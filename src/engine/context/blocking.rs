//! Commands that wait for a key.
//!
//! A handler that finds nothing says what it waits for, and is run again when that may be there.
//! If the step that changed the key holds all the waiter's shards, that happens straight after the
//! command. Otherwise the waiter's router is asked for a step that does.

use std::sync::Arc;

use super::data::Wait;
use super::server::ServerCtx;
use super::{Outcome, Row};
use crate::base::ShardSet;
use crate::base::fault::{Fault, injected};
use crate::base::sync::Ordering::Relaxed;
use crate::engine::error::CmdError;
use crate::engine::keyspace::{Notice, Waiter, Waiters};
use crate::protocol::resp::{Args, OwnedArgs, Replies};
use crate::protocol::spec::Flag;
use crate::storage::table::{Entry, Kind};

/// Why a router asks for a step over a waiter's shards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaiterTask {
    /// One of its keys has changed, or it is time to poll.
    Retry,
    TimeOut,
    /// Its client has gone.
    Forget,
}

impl ServerCtx<'_> {
    /// Puts the running command in the queues of its keys.
    pub fn block(&mut self, row: &Row, args: Args, Wait(terms): Wait) -> Arc<Waiter> {
        let map = self.db.shard_map();
        let mut shards: ShardSet =
            args.slice(terms.keys.clone()).map(|k| map.shard_of(k)).collect();
        _ = row.find_keys(args, |index, _| shards.insert(map.shard_of(args.at(index))));
        let waiter = Arc::new(Waiter {
            caller: self.caller,
            row: row.number,
            command: terms.command.unwrap_or_else(|| args.collect()),
            keys: terms.keys,
            kind: terms.kind,
            until_deleted: terms.until_deleted,
            polls: terms.polls,
            consumes: row.flags.has(Flag::Write),
            shards,
            timeout: terms.timeout,
            woken_by: 0.into(),
            abandoned: false.into(),
            finished: false.into(),
        });
        for (index, key) in waiter.keys().enumerate() {
            let waiters = self.waiters_of(key);
            waiters.join(key, &waiter);
            if index == 0 {
                waiters.by_client.insert(waiter.caller.recipient.id, Arc::clone(&waiter));
            }
        }
        waiter
    }

    /// Serves the waiters of the keys that have changed, and of those that serving them changes.
    #[inline(never)]
    pub fn serve_waiters(&mut self) {
        self.serve_ready_queues(false);
    }

    /// For a meeting of all shards, before its commands. In Redis these waiters would have been
    /// served already, and after a pause or a change of role they might not be allowed to write.
    pub fn serve_woken_waiters(&mut self) {
        let shards = self.db.shards().iter_mut();
        if !injected(Fault::PauseOvertakesWaiter)
            && shards.fold(false, |any, shard| any | shard.observers.waiters.resume_stalled())
        {
            self.serve_ready_queues(true);
        }
    }

    fn serve_ready_queues(&mut self, is_late: bool) {
        while let Some((db, key)) =
            self.db.shards().iter_mut().find_map(|s| s.observers.waiters.next_ready())
        {
            self.serve_queue(db, &key, is_late);
        }
        self.become_caller(self.caller);
    }

    /// The step that a router asked for. It holds all the waiter's shards.
    pub fn run_waiter_task(&mut self, waiter: &Arc<Waiter>, task: WaiterTask) {
        let woken_by = Some(waiter.woken_by.swap(0, Relaxed)).filter(|index| *index > 0);
        // A timeout looks once more, or it could overtake the wake for an element that came first.
        let looks = task != WaiterTask::TimeOut || !injected(Fault::TimeoutWithoutRetry);
        for index in woken_by.into_iter().chain(waiter.keys.clone()) {
            if looks && !waiter.finished.load(Relaxed) {
                self.serve_queue(waiter.caller.db as usize, waiter.command.args().at(index), true);
            }
        }
        // Polling claims entries, which is a write.
        let polls = waiter.polls && self.conditions.pause.is_none();
        if polls && task != WaiterTask::Forget && !waiter.finished.load(Relaxed) {
            self.retry(waiter, waiter.command.args().at(waiter.keys.start), false);
        }
        if task != WaiterTask::Retry
            && (!waiter.finished.load(Relaxed) || injected(Fault::TimeoutAfterServing))
        {
            self.release(waiter, Replies::null_array);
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

    fn serve_queue(&mut self, db: usize, key: &[u8], is_late: bool) {
        let mut from = 0;
        loop {
            self.db.select(db);
            let kind = self.db.peek_entry(key).ok().flatten().map(Entry::kind);
            let Some((index, waiter)) = self.waiters_of(key).next_candidate(db, key, kind, from)
            else {
                return;
            };
            from = index + 1;
            if !self.db.holds_all(waiter.shards) {
                self.wake(&waiter, key);
                self.waiters_of(key).stall(db, key);
                if waiter.consumes && !injected(Fault::WaiterJumpsQueue) {
                    return;
                }
            } else if self.retry(&waiter, key, is_late) {
                from = index;
            } else {
                self.waiters_of(key).mark_seen(db, key, index);
            }
        }
    }

    fn wake(&mut self, waiter: &Waiter, key: &[u8]) {
        let index = waiter.keys.start + waiter.keys().position(|own| own == key).unwrap_or(0);
        // Steps on different shards may race here, and either may win.
        if waiter.woken_by.compare_exchange(0, index, Relaxed, Relaxed).is_ok() {
            self.db.effects.notify(waiter.caller.recipient, Notice::Wake);
        }
    }

    /// Runs a waiter's command again because of `key`, and says whether the wait is over.
    fn retry(&mut self, waiter: &Arc<Waiter>, key: &[u8], is_late: bool) -> bool {
        let (args, db) = (waiter.command.args(), waiter.caller.db as usize);
        // Its other keys may have been filled since, or for waiters ahead of it there, so it is
        // then given only this one. A stream's key is tied to an ID, and reading removes nothing.
        let is_behind = |key| {
            self.waiters_of(key).waiting_on(db, key).next().is_some_and(|w| !Arc::ptr_eq(w, waiter))
        };
        let narrows = waiter.kind != Kind::Stream
            && waiter.keys.len() > 1
            && (is_late || waiter.keys().any(is_behind));
        // Redis runs the whole command again, which fails at an earlier key of another type.
        let is_unfit = |other: &&[u8]| {
            self.db.peek_entry(other).ok().flatten().is_some_and(|entry| !entry.is(waiter.kind))
        };
        let mut earlier = waiter.keys().take_while(|other| narrows && *other != key);
        let key = earlier.find(is_unfit).unwrap_or(key);
        let word = |(index, word)| if waiter.keys.contains(&index) { key } else { word };
        let narrowed = narrows.then(|| args.enumerate().map(word).collect::<OwnedArgs>());
        let (caller, row) = (self.caller, self.server.commands.row(waiter.row));
        self.become_caller(waiter.caller);
        if self.restrictions().is_some_and(|user| self.refuses_waiter(waiter, user)) {
            self.caller = caller;
            return true;
        }
        self.db.begin(None);
        let start = self.reply.begin(usize::MAX);
        let (earlier_effects, started) = (self.db.effects.list.len(), self.host.mono_nanos());
        let given = narrowed.as_ref().map_or(args, OwnedArgs::args);
        // Its key may have gone to another node.
        let outcome =
            match self.conditions.watches_slots.then(|| self.slot_of(row, given)).flatten() {
                Some(slot) => self.call_if_present(slot, row, given),
                None => self.call(row, given),
            };
        let reply = self.reply.split_off(start);
        let is_over = !matches!(outcome, Ok(Outcome::Blocked(_)));
        if is_over {
            if let Err(text) = outcome {
                self.db.shards()[0].command_tally.count_failure(row.number, &text);
            }
            self.report_end(row, args, Some(self.host.mono_nanos() - started));
            self.finish(waiter, reply, earlier_effects);
        }
        self.caller = caller;
        is_over
    }

    /// The reply goes ahead of the effects that there have been since there were `earlier_effects`.
    fn finish(&mut self, waiter: &Arc<Waiter>, reply: Vec<u8>, earlier_effects: usize) {
        let recipient = waiter.caller.recipient;
        waiter.finished.store(true, Relaxed);
        for key in waiter.keys() {
            let waiters = self.waiters_of(key);
            waiters.leave(key, waiter);
            waiters.by_client.remove(&recipient.id);
        }
        self.db.effects.notify_ahead(earlier_effects, recipient, Notice::Served(reply));
    }

    fn waiters_of(&mut self, key: &[u8]) -> &mut Waiters {
        &mut self.db.observers_of(key).expect("a waiter's keys are keys of its command").waiters
    }
}
