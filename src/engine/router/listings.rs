//! Connections whose `KEYS` is under way, and those that wait their turn to begin one.

use std::collections::VecDeque;

use super::awaiting::count_call;
use super::buffers::Outbox;
use super::connection::{Connection, Phase};
use super::{Router, occupant};
use crate::base::fault::{Fault, injected};
use crate::base::sync::Ordering;
use crate::engine::context::Job;
use crate::engine::host::Host;
use crate::protocol::resp::{Piece, Replies};

/// Each one under way adds to the cost of making or removing a key, and more would end no sooner.
const LISTINGS_PER_CORE: usize = 2;

#[derive(Default)]
pub(super) struct Listings {
    /// The tokens of those whose `KEYS` is in a round, or is being walked.
    begun: Vec<usize>,
    /// Their `KEYS` is still unread, and so has no place in the order.
    queue: VecDeque<usize>,
    /// One has left the queue since the last round was planned.
    has_called_next: bool,
    /// Some connection has broken since the queue was last looked through.
    pub must_review: bool,
}

impl Listings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.begun.is_empty() && self.queue.is_empty()
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.begun.len() < LISTINGS_PER_CORE
    }

    /// `lister` is the connection that has a `KEYS` in the round.
    #[inline]
    pub fn on_planned(&mut self, lister: Option<usize>) {
        self.has_called_next = false;
        self.begun.extend(lister);
    }
}

impl Connection {
    /// Where a push goes. One that is later in the order than a `KEYS` must follow its reply.
    #[inline]
    pub(super) fn outbox_for_pushes(&mut self) -> &mut Outbox {
        let is_later =
            self.phase == Phase::Blocked && self.awaited_replies == 0 && self.listing().is_some();
        match is_later && !injected(Fault::PushOvertakesListing) {
            true => self.later_pushes.get_or_insert_default(),
            false => &mut self.outbox,
        }
    }
}

impl Router {
    #[inline]
    pub fn has_room_for_listing(&self) -> bool {
        self.listings.has_room()
    }

    /// One at a time, so that they keep their order. The last may have moved to another core.
    #[inline]
    pub(super) fn can_call_next_lister(&self) -> bool {
        let Listings { queue, has_called_next, .. } = &self.listings;
        !queue.is_empty() && self.listings.has_room() && (!has_called_next || self.ready.is_empty())
    }

    #[cold]
    pub(super) fn queue_for_listing(&mut self, token: usize) {
        occupant(&mut self.connections, token).phase = Phase::Ready;
        self.listings.queue.push_back(token);
        self.listings.must_review |= occupant(&mut self.connections, token).dropped;
    }

    /// Follows the answering of rounds, in every turn. The last shard to end a listing wakes the core.
    #[inline(never)]
    pub(super) fn tend_listings(&mut self, host: &dyn Host) {
        let mut begun = std::mem::take(&mut self.listings.begun);
        begun.retain(|token| !self.try_end_listing(*token, host));
        self.listings.begun = begun;

        let Listings { queue, must_review, .. } = &mut self.listings;
        if std::mem::take(must_review) {
            // Planning is where a connection that is ready gets closed.
            queue.retain(|token| {
                let Connection { dropped, info, .. } = occupant(&mut self.connections, *token);
                let has_gone = *dropped || info.killed.load(Ordering::Relaxed);
                self.ready.extend(has_gone.then_some(*token));
                !has_gone
            });
        }
        if self.can_call_next_lister()
            && let Some(next) = self.listings.queue.pop_front()
        {
            self.listings.has_called_next = true;
            self.ready.push_front(next);
        }
    }

    /// Says whether its place is free.
    fn try_end_listing(&mut self, token: usize, host: &dyn Host) -> bool {
        self.charge(token);
        let connection = occupant(&mut self.connections, token);
        let Some(listing) = connection.listing() else { return !connection.is_in_flight() };
        // In this order, so that the time and the size are final if it has ended.
        let (has_ended, nanos) = (listing.has_ended(), listing.nanos());
        if connection.dropped {
            listing.cancel();
        } else if listing.has_overflowed() {
            listing.cancel();
            self.check_output(token, true);
        } else if !has_ended || connection.awaited_replies > 0 {
            return false;
        } else if let names = listing.take_names()
            && !connection.last_reply_muted
        {
            let mut heading = Replies::default();
            heading.array(names.count);
            connection.outbox.push(Piece::Copied(&heading.wire()), &mut self.pool);
            names.pieces.into_iter().for_each(|piece| connection.outbox.push_buffer(piece));
        }
        self.refresh_basis();
        let connection = occupant(&mut self.connections, token);
        if let Some(pushes) = connection.later_pushes.take().filter(|_| !connection.dropped) {
            connection.outbox.append(*pushes);
        }
        let job = Job { server: &self.server, host };
        count_call(&connection.session, (nanos, None), job, &self.basis.config);
        let goes_on = !connection.dropped;
        self.end_awaiting(token, goes_on);
        self.check_output(token, false);
        true
    }
}
