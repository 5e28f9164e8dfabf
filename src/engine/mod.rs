//! Runs commands on all cores in one serial order.

pub mod admission;
pub mod basis;
pub mod commit;
pub mod context;
pub mod core;
pub mod error;
pub mod exec;
pub mod host;
pub mod incidents;
pub mod journal;
pub mod keyspace;
pub mod memory_limit;
pub mod needs;
pub mod order;
pub mod plan;
pub mod router;
pub mod session;
pub mod spike;
pub mod upkeep;
