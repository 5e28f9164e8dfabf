//! Shards, and the view of them that a command has.

mod access;
mod caller;
mod effects;
mod field_expiry;
mod garbage;
mod keyspace;
mod place;
mod shard;
mod tally;
mod waiters;

pub use access::Access;
pub use caller::{Caller, Recipient};
pub use effects::{Effect, Effects, Event, Notice, Rank, Record};
pub use keyspace::{Intent, KeyError, Keyspace, PlannedKey};
pub use place::Place;
pub use shard::{Database, Shard};
pub use tally::{CommandTally, KeyTally, Usage};
pub use waiters::{Waiter, Waiters};
