//! What a run has measured.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::cli::report::{Distribution, Moment};

/// A run is cut into about this many slices for the plots over time.
const SLICES: u64 = 100;
const SHORTEST_SLICE: Duration = Duration::from_millis(100);

/// Times are in nanoseconds since the warm-up ended.
pub(super) struct Record {
    pub(super) total: Tally,
    /// By template. Only answered requests count here.
    pub(super) kinds: Vec<Tally>,
    pub(super) redirections: u64,
    /// Requests that were due and had no reply when the run was given up.
    pub(super) unanswered: u64,
    pub(super) first_error: Option<String>,
    pub(super) last_reply: u64,
    /// The share of the time that the busiest of the generator's threads was on a CPU.
    pub(super) generator_load: f64,
    slice_nanos: u64,
    slices: Vec<Slice>,
}

#[derive(Clone)]
pub(super) struct Tally {
    pub(super) requests: u64,
    pub(super) errors: u64,
    pub(super) misses: u64,
    latencies: Histogram<u64>,
}

#[derive(Clone)]
struct Slice {
    /// Of the requests that were meant to start in it.
    latencies: Histogram<u64>,
    replies: u64,
}

fn histogram(digits: u8) -> Histogram<u64> {
    Histogram::new(digits).expect("it can keep five digits")
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.errors += other.errors;
        self.misses += other.misses;
        self.latencies += other.latencies;
    }

    pub(super) fn distribution(&self) -> Distribution {
        let buckets = self.latencies.iter_recorded();
        Distribution::from_counts(
            buckets.map(|bucket| (micros(bucket.value_iterated_to()), bucket.count_at_value())),
        )
    }
}

impl Record {
    pub(super) fn new(length: Duration, kinds: usize) -> Self {
        let empty = Tally { requests: 0, errors: 0, misses: 0, latencies: histogram(3) };
        let length = length.as_nanos() as u64;
        let count = (length / SHORTEST_SLICE.as_nanos() as u64).clamp(1, SLICES);
        Self {
            kinds: vec![empty.clone(); kinds],
            total: empty,
            redirections: 0,
            unanswered: 0,
            first_error: None,
            last_reply: 0,
            generator_load: 0.0,
            slice_nanos: length.div_ceil(count).max(1),
            slices: vec![Slice { latencies: histogram(2), replies: 0 }; count as usize],
        }
    }

    pub(super) fn add_miss(&mut self, kind: usize) {
        self.kinds[kind].misses += 1;
        self.total.misses += 1;
    }

    pub(super) fn add_error(&mut self, kind: usize, text: &[u8]) {
        self.kinds[kind].errors += 1;
        self.total.errors += 1;
        self.first_error.get_or_insert_with(|| String::from_utf8_lossy(text).into());
    }

    /// Takes `counts`, which are by kind, and leaves zeros.
    #[inline]
    pub(super) fn add_replies(&mut self, start: u64, now: u64, counts: &mut [u64]) {
        let count = counts.iter().sum();
        for (tally, count) in self.kinds.iter_mut().zip(counts).filter(|(_, count)| **count > 0) {
            tally
                .latencies
                .record_n(now.saturating_sub(start), *count)
                .expect("it grows as needed");
            tally.requests += std::mem::take(count);
        }
        self.add_latency(start, now, count);
        self.total.requests += count;
        self.last_reply = now;
        if let Some(slice) = self.slices.get_mut((now / self.slice_nanos) as usize) {
            slice.replies += count;
        }
    }

    /// Such requests count with the time that they have waited so far, so that a stall cannot hide.
    pub(super) fn add_unanswered(&mut self, start: u64, now: u64, count: u64) {
        self.add_latency(start, now, count);
        self.unanswered += count;
    }

    #[inline]
    fn add_latency(&mut self, start: u64, now: u64, count: u64) {
        let latency = now.saturating_sub(start);
        self.total.latencies.record_n(latency, count).expect("it grows as needed");
        if let Some(slice) = self.slices.get_mut((start / self.slice_nanos) as usize) {
            slice.latencies.record_n(latency, count).expect("it grows as needed");
        }
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.total.add(other.total);
        self.kinds.iter_mut().zip(other.kinds).for_each(|(tally, more)| tally.add(more));
        self.redirections += other.redirections;
        self.unanswered += other.unanswered;
        self.first_error = self.first_error.or(other.first_error);
        self.last_reply = self.last_reply.max(other.last_reply);
        self.generator_load = self.generator_load.max(other.generator_load);
        for (slice, more) in self.slices.iter_mut().zip(other.slices) {
            slice.latencies += more.latencies;
            slice.replies += more.replies;
        }
        self
    }

    pub(super) fn timeline(&self) -> Vec<Moment> {
        let seconds = self.slice_nanos as f64 / 1e9;
        let moment = |(index, Slice { latencies, replies }): (usize, &Slice)| Moment {
            second: (index as f64 + 0.5) * seconds,
            ops_per_second: *replies as f64 / seconds,
            micros: (!latencies.is_empty())
                .then(|| Moment::QUANTILES.map(|(_, at)| micros(latencies.value_at_quantile(at)))),
        };
        self.slices.iter().enumerate().map(moment).collect()
    }
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}
