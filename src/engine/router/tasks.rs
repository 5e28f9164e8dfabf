//! The steps that a router asks for by itself: for its blocked connections, whose timeouts it keeps,
//! for those that have closed, and for jobs.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::connection::{Connection, Phase};
use crate::base::sync::Ordering;
use crate::engine::context::{ExclusiveTask, WaiterTask};
use crate::engine::keyspace::{Recipient, Waiter};
use crate::engine::plan::{Planner, Round, Task};
use crate::engine::prelude::*;

/// How many tasks one round takes.
const TASKS_PER_ROUND: usize = 256;

const POLL_INTERVAL: Millis = Millis(100);

/// What a blocked connection waits for, and until when.
pub(super) struct Blockage {
    pub waiter: Arc<Waiter>,
    times_out_at: Option<MonoMillis>,
    /// Its timeout, or its next poll if that is sooner.
    deadline: Option<MonoMillis>,
}

#[derive(Default)]
pub(super) struct Tasks {
    /// Each with its connection's token.
    deadlines: BTreeSet<(MonoMillis, usize)>,
    for_waiters: VecDeque<(Arc<Waiter>, WaiterTask)>,
    /// Closed connections that the shards would still send pushes to.
    pub departures: Vec<Recipient>,
    pub exclusive: VecDeque<ExclusiveTask>,
    /// How often the meeting of the first of them has been called off.
    pub call_offs: u8,
}

impl Tasks {
    #[inline]
    pub(super) fn has_any(&self) -> bool {
        !self.for_waiters.is_empty() || !self.departures.is_empty() || !self.exclusive.is_empty()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<MonoMillis> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn block(&mut self, connection: &mut Connection, waiter: Arc<Waiter>, now: MonoMillis) {
        // `now` is rounded down, and a timeout must never be early.
        let times_out_at = waiter.timeout.map(|timeout| now + timeout + Millis(1));
        connection.blockage = Some(Blockage { waiter, times_out_at, deadline: None });
        connection.phase = Phase::Blocked;
        self.set_deadline(connection, now);
    }

    fn set_deadline(&mut self, connection: &mut Connection, now: MonoMillis) {
        let token = connection.token();
        let Some(blockage) = &mut connection.blockage else { return };
        let next_poll = blockage.waiter.polls.then_some(now + POLL_INTERVAL);
        blockage.deadline = blockage.times_out_at.into_iter().chain(next_poll).min();
        self.deadlines.extend(blockage.deadline.map(|deadline| (deadline, token)));
    }

    /// For a connection that [`Self::pop_overdue`] has given. It stays blocked until its step has run.
    pub(super) fn on_overdue(&mut self, connection: &mut Connection, now: MonoMillis) {
        let times_out_at = connection.blockage.as_ref().and_then(|blockage| blockage.times_out_at);
        if times_out_at.is_some_and(|time| time <= now) {
            return self.ask(connection, WaiterTask::TimeOut);
        }
        self.ask(connection, WaiterTask::Retry);
        self.set_deadline(connection, now);
    }

    pub fn unblock(&mut self, connection: &mut Connection) -> Option<Arc<Waiter>> {
        let Blockage { waiter, deadline, .. } = connection.blockage.take()?;
        deadline.inspect(|deadline| _ = self.deadlines.remove(&(*deadline, connection.token())));
        connection.phase = Phase::Idle;
        Some(waiter)
    }

    /// Gives up the wait of a connection whose client has gone, and whatever it sent after.
    pub(super) fn abandon(&mut self, connection: &mut Connection) {
        if let Some(waiter) = self.unblock(connection) {
            waiter.abandoned.store(true, Ordering::Relaxed);
            self.for_waiters.push_back((waiter, WaiterTask::Forget));
            connection.session.closing = true;
        }
    }

    pub fn ask(&mut self, connection: &Connection, task: WaiterTask) {
        let waiter = connection.blockage.as_ref().map(|blockage| Arc::clone(&blockage.waiter));
        self.for_waiters.extend(waiter.map(|waiter| (waiter, task)));
    }

    /// The token of a connection whose deadline has come.
    #[inline]
    pub(super) fn pop_overdue(&mut self, now: MonoMillis) -> Option<usize> {
        self.next_deadline().filter(|deadline| *deadline <= now)?;
        self.deadlines.pop_first().map(|(_, token)| token)
    }

    #[inline]
    pub fn plan(&mut self, planner: &mut Planner) {
        for (waiter, task) in self.for_waiters.drain(..self.for_waiters.len().min(TASKS_PER_ROUND))
        {
            planner.add_waiter_task(waiter, task);
        }
        let taken = self.departures.drain(self.departures.len().saturating_sub(TASKS_PER_ROUND)..);
        taken.for_each(|client| planner.add_departure(client));
    }

    /// Takes back the tails of a round that is stale, or those whose meetings were called off.
    #[inline]
    pub(super) fn take_back_tails(&mut self, round: &mut Round, is_stale: bool) {
        for tail in round.tails.drain(..).rev() {
            match tail.task {
                Task::Commands(..) => {}
                Task::Waiter(waiter, task, _) => self.for_waiters.push_front((waiter, task)),
                Task::Exclusive(task, call_offs) => {
                    self.call_offs = call_offs + u8::from(!is_stale);
                    let task = lock(&task).take().map(ExclusiveTask::Meeting);
                    task.into_iter().for_each(|it| self.exclusive.push_front(it))
                }
            }
        }
    }

    /// Takes back the tasks of a stale round.
    pub(super) fn rewind(&mut self, round: &mut Round) {
        self.take_back_tails(round, true);
        round
            .visits
            .for_each_shard
            .take()
            .into_iter()
            .for_each(|it| self.exclusive.push_front(ExclusiveTask::EachShard(it)));
        self.departures.extend(&round.visits.departures);
        if let Some((gathering, task)) = round.visits.survey.as_deref()
            && let Some(task) = lock(task).take()
        {
            self.exclusive.push_front(ExclusiveTask::Survey(gathering.subjects, task));
        }
    }
}
