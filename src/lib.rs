//! The inside of the `slotwise` server. Each module imports only those above it here.
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`base`] | Time, slots, shard sets, hashing, numbers and patterns |
//! | [`protocol`] | RESP, and the terms that describe a command |
//! | [`storage`] | The heap, the hash table and the data types |
//! | [`formats`] | RDB and append-only files |
//! | [`control`] | Configuration, users, function libraries and the cluster's topology |
//! | [`engine`] | The serial order: routers, planning, the log, shards and the journal |
//! | [`services`] | Scripting, persistence, replication, cluster mode and telemetry |
//! | [`commands`] | Rows and handlers |
//! | [`sentinel`] | A sentinel, as a state machine without I/O |
//! | [`runtime`] | Threads, sockets, files, clocks and signals |
//! | [`cli`] | Arguments, logging and the subcommands |
//!
//! The library exists so that the binary, its tests and its benchmarks can share code. Any item
//! may change in any release.

pub mod base;
pub mod cli;
pub mod commands;
pub mod control;
pub mod engine;
pub mod formats;
pub mod protocol;
pub mod runtime;
pub mod sentinel;
pub mod services;
pub mod storage;
