//! Values that are too large to share an allocation with their key.

use std::any::Any;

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
