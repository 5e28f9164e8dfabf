//! Data in memory.

pub(crate) mod codec;
pub mod heap;
#[cfg(test)]
mod model;
pub mod table;
pub mod types;
