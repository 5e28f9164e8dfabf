//! The notes that an object takes of its own changes while a checkpoint is open on it.

use super::object::Tie;

/// `Start` is what is saved when the checkpoint is taken, and a `Step` says how to take one change
/// back. With no checkpoint it is a null pointer, and taking a note costs one branch.
pub struct Undo<Start, Step>(Option<Box<Notes<Start, Step>>>);

struct Notes<Start, Step> {
    tie: Tie,
    start: Start,
    steps: Vec<Step>,
}

impl<Start, Step> Undo<Start, Step> {
    pub fn open(&mut self, tie: Tie, start: Start) {
        debug_assert!(!self.is_open(), "an object has one checkpoint at a time");
        self.0 = Some(Box::new(Notes { tie, start, steps: Vec::new() }));
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub fn tie(&self) -> Option<&Tie> {
        self.0.as_ref().map(|notes| &notes.tie)
    }

    #[inline]
    pub fn note(&mut self, step: impl FnOnce() -> Step) {
        self.note_holding(|| (step(), 0));
    }

    /// For a step that keeps so many bytes of heap alive.
    #[inline]
    pub fn note_holding(&mut self, step: impl FnOnce() -> (Step, usize)) {
        if let Some(notes) = &mut self.0 {
            notes.push(step);
        }
    }

    /// Takes no more notes, and gives the steps from the last to the first.
    pub fn close(&mut self) -> Option<(Start, impl Iterator<Item = Step> + use<Start, Step>)> {
        self.0.take().map(|notes| (notes.start, notes.steps.into_iter().rev()))
    }
}

impl<Start, Step> Notes<Start, Step> {
    #[cold]
    fn push(&mut self, step: impl FnOnce() -> (Step, usize)) {
        let (step, bytes) = step();
        self.tie.add_bytes(size_of::<Step>() + bytes);
        self.steps.push(step);
    }
}

impl<Start, Step> Default for Undo<Start, Step> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Start, Step> Clone for Undo<Start, Step> {
    /// A copy of an object has no checkpoint.
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl<Start, Step> std::fmt::Debug for Undo<Start, Step> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.is_open() { "open" } else { "closed" })
    }
}
