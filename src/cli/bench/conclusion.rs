//! What a run prints and writes at its end, and whether it has failed.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::options::Options;
use super::record::{Record, Tally};
use super::workload::Workload;
use crate::cli::report::{self, Latencies, Moment, Origin, Page, Run, Section};
use crate::cli::{Failure, logger, print};

/// Above this share of a CPU, the generator's own queueing shows in the figures.
const SATURATED: f64 = 0.9;

pub(super) fn conclude(
    record: &Record,
    workload: &Workload,
    origin: &Origin,
    options: &Options,
) -> Result<(), Failure> {
    let seconds = Duration::from_nanos(record.last_reply).max(options.length).as_secs_f64();
    let run = |name: String, tally: &Tally| Run {
        ops_per_second: Some(tally.requests as f64 / seconds),
        errors: Some(tally.errors),
        ..Run::new(name, Latencies::Whole(tally.distribution()))
    };
    let name = options.name.clone().or(origin.server.clone()).unwrap_or_default();
    let title = format!("Latency of {name}");
    let runs = [Run { timeline: record.timeline(), ..run(name, &record.total) }];
    let used = || {
        let kinds = workload.templates.iter().zip(&record.kinds);
        kinds
            .filter(|(_, tally)| tally.requests > 0)
            .map(|(kind, tally)| (kind.name.clone(), tally))
    };
    let mut commands = Vec::from_iter(used().map(|(name, tally)| run(name, tally)));
    if commands.len() == 1 {
        commands.clear();
    }

    let failure = failure(record, options);
    let mut page = Page { title, warnings: warnings(record, options), notes: Vec::new() };
    page.notes.extend(origin.describe());
    page.notes.extend([format!("{}.", options.describe()), totals(record, seconds)]);
    let lines = page.notes.iter().chain(&page.warnings).map(|line| logger::one_line(line) + "\n");
    let mut text = String::from_iter(lines) + "\n" + &report::table("RUN", &runs);
    if !commands.is_empty() {
        text += &format!("\n{}", report::table("COMMAND", &commands));
    }
    print(&text)?;

    if let Some(directory) = &options.report {
        let mut summary = figures(&record.total, seconds);
        let by_command = used().map(|(name, tally)| (name, Value::from(figures(tally, seconds))));
        let fields = [
            ("name", json!(options.name)),
            ("load", json!(options.describe())),
            ("seconds", json!(seconds)),
            ("failure", json!(failure)),
            ("unanswered", json!(record.unanswered)),
            ("redirections", json!(record.redirections)),
            ("generator_load", json!(record.generator_load)),
            ("timeline", runs[0].timeline.iter().map(Moment::to_json).collect()),
            ("commands", by_command.collect()),
        ];
        summary.extend(fields.map(|(name, value)| (name.into(), value)));
        summary.extend(origin.fields());
        page.warnings.splice(..0, failure.iter().map(|cause| format!("The run failed: {cause}")));
        let page = page.render(&[Section::of_runs(&runs), Section::of_commands(&commands)]);
        report::save(directory, &record.total.distribution(), summary, &page)?;
    }
    failure.map_or(Ok(()), |cause| Err(format!("the run failed: {cause}").into()))
}

fn failure(record: &Record, options: &Options) -> Option<String> {
    let Tally { requests, errors, .. } = record.total;
    if requests == 0 && record.unanswered > 0 {
        return Some("no request was answered".into());
    }
    (errors as f64 > options.max_errors * requests as f64).then(|| describe_errors(record))
}

fn describe_errors(record: &Record) -> String {
    let Tally { requests, errors, .. } = record.total;
    let first = record.first_error.as_deref().unwrap_or_default();
    let advice = if first.starts_with("MOVED ") { "; give --cluster" } else { "" };
    format!("{errors} of {requests} replies were errors, the first being {first}{advice}")
}

fn warnings(record: &Record, options: &Options) -> Vec<String> {
    let has_allowed_errors = record.total.errors > 0 && failure(record, options).is_none();
    let unanswered = format!(
        "{} requests had no reply {:?} after the end, and count with their wait so far",
        record.unanswered, options.timeout
    );
    let saturated = "A thread of the generator had no time to spare; try more --threads";
    let warnings = [
        has_allowed_errors.then(|| describe_errors(record)),
        (record.unanswered > 0).then_some(unanswered),
        (record.generator_load > SATURATED).then(|| saturated.into()),
    ];
    warnings.into_iter().flatten().collect()
}

fn totals(record: &Record, seconds: f64) -> String {
    let Tally { requests, errors, misses, .. } = record.total;
    let redirections = match record.redirections {
        0 => String::new(),
        count => format!(", {count} redirections"),
    };
    format!(
        "{requests} requests in {seconds:.2} s: {:.0} per second, {errors} errors, {misses} \
         misses{redirections}",
        requests as f64 / seconds
    )
}

fn figures(tally: &Tally, seconds: f64) -> Map<String, Value> {
    let mut figures = tally.distribution().figures();
    let counts = [("requests", tally.requests), ("errors", tally.errors), ("misses", tally.misses)];
    figures.extend(counts.map(|(name, count)| (name.into(), count.into())));
    figures.insert("ops_per_second".into(), json!(tally.requests as f64 / seconds));
    figures
}
