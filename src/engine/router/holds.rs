//! Holding back a connection's output until something else has happened.
//!
//! A connection that is held takes part in no round. Otherwise a long pipeline would always have a
//! new hold before the last one had ended.

use std::sync::Arc;

use super::deliveries::addressee;
use super::{POSTPONED_INTERVAL, Router, occupant};
use crate::base::{MonoMillis, ShardSet};
use crate::engine::keyspace::Recipient;
use crate::engine::plan::{HANDOVER_PATIENCE, Handover};

/// What a connection's output waits for.
pub(super) enum Hold {
    /// The keys that it has flushed must be freed.
    Freeing,
    /// The invalidations that it has caused must be on their way, or the time must have come.
    Invalidations(Arc<Handover>, MonoMillis),
}

#[derive(Default)]
pub(super) struct Holds {
    list: Vec<(Recipient, Hold)>,
    /// The tokens of those that have a request.
    pub ready: Vec<usize>,
    /// Those whose invalidations this core has put in outboxes since it last submitted its sends.
    pub unconfirmed: Vec<Arc<Handover>>,
}

impl Holds {
    /// When one may end although nothing wakes the core.
    #[inline]
    pub fn deadline(&self, now: MonoMillis) -> Option<MonoMillis> {
        let deadline = |(_, hold): &(_, Hold)| match hold {
            Hold::Freeing => now + POSTPONED_INTERVAL,
            Hold::Invalidations(_, deadline) => *deadline,
        };
        self.list.iter().map(deadline).min()
    }
}

impl Router {
    pub(super) fn hold_output(&mut self, token: usize, hold: Hold) {
        let connection = occupant(&mut self.connections, token);
        connection.holds += 1;
        self.holds.list.push((connection.info.recipient, hold));
    }

    pub(super) fn hold_writer(&mut self, writer: Recipient, handover: &Arc<Handover>) {
        if addressee(&mut self.connections, writer).is_some() {
            let hold = Hold::Invalidations(Arc::clone(handover), self.now + HANDOVER_PATIENCE);
            self.hold_output(writer.token as usize, hold);
        }
    }

    /// Whether the core needs another turn, to [confirm](Self::confirm_handovers) what it is sending.
    #[inline]
    pub fn owes_confirmations(&self) -> bool {
        !self.holds.unconfirmed.is_empty()
    }

    /// At the start of a turn, when the sends of the last have been submitted. What a full socket
    /// has not taken is not waited for. Says which other cores must be given a turn.
    pub fn confirm_handovers(&mut self) -> ShardSet {
        let mut homes = ShardSet::default();
        if !self.holds_output {
            self.holds.unconfirmed.drain(..).for_each(|handover| homes |= handover.confirm());
        }
        homes.remove(self.id);
        homes
    }

    /// Whether any connection's output is held.
    #[inline]
    pub fn has_holds(&self) -> bool {
        !self.holds.list.is_empty()
    }

    /// Ends the holds that are over. Output must be sent before the next round is planned.
    #[inline(never)]
    pub(super) fn release_holds(&mut self) {
        let mut list = std::mem::take(&mut self.holds.list);
        for (recipient, _) in Vec::from_iter(list.extract_if(.., |(_, hold)| self.is_over(hold))) {
            if let Some(connection) = addressee(&mut self.connections, recipient) {
                connection.holds -= 1;
                self.flag(recipient.token as usize);
            }
        }
        self.holds.list = list;
        let is_free = |token: &mut usize| occupant(&mut self.connections, *token).holds == 0;
        self.ready.extend(self.holds.ready.extract_if(.., is_free));
    }

    fn is_over(&self, hold: &Hold) -> bool {
        match hold {
            Hold::Freeing => !self.server.memory.is_flushing(),
            Hold::Invalidations(handover, deadline) => handover.is_done() || *deadline <= self.now,
        }
    }
}
