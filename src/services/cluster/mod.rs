//! Cluster mode.

pub mod membership;
