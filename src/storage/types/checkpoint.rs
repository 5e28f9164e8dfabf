//! A way back to a value as it was, at a cost that follows what is changed and not the value's size.
//!
//! A small value is copied. A large one stays where it is, and its object takes notes of its own
//! changes. The object may then go anywhere: if it is dropped, it goes to its checkpoint instead.

use std::sync::Arc;

use super::{Str, Value};
use crate::storage::table::{Entry, Keeper, Kind, Tie};

/// Each must end in [`restore`](Self::restore) or in [`release`](Self::release).
pub struct Checkpoint {
    /// A copy of the entry, without its value if there is a `keeper`.
    entry: Entry,
    keeper: Option<Arc<Keeper>>,
}

impl Checkpoint {
    /// `entry` has no open checkpoint. Its key and its deadline stay as they are.
    pub fn take(entry: &mut Entry) -> Self {
        if entry.is(Kind::String) {
            Str::view_mut(entry).prepare_for_checkpoint();
        }
        let keeper = (!entry.is_inline()).then(Arc::default);
        let keeper = keeper.filter(|keeper| entry.open_checkpoint(Tie::to(keeper)));
        let mut copy = match keeper {
            Some(_) => entry.with_no_value(),
            None => entry.duplicate(entry.key()),
        };
        copy.set_access(entry.access());
        copy.set_mark(entry.mark());
        Self { entry: copy, keeper }
    }

    /// If no checkpoint has, no entry needs [`keep_changes`](Self::keep_changes).
    pub fn has_notes(&self) -> bool {
        self.keeper.is_some()
    }

    /// Keeps the notes from growing far beyond the value. Call it between changes to an entry.
    ///
    /// The checkpoint then gets the object, and the entry a duplicate that takes no notes.
    #[inline]
    pub fn bound_notes(entry: &mut Entry) {
        entry.duplicate_if_notes_outweigh();
    }

    /// Makes the changes to an entry final. Call it on every entry that has been changed or made
    /// since the first checkpoint. Its key and its deadline stay as they are.
    pub fn keep_changes(entry: &mut Entry) {
        entry.keep_changes();
        if entry.is(Kind::String) {
            Str::view_mut(entry).settle_after_checkpoint();
        }
    }

    /// Gives up the way back. What is left of the old value may be slow to free.
    pub fn release(self) -> Entry {
        let Self { mut entry, keeper } = self;
        if let Some(object) = keeper.and_then(|keeper| keeper.take()) {
            entry.set_object(object);
            Self::keep_changes(&mut entry);
        }
        entry
    }

    /// The entry as it was. Whatever entry has had its value since must have been dropped.
    pub fn restore(self) -> Entry {
        let Self { mut entry, keeper } = self;
        if let Some(keeper) = keeper {
            let mut object = keeper.take().expect("an object that is dropped goes to its keeper");
            object.undo_changes();
            entry.set_object(object);
            Self::keep_changes(&mut entry);
        }
        entry
    }
}
