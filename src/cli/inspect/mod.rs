//! `slotwise inspect`: what takes the memory in a snapshot.

mod render;
mod survey;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgMatches, Command, value_parser};

use self::survey::Survey;
use super::{Failure, Subcommand, about, flag, print};
use crate::base::{UnixMillis, integer};
use crate::control::Config;
use crate::formats::rdb::{self, Batch, Cause, Event, Reader};

const BUFFER_LEN: usize = 256 * 1024;

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    let format = flag("format", "FORMAT", "How to print the report").default_value("table");
    let top = flag("top", "N", "How many keys and prefixes to list").default_value("20");
    let separator = flag("separator", "TEXT", "What ends the prefix of a key").default_value(":");
    let file = Arg::new("FILE").required(true).value_parser(value_parser!(PathBuf));
    Command::new("inspect")
        .about("Lists a snapshot's biggest keys, and its memory by type, prefix and TTL")
        .arg(file.help("An RDB file; - reads one from standard input"))
        .arg(format.value_parser(["table", "json", "csv"]).ignore_case(true))
        .arg(top.value_parser(value_parser!(u32).range(1..=1_000_000)))
        .arg(separator.value_parser(NonEmptyStringValueParser::new()))
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let text = |name| matches.get_one::<String>(name).expect("it has a default");
    let path: &PathBuf = matches.get_one("FILE").expect("it is required");
    let top = *matches.get_one::<u32>("top").expect("it has a default");
    let now = UnixMillis(chrono::Utc::now().timestamp_millis());
    let mut survey = Survey::new(top as usize, text("separator").as_bytes(), now);

    let input: Box<dyn io::Read> = match path.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).map_err(about(path))?),
    };
    scan(BufReader::with_capacity(BUFFER_LEN, input), &mut survey).map_err(about(path))?;
    let report = survey.into_report();
    print(&match &*text("format").to_ascii_lowercase() {
        "json" => render::json(&report),
        "csv" => render::csv(&report)?,
        _ => render::table(&report),
    })
}

/// Builds each value as the server would, weighs it and drops it.
fn scan(input: impl BufRead, survey: &mut Survey) -> Result<(), rdb::Error> {
    let (limits, mut batch) = (Config::default().value_limits(), Batch::default());
    let mut reader = Reader::new(input)?;
    loop {
        batch.clear();
        match reader.read(&mut batch)? {
            Event::End => return Ok(()),
            Event::Aux { name, value } if name == b"ctime" => {
                let millis = integer::parse(&value).and_then(|seconds| seconds.checked_mul(1000));
                survey.moment = millis.map_or(survey.moment, UnixMillis);
            }
            _ => {}
        }
        for key in batch.iter() {
            match rdb::decode(key, &limits) {
                Ok(Some(entry)) => survey.add(key, Some(&entry)),
                Ok(None) => {}
                Err(rdb::Error { cause: Cause::Unsupported(_), .. }) => survey.add(key, None),
                Err(error) => return Err(error),
            }
        }
    }
}
