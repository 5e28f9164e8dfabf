//! The inside of the `slotwise` server.
//!
//! This library exists so that the binary, its tests and its benchmarks can share code. It is
//! internal: any item may change in any release.

pub mod aof;
pub mod base;
pub mod cli;
pub mod cluster;
pub mod command;
pub mod commit;
pub mod control;
pub mod exec;
pub mod journal;
pub mod node;
pub mod order;
pub mod persist;
pub mod plan;
pub mod rdb;
pub mod resp;
pub mod runtime;
pub mod script;
pub mod sentinel;
pub mod spec;
pub mod store;
pub mod table;
pub mod types;
