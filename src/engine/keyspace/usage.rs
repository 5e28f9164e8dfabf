//! How often one command has run on one shard or router, and how long it took.

use crate::base::{DenseHistogram, Histogram};

#[derive(Debug, Clone, Default)]
pub struct Usage {
    pub calls: u64,
    /// Refused before its handler ran.
    pub rejected: u64,
    pub failed: u64,
    pub nanos: u64,
    times: Option<Box<DenseHistogram>>,
}

/// How long one call took.
#[derive(Debug, Clone, Copy)]
pub struct Timed {
    pub nanos: u64,
    /// `latency-tracking` is on.
    pub is_tracked: bool,
}

impl Usage {
    #[inline]
    pub fn count_call(&mut self, Timed { nanos, is_tracked }: Timed) {
        self.calls += 1;
        self.nanos += nanos;
        if is_tracked {
            self.track(nanos, 1);
        }
    }

    /// Adds to the histogram alone.
    #[inline]
    pub fn track(&mut self, nanos: u64, calls: u64) {
        self.times.get_or_insert_default().record(nanos, calls);
    }

    pub fn add_histogram_to(&self, total: &mut Histogram) {
        self.times.iter().for_each(|times| times.add_to(total));
    }

    /// All but the histogram, which few reports need.
    pub(super) fn add_totals(&mut self, other: &Self) {
        self.calls += other.calls;
        self.rejected += other.rejected;
        self.failed += other.failed;
        self.nanos += other.nanos;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.add_totals(other);
        other.times.iter().for_each(|more| self.times.get_or_insert_default().add(more));
    }
}
