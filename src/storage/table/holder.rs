//! How a table holds its segments: alone, or shared with its copies until one of them writes.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Item;
use super::segment::Segment;
use crate::storage::heap;

/// Borrowing the segment mutably is what counts as a write.
pub trait Holder<T>: DerefMut<Target = Segment<T>> {
    fn hold(segment: Segment<T>) -> Self;

    fn release(self) -> Segment<T>;

    /// Drops items for as long as `budget` lasts, and returns true once dropping `self` is cheap.
    fn free_some(&mut self, budget: &mut usize) -> bool;

    /// Moves its own block if that is misplaced, and gives the segment unless it is shared.
    fn compact(&mut self) -> Option<&mut Segment<T>>;
}

/// In the directory itself, which saves a look-up one hop.
pub struct Owned<T>(Segment<T>);

impl<T: Item> Holder<T> for Owned<T> {
    fn hold(segment: Segment<T>) -> Self {
        Self(segment)
    }

    fn release(self) -> Segment<T> {
        self.0
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.0.free_some(budget)
    }

    fn compact(&mut self) -> Option<&mut Segment<T>> {
        Some(&mut self.0)
    }
}

impl<T> Deref for Owned<T> {
    type Target = Segment<T>;

    #[inline(always)]
    fn deref(&self) -> &Segment<T> {
        &self.0
    }
}

impl<T> DerefMut for Owned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Segment<T> {
        &mut self.0
    }
}

/// Copied on write.
#[derive(Clone)]
pub struct Shared<T>(Arc<Segment<T>>);

impl<T: Item + Clone> Holder<T> for Shared<T> {
    fn hold(segment: Segment<T>) -> Self {
        Self(Arc::new(segment))
    }

    fn release(self) -> Segment<T> {
        Arc::unwrap_or_clone(self.0)
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        Arc::get_mut(&mut self.0).is_none_or(|segment| segment.free_some(budget))
    }

    fn compact(&mut self) -> Option<&mut Segment<T>> {
        let segment = Arc::get_mut(&mut self.0)?;
        if heap::should_move(segment, size_of::<Segment<T>>()) {
            self.0 = Arc::new(std::mem::replace(segment, Segment::new()));
        }
        Arc::get_mut(&mut self.0)
    }
}

impl<T> Deref for Shared<T> {
    type Target = Segment<T>;

    #[inline(always)]
    fn deref(&self) -> &Segment<T> {
        &self.0
    }
}

impl<T: Item + Clone> DerefMut for Shared<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Segment<T> {
        Arc::make_mut(&mut self.0)
    }
}
