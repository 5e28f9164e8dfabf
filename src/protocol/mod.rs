//! What clients and the server say to each other.

mod modules;
mod report;
pub mod resp;
pub mod spec;

pub use modules::BuiltInModule;
pub use report::Report;

/// The release of Redis whose behaviour this server has, as clients are told.
pub const REDIS_VERSION: &str = "8.8.0";
