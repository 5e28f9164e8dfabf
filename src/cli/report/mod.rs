//! Latency reports, and `slotwise report`, which overlays several.

#![expect(clippy::disallowed_methods, reason = "reports are real files")]

mod chart;
mod distribution;
mod hgrm;
mod render;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::{Map, Value};

pub(super) use self::distribution::{Distribution, Moment, Run};
pub(super) use self::render::{Section, page, table};
use super::{Failure, Subcommand, about, flag, print};

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

const HISTOGRAM_FILE: &str = "latency.hgrm";
const SUMMARY_FILE: &str = "summary.json";
const PAGE_FILE: &str = "report.html";
const LONGEST_FILE: u64 = 256 << 20;

fn define() -> Command {
    let path = |name| Arg::new(name).required(true).value_parser(value_parser!(PathBuf));
    Command::new("report")
        .about("Overlays the latencies of several runs on one page")
        .arg(path("FILE").num_args(1..).help(
            "A directory that bench wrote, its latency.hgrm, or a .hgrm or .txt histogram from \
             memtier_benchmark",
        ))
        .arg(path("out").long("out").value_name("PAGE").help("The HTML file to write"))
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let paths: Vec<&PathBuf> = matches.get_many("FILE").expect("it is required").collect();
    let (mut runs, loads): (Vec<_>, Vec<_>) =
        paths.iter().map(|path| load(path)).collect::<Result<_, _>>()?;
    let names: Vec<_> = runs.iter().map(|run| run.name.clone()).collect();
    for (run, path) in runs.iter_mut().zip(paths) {
        if names.iter().filter(|name| **name == run.name).count() > 1 {
            run.name = path.display().to_string();
        }
    }
    let note = |(run, load): (&Run, Option<String>)| Some(format!("{}: {}", run.name, load?));
    let notes: Vec<_> = runs.iter().zip(loads).filter_map(note).collect();
    let out: &PathBuf = matches.get_one("out").expect("it is required");
    fs::write(out, page("Latency by run", &notes, &[("", "Run", &runs)])).map_err(about(out))?;
    print(&table("RUN", &runs))
}

/// A run, and the description of its load if it has one.
fn load(path: &Path) -> Result<(Run, Option<String>), Failure> {
    let path = match path {
        _ if path.is_dir() => path.join(HISTOGRAM_FILE),
        _ if path.ends_with(SUMMARY_FILE) => path.with_file_name(HISTOGRAM_FILE),
        _ => path.into(),
    };
    let distribution = hgrm::read(&read(&path)?).map_err(about(&path))?;
    let (is_ours, summary) = (path.ends_with(HISTOGRAM_FILE), path.with_file_name(SUMMARY_FILE));
    let summary: Value = match is_ours && summary.exists() {
        true => serde_json::from_str(&read(&summary)?).map_err(about(&summary))?,
        false => Value::Null,
    };
    let directory = path.parent().filter(|_| is_ours).and_then(Path::file_name);
    let stem = directory.or(path.file_stem()).unwrap_or_default().to_string_lossy();
    let moments = summary["timeline"].as_array().into_iter().flatten();
    let run = Run {
        name: summary["name"].as_str().unwrap_or(&stem).into(),
        distribution,
        ops_per_second: summary["ops_per_second"].as_f64(),
        timeline: moments.filter_map(Moment::from_json).collect(),
    };
    let faults = ["errors", "unanswered"].into_iter().filter_map(|name| {
        summary[name].as_u64().filter(|count| *count > 0).map(|count| format!("; {count} {name}"))
    });
    Ok((run, summary["load"].as_str().map(|load| load.to_owned() + &faults.collect::<String>())))
}

fn read(path: &Path) -> Result<String, Failure> {
    let mut text = String::new();
    let len = File::open(path).and_then(|file| file.take(LONGEST_FILE).read_to_string(&mut text));
    if len.map_err(about(path))? as u64 == LONGEST_FILE {
        return Err(about(path)("it is longer than 256 MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub(super) fn directory_flag() -> Arg {
    flag("report", "DIR", "Writes latency.hgrm, summary.json and report.html there")
        .value_parser(value_parser!(PathBuf))
}

pub(super) fn make_directory(directory: &Path) -> Result<(), Failure> {
    fs::create_dir_all(directory).map_err(about(directory))
}

/// Writes the three files of a report.
pub(super) fn save(
    directory: &Path,
    distribution: &Distribution,
    summary: Map<String, Value>,
    page: &str,
) -> Result<(), Failure> {
    make_directory(directory)?;
    let (histogram, summary) = (hgrm::write(distribution), format!("{:#}\n", Value::from(summary)));
    let files = [(HISTOGRAM_FILE, &*histogram), (SUMMARY_FILE, &summary), (PAGE_FILE, page)];
    for (name, text) in files {
        let path = directory.join(name);
        fs::write(&path, text).map_err(about(&path))?;
    }
    Ok(())
}
