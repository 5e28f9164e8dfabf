//! What memtier_benchmark writes for `--json-out-file`.

use chrono::DateTime;
use serde_json::Value;

use super::distribution::Distribution;
use super::hgrm;
use super::measurement::Measurement;
use super::origin::Origin;
use super::run::{Latencies, Moment, Run, count, figure};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("it is not whole JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is JSON, but has no results of memtier_benchmark with their percentiles")]
    NoResults,
    #[error("the histogram of {0} is damaged")]
    Histogram(String),
}

pub(super) fn read(name: String, text: &str) -> Result<Measurement, ReadError> {
    // Before version 2.1.2 it prints absent values as C does, which is not JSON.
    let absent = [": -nan", ": nan", ": inf", ": \"(null)\""];
    let text = absent.iter().fold(text.to_owned(), |text, it| text.replace(it, ": null"));
    let file: Value = serde_json::from_str(&text)?;
    // With `--run-count`, the best and the worst run have sections too.
    let is_whole = |title: &str| title == "ALL STATS" || title.starts_with("AGGREGATED AVERAGE");
    let results = entries(&file).find(|(title, _)| is_whole(title)).ok_or(ReadError::NoResults)?.1;
    let (runtime, totals) = (&results["Runtime"], &results["Totals"]);
    let whole = run("Totals", totals)?.ok_or(ReadError::NoResults)?;
    let seconds = figure(&runtime["Total duration"]).map_or(f64::MAX, |millis| millis / 1e3);
    let mut whole = Run { name: String::new(), timeline: timeline(totals, seconds), ..whole };
    let mut commands = Vec::<Run>::new();
    for (title, figures) in entries(results).filter(|(title, _)| *title != "Totals") {
        // It makes a plural of each name.
        commands.extend(run(&title.strip_suffix('s').unwrap_or(title).to_uppercase(), figures)?);
    }
    // The totals of several runs have an empty histogram.
    if whole.count() == Some(0) {
        let histograms = commands.iter().filter_map(|run| match &run.latencies {
            Latencies::Whole(distribution) => Some(distribution.counts()),
            Latencies::Some { .. } => None,
        });
        whole.latencies = Latencies::Whole(Distribution::from_counts(histograms.flatten()));
    }
    let settings = &file["configuration"];
    let address = settings["server"].as_str().zip(count(&settings["port"]));
    let address = address.map(|(host, port)| format!("{host}:{port}"));
    let starts = entries(&file).filter_map(|(_, it)| count(&it["Runtime"]["Start time"]));
    let started = starts.filter(|millis| *millis > 0).min();
    let origin = Origin {
        date: started.and_then(|millis| DateTime::from_timestamp_millis(millis as i64)),
        tool: Some("memtier_benchmark".into()),
        server: settings["unix socket"].as_str().map(String::from).or(address),
        ..Origin::default()
    };
    let lost = count(&totals["Connection Errors"]).filter(|count| *count > 0);
    // Two of its `--command`s with one name have the same key in the file, and the last one wins.
    let listed = commands.iter().filter_map(Run::count).fold(0, u64::saturating_add);
    let unlisted = whole.count().map(|all| all.saturating_sub(listed)).filter(|it| *it > 0);
    let warnings = [
        unlisted.map(|count| {
            format!("{count} requests are in no command's figures, as when two share a name.")
        }),
        (runtime["Interrupted"] == "true").then(|| "The run was interrupted.".to_owned()),
        lost.map(|count| format!("{count} connections failed.")),
    ];
    Ok(Measurement {
        name,
        notes: origin.describe().into_iter().chain(describe_load(settings)).collect(),
        warnings: warnings.into_iter().flatten().collect(),
        runs: vec![whole],
        commands,
    })
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (&**name, value))
}

fn micros(millis: &Value) -> Option<f64> {
    Some(figure(millis)? * 1e3)
}

/// `None` if it has no requests, or is not the figures of a command.
fn run(name: &str, figures: &Value) -> Result<Option<Run>, ReadError> {
    let percentiles = &figures["Percentile Latencies"];
    let latencies = match percentiles["Histogram log format"]["Compressed Histogram"].as_str() {
        _ if count(&figures["Count"]) == Some(0) || !percentiles.is_object() => return Ok(None),
        Some(encoded) => {
            Latencies::Whole(hgrm::read_encoded(encoded).ok_or(ReadError::Histogram(name.into()))?)
        }
        None => {
            let listed = entries(percentiles).filter_map(|(name, millis)| {
                let percent = name.strip_prefix('p')?.parse::<f64>().ok();
                Some((percent.filter(|it| (0.0..100.0).contains(it))? / 100.0, micros(millis)?))
            });
            let max = micros(&figures["Max Latency"]).map(|max| (1.0, max));
            let mut quantiles = Vec::from_iter(listed.chain(max));
            quantiles.sort_by(|a, b| a.0.total_cmp(&b.0));
            Latencies::Some { count: count(&figures["Count"]), quantiles }
        }
    };
    Ok(Some(Run {
        ops_per_second: figure(&figures["Ops/sec"]),
        ..Run::new(name.into(), latencies)
    }))
}

/// Without a last second that is not whole, whose count would look like a drop.
fn timeline(totals: &Value, seconds: f64) -> Vec<Moment> {
    let moment = |(second, figures): (&str, &Value)| {
        let second = second.parse::<u32>().ok().map(f64::from).filter(|it| it + 0.99 <= seconds)?;
        let [p50, p99, max] = ["p50.00", "p99.00", "Max Latency"].map(|it| micros(&figures[it]));
        Some(Moment {
            second: second + 0.5,
            ops_per_second: figure(&figures["Count"])?,
            micros: p50.zip(p99).zip(max).map(|((p50, p99), max)| [p50, p99, max]),
        })
    };
    let mut moments = Vec::from_iter(entries(&totals["Time-Serie"]).filter_map(moment));
    moments.sort_by(|a, b| a.second.total_cmp(&b.second));
    moments
}

fn describe_load(settings: &Value) -> Option<String> {
    let setting = |name: &str| count(&settings[name]);
    let (threads, pipeline) = (setting("threads")?, setting("pipeline")?);
    let connections = setting("clients")?.saturating_mul(threads);
    let runs = setting("run_count").filter(|runs| *runs > 1);
    let runs = runs.map(|runs| format!("; {runs} runs together")).unwrap_or_default();
    Some(format!("Connections {connections}, pipeline {pipeline}, threads {threads}{runs}."))
}
