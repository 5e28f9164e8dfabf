//! `slotwise inspect`: what takes the memory in a snapshot.

mod render;
mod survey;

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgMatches, Command, value_parser};

use self::survey::Survey;
use super::scan::{self, BUFFER_LEN, Expected, Kind, Scanner};
use super::{Failure, Subcommand, about, flag, print};
use crate::base::UnixMillis;
use crate::formats::aof::Ending;

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    let format = flag("format", "FORMAT", "How to print the report").default_value("table");
    let top = flag("top", "N", "How many keys and prefixes to list").default_value("20");
    let separator = flag("separator", "TEXT", "What ends the prefix of a key").default_value(":");
    let file = Arg::new("FILE").required(true).value_parser(value_parser!(PathBuf));
    Command::new("inspect")
        .about("Lists a snapshot's biggest keys, and its memory by type, prefix and TTL")
        .arg(file.help("An RDB file or an AOF, as for check; - reads one from standard input"))
        .arg(format.value_parser(["table", "json", "csv"]).ignore_case(true))
        .arg(top.value_parser(value_parser!(u32).range(1..=1_000_000)))
        .arg(separator.value_parser(NonEmptyStringValueParser::new()))
        .arg(scan::rename_flag())
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let text = |name| matches.get_one::<String>(name).expect("it has a default");
    let path: &PathBuf = matches.get_one("FILE").expect("it is required");
    let top = *matches.get_one::<u32>("top").expect("it has a default");
    let now = UnixMillis(chrono::Utc::now().timestamp_millis());
    let mut survey = Survey::new(top as usize, text("separator").as_bytes(), now);

    let (files, mut scanner) = (scan::files_of(path)?, Scanner::from_flags(matches)?);
    let mut outcome = Ok(());
    for file in &files {
        outcome =
            outcome.and(scan(file, file == path, &mut scanner, &mut survey).map_err(about(file)));
    }
    let report = survey.into_report();
    // Figures of a part of the file would mislead, but the keys that were found are still wanted.
    if outcome.is_err() {
        return print(&render::faults(&report)).and(outcome);
    }
    print(&match &*text("format").to_ascii_lowercase() {
        "json" => render::json(&report),
        "csv" => render::csv(&report)?,
        _ => render::table(&report),
    })?;
    match report.faults.iter().find(|fault| fault.kind == Kind::Damage) {
        Some(fault) => Err(about(path)(fault)),
        None => Ok(()),
    }
}

/// Builds each value as the server would, weighs it and drops it.
fn scan(
    path: &Path,
    is_alone: bool,
    scanner: &mut Scanner,
    survey: &mut Survey,
) -> Result<(), Failure> {
    let input: Box<dyn io::Read> = match path.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    };
    let input = BufReader::with_capacity(BUFFER_LEN, input);
    let contents = scanner.scan(input, Expected::of(path, is_alone), survey)?;
    survey.commands += contents.commands.unwrap_or_default();
    match contents.ending {
        // The file of a running server may stop anywhere.
        Ending::Clean | Ending::Torn { .. } => Ok(()),
        Ending::Corrupt { offset: 0, .. } => Err("it is neither an RDB file nor an AOF".into()),
        ending => Err(ending.into()),
    }
}
