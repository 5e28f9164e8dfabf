//! What an operator can see: `INFO`, metrics, the slow log, latency, hot keys and monitors.

mod figures;
mod heavy_keys;
mod hot_keys;
mod info;
mod keyspace_info;
mod load_info;
mod memory_census;
mod memory_info;
pub mod metrics;
mod monitors;
mod slowlog;
pub mod spike_reports;
mod spikes;
mod stats_info;

pub use self::figures::{command_histograms, reset_statistics, shard_figures};
pub use self::hot_keys::{HotKeyOptions, HotKeys, report_hot_keys};
pub use self::info::{info, info_subjects, report_cpu, report_listeners};
pub use self::memory_census::{Census, ratio};
pub use self::slowlog::SlowLog;
pub use self::spikes::Spikes;
use crate::base::sync::Mutex;
use crate::control::Config;
use crate::engine::context::{Call, TelemetryHooks};
use crate::engine::host::Host;
use crate::engine::prelude::*;
use crate::engine::session::Session;
use crate::engine::spike::Spike;

pub struct Telemetry {
    pub slow_log: Mutex<SlowLog>,
    pub spikes: Spikes,
    pub hot_keys: HotKeys,
}

impl Telemetry {
    pub fn new(shards: usize) -> Self {
        Self {
            slow_log: Mutex::default(),
            spikes: Spikes::default(),
            hot_keys: HotKeys::new(shards),
        }
    }
}

impl TelemetryHooks for Telemetry {
    fn weighs_keys(&self, host: &dyn Host) -> bool {
        self.hot_keys.is_active(host)
    }

    fn weigh_keys(&self, ctx: &mut ServerCtx, row: &Row, args: Args, nanos: u64, start: usize) {
        hot_keys::weigh_keys(ctx, row, args, nanos, start);
    }

    fn tell_monitors(&self, ctx: &mut ServerCtx, row: &Row, args: Args) {
        monitors::tell_monitors(ctx, row, args);
    }

    fn log_as_slow(&self, job: Job, call: (Call, u64), session: Option<&Session>, config: &Config) {
        slowlog::log_as_slow(&self.slow_log, job, call, session, config);
    }

    fn note_spike(&self, spike: Spike, millis: u64, host: &dyn Host) {
        self.spikes
            .add(spike, spikes::Sample { unix_seconds: host.unix_micros() / 1_000_000, millis });
    }
}
