//! The data types: what the bytes or the object in an entry mean.
//!
//! Each type is a view of an [`Entry`], so that it can change its own encoding in place.

pub mod bits;
pub mod bloom;
mod chunks;
mod counted;
mod dictionary;
pub mod geo;
mod hash;
pub mod hyperloglog;
mod list;
pub mod packed;
mod set;
pub mod sorted_set;
pub mod stream;
mod string;
mod value;

pub use counted::PackedLimits;
pub use dictionary::{Dictionary, PREFETCH_WIDTH};
pub use hash::{Field, Hash};
pub use list::{Element, End, List, ListLimit};
pub use set::{Set, SetLimits, SetMember};
pub use sorted_set::SortedSet;
pub use string::Str;
pub use value::Value;

use crate::storage::table::{Entry, Kind};

/// The reply of `OBJECT ENCODING`.
pub fn encoding(entry: &Entry) -> &'static str {
    match entry.kind() {
        Kind::List => List::view(entry).encoding(),
        Kind::SortedSet => SortedSet::view(entry).encoding(),
        Kind::Bloom => "raw",
        Kind::Hash => Hash::view(entry).encoding(),
        Kind::Set => Set::view(entry).encoding(),
        Kind::Stream => "stream",
        Kind::String => Str::view(entry).encoding(),
    }
}
