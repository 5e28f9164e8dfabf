//! A histogram with HdrHistogram's buckets, of which it stores only those that have a count.
//!
//! A server has one for each shard and command, and most of them see few distinct times. The
//! `hdrhistogram` crate keeps every bucket from zero up, which is kilobytes for a single call.

/// Each power of two is cut into `1 << PRECISION` buckets.
const PRECISION: u32 = 4;
const COUNT_BITS: u32 = 54;
const MOST_COUNT: u64 = (1 << COUNT_BITS) - 1;

#[derive(Debug, Clone, Default)]
pub struct Histogram {
    /// A bucket's index above its count, in rising order.
    buckets: Vec<u64>,
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, value: u64, count: u64) {
        self.add_to(index_of(value), count);
    }

    pub fn add(&mut self, other: &Self) {
        other.buckets.iter().for_each(|word| self.add_to(word >> COUNT_BITS, word & MOST_COUNT));
    }

    fn add_to(&mut self, index: u64, count: u64) {
        let empty = index << COUNT_BITS;
        let at = self.buckets.partition_point(|word| *word < empty);
        match self.buckets.get_mut(at) {
            Some(word) if *word >> COUNT_BITS == index => {
                *word = empty | (*word & MOST_COUNT).saturating_add(count).min(MOST_COUNT);
            }
            _ if count == 0 => {}
            _ => self.buckets.insert(at, empty | count.min(MOST_COUNT)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// The highest value of each bucket, with its count.
    pub fn buckets(&self) -> impl ExactSizeIterator<Item = (u64, u64)> {
        self.buckets.iter().map(|word| {
            let index = word >> COUNT_BITS;
            let shift = (index >> PRECISION).saturating_sub(1);
            let lowest = (index - (shift << PRECISION)) << shift;
            (lowest + ((1 << shift) - 1), word & MOST_COUNT)
        })
    }

    pub fn count(&self) -> u64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// Exact when `bound` is a power of two.
    pub fn count_below(&self, bound: u64) -> u64 {
        self.buckets().take_while(|(top, _)| *top < bound).map(|(_, count)| count).sum()
    }

    /// The top of the bucket that has that percentile, or zero if there is none.
    pub fn percentile(&self, percent: f64) -> u64 {
        let count = self.count();
        let (rank, mut total) = (((percent / 100.0 * count as f64).round() as u64).min(count), 0);
        let reaches = |(_, count): &(u64, u64)| {
            total += count;
            total >= rank
        };
        self.buckets().find(reaches).map_or(0, |(top, _)| top)
    }
}

#[inline]
fn index_of(value: u64) -> u64 {
    let shift = (value | 1 << PRECISION).ilog2() - PRECISION;
    (u64::from(shift) << PRECISION) + (value >> shift)
}

/// Keeps every bucket below 1,024 too, so that recording such a value takes no search.
#[derive(Debug, Clone)]
pub struct DenseHistogram {
    low: [u64; 7 << PRECISION],
    high: Histogram,
}

impl Default for DenseHistogram {
    fn default() -> Self {
        Self { low: [0; _], high: Histogram::default() }
    }
}

impl DenseHistogram {
    #[inline]
    pub fn record(&mut self, value: u64, count: u64) {
        let index = index_of(value);
        match self.low.get_mut(index as usize) {
            Some(total) => *total += count,
            None => self.high.add_to(index, count),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.low.iter_mut().zip(other.low).for_each(|(total, count)| *total += count);
        self.high.add(&other.high);
    }

    pub fn add_to(&self, total: &mut Histogram) {
        let counted = (0..).zip(self.low).filter(|(_, count)| *count > 0);
        counted.for_each(|(index, count)| total.add_to(index, count));
        total.add(&self.high);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buckets_are_those_of_an_hdr_histogram_with_one_digit() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut model = hdrhistogram::Histogram::<u64>::new(1).unwrap();
        let mut halves = [DenseHistogram::default(), DenseHistogram::default()];
        for _ in 0..10_000 {
            let (value, count) = (rng.u64(..) >> rng.u32(2..64), rng.u64(0..5));
            model.record_n(value, count).unwrap();
            halves[rng.usize(..2)].record(value, count);
        }
        let ([mut both, other], mut whole) = (halves, Histogram::default());
        both.add(&other);
        both.add_to(&mut whole);
        let expected =
            model.iter_recorded().map(|it| (it.value_iterated_to(), it.count_at_value()));
        assert!(whole.buckets().eq(expected));
        assert_eq!(whole.count_below(1024), model.count_between(0, 1023));
    }

    #[test]
    fn a_percentile_is_at_most_a_sixteenth_too_high() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile(50.0), 0);
        (1..=1000).for_each(|value| histogram.record(value, 1));
        assert_eq!([0.0, 1.0, 50.0, 100.0].map(|at| histogram.percentile(at)), [1, 10, 511, 1023]);
        histogram.record(u64::MAX, u64::MAX);
        assert_eq!(histogram.percentile(50.0), u64::MAX);
    }
}
