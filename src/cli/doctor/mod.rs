//! `slotwise doctor`: checks the host against a server's settings, and rehearses its start-up.

mod checks;
mod facts;
mod start_up;

use std::ffi::OsString;
use std::fmt::Write;

use clap::{Arg, ArgMatches, Command, value_parser};

use self::facts::Facts;
use super::arguments::{self, Request};
use super::logger::one_line;
use super::{Failure, Subcommand, print};

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    let settings = Arg::new("SETTINGS").num_args(0..).allow_hyphen_values(true);
    Command::new("doctor")
        .about("Checks this host and rehearses start-up, and prints the fix for each finding")
        .override_usage("slotwise doctor [FILE] [--directive value ...]")
        .arg(settings.value_parser(value_parser!(OsString)).help("The server's own arguments"))
        .after_help(
            "Run it as the server's user, in its container or unit. It loads the data, changes no \
             file, and exits with 1 if there is something to fix.",
        )
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let words = matches.get_many::<OsString>("SETTINGS").into_iter().flatten().cloned();
    let Request::Serve(arguments) = arguments::parse(words)? else {
        return print(&define().render_help().to_string());
    };
    let (mut config, _, lines) = super::serve::load(&arguments)?;
    let facts = Facts::gather(&config)?;
    let (shards, checks) = match arguments.asks_for_sentinel() {
        true => (1, checks::OF_SENTINEL),
        false => (facts.placement.shards as u16, checks::ALL),
    };
    config.shards = Some(shards);
    let of_host = checks.iter().map(|(subject, check)| (*subject, check(&facts, &config)));
    let mut findings = Vec::from_iter(of_host);
    findings.extend(start_up::findings(&arguments, config, &lines));
    let total = findings.len();

    let (mut report, mut problems) = (String::new(), 0);
    for (subject, finding) in findings {
        let verdict = if finding.fix.is_some() { "FIX" } else { "ok" };
        writeln!(report, "{verdict:4}{subject:15}{}", one_line(&finding.state))?;
        if let Some(fix) = finding.fix {
            writeln!(report, "{:19}{}", "", one_line(&fix))?;
            problems += 1;
        }
    }
    print(&report)?;
    match problems {
        0 => Ok(()),
        _ => Err(format!("{problems} of {total} checks found something to fix").into()),
    }
}
