//! A walk that visits each item exactly once, however the table is resized between its steps.
//!
//! It goes in the order of a scan, but takes a whole segment at a time, which is several times quicker.

use super::salted_hash::SaltedHash;
use super::{Item, Table};
use crate::base::{Slot, hash};

/// How far a walk has come. It has passed exactly the keys whose salted hash is below this.
#[derive(Debug, Clone, Copy, Default)]
pub struct WalkCursor(u64);

impl<T: Item> Table<T> {
    /// Whether a walk has yet to pass the place of `key`. The table must have had an item.
    pub fn is_ahead(&self, cursor: WalkCursor, key: &[u8]) -> bool {
        let salted = self.directory.salt.salted::<T>(hash::of(key), || Slot::of(key));
        salted.cursor() >= cursor.0
    }

    /// Visits the items of the next segment, unless `cost` adds up to more than `limit` for them, and
    /// then only a few. Gives where to go on, unless that was the end.
    pub fn walk_on(
        &self,
        cursor: WalkCursor,
        (cost, limit): (impl Fn(&T) -> usize, usize),
        mut visit: impl FnMut(&T),
    ) -> Option<WalkCursor> {
        let salted = SaltedHash::from_cursor(cursor.0);
        let segment = &self.directory.segments[self.directory.owner(salted)?];
        let buckets = segment.buckets();
        let cost_of_bucket = |index| {
            segment.buckets().prefetch_ahead_of(index);
            buckets[index].items().map(&cost).sum::<usize>()
        };
        let next = if segment.range.start() == salted
            && (0..buckets.len()).map(cost_of_bucket).sum::<usize>() <= limit
        {
            (0..buckets.len()).for_each(|index| buckets[index].items().for_each(&mut visit));
            segment.range.end().cursor()
        } else {
            // After a resize the cursor may be in the middle of a bucket.
            self.scan(cursor.0, |item| {
                if self.is_ahead(cursor, item.key()) {
                    visit(item);
                }
            })
        };
        (next != 0).then_some(WalkCursor(next))
    }
}
