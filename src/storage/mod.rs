//! Data in memory.

pub mod heap;
pub mod table;
pub mod types;
