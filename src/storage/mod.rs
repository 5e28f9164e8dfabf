//! Data in memory.

pub mod codec;
pub mod heap;
pub mod table;
pub mod types;
