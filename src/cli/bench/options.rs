//! The flags of `slotwise bench`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::load::Load;
use crate::cli::{Failure, flag, remote, report};

/// Each request takes a few bytes while it waits.
const MOST_IN_FLIGHT: u64 = 1 << 24;
/// Each has histograms of its own in every thread.
const MOST_COMMANDS: usize = 100;
const WEEK: f64 = 7.0 * 86_400.0;

pub(super) struct Options {
    pub(super) connections: usize,
    pub(super) pipeline: usize,
    pub(super) threads: usize,
    pub(super) length: Duration,
    pub(super) warm_up: Duration,
    pub(super) timeout: Duration,
    pub(super) rate: Option<u64>,
    pub(super) load: Load,
    /// If there are any, they take the place of `load`.
    pub(super) commands: Vec<UserCommand>,
    pub(super) is_cluster: bool,
    /// The share of replies that may be errors.
    pub(super) max_errors: f64,
    pub(super) read_ratio: f64,
    pub(super) value_size: usize,
    pub(super) keys: u64,
    /// Key `k`, counted from zero, is drawn in proportion to `1 / (k + 1)^exponent`.
    /// `None` draws all keys alike.
    pub(super) zipf_exponent: Option<f64>,
    pub(super) key_prefix: String,
    pub(super) fills: bool,
    pub(super) seed: u64,
    pub(super) name: Option<String>,
    pub(super) report: Option<PathBuf>,
}

pub(super) struct UserCommand {
    /// Its first word, or all of it if another has the same.
    pub(super) name: String,
    pub(super) line: String,
    pub(super) ratio: u64,
}

pub(super) fn define() -> Command {
    let count = |name, default, range: RangeInclusive<u64>, help| {
        flag(name, "N", help).default_value(default).value_parser(value_parser!(u64).range(range))
    };
    let number = |name, default, range: RangeInclusive<f64>, help| {
        let parse = move |text: &str| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or(format!("give a number from {} to {}", range.start(), range.end()))
        };
        flag(name, "X", help).default_value(default).value_parser(parse)
    };
    Command::new("bench")
        .about("Loads any RESP server with commands, scripts or transactions, and measures its latency")
        .args_override_self(true)
        .args([
            count("connections", "50", 1..=1_000_000, "Connections, over all threads; in a cluster, to each primary"),
            count("pipeline", "1", 1..=100_000, "Requests in flight on each connection"),
            count("threads", "1", 1..=1024, "Threads that generate the load"),
            number("seconds", "10", 0.001..=WEEK, "How long to measure"),
            number("warmup", "0", 0.0..=WEEK, "Seconds of the same load before measuring"),
            number("timeout", "10", 0.001..=WEEK, "Seconds to wait for replies after the end"),
            flag("rate", "N", "Requests per second in all; without it, as many as are answered")
                .value_parser(value_parser!(u64).range(1..=1_000_000_000)),
            flag("load", "KIND", "What a request is")
                .default_value("get-set")
                .value_parser(value_parser!(Load))
                .ignore_case(true),
            flag("command", "LINE", "A command to send instead, such as 'HSET __key__ f __data__'; may be repeated")
                .action(ArgAction::Append)
                .conflicts_with_all(["load", "read-ratio"]),
            flag("command-ratio", "N", "The weight of the --command before it; 1 without it")
                .action(ArgAction::Append)
                .requires("command")
                .value_parser(value_parser!(u64).range(1..=1_000_000_000)),
            Arg::new("cluster").long("cluster").action(ArgAction::SetTrue).help("Sends each request to the primary of its slot"),
            number("max-errors", "0", 0.0..=1.0, "The share of replies that may be errors before the run fails"),
            number("read-ratio", "0.9", 0.0..=1.0, "The share of GET in get-set; the rest is SET"),
            count("value-size", "64", 0..=512 << 20, "Bytes in a value"),
            count("keys", "100000", 1..=1 << 48, "How many keys there are; 1 gives one hot key"),
            flag("distribution", "KIND", "How keys are drawn")
                .default_value("uniform")
                .value_parser(["uniform", "zipf"])
                .ignore_case(true),
            number("zipf-exponent", "0.99", 0.0..=10.0, "The higher, the hotter the first keys"),
            flag("key-prefix", "TEXT", "What precedes a key's number").default_value("bench:"),
            Arg::new("fill").long("fill").action(ArgAction::SetTrue).help("Sets every key first"),
            count("seed", "1", 0..=u64::MAX, "Chooses the sequence of keys and commands"),
            flag("name", "TEXT", "What reports call this run"),
            report::directory_flag(),
        ])
        .args(remote::flags())
}

impl Options {
    pub(super) fn from_flags(matches: &ArgMatches) -> Result<Self, Failure> {
        let count = |name| *matches.get_one::<u64>(name).expect("it has a default");
        let number = |name| *matches.get_one::<f64>(name).expect("it has a default");
        let text = |name| matches.get_one::<String>(name).expect("it has a default");
        if count("connections") * count("pipeline") > MOST_IN_FLIGHT {
            return Err(format!("connections times pipeline is at most {MOST_IN_FLIGHT}").into());
        }
        let load: Load = *matches.get_one("load").expect("it has a default");
        if load.has_two_keys() && count("keys") < 2 {
            return Err("a request of this load has two keys; give --keys 2 or more".into());
        }
        let is_zipf = text("distribution").eq_ignore_ascii_case("zipf");
        Ok(Self {
            connections: count("connections") as usize,
            pipeline: count("pipeline") as usize,
            threads: count("threads").min(count("connections")) as usize,
            length: Duration::from_secs_f64(number("seconds")),
            warm_up: Duration::from_secs_f64(number("warmup")),
            timeout: Duration::from_secs_f64(number("timeout")),
            rate: matches.get_one("rate").copied(),
            load,
            commands: user_commands(matches)?,
            is_cluster: matches.get_flag("cluster"),
            max_errors: number("max-errors"),
            read_ratio: number("read-ratio"),
            value_size: count("value-size") as usize,
            keys: count("keys"),
            zipf_exponent: is_zipf.then(|| number("zipf-exponent")),
            key_prefix: text("key-prefix").clone(),
            fills: matches.get_flag("fill"),
            seed: count("seed"),
            name: matches.get_one("name").cloned(),
            report: matches.get_one("report").cloned(),
        })
    }

    /// The load, in words.
    pub(super) fn describe(&self) -> String {
        let Self { connections, pipeline, threads, keys, value_size, .. } = self;
        let pace = self.rate.map_or("Closed loop".into(), |rate| format!("{rate} requests/s"));
        let popularity = self.zipf_exponent.map_or("uniform".into(), |it| format!("Zipf {it}"));
        let weighted = self.commands.iter().map(|it| format!("{} × {}", it.ratio, it.line));
        let requests = match self.load {
            _ if !self.commands.is_empty() => Vec::from_iter(weighted).join(", "),
            Load::GetSet => format!("{:.0}% GET", 100.0 * self.read_ratio),
            other => other.description().into(),
        };
        format!(
            "{pace} for {:?}; connections {connections}, pipeline {pipeline}, threads {threads}; \
             {requests}; keys {keys} ({popularity}); {value_size}-byte values",
            self.length
        )
    }
}

fn user_commands(matches: &ArgMatches) -> Result<Vec<UserCommand>, Failure> {
    let lines = Vec::from_iter(matches.get_many::<String>("command").into_iter().flatten());
    if lines.len() > MOST_COMMANDS {
        return Err(format!("give --command at most {MOST_COMMANDS} times").into());
    }
    let verb = |line: &str| line.split_whitespace().next().unwrap_or_default().to_uppercase();
    let mut commands = Vec::<UserCommand>::new();
    for &line in &lines {
        if commands.iter().any(|earlier| earlier.line == *line) {
            return Err(
                format!("{line:?} is given twice; give it once, with --command-ratio").into()
            );
        }
        let is_alone = lines.iter().filter(|other| verb(other) == verb(line)).count() == 1;
        let name = if is_alone { verb(line) } else { line.clone() };
        commands.push(UserCommand { name, line: line.clone(), ratio: 1 });
    }
    let places = |name| Vec::from_iter(matches.indices_of(name).into_iter().flatten());
    let (starts, ratios) = (places("command"), matches.get_many::<u64>("command-ratio"));
    for (place, ratio) in places("command-ratio").into_iter().zip(ratios.into_iter().flatten()) {
        let index = starts.partition_point(|start| *start < place).checked_sub(1);
        commands[index.ok_or("give --command-ratio after its --command")?].ratio = *ratio;
    }
    Ok(commands)
}
