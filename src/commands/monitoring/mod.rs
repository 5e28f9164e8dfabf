//! What an operator uses to find the cause of a slow minute.

mod figures;
mod heavy_keys;
pub(super) mod hot_keys;
pub(super) mod info;
pub(super) mod latency;
pub mod metrics;
mod spike_reports;
mod spikes;

pub use hot_keys::HotKeys;
pub use spikes::{Spike, Spikes};
