//! The inside of the `slotwise` server.
//!
//! This library exists so that the binary, its tests and its benchmarks can share code. It is
//! internal: any item may change in any release.

pub mod base;
pub mod cli;
pub mod command;
pub mod control;
pub mod resp;
pub mod spec;
pub mod store;
pub mod table;
pub mod types;
