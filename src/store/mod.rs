//! Shards, and the view of them that a command has.

mod access;
mod caller;
mod compaction;
mod effects;
mod eviction;
mod feed;
mod field_expiry;
mod garbage;
mod keyspace;
mod listeners;
mod observers;
mod place;
mod shard;
mod subscriptions;
mod tally;
mod tracking;
mod waiters;
mod walk;
mod watches;

pub use access::Access;
pub use caller::{Caller, Recipient, registration_bytes};
pub use effects::{Effect, Effects, Notice, Rank, Record};
pub use eviction::Policy;
pub use feed::{Feed, Portion, Recipe};
pub use garbage::Remains;
pub use keyspace::{Intent, KeyError, Keyspace, PlannedKey};
pub use listeners::{Listeners, SharedListeners};
pub use observers::{Event, Observers};
pub use place::Place;
pub use shard::{Database, Shard};
pub use subscriptions::{Audience, Subscriptions, Topic};
pub use tally::{CommandTally, KeyTally, SlotUsage, Usage};
pub use tracking::{Invalidation, Redirect, TrackedKeys, Tracker, Trackers};
pub use waiters::{Waiter, Waiters};
pub use watches::{Watch, Watches};
