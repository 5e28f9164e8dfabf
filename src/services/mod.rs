//! What the server does besides running commands.

pub mod cluster;
pub mod persistence;
pub mod scripting;
