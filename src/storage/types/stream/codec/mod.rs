//! Streams: nodes of entries, then counters, consumer groups and producers.
//!
//! A node is an ID of 16 big-endian bytes, from which those of its entries count, and a listpack:
//!
//! ```text
//! live | deleted | number of names | names | 0
//! flags | ms | seq | values | size                          an entry with the node's names
//! flags | ms | seq | number of fields | names and values | size
//! ```

mod read;
mod write;

pub use read::read;
pub use write::{tag_of, write};

const DELETED: u64 = 1;
const SHARES_NAMES: u64 = 2;
/// The elements that an entry's size counts besides its fields: its flags and its ID.
const ENTRY_HEAD: usize = 3;
