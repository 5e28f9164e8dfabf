//! Small values and byte-level routines that every other module uses.

pub mod bytes;
pub mod cache;
pub mod collation;
pub mod disk;
pub mod double;
mod endpoint;
pub mod fault;
mod float_literal;
pub mod glob;
pub mod hash;
mod histogram;
mod inbox;
pub mod integer;
mod key_groups;
mod long_double;
pub mod privacy;
mod shard_set;
mod slot;
mod slot_set;
pub mod sync;
pub mod threads;
mod time;
pub mod words;

pub use endpoint::Endpoint;
pub use histogram::{DenseHistogram, Histogram};
pub use inbox::Inbox;
pub use key_groups::KeyGroups;
pub use long_double::LongDouble;
pub use shard_set::{ShardId, ShardSet};
pub use slot::{KeySlots, ShardMap, Slot, slot_of_pattern};
pub use slot_set::SlotSet;
pub use time::{Clock, Millis, MonoMillis, UnixMillis};
