//! How often one command has run on one shard or router, and how long it took.

use crate::base::Histogram;

/// After this many calls of a quick command, only one in this many is timed.
pub const SAMPLING: u64 = 64;

#[derive(Debug, Clone, Default)]
pub struct Usage {
    pub calls: u64,
    /// Refused before its handler ran.
    pub rejected: u64,
    pub failed: u64,
    timing: Option<Box<Timing>>,
}

/// A call that is not timed counts as long as the last quick one that was. So the histogram has
/// every call, and none of its counts ever falls, which Prometheus would take for a restart.
#[derive(Debug, Clone, Default)]
struct Timing {
    /// How many calls `nanos` and `histogram` stand for.
    calls: u64,
    nanos: u64,
    histogram: Histogram,
    typical_nanos: u64,
    /// The untimed calls from here on belong in the histogram.
    is_tracked: bool,
}

/// A call that was timed.
#[derive(Debug, Clone, Copy)]
pub struct Timed {
    pub nanos: u64,
    /// It is of the kind that is not always timed.
    pub is_quick: bool,
    /// `latency-tracking` is on.
    pub is_tracked: bool,
}

impl Usage {
    /// Whether the next call must be timed even if it is quick.
    #[inline]
    pub fn wants_sample(&self) -> bool {
        self.calls < SAMPLING || self.calls.is_multiple_of(SAMPLING)
    }

    /// For the call that was counted last.
    pub fn record(&mut self, Timed { nanos, is_quick, is_tracked }: Timed) {
        let timing = self.timing.get_or_insert_default();
        let untimed = self.calls - timing.calls - 1;
        timing.calls = self.calls;
        timing.nanos += untimed * timing.typical_nanos + nanos;
        if timing.is_tracked && untimed > 0 {
            timing.histogram.record(timing.typical_nanos, untimed);
        }
        if is_tracked {
            timing.histogram.record(nanos, 1);
        }
        if is_quick {
            timing.typical_nanos = nanos;
        }
        timing.is_tracked = is_tracked;
    }

    /// For time that belongs to a call which is counted elsewhere.
    pub fn add_nanos(&mut self, nanos: u64) {
        self.timing.get_or_insert_default().nanos += nanos;
    }

    pub fn nanos(&self) -> u64 {
        self.timing.as_ref().map_or(0, |it| it.nanos + (self.calls - it.calls) * it.typical_nanos)
    }

    pub fn add_histogram_to(&self, total: &mut Histogram) {
        let Some(timing) = &self.timing else { return };
        total.add(&timing.histogram);
        if timing.is_tracked {
            total.record(timing.typical_nanos, self.calls - timing.calls);
        }
    }

    /// All but the histogram, which few reports need.
    pub(super) fn add_totals(&mut self, other: &Self) {
        self.calls += other.calls;
        self.rejected += other.rejected;
        self.failed += other.failed;
        if other.timing.is_some() {
            self.add_nanos(other.nanos());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untimed_calls_count_as_the_last_quick_one() {
        let mut usage = Usage::default();
        let mut call = |untimed, nanos, is_quick| {
            usage.calls += 1;
            usage.record(Timed { nanos, is_quick, is_tracked: true });
            usage.calls += untimed;
        };
        call(3, 10, true);
        call(2, 31, false);
        call(1, 20, true);
        let mut histogram = Histogram::default();
        usage.add_histogram_to(&mut histogram);
        assert_eq!(Vec::from_iter(histogram.buckets()), [(10, 6), (20, 2), (31, 1)]);
        assert_eq!(usage.nanos(), 131);
    }
}
