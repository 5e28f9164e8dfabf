//! Latencies as reports see them, wherever they were measured.

use serde_json::{Map, Value, json};

/// A heading, a field of `summary.json` and a quantile.
pub(super) const COLUMNS: [(&str, &str, f64); 6] = [
    ("p50", "p50_us", 0.5),
    ("p90", "p90_us", 0.9),
    ("p99", "p99_us", 0.99),
    ("p99.9", "p999_us", 0.999),
    ("p99.99", "p9999_us", 0.9999),
    ("max", "max_us", 1.0),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::cli) struct Distribution {
    /// Microseconds, and how many requests took that long or less. Both rise.
    steps: Vec<(f64, u64)>,
}

impl Distribution {
    /// From microseconds, and how many requests took that long.
    pub(in crate::cli) fn from_counts(counts: impl IntoIterator<Item = (f64, u64)>) -> Self {
        let mut steps: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 0).collect();
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut total = 0u64;
        for (_, count) in &mut steps {
            total = total.saturating_add(*count);
            *count = total;
        }
        Self { steps }
    }

    /// From microseconds, and how many requests took that long or less, in rising order.
    pub(in crate::cli) fn from_totals(totals: impl IntoIterator<Item = (f64, u64)>) -> Self {
        let mut before = 0;
        Self::from_counts(totals.into_iter().map(|(micros, total)| {
            (micros, total.saturating_sub(std::mem::replace(&mut before, total)))
        }))
    }

    pub(in crate::cli) fn counts(&self) -> impl Iterator<Item = (f64, u64)> {
        let before = [0].into_iter().chain(self.steps.iter().map(|step| step.1));
        self.steps.iter().zip(before).map(|(&(micros, total), before)| (micros, total - before))
    }

    /// What has been added since `earlier`. `None` if that had something which this lacks.
    pub(in crate::cli) fn since(&self, earlier: &Self) -> Option<Self> {
        let mut counts = Vec::from_iter(self.counts());
        for (micros, count) in earlier.counts() {
            let index = counts.binary_search_by(|it| it.0.total_cmp(&micros)).ok()?;
            counts[index].1 = counts[index].1.checked_sub(count)?;
        }
        Some(Self::from_counts(counts))
    }

    /// The time of all requests together.
    pub(in crate::cli) fn total_micros(&self) -> f64 {
        self.mean_of(|micros| micros) * self.count() as f64
    }

    pub(in crate::cli) fn count(&self) -> u64 {
        self.steps.last().map_or(0, |step| step.1)
    }

    /// The least time that this share of the requests kept to, and how many did.
    pub(super) fn step_at(&self, quantile: f64) -> (f64, u64) {
        // Without the allowance, 0.07 of 100 would round up to 8.
        let rank = (quantile * self.count() as f64 - 1e-6).ceil() as u64;
        let index = self.steps.partition_point(|step| step.1 < rank);
        self.steps.get(index).or(self.steps.last()).copied().unwrap_or_default()
    }

    pub(super) fn micros_at(&self, quantile: f64) -> f64 {
        self.step_at(quantile).0
    }

    pub(super) fn mean_of(&self, figure: impl Fn(f64) -> f64) -> f64 {
        let sum: f64 = self.counts().map(|(micros, count)| figure(micros) * count as f64).sum();
        sum / self.count().max(1) as f64
    }

    /// Its fields in `summary.json`.
    pub(in crate::cli) fn figures(&self) -> Map<String, Value> {
        let quantiles = COLUMNS.map(|(_, field, quantile)| (field, self.micros_at(quantile)));
        let mean = ("mean_us", (self.mean_of(|micros| micros) * 1000.0).round() / 1000.0);
        quantiles.into_iter().chain([mean]).map(|(name, it)| (name.into(), json!(it))).collect()
    }
}

/// Three digits, in the unit that suits.
pub(super) fn duration(micros: f64) -> String {
    let (amount, unit) = match micros {
        ..0.9995 => (micros * 1e3, "ns"),
        ..999.5 => (micros, "µs"),
        ..999_500.0 => (micros / 1e3, "ms"),
        _ => (micros / 1e6, "s"),
    };
    let decimals = usize::from(amount < 99.95) + usize::from(amount < 9.995);
    format!("{} {unit}", plain(amount, decimals))
}

/// Without trailing zeros.
pub(super) fn plain(number: f64, decimals: usize) -> String {
    let scale = 10f64.powi(decimals as i32);
    ((number * scale).round() / scale).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_least_time_that_enough_requests_kept_to() {
        let distribution = Distribution::from_counts([(30.0, 1), (10.0, 7), (20.0, 92)]);
        let micros = [0.0, 0.07, 0.08, 0.99, 0.991, 1.0].map(|at| distribution.micros_at(at));
        assert_eq!(micros, [10.0, 10.0, 20.0, 20.0, 30.0, 30.0]);
    }

    #[test]
    fn a_window_has_only_what_was_added_and_notices_a_reset() {
        let earlier = Distribution::from_counts([(10.0, 5), (90.0, 1)]);
        let later = Distribution::from_counts([(10.0, 7), (20.0, 3), (90.0, 1)]);
        assert_eq!(later.since(&earlier), Some(Distribution::from_counts([(10.0, 2), (20.0, 3)])));
        assert_eq!(Distribution::from_counts([(10.0, 99)]).since(&earlier), None);
    }

    #[test]
    fn a_duration_has_three_digits_and_a_unit() {
        let texts = [0.25, 1.0, 12.34, 999.7, 20_000.0, 1_234_567.0].map(duration);
        assert_eq!(texts, ["250 ns", "1 µs", "12.3 µs", "1 ms", "20 ms", "1.23 s"]);
    }
}
