//! One table's part of a [`Listing`], which needs no mark on the keys.
//!
//! Invariant: of the keys that the query wants, the ones still to be listed are those in the table
//! that are ahead of the cursor and are not newcomers. So a key that leaves from there is listed
//! then, and one that enters there is a newcomer.

use std::sync::Arc;

use super::listing::{EFFORT_PER_KEY, Listing};
use crate::base::UnixMillis;
use crate::base::fault::{Fault, injected};
use crate::protocol::resp::Replies;
use crate::storage::table::{Entry, KeyTable, WalkCursor};
use crate::storage::types::Dictionary;

/// With the key that fills it, a piece mostly stays within a size class.
const PIECE_LEN: usize = 60 * 1024;
/// Of a look-up among the newcomers.
const EFFORT_PER_LOOK_UP: usize = 4 * EFFORT_PER_KEY;

pub(super) struct Lister {
    pub listing: Arc<Listing>,
    /// `None` at the end.
    cursor: Option<WalkCursor>,
    newcomers: Dictionary,
    piece: Piece,
}

#[derive(Default)]
struct Piece {
    encoded: Replies,
    count: usize,
}

impl Piece {
    #[inline]
    fn push(&mut self, key: &[u8], listing: &Listing) {
        self.encoded.bulk(key);
        self.count += 1;
        if self.encoded.position() >= PIECE_LEN {
            let Self { encoded, count } = std::mem::take(self);
            listing.add(count, encoded);
        }
    }
}

impl Lister {
    pub fn new(listing: Arc<Listing>) -> Self {
        let (newcomers, piece) = Default::default();
        Self { listing, cursor: Some(WalkCursor::default()), newcomers, piece }
    }

    /// For a key that gets an entry or loses it, or whose entry gets another deadline. Each of
    /// `before` and `after` is `None` if there is no entry, and otherwise has its deadline.
    pub fn on_change(
        &mut self,
        table: &KeyTable,
        key: &[u8],
        [before, after]: [Option<Option<UnixMillis>>; 2],
    ) {
        let query = &self.listing.query;
        let [was_live, is_live] = [before, after].map(|it| it.is_some_and(|it| query.is_live(it)));
        if was_live == is_live
            || injected(Fault::ListingMissesChanges)
            || !self.cursor.is_some_and(|cursor| table.is_ahead(cursor, key))
            || !query.filter.matches(key)
        {
            return;
        }
        if is_live {
            self.newcomers.insert(key, b"");
        } else if self.newcomers.remove(key).is_none() {
            self.piece.push(key, &self.listing);
        }
    }

    /// Spends `effort`, or up to three times that. Says whether it has come to its end.
    pub fn step(&mut self, table: &KeyTable, effort: usize) -> bool {
        let Self { listing, cursor, newcomers, piece } = self;
        let (query, mut spent) = (&listing.query, 0);
        while let Some(from) = cursor.filter(|_| spent <= effort && !listing.is_abandoned()) {
            spent += EFFORT_PER_KEY;
            *cursor =
                table.walk_on(from, (|entry: &Entry| query.effort(entry), 2 * effort), |entry| {
                    spent += query.effort(entry);
                    if query.wants(entry) {
                        spent += if newcomers.is_empty() { 0 } else { EFFORT_PER_LOOK_UP };
                        if newcomers.is_empty() || newcomers.remove(entry.key()).is_none() {
                            piece.push(entry.key(), listing);
                        }
                    }
                });
        }
        cursor.is_none() || listing.is_abandoned()
    }

    /// Hands in the last of its keys. Gives what is left to free, which is much only if it gave up.
    pub fn end(self) -> Dictionary {
        self.listing.add(self.piece.count, self.piece.encoded);
        self.newcomers
    }
}
