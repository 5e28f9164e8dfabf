//! Holding back a connection's output until something else has happened.
//!
//! A connection that is held takes part in no round. Otherwise a long pipeline would always have a
//! new hold before the last one had ended.

use std::collections::VecDeque;
use std::sync::Arc;

use super::deliveries::addressee;
use super::{POSTPONED_INTERVAL, Router, occupant};
use crate::base::fault::{Fault, injected};
use crate::base::{MonoMillis, ShardSet};
use crate::engine::commit::Deliveries;
use crate::engine::journal::Awaited;
use crate::engine::keyspace::Recipient;
use crate::engine::plan::{HANDOVER_PATIENCE, Handover};

/// What a connection's output waits for.
pub(super) enum Hold {
    /// The keys that it has flushed must be freed.
    Freeing,
    /// The append-only file must have reached this offset.
    File(u64),
    /// Likewise, this position of the log.
    Position(u64),
    /// The invalidations that it has caused must be on their way, or the time must have come.
    Invalidations(Arc<Handover>, MonoMillis),
}

#[derive(Default)]
pub(super) struct Holds {
    list: Vec<(Recipient, Hold)>,
    /// Deliveries, oldest first, each with the offset that the file must have reached.
    delayed: VecDeque<(u64, Deliveries)>,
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
            Hold::Freeing => Some(now + POSTPONED_INTERVAL),
            Hold::File(_) | Hold::Position(_) => None,
            Hold::Invalidations(_, deadline) => Some(*deadline),
        };
        self.list.iter().filter_map(deadline).min()
    }
}

impl Router {
    pub(super) fn hold_output(&mut self, token: usize, hold: Hold) {
        let connection = occupant(&mut self.connections, token);
        connection.holds += 1;
        self.holds.list.push((connection.info.recipient, hold));
    }

    /// For output that reflects the journal up to `offset`.
    #[inline]
    pub(super) fn hold_for_file(&mut self, token: usize, offset: u64) {
        if offset > self.server.journal.release.offset() && !injected(Fault::ReplyBeforeFile) {
            self.hold_output(token, Hold::File(offset));
        }
    }

    /// For output that may reflect all that has been committed.
    pub(super) fn hold_for_all_of_file(&mut self, token: usize) {
        self.server.journal.unreleased_end().inspect(|end| self.hold_for_file(token, *end));
    }

    /// The least that the append-only file must reach for something here to go on.
    #[inline]
    pub fn awaited_of_file(&self) -> Option<Awaited> {
        let mut least = Awaited::NOTHING;
        self.holds.delayed.front().inspect(|(offset, _)| least.offset = *offset);
        for (_, hold) in &self.holds.list {
            match hold {
                Hold::File(offset) => least.offset = least.offset.min(*offset),
                Hold::Position(position) => least.position = least.position.min(*position),
                Hold::Freeing | Hold::Invalidations(..) => {}
            }
        }
        (least != Awaited::NOTHING).then_some(least)
    }

    /// Passes them on in order, each once the append-only file has all that it could reflect.
    #[inline]
    pub fn on_deliveries(&mut self, mut deliveries: Deliveries) {
        deliveries.retain(|delivery| !delivery.is_signal());
        if !deliveries.is_empty() {
            let offset = self.server.journal.unreleased_end().unwrap_or(0);
            self.holds.delayed.push_back((offset, deliveries));
        }
        while let Some((_, due)) =
            self.holds.delayed.pop_front_if(|it| it.0 <= self.server.journal.release.offset())
        {
            due.into_iter().for_each(|delivery| self.on_delivery(delivery));
        }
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
        self.holds.unconfirmed.drain(..).for_each(|handover| homes |= handover.confirm());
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
            Hold::File(offset) => *offset <= self.server.journal.release.offset(),
            Hold::Position(position) => *position <= self.server.journal.release.position(),
            Hold::Invalidations(handover, deadline) => handover.is_done() || *deadline <= self.now,
        }
    }
}
