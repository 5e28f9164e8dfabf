//! What `slotwise report` takes from one file or directory.

use serde_json::Value;

use super::distribution::{COLUMNS, Distribution};
use super::origin::Origin;
use super::run::{Latencies, Moment, Run, count, figure};

#[derive(Default)]
pub(super) struct Measurement {
    pub(super) name: String,
    pub(super) notes: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// One without a name, unless the file has several tests.
    pub(super) runs: Vec<Run>,
    pub(super) commands: Vec<Run>,
}

impl Measurement {
    /// `summary` is null for a histogram that has none.
    pub(super) fn from_summary(name: String, distribution: Distribution, summary: &Value) -> Self {
        let run = |name, latencies, figures: &Value| Run {
            ops_per_second: figure(&figures["ops_per_second"]),
            errors: count(&figures["errors"]),
            ..Run::new(name, latencies)
        };
        let commands = summary["commands"].as_object().into_iter().flatten().map(|(name, of)| {
            let quantiles =
                COLUMNS.iter().filter_map(|(_, field, at)| Some((*at, figure(&of[field])?)));
            let count = count(&of["requests"]);
            run(name.clone(), Latencies::Some { count, quantiles: quantiles.collect() }, of)
        });
        let moments = summary["timeline"].as_array().into_iter().flatten();
        let whole = Run {
            timeline: moments.filter_map(Moment::from_json).collect(),
            ..run(String::new(), Latencies::Whole(distribution), summary)
        };
        let faults = [("errors", "were answered with errors"), ("unanswered", "had no reply")];
        let faults = faults.into_iter().filter_map(|(field, what)| {
            let count = count(&summary[field]).filter(|count| *count > 0)?;
            Some(format!("{count} requests {what}."))
        });
        let load = summary["load"].as_str().map(|load| format!("{load}."));
        let is_inside = summary["shard_waits"].is_object();
        let load = load.or(is_inside.then(|| "Only the time to run, inside the server.".into()));
        Self {
            name: summary["name"].as_str().map_or(name, String::from),
            notes: Origin::from_summary(summary).describe().into_iter().chain(load).collect(),
            warnings: match summary["failure"].as_str() {
                Some(failure) => vec![format!("The run failed: {failure}")],
                None => faults.collect(),
            },
            runs: vec![whole],
            commands: commands.collect(),
        }
    }
}
