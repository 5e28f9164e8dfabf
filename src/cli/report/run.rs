//! What reports show of one run, command or shard.

use serde_json::{Value, json};

use super::distribution::Distribution;

/// A line of a table, and a curve of a plot.
pub(in crate::cli) struct Run {
    pub(in crate::cli) name: String,
    pub(in crate::cli) latencies: Latencies,
    pub(in crate::cli) ops_per_second: Option<f64>,
    pub(in crate::cli) errors: Option<u64>,
    pub(in crate::cli) timeline: Vec<Moment>,
}

pub(in crate::cli) enum Latencies {
    Whole(Distribution),
    /// Quantiles and their microseconds, in rising order. Nothing is known of those between.
    Some {
        count: Option<u64>,
        quantiles: Vec<(f64, f64)>,
    },
}

impl Run {
    pub(in crate::cli) fn new(name: String, latencies: Latencies) -> Self {
        Self { name, latencies, ops_per_second: None, errors: None, timeline: Vec::new() }
    }

    pub(super) fn count(&self) -> Option<u64> {
        match &self.latencies {
            Latencies::Whole(distribution) => Some(distribution.count()),
            Latencies::Some { count, .. } => *count,
        }
    }

    pub(super) fn micros_at(&self, quantile: f64) -> Option<f64> {
        match &self.latencies {
            _ if self.count() == Some(0) => None,
            Latencies::Whole(distribution) => Some(distribution.micros_at(quantile)),
            Latencies::Some { quantiles, .. } => {
                quantiles.iter().find(|(at, _)| (at - quantile).abs() < 1e-9).map(|it| it.1)
            }
        }
    }
}

/// Whether a figure from a file could be a time or a rate.
pub(super) fn is_plausible(number: &f64) -> bool {
    (0.0..1e15).contains(number)
}

/// It may be in quotes, as after a tool that converts files.
pub(super) fn figure(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(is_plausible)
}

pub(super) fn count(value: &Value) -> Option<u64> {
    figure(value).map(|number| number as u64)
}

/// A slice of a run.
pub(in crate::cli) struct Moment {
    /// Its middle.
    pub(in crate::cli) second: f64,
    pub(in crate::cli) ops_per_second: f64,
    /// At each of [`Self::QUANTILES`], unless no request started in it.
    pub(in crate::cli) micros: Option<[f64; 3]>,
}

impl Moment {
    pub(in crate::cli) const QUANTILES: [(&str, f64); 3] =
        [("p50", 0.5), ("p99", 0.99), ("max", 1.0)];

    pub(in crate::cli) fn to_json(&self) -> Value {
        let second = (self.second * 1e4).round() / 1e4;
        let mut object = json!({ "second": second, "ops_per_second": self.ops_per_second.round() });
        for (index, (name, _)) in Self::QUANTILES.iter().enumerate() {
            object[format!("{name}_us")] = json!(self.micros.map(|micros| micros[index]));
        }
        object
    }

    pub(super) fn from_json(object: &Value) -> Option<Self> {
        let number = |name: &str| figure(&object[name]);
        let [p50, p99, max] = Self::QUANTILES.map(|(name, _)| number(&format!("{name}_us")));
        Some(Self {
            second: number("second")?,
            ops_per_second: number("ops_per_second")?,
            micros: p50.zip(p99).zip(max).map(|((p50, p99), max)| [p50, p99, max]),
        })
    }
}
