//! Registers at a byte each, and the count that they stand for.
//!
//! The estimator is Otmar Ertl's, from "New cardinality estimation algorithms for HyperLogLog
//! sketches" (2017). Rounding shows in cached counts, so the order of operations matters.

use super::{MAX_RANK, REGISTERS};

/// How many registers have each value.
type Histogram = [usize; MAX_RANK + 1];

/// Aligned, so that no vector straddles two cache lines.
#[repr(align(64))]
pub struct Registers(pub [u8; REGISTERS]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Registers {
    pub fn count(&self) -> i64 {
        // Values lie in a narrow band, and a vector pass for each beats one pass of increments.
        let (low, high) = self.0.iter().fold((u8::MAX, 0), |(l, h), &r| (r.min(l), r.max(h)));
        let mut histogram = [0; _];
        for rank in low..=high.min(MAX_RANK as u8) {
            histogram[usize::from(rank)] = memchr::memchr_iter(rank, &self.0).count();
        }
        estimate(&histogram)
    }
}

pub(super) fn estimate(histogram: &Histogram) -> i64 {
    const ALPHA: f64 = std::f64::consts::LOG2_E / 2.0;
    const SIZE: f64 = REGISTERS as f64;

    let [empty, between @ .., full] = histogram.map(|registers| registers as f64);
    let of_full = SIZE * tau((SIZE - full) / SIZE);
    let sum = between.iter().rfold(of_full, |sum, registers| (sum + registers) / 2.0);
    let count = (ALPHA * SIZE * SIZE / (sum + SIZE * sigma(empty / SIZE))).round();
    // Only forged registers get this far, and Redis's conversion then overflows like so.
    if count < i64::MAX as f64 { count as i64 } else { i64::MIN }
}

/// x + Σ x^(2^k) · 2^(k-1), which corrects for registers that are still zero.
fn sigma(x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let terms = std::iter::successors(Some((x * x, 1.0)), |(x, scale)| Some((x * x, scale * 2.0)));
    converge(x, terms.map(|(power, scale)| power * scale))
}

/// (1 - x - Σ (1 - x^(2^-k))² · 2^-k) / 3, which corrects for registers that are full.
fn tau(x: f64) -> f64 {
    if x == 0.0 {
        return 0.0;
    }
    let terms =
        std::iter::successors(Some((x.sqrt(), 0.5)), |(x, scale)| Some((x.sqrt(), scale / 2.0)));
    converge(1.0 - x, terms.map(|(root, scale)| -(1.0 - root).powi(2) * scale)) / 3.0
}

/// Adds terms until one makes no difference.
fn converge(mut sum: f64, terms: impl Iterator<Item = f64>) -> f64 {
    for term in terms {
        if sum + term == sum {
            break;
        }
        sum += term;
    }
    sum
}
