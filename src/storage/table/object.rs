//! Values that are too large to share an allocation with their key.

use std::any::Any;

/// A value with allocations of its own.
pub trait Object: Any + Send + Rebox {
    /// A copy that later changes to either side do not affect.
    fn duplicate(&self) -> Box<dyn Object>;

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

/// Moving an object to a new box, which needs its size.
pub trait Rebox {
    fn rebox(self: Box<Self>) -> Box<dyn Object>;
}

impl<T: Object> Rebox for T {
    fn rebox(self: Box<Self>) -> Box<dyn Object> {
        Box::new(*self)
    }
}
