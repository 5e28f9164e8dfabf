//! `slotwise latency`: the histograms that a live server keeps.

use std::cmp::Reverse;
use std::path::PathBuf;

use clap::{ArgMatches, Command};
use serde_json::{Map, Value};

use super::remote::{self, Remote};
use super::report::{self, Distribution, Run, Section};
use super::{Failure, Subcommand, print};
use crate::protocol::resp::client::Reply;

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    Command::new("latency")
        .about("Shows a live server's latencies by command and shard")
        .arg(report::directory_flag())
        .args(remote::flags())
}

#[derive(Default)]
struct Histograms {
    commands: Vec<Run>,
    running: Vec<Run>,
    waiting: Vec<Run>,
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let remote = Remote::from_flags(matches)?;
    let Histograms { mut commands, running, waiting } = fetch(&remote)?;
    commands.sort_by_key(|run| Reverse(run.distribution.count()));
    let sections: [Section; 3] = [
        ("Time to run, by command", "Command", &commands),
        ("Time to run, by shard", "Shard", &running),
        ("Time spent waiting for a shard", "Shard", &waiting),
    ];
    let mut notes = vec!["Since the server started, or since CONFIG RESETSTAT.".to_owned()];
    if commands.is_empty() {
        notes.push("Nothing is recorded; check that latency-tracking is yes.".into());
    }
    let mut text = notes.join(" ") + "\n";
    for (heading, kind, runs) in sections.iter().filter(|(.., runs)| !runs.is_empty()) {
        text += &format!("\n{heading}\n{}", report::table(&kind.to_uppercase(), runs));
    }
    print(&text)?;

    let Some(directory) = matches.get_one::<PathBuf>("report") else { return Ok(()) };
    let all = Distribution::from_counts(commands.iter().flat_map(|run| run.distribution.counts()));
    let mut summary = figures(&all);
    summary.insert("server".into(), remote.to_string().into());
    for (field, (.., runs)) in ["commands", "shards", "shard_waits"].into_iter().zip(sections) {
        let entry = |run: &Run| (run.name.clone(), Value::from(figures(&run.distribution)));
        summary.insert(field.into(), runs.iter().map(entry).collect());
    }
    let page = report::page(&format!("Latency inside {remote}"), &notes, &sections);
    report::save(directory, &all, summary, &page)
}

fn figures(distribution: &Distribution) -> Map<String, Value> {
    let mut figures = distribution.figures();
    figures.insert("requests".into(), distribution.count().into());
    figures
}

fn fetch(remote: &Remote) -> Result<Histograms, Failure> {
    let mut stream = remote.connect()?;
    let mut ask = |words: [&str; 2]| match stream.call(&words) {
        Ok(Reply::Error(text)) => Err(format!("{remote}: {text}")),
        outcome => outcome.map_err(|error| format!("{remote}: {error}")),
    };
    let info = ask(["INFO", "histograms"])?;
    if !info.text().is_empty() {
        let runs = |prefix| {
            let lines = info.text().lines().filter_map(|line| line.strip_prefix(prefix));
            let runs = lines.filter_map(parse_line);
            runs.filter(|run| run.distribution.count() > 0).collect()
        };
        let [commands, running, waiting] = ["command_", "running_", "waiting_"].map(runs);
        return Ok(Histograms { commands, running, waiting });
    }
    // Redis and Valkey have only this, by command and in powers of two.
    let reply = ask(["LATENCY", "HISTOGRAM"])?;
    let run = |(name, report): (&Reply, &Reply)| {
        let buckets = report.field("histogram_usec").pairs();
        let totals = buckets.map(|(micros, total)| (micros.count() as f64, total.count()));
        Run::new(name.text().into(), Distribution::from_totals(totals))
    };
    Ok(Histograms { commands: reply.pairs().map(run).collect(), ..Histograms::default() })
}

/// As in `get:127=5,135=2`, which has nanoseconds and counts.
fn parse_line(line: &str) -> Option<Run> {
    let (name, buckets) = line.split_once(':')?;
    let counts = buckets.split(',').filter_map(|bucket| {
        let (top, count) = bucket.split_once('=')?;
        Some((top.parse::<u64>().ok()? as f64 / 1e3, count.parse().ok()?))
    });
    Some(Run::new(name.into(), Distribution::from_counts(counts)))
}
