//! `slotwise latency`: the histograms that a live server keeps.

#![expect(clippy::disallowed_methods, reason = "a window is real time")]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use clap::{ArgMatches, Command};
use serde_json::{Map, Value};

use super::remote::{self, Remote, ServerInfo};
use super::report::{self, Distribution, Latencies, Layout, Origin, Page, Run, Section};
use super::{Failure, Subcommand, flag, logger, print};
use crate::protocol::resp::client::Reply;

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

const LONGEST_WINDOW: f64 = 7.0 * 86_400.0;

fn define() -> Command {
    let seconds = |text: &str| {
        let seconds = text.parse().ok().filter(|it| (0.001..=LONGEST_WINDOW).contains(it));
        let advice = format!("give a number from 0.001 to {LONGEST_WINDOW}");
        seconds.map(Duration::from_secs_f64).ok_or(advice)
    };
    Command::new("latency")
        .about("Shows a live server's latencies by command and shard")
        .arg(
            flag("seconds", "X", "Watches this long, and shows only that time")
                .value_parser(seconds),
        )
        .arg(report::directory_flag())
        .args(remote::flags())
}

type Named = Vec<(String, Distribution)>;

struct Histograms {
    server: ServerInfo,
    /// By command, and then running and waiting by shard.
    tables: [Named; 3],
}

/// The field of `summary.json` for each of those tables, and its section.
const TABLES: [(&str, &str, Layout); 3] = [
    ("commands", "Time to run, by command", Layout::Commands),
    ("shards", "Time to run, by shard", Layout::Shards),
    ("shard_waits", "Time spent waiting for a shard", Layout::Shards),
];

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let (remote, window) = (Remote::from_flags(matches)?, matches.get_one::<Duration>("seconds"));
    let directory = matches.get_one::<PathBuf>("report");
    // Before the window, which may be long.
    directory.map(|it| report::make_directory(it)).transpose()?;
    let (origin, mut histograms) = (Origin::here(), fetch(&remote)?);
    if let Some(window) = window {
        thread::sleep(*window);
        histograms = fetch(&remote)?.since(&histograms).ok_or(format!(
            "{remote} restarted or had CONFIG RESETSTAT in the window; watch it again"
        ))?;
    }
    let Histograms { server, mut tables } = histograms;
    tables[0].retain(|(_, distribution)| distribution.count() > 0);
    tables[0].sort_by(|a, b| b.1.total_micros().total_cmp(&a.1.total_micros()));

    let origin =
        Origin { server: Some(remote.to_string()), server_version: server.version, ..origin };
    let mut page = Page { title: format!("Latency inside {remote}"), ..Page::default() };
    page.notes.extend(origin.describe());
    page.notes.push(match window {
        Some(window) => format!("A window of {window:?}, from that time."),
        None => "Since the server started, or since CONFIG RESETSTAT.".into(),
    });
    page.notes.push(match tables[0].is_empty() {
        true => "Nothing is recorded; check that latency-tracking is yes.".into(),
        false => "Commands are in the order of the time that they took in all.".into(),
    });
    let run =
        |(name, it): &(String, Distribution)| Run::new(name.clone(), Latencies::Whole(it.clone()));
    let runs = tables.each_ref().map(|table| Vec::from_iter(table.iter().map(run)));
    let sections = TABLES.iter().zip(&runs);
    let sections: Vec<_> =
        sections.map(|(&(_, heading, layout), runs)| Section { heading, layout, runs }).collect();
    let mut text: String = page.notes.iter().map(|note| logger::one_line(note) + "\n").collect();
    for section in sections.iter().filter(|section| !section.runs.is_empty()) {
        let table = report::table(&section.kind().to_uppercase(), section.runs);
        text += &format!("\n{}\n{table}", section.heading);
    }
    print(&text)?;

    let Some(directory) = directory else { return Ok(()) };
    let all = Distribution::from_counts(tables[0].iter().flat_map(|(_, it)| it.counts()));
    let mut summary = figures(&all);
    summary.extend(origin.fields());
    summary.insert("seconds".into(), window.map(Duration::as_secs_f64).into());
    for ((field, ..), table) in TABLES.into_iter().zip(&tables) {
        let used = table.iter().filter(|(_, it)| it.count() > 0);
        let entries = used.map(|(name, it)| (name.clone(), Value::from(figures(it))));
        summary.insert(field.into(), entries.collect());
    }
    report::save(directory, &all, summary, &page.render(&sections))
}

fn figures(distribution: &Distribution) -> Map<String, Value> {
    let mut figures = distribution.figures();
    figures.insert("requests".into(), distribution.count().into());
    figures
}

impl Histograms {
    /// `None` if the server has forgotten anything in between.
    fn since(mut self, earlier: &Self) -> Option<Self> {
        for (table, earlier) in self.tables.iter_mut().zip(&earlier.tables) {
            let mut by_name = BTreeMap::from_iter(table.iter_mut().map(|(name, it)| (&*name, it)));
            for (name, before) in earlier {
                let now = by_name.get_mut(name)?;
                **now = now.since(before)?;
            }
        }
        (self.server.run_id == earlier.server.run_id).then_some(self)
    }
}

/// Each time on a new connection, since the server may close one that is idle for a window.
fn fetch(remote: &Remote) -> Result<Histograms, Failure> {
    let mut stream = remote.connect()?;
    let server = stream.server_info();
    let mut ask = |words: [&str; 2]| match stream.call(&words) {
        Ok(Reply::Error(text)) => Err(format!("{remote}: {text}")),
        outcome => outcome.map_err(|error| format!("{remote}: {error}")),
    };
    let info = ask(["INFO", "histograms"])?;
    if !info.text().is_empty() {
        let tables = ["command_", "running_", "waiting_"].map(|prefix| {
            let lines = info.text().lines().filter_map(|line| line.strip_prefix(prefix));
            lines.filter_map(parse_line).collect()
        });
        return Ok(Histograms { server, tables });
    }
    // Redis and Valkey have only this, by command and in powers of two.
    let reply = ask(["LATENCY", "HISTOGRAM"])?;
    let command = |(name, report): (&Reply, &Reply)| {
        let buckets = report.field("histogram_usec").pairs();
        let totals = buckets.map(|(micros, total)| (micros.count() as f64, total.count()));
        (name.text().into(), Distribution::from_totals(totals))
    };
    Ok(Histograms { server, tables: [reply.pairs().map(command).collect(), vec![], vec![]] })
}

/// As in `get:127=5,135=2`, which has nanoseconds and counts.
fn parse_line(line: &str) -> Option<(String, Distribution)> {
    let (name, buckets) = line.split_once(':')?;
    let counts = buckets.split(',').filter_map(|bucket| {
        let (top, count) = bucket.split_once('=')?;
        Some((top.parse::<u64>().ok()? as f64 / 1e3, count.parse().ok()?))
    });
    Some((name.into(), Distribution::from_counts(counts)))
}
