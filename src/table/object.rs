//! Values that are too large to share an allocation with their key.

use std::any::Any;

/// A value with allocations of its own.
pub trait Object: Any + Send {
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
}
