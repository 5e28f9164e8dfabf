//! What an operator uses to find the cause of a slow minute.

mod figures;
mod heavy_keys;
pub mod hot_keys;
pub mod info;
mod load_info;
mod memory_census;
mod memory_info;
pub mod metrics;
pub mod slowlog;
pub mod spike_reports;
mod spikes;

pub use self::hot_keys::HotKeys;
pub use self::info::Report;
pub use self::memory_census::{Census, ratio};
pub use self::slowlog::SlowLog;
pub use self::spikes::{Spike, Spikes};
