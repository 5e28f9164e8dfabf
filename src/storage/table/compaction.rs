//! Moving a table's own memory, and its items, out of the pages that the heap wants emptied.

use super::holder::Holder;
use super::{Item, Table};
use crate::storage::heap;

impl<T: Item> Table<T> {
    /// Goes through the segments from `cursor` on, and returns true after the last. `compact` must
    /// leave an item's key and deadline as they are. Positions stay valid.
    ///
    /// A unit of `budget` is about one item, and the last segment may overdraw it. Segments that
    /// a copy shares are passed over, since moving them would free nothing.
    pub fn compact(
        &mut self,
        cursor: &mut usize,
        budget: &mut usize,
        mut compact: impl FnMut(&mut T, &mut usize),
    ) -> bool {
        if *cursor == 0 {
            heap::compact_vec(&mut self.directory.owners);
            heap::compact_vec(&mut self.directory.segments);
        }
        while let Some(holder) = self.directory.segments.get_mut(*cursor) {
            if *budget == 0 {
                return false;
            }
            (*cursor, *budget) = (*cursor + 1, budget.saturating_sub(1 + holder.len()));
            if let Some(segment) = holder.compact() {
                segment.compact(|item| compact(item, budget));
            }
        }
        true
    }
}
