//! A string with an open checkpoint. An inline one has no object to take notes in, so its whole
//! entry moves into one, uncopied, until the checkpoint closes.

use std::ops::Range;

use super::Str;
use crate::storage::heap::size_class;
use crate::storage::table::{Object, Tie, Undo};

/// A checkpoint copies a shorter string, which is quicker than taking notes.
const WORTH_NOTES: usize = 1024;

pub(super) struct Wrapped {
    /// Only its value counts. It is not wrapped itself.
    pub(super) string: Str,
    /// It starts with the length. A step is an offset, and the bytes that were there.
    undo: Undo<usize, (usize, Box<[u8]>)>,
    /// The bytes from here on are new, or have been noted already.
    unnoted: usize,
}

impl Wrapped {
    pub(super) fn edit(&mut self, range: Range<usize>) -> &mut [u8] {
        if range.start < self.unnoted {
            let old = &self.string.bytes()[range.start..range.end.min(self.unnoted)];
            self.undo.note_holding(|| ((range.start, old.into()), old.len()));
            self.unnoted = if range.end >= self.unnoted { range.start } else { self.unnoted };
        }
        self.string.edit(range)
    }
}

impl Clone for Wrapped {
    fn clone(&self) -> Self {
        let string = Str(self.string.0.duplicate(self.string.0.key()));
        Self { string, undo: Undo::default(), unnoted: 0 }
    }
}

impl Object for Wrapped {
    fn memory_usage(&self) -> usize {
        self.string.0.memory_usage()
    }

    fn is_slow_to_free(&self) -> bool {
        self.string.0.is_slow_to_free()
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.string.0.free_some(budget)
    }

    fn open_checkpoint(&mut self, tie: Tie) -> bool {
        self.unnoted = self.string.len();
        self.undo.open(tie, self.unnoted);
        true
    }

    fn tie(&self) -> Option<&Tie> {
        self.undo.tie()
    }

    fn keep_changes(&mut self) {
        self.undo.close();
    }

    fn undo_changes(&mut self) {
        let Some((len, steps)) = self.undo.close() else { return };
        self.string.truncate(len);
        steps.for_each(|(at, old)| self.string.edit(at..at + old.len()).copy_from_slice(&old));
    }
}

impl Str {
    /// Gives a string that is too long to copy an object that can take notes.
    pub(in crate::storage::types) fn prepare_for_checkpoint(&mut self) {
        if self.len() >= WORTH_NOTES && self.wrapped().is_none() {
            let mut outer = self.0.with_no_value();
            outer.set_access(self.0.access());
            outer.set_mark(self.0.mark());
            let string = Self(std::mem::replace(&mut self.0, outer));
            self.0.set_object(Box::new(Wrapped { string, undo: Undo::default(), unnoted: 0 }));
        }
    }

    /// Takes a wrapped string out again. Its checkpoint is closed.
    pub(in crate::storage::types) fn settle_after_checkpoint(&mut self) {
        let Some(Wrapped { string, .. }) = self.0.take_object().map(|wrapped| *wrapped) else {
            return;
        };
        let Self(mut entry) = string;
        if entry.key() != self.0.key() {
            entry = entry.renamed(self.0.key());
        }
        entry.set_form(self.0.form());
        entry.set_access(self.0.access());
        entry.set_mark(self.0.mark());
        self.0 = entry.with_deadline(self.0.deadline());
    }

    /// Cuts off what has been added since the value had this length.
    fn truncate(&mut self, len: usize) {
        if len < self.len() && len < Self::SHARED_LEN {
            let kept = self.bytes()[..len].to_vec();
            self.0.set_inline(&kept);
        } else if len < self.len() {
            let buffer = self.buffer_with_room(len);
            buffer.truncate(len);
            buffer.shrink_to(size_class(len));
        }
    }
}
