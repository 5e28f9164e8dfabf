//! Cluster mode: the bus, what its news means for this server, and moving keys between nodes.
//!
//! Redirecting a command is part of admission, which reads the topology from control.

mod bus;
mod following;
mod keys;
pub mod membership;
mod migrate;
mod moves;
pub use self::bus::{Bus, BusCell, bus};
pub use self::following::{follow_cluster, follow_cluster_settings, join_cluster};
pub use self::keys::{clear_slots, count_keys_in, keys_in};
pub use self::migrate::{MigrateOptions, Migrations, migrate};
pub use self::moves::{REDIS_MOVE, adopt_slot_moves, parse_ranges, slot_of_word, slots_of_task};
