//! The latency monitor: a short history of whatever took `latency-monitor-threshold` or longer.

use std::collections::{BTreeMap, VecDeque};

use crate::base::sync::{Mutex, lock};
use crate::control::Config;
use crate::engine::host::Host;

/// As in Redis.
const SAMPLES_KEPT: usize = 160;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spike {
    Command,
    FastCommand,
    ExpireCycle,
    EvictionCycle,
    SnapshotStep,
    AofWrite,
    AofFsyncAlways,
    ShardWait,
}

impl Spike {
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::FastCommand => "fast-command",
            Self::ExpireCycle => "expire-cycle",
            Self::EvictionCycle => "eviction-cycle",
            Self::SnapshotStep => "snapshot-step",
            Self::AofWrite => "aof-write",
            Self::AofFsyncAlways => "aof-fsync-always",
            Self::ShardWait => "shard-wait",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    pub unix_seconds: i64,
    pub millis: u64,
}

#[derive(Debug, Default)]
pub struct Series {
    /// The worst of each second, oldest first. There is at least one.
    pub samples: VecDeque<Sample>,
    pub worst_millis: u64,
}

#[derive(Debug, Default)]
pub struct Spikes(pub Mutex<BTreeMap<Spike, Series>>);

impl Spikes {
    #[inline]
    pub fn note(&self, spike: Spike, nanos: u64, config: &Config, host: &dyn Host) {
        let threshold = config.latency_monitor_threshold;
        if threshold > 0 && nanos / 1_000_000 >= threshold {
            let unix_seconds = host.unix_micros() / 1_000_000;
            self.add(spike, Sample { unix_seconds, millis: nanos / 1_000_000 });
        }
    }

    /// It reads the clock only if the monitor is on.
    #[inline]
    pub fn time<T>(
        &self,
        spike: Spike,
        config: &Config,
        host: &dyn Host,
        work: impl FnOnce() -> T,
    ) -> T {
        let started = (config.latency_monitor_threshold > 0).then(|| host.mono_nanos());
        let outcome = work();
        started.inspect(|started| self.note(spike, host.mono_nanos() - started, config, host));
        outcome
    }

    #[cold]
    fn add(&self, spike: Spike, sample: Sample) {
        let all = &mut *lock(&self.0);
        let Series { samples, worst_millis } = all.entry(spike).or_default();
        *worst_millis = sample.millis.max(*worst_millis);
        match samples.back_mut() {
            Some(last) if last.unix_seconds == sample.unix_seconds => {
                last.millis = last.millis.max(sample.millis);
            }
            _ => samples.push_back(sample),
        }
        if samples.len() > SAMPLES_KEPT {
            samples.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_of_each_recent_second_is_kept() {
        let spikes = Spikes::default();
        let add =
            |unix_seconds, millis| spikes.add(Spike::Command, Sample { unix_seconds, millis });
        add(0, 99);
        (1..=200).for_each(|second| [5, 7, 6].into_iter().for_each(|millis| add(second, millis)));
        let series = &lock(&spikes.0)[&Spike::Command];
        assert_eq!((series.samples.len(), series.worst_millis), (SAMPLES_KEPT, 99));
        assert_eq!(series.samples[0], Sample { unix_seconds: 41, millis: 7 });
    }
}
