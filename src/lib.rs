//! The inside of the `slotwise` server.
//!
//! This library exists so that the binary, its tests and its benchmarks can share code. It is
//! internal: any item may change in any release.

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
