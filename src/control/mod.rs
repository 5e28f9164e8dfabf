//! What governs the server as a whole.

pub mod config;

pub use config::Config;
