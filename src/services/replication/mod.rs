//! Replication.

pub mod failover;
mod failures;
mod handshake;
pub mod info;
mod link;
mod resync;
pub mod role;
mod schedule;
mod shortfall;
mod transfer;

pub use self::failover::Failover;
pub use self::failures::is_unsupported;
pub use self::link::Link;
