//! The latency monitor: a short history of whatever took `latency-monitor-threshold` or longer.

use std::collections::{BTreeMap, VecDeque};

use crate::base::sync::{Mutex, lock};
use crate::engine::spike::Spike;

/// As in Redis.
const SAMPLES_KEPT: usize = 160;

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
    pub fn add(&self, spike: Spike, sample: Sample) {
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
