//! Runs commands on all cores in one serial order. It knows no particular command.
//!
//! A [`router`] takes requests, [`admission`] checks them, and [`plan`] makes a round of them. The
//! log in [`order`] gives the round its place, [`exec`] runs it on the [`keyspace`], and [`commit`]
//! passes its writes to the [`journal`]. A [`core`] drives all of these, without I/O.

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
pub mod links;
pub mod meeting;
pub mod memory_limit;
pub mod needs;
pub mod order;
pub mod plan;
pub mod prelude;
pub mod router;
pub mod session;
pub mod spike;
pub mod upkeep;
