//! What the server does besides running commands.

pub mod cluster;
pub mod lifecycle;
pub mod persistence;
pub mod replication;
pub mod scheduler;
pub mod scripting;
pub mod telemetry;
