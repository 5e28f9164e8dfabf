//! Small values and byte-level routines that every other module uses.

pub mod hash;
pub mod integer;
mod shard_set;
mod slot;
mod time;

pub use shard_set::{ShardId, ShardSet};
pub use slot::{ShardMap, Slot};
pub use time::{Clock, Millis, MonoMillis, UnixMillis};
