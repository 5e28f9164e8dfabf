//! Values that are too large to share an allocation with their key.

use std::any::Any;
use std::cell::Cell;
use std::sync::{Arc, Weak};

use crate::base::sync::{Mutex, lock};

/// An object's notes may take this many bytes, however small the object is.
const NOTES_ALLOWANCE: usize = 1 << 20;

/// A value with allocations of its own. Its `Clone` should share them until either side writes,
/// since `COPY` and snapshots clone large values while other clients wait.
pub trait Object: Any + Send + Boxing {
    /// Bytes of heap that it owns, its own box included.
    fn memory_usage(&self) -> usize;

    /// Whether dropping it in one go would hold up other clients.
    fn is_slow_to_free(&self) -> bool {
        false
    }

    /// Frees about one allocation per unit taken from `budget`, and returns true once dropping
    /// the rest is cheap. After the first call the value is fit only for more calls, or a drop.
    fn free_some(&mut self, _budget: &mut usize) -> bool {
        true
    }

    /// Moves the blocks that [`should_move`](crate::storage::heap::should_move), from `cursor` on, and
    /// returns true after the last. A cursor starts at 0, and may be from another value. A unit of
    /// `budget` is about one block.
    fn compact(&mut self, _cursor: &mut usize, _budget: &mut usize) -> bool {
        true
    }

    /// Starts taking notes of its changes, in an [`Undo`](super::Undo). If it returns false, the
    /// checkpoint is a duplicate, and the three methods below are not needed.
    fn open_checkpoint(&mut self, _tie: Tie) -> bool {
        false
    }

    /// That of the open checkpoint, if there is one.
    fn tie(&self) -> Option<&Tie> {
        None
    }

    /// Closes any checkpoint, and drops the notes.
    fn keep_changes(&mut self) {}

    /// Closes the checkpoint, and becomes what it was when that was opened.
    fn undo_changes(&mut self) {}
}

/// Where an object with an open checkpoint goes instead of being dropped.
#[derive(Default)]
pub struct Keeper(Mutex<Option<Box<dyn Object>>>);

impl Keeper {
    pub fn take(&self) -> Option<Box<dyn Object>> {
        lock(&self.0).take()
    }
}

/// What an object knows of its open checkpoint.
pub struct Tie {
    keeper: Weak<Keeper>,
    /// The heap that the object's notes keep alive.
    bytes: usize,
    allowance: Cell<usize>,
}

impl Tie {
    pub fn to(keeper: &Arc<Keeper>) -> Self {
        Self { keeper: Arc::downgrade(keeper), bytes: 0, allowance: NOTES_ALLOWANCE.into() }
    }

    pub(super) fn add_bytes(&mut self, bytes: usize) {
        self.bytes += bytes;
    }
}

impl dyn Object {
    /// Drops the object, unless a checkpoint needs it.
    #[inline(never)]
    pub(super) fn let_go(self: Box<Self>) {
        if let Some(keeper) = self.tie().and_then(|tie| tie.keeper.upgrade()) {
            *lock(&keeper.0) = Some(self);
        }
    }

    /// Measuring an object may take a walk, so it is done only each time that the notes double.
    pub(super) fn is_outweighed_by_notes(&self) -> bool {
        self.tie().filter(|tie| tie.bytes > tie.allowance.get()).is_some_and(|tie| {
            tie.allowance.set(2 * tie.bytes);
            tie.bytes > self.memory_usage()
        })
    }
}

/// What takes an object's size, and so cannot be written for `dyn Object`.
pub trait Boxing {
    /// A copy that later changes to either side do not affect.
    fn duplicate(&self) -> Box<dyn Object>;

    fn rebox(self: Box<Self>) -> Box<dyn Object>;
}

impl<T: Object + Clone> Boxing for T {
    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }

    fn rebox(self: Box<Self>) -> Box<dyn Object> {
        Box::new(*self)
    }
}
