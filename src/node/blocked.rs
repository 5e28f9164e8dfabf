//! A router's side of its blocked connections: their timeouts, and the steps that they need.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::connection::{Connection, Phase};
use crate::base::sync::Ordering;
use crate::base::{Millis, MonoMillis};
use crate::command::Errand;
use crate::plan::{Planner, Round, Task};
use crate::store::{Recipient, Waiter};

/// How many errands one round takes.
const ERRANDS_PER_ROUND: usize = 256;

/// What a blocked connection waits for, and until when.
pub(super) struct Blockage {
    pub waiter: Arc<Waiter>,
    deadline: Option<MonoMillis>,
}

#[derive(Default)]
pub(super) struct Blocked {
    /// Each with its connection's slot.
    deadlines: BTreeSet<(MonoMillis, usize)>,
    errands: VecDeque<(Arc<Waiter>, Errand)>,
    /// Closed connections that the shards would still send pushes to.
    pub departures: Vec<Recipient>,
}

impl Blocked {
    #[inline]
    pub fn has_errands(&self) -> bool {
        !self.errands.is_empty() || !self.departures.is_empty()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<MonoMillis> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn block(&mut self, connection: &mut Connection, waiter: Arc<Waiter>, now: MonoMillis) {
        // `now` is rounded down, and a timeout must never be early.
        let deadline = waiter.timeout.map(|timeout| now + timeout + Millis(1));
        self.deadlines.extend(deadline.map(|deadline| (deadline, connection.slot())));
        connection.blockage = Some(Blockage { waiter, deadline });
        connection.phase = Phase::Blocked;
    }

    pub fn unblock(&mut self, connection: &mut Connection) -> Option<Arc<Waiter>> {
        let Blockage { waiter, deadline } = connection.blockage.take()?;
        deadline.inspect(|deadline| _ = self.deadlines.remove(&(*deadline, connection.slot())));
        connection.phase = Phase::Idle;
        Some(waiter)
    }

    /// Gives up the wait of a connection whose client has gone, and whatever it sent after.
    pub fn abandon(&mut self, connection: &mut Connection) {
        if let Some(waiter) = self.unblock(connection) {
            waiter.abandoned.store(true, Ordering::Relaxed);
            self.errands.push_back((waiter, Errand::Forget));
            connection.session.closing = true;
        }
    }

    pub fn ask(&mut self, connection: &Connection, errand: Errand) {
        let waiter = connection.blockage.as_ref().map(|blockage| Arc::clone(&blockage.waiter));
        self.errands.extend(waiter.map(|waiter| (waiter, errand)));
    }

    /// The slot of a connection whose timeout has come. It stays blocked until its step has run.
    #[inline]
    pub fn pop_overdue(&mut self, now: MonoMillis) -> Option<usize> {
        self.next_deadline().filter(|deadline| *deadline <= now)?;
        self.deadlines.pop_first().map(|(_, slot)| slot)
    }

    #[inline]
    pub fn plan(&mut self, planner: &mut Planner) {
        for (waiter, errand) in self.errands.drain(..self.errands.len().min(ERRANDS_PER_ROUND)) {
            planner.add_errand(waiter, errand);
        }
        let taken =
            self.departures.drain(self.departures.len().saturating_sub(ERRANDS_PER_ROUND)..);
        taken.for_each(|client| planner.add_departure(client));
    }

    /// Takes back the errands of a stale round.
    pub fn rewind(&mut self, round: &mut Round) {
        for tail in round.tails.drain(..).rev() {
            match tail.task {
                Task::Commands(_) => {}
                Task::Errand(waiter, errand, _) => self.errands.push_front((waiter, errand)),
                Task::Departure(client) => self.departures.push(client),
            }
        }
    }
}
