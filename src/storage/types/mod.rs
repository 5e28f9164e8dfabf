//! The data types: what the bytes or the object in an entry mean.
//!
//! Each type is a view of an [`Entry`], so that it can change its own encoding in place. Its
//! `codec` module has its [`Descriptor`].

pub mod bits;
pub mod bloom;
mod checkpoint;
mod chunks;
mod counted;
mod descriptor;
mod dictionary;
pub mod geo;
mod hash;
pub mod hyperloglog;
mod list;
mod lookahead;
pub mod packed;
mod prelude;
mod set;
pub mod sorted_set;
pub mod stream;
mod string;

pub use checkpoint::Checkpoint;
pub use counted::PackedLimits;
pub use descriptor::{Descriptor, Loaded, StoredAs, StoredKey, Value};
pub use dictionary::{Dictionary, PREFETCH_WIDTH};
pub use hash::{Field, Hash};
pub use list::{End, List, ListLimit};
pub use lookahead::Lookahead;
pub use set::{Set, SetLimits, SetMember};
pub use sorted_set::SortedSet;
pub use string::Str;

pub use crate::storage::codec::Element;
use crate::storage::table::{Entry, Kind};

/// Gives each type a [`Kind`], which is its index in [`DESCRIPTORS`]. The order is free.
macro_rules! data_types {
    ($($kind:ident => $descriptor:expr,)*) => {
        pub const DESCRIPTORS: &[Descriptor] = &[$($descriptor),*];

        enum Index { $($kind),* }

        #[expect(non_upper_case_globals, reason = "they are used as the variants of an enum")]
        impl Kind {
            $(pub const $kind: Self = Self::new(Index::$kind as usize);)*
        }
    };
}

data_types! {
    String => string::codec::DESCRIPTOR,
    List => list::codec::DESCRIPTOR,
    Set => set::codec::DESCRIPTOR,
    SortedSet => sorted_set::codec::DESCRIPTOR,
    Hash => hash::codec::DESCRIPTOR,
    Stream => stream::codec::DESCRIPTOR,
    Bloom => bloom::codec::DESCRIPTOR,
}

#[inline]
pub fn descriptor(entry: &Entry) -> &'static Descriptor {
    &DESCRIPTORS[entry.kind().index()]
}

/// The reply of `OBJECT ENCODING`.
pub fn encoding(entry: &Entry) -> &'static str {
    (descriptor(entry).encoding)(entry)
}

/// The settings that shape a value as it is saved.
#[derive(Debug, Clone, Copy)]
pub struct SaveOptions {
    pub compression: bool,
    pub checksum: bool,
    /// That of a new stream. Only a stream with another has to record it.
    pub retention: stream::Retention,
}

/// The settings that choose the encoding of a value.
#[derive(Debug, Clone, Copy)]
pub struct ValueLimits {
    pub hash: PackedLimits,
    pub set: SetLimits,
    pub sorted_set: PackedLimits,
    pub list: ListLimit,
    /// For a new stream, or one that was saved without its own.
    pub retention: stream::Retention,
}

impl ValueLimits {
    /// For a hash, a set or a sorted set that has outgrown its packed form, whatever its size is now.
    pub fn never_packing(self) -> Self {
        let none = PackedLimits { entries: 0, string_len: 0 };
        Self { hash: none, set: SetLimits { integers: 0, packed: none }, sorted_set: none, ..self }
    }
}
