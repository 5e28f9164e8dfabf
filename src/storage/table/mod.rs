//! Where keys and values live: the entry, the hash table and the heap under both.
//!
//! This module knows how bytes are laid out and found again. What a value means is up to `types`.

mod bucket;
mod bucket_array;
mod compaction;
mod directory;
mod entry;
mod expiry;
mod hash_table;
mod header;
mod holder;
mod item;
mod key_table;
mod member;
mod object;
mod ordered_walk;
mod salted_hash;
mod sample;
mod segment;
mod short_pointer;
mod slots;
mod table_undo;
#[cfg(test)]
mod tests;
mod undo;

pub use entry::Entry;
pub use hash_table::{Position, Probe, Table};
pub use header::Kind;
pub use holder::Shared;
pub use item::Item;
pub use key_table::KeyTable;
pub use member::Member;
pub use object::{Keeper, Object, Tie};
pub use ordered_walk::WalkCursor;
pub use salted_hash::CURSOR_BITS;
pub use short_pointer::ShortPointer;
pub use table_undo::{TableUndo, Undone};
pub use undo::Undo;
