//! Values and tables that are gone from the keyspace but too large to free in one step.

use crate::storage::table::{Entry, KeyTable};

/// How many allocations a flush frees before it leaves the rest to later steps.
const FREED_AT_ONCE: usize = 1024;

/// Frees the next slice of something outside the keyspace, and says whether that was the last.
pub type Remains = Box<dyn FnMut() -> bool + Send>;

#[derive(Default)]
pub(super) struct Garbage {
    /// Each with the number of values that it stands for.
    pub(super) remains: Vec<(usize, Remains)>,
    entries: Vec<Entry>,
    tables: Vec<KeyTable>,
}

impl Garbage {
    #[inline]
    pub(super) fn discard(&mut self, entry: Entry) {
        if entry.is_slow_to_free() {
            self.entries.push(entry);
        }
    }

    pub(super) fn discard_table(&mut self, mut table: KeyTable) {
        if !table.free_some(&mut { FREED_AT_ONCE }) {
            self.tables.push(table);
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.tables.is_empty() && self.remains.is_empty()
    }

    #[inline]
    pub(super) fn has_tables(&self) -> bool {
        !self.tables.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        let remains = self.remains.iter().map(|(count, _)| *count);
        self.entries.len() + self.tables.iter().map(KeyTable::len).chain(remains).sum::<usize>()
    }

    /// Frees about `budget` allocations, and says how many values that finished.
    pub(super) fn free_some(&mut self, mut budget: usize) -> usize {
        let before = self.len();
        while budget > 0 && self.entries.pop_if(|entry| entry.free_some(&mut budget)).is_some() {
            budget = budget.saturating_sub(1);
        }
        while budget > 0 && self.tables.pop_if(|table| table.free_some(&mut budget)).is_some() {}
        self.remains.pop_if(|(_, free_slice)| budget > 0 && free_slice());
        before - self.len()
    }
}
