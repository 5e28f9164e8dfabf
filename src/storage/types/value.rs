//! What all data types have in common.

use ref_cast::RefCast;

use crate::storage::table::{Entry, Kind};

/// A data type, as a view of an entry of its kind: a `#[repr(transparent)]` wrapper of [`Entry`].
pub trait Value: RefCast<From = Entry> {
    const KIND: Kind;

    /// The caller has checked that `entry` is of this kind.
    #[inline]
    fn view(entry: &Entry) -> &Self {
        Self::ref_cast(entry)
    }

    /// The caller has checked that `entry` is of this kind.
    #[inline]
    fn view_mut(entry: &mut Entry) -> &mut Self {
        Self::ref_cast_mut(entry)
    }

    /// What a write to a missing key starts from.
    fn empty(key: &[u8]) -> Entry {
        Entry::inline(key, Self::KIND, &[])
    }
}
