//! Latency reports, and `slotwise report`, which overlays several.

#![expect(clippy::disallowed_methods, reason = "reports are real files")]

mod chart;
mod distribution;
mod hgrm;
mod measurement;
mod memtier;
mod origin;
mod plots;
mod redis_benchmark;
mod render;
mod run;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::{Map, Value};

pub(super) use self::distribution::Distribution;
use self::measurement::Measurement;
pub(super) use self::origin::Origin;
pub(super) use self::render::{Layout, Page, Section, table};
pub(super) use self::run::{Latencies, Moment, Run};
use super::{Failure, Subcommand, about, flag, logger, print};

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
            "A directory that bench wrote, memtier_benchmark's JSON or one of its histograms, or \
             redis-benchmark's CSV",
        ))
        .arg(path("out").long("out").value_name("PAGE").help("The HTML file to write"))
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let paths: Vec<&PathBuf> = matches.get_many("FILE").expect("it is required").collect();
    let mut all: Vec<_> = paths.iter().map(|path| load(path)).collect::<Result<_, _>>()?;
    let names: Vec<_> = all.iter().map(|it| it.name.clone()).collect();
    for (measurement, path) in all.iter_mut().zip(paths) {
        if names.iter().filter(|name| **name == measurement.name).count() > 1 {
            measurement.name = path.display().to_string();
        }
    }
    let mut page = Page { title: "Latency by run".into(), ..Page::default() };
    let (mut runs, mut commands) = (Vec::new(), Vec::new());
    for Measurement { name, notes, warnings, runs: own, commands: parts } in all {
        let named = |text: &String| format!("{name}: {text}");
        let renamed = |run: Run| match &*run.name {
            "" => Run { name: name.clone(), ..run },
            _ => Run { name: named(&run.name), ..run },
        };
        page.notes.extend((!notes.is_empty()).then(|| named(&notes.join(" "))));
        page.warnings.extend(warnings.iter().map(named));
        runs.extend(own.into_iter().map(renamed));
        if parts.len() > 1 {
            commands.extend(parts.into_iter().map(renamed));
        }
    }
    let sections = [Section::of_runs(&runs), Section::of_commands(&commands)];
    let out: &PathBuf = matches.get_one("out").expect("it is required");
    fs::write(out, page.render(&sections)).map_err(about(out))?;
    let warnings: String = page.warnings.iter().map(|it| logger::one_line(it) + "\n").collect();
    print(&(warnings + &table("RUN", &runs)))
}

fn load(path: &Path) -> Result<Measurement, Failure> {
    let path = match path {
        _ if path.is_dir() => path.join(HISTOGRAM_FILE),
        _ if path.ends_with(SUMMARY_FILE) && path.with_file_name(HISTOGRAM_FILE).exists() => {
            path.with_file_name(HISTOGRAM_FILE)
        }
        _ => path.into(),
    };
    let (text, is_ours) = (read(&path)?, path.ends_with(HISTOGRAM_FILE));
    let directory = path.parent().filter(|_| is_ours).and_then(Path::file_name);
    let name = directory.or(path.file_stem()).unwrap_or_default().to_string_lossy().into();
    if text.trim_start().starts_with('{') {
        return memtier::read(name, &text).map_err(about(&path));
    } else if redis_benchmark::has_heading(&text) {
        return redis_benchmark::read(name, &text).map_err(about(&path));
    }
    let distribution = hgrm::read(&text).map_err(about(&path))?;
    let summary = path.with_file_name(SUMMARY_FILE);
    let summary: Value = match is_ours && summary.exists() {
        true => serde_json::from_str(&read(&summary)?).map_err(about(&summary))?,
        false => Value::Null,
    };
    Ok(Measurement::from_summary(name, distribution, &summary))
}

fn read(path: &Path) -> Result<String, Failure> {
    let mut text = String::new();
    let len = File::open(path).and_then(|file| file.take(LONGEST_FILE).read_to_string(&mut text));
    if len.map_err(about(path))? as u64 == LONGEST_FILE {
        return Err(about(path)("it is longer than 256 MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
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
