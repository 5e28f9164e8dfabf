//! Commands on connections and on the server.

pub mod acl;
pub mod cluster;
pub mod config;
pub mod connection;
pub(super) mod database;
pub mod hot_keys;
pub mod introspection;
pub mod latency;
pub mod migrate;
pub mod persistence;
pub mod pubsub;
pub mod replication;
pub mod scripting;
pub mod server;
pub mod slowlog;
pub mod transaction;
