//! Runs commands on all cores in one serial order.

pub mod commit;
pub mod core;
pub mod exec;
pub mod journal;
pub mod keyspace;
pub mod order;
pub mod plan;
