//! What a table needs to know about the things in it.

use super::holder::Holder;
use crate::base::UnixMillis;

/// An owning pointer to something with a key. It is a [`ShortPointer`](super::ShortPointer) inside.
pub trait Item: Sized {
    /// Whether copies of a table can share its segments.
    type Holder: Holder<Self>;

    /// Whether a table of these can be [grouped by slot](super::Table::by_slot).
    const HAS_SLOT: bool = false;

    fn key(&self) -> &[u8];

    /// Starts loading the memory behind the pointer, without reading any of it.
    fn prefetch(&self);

    /// Bytes of heap that it owns.
    fn memory_usage(&self) -> usize;

    /// Whether it has a [`deadline`](Self::deadline), without reading the memory behind the pointer.
    fn has_deadline(&self) -> bool {
        false
    }

    fn deadline(&self) -> Option<UnixMillis> {
        None
    }

    /// As [`Object::free_some`](super::Object::free_some).
    fn free_some(&mut self, _budget: &mut usize) -> bool {
        true
    }
}
