//! Handing entries to a consumer, and journalling that in forms that need no clock.

use crate::commands::prelude::*;
use crate::storage::types::stream::{GroupMut, Id, Name};

/// Which kind of command delivers. Redis counts their changes differently.
#[derive(Clone, Copy)]
pub(super) enum DeliveredBy {
    /// One change for all the entries of a stream.
    Read,
    /// One change for each entry.
    Claim,
}

/// What one command delivers to one consumer of a group.
pub(super) struct Delivery<'a> {
    pub(super) group: GroupMut<'a>,
    pub(super) now: UnixMillis,
    consumer: Name,
    is_new: bool,
    start: Id,
    /// Each entry's ID, time of delivery and count of deliveries.
    claims: Vec<(Id, UnixMillis, i64)>,
    is_active: bool,
}

impl<'a> Delivery<'a> {
    pub(super) fn begin(mut group: GroupMut<'a>, consumer: &[u8], now: UnixMillis) -> Self {
        let ((consumer, is_new), start) = (group.touch_consumer(consumer, now), group.last_id);
        Self { group, now, consumer, is_new, start, claims: Vec::new(), is_active: false }
    }

    pub(super) fn assign(&mut self, id: Id, at: UnixMillis, deliveries: i64) {
        self.group.assign(id, Some(&self.consumer), at, deliveries);
        self.claims.push((id, at, deliveries));
        self.is_active = true;
    }

    /// Delivers again one of the consumer's own entries. Redis does not journal that.
    pub(super) fn repeat(&mut self, id: Id, deliveries: i64) {
        self.group.assign(id, Some(&self.consumer), self.now, deliveries.saturating_add(1));
    }

    /// Forgets a pending entry that has been deleted, as a replayed claim of it will.
    pub(super) fn discard(&mut self, id: Id) {
        if self.group.acknowledge(id) {
            self.claims.push((id, self.now, 0));
        }
    }

    /// Ends the borrow of the group. The returned function announces and journals the changes.
    pub(super) fn finish(
        self,
        by: DeliveredBy,
    ) -> impl FnOnce(&mut Keyspace, &[u8], &[u8]) + use<> {
        let Self { mut group, now, consumer, is_new, start, claims, is_active } = self;
        if is_active {
            group.note_activity(&consumer, now);
        }
        let (last, read) = (group.last_id, group.entries_read.unwrap_or(-1));
        move |db, key, name| {
            if is_new {
                db.changed(key, Event::Stream("xgroup-createconsumer"));
            }
            if is_new && claims.is_empty() {
                db.journal_as(|record| {
                    record.words(["XGROUP", "CREATECONSUMER"]).words([key, name, &consumer])
                });
            }
            if !claims.is_empty() || last != start {
                db.changed_many(match by {
                    DeliveredBy::Read => 1,
                    DeliveredBy::Claim => claims.len().max(1),
                });
            }
            for (id, at, deliveries) in claims {
                db.journal_as(|record| {
                    record.word("XCLAIM").words([key, name, &consumer]).word("0").word(id.text());
                    record.word("TIME").integer(at.0).word("RETRYCOUNT").integer(deliveries);
                    record.words(["FORCE", "JUSTID", "LASTID"]).word(start.text())
                });
            }
            if last != start {
                db.journal_as(|record| {
                    record.words(["XGROUP", "SETID"]).words([key, name]).word(last.text());
                    record.word("ENTRIESREAD").integer(read)
                });
            }
        }
    }
}
