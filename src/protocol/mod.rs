//! What clients and the server say to each other.

pub mod resp;
pub mod spec;
