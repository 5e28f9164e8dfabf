//! What all data types have in common.

use crate::table::{Entry, Kind};

/// A data type, as a view of an entry of its kind.
///
/// A type is a `#[repr(transparent)]` wrapper of `Entry` that derives `RefCast`.
pub trait Value {
    const KIND: Kind;

    /// The caller has checked that `entry` is of this kind.
    fn view(entry: &Entry) -> &Self;

    /// The caller has checked that `entry` is of this kind.
    fn view_mut(entry: &mut Entry) -> &mut Self;

    /// What a write to a missing key starts from.
    fn empty(key: &[u8]) -> Entry;
}
