//! Data in files.

pub mod aof;
pub mod rdb;
