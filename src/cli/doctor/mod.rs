//! `slotwise doctor`: checks the host against the settings that the server would run with.

mod checks;
mod facts;

use std::ffi::OsString;
use std::fmt::Write;

use clap::{Arg, ArgMatches, Command, value_parser};

use self::facts::Facts;
use super::arguments::{self, Request};
use super::{Failure, Subcommand, print};

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    let settings = Arg::new("SETTINGS").num_args(0..).allow_hyphen_values(true);
    Command::new("doctor")
        .about("Checks this host, and prints the fix for each finding")
        .override_usage("slotwise doctor [FILE] [--directive value ...]")
        .arg(settings.value_parser(value_parser!(OsString)).help("The server's own arguments"))
        .after_help(
            "Run it as the server's user, in its container or unit. It changes nothing, and exits \
             with 1 if there is something to fix.",
        )
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let words = matches.get_many::<OsString>("SETTINGS").into_iter().flatten().cloned();
    let Request::Serve(arguments) = arguments::parse(words)? else {
        return print(&define().render_help().to_string());
    };
    let (mut config, ..) = super::serve::load(&arguments)?;
    let facts = Facts::gather(&config)?;
    config.shards = Some(facts.placement.shards as u16);

    let (mut report, mut problems) = (String::new(), 0);
    for (subject, check) in checks::ALL {
        let finding = check(&facts, &config);
        let verdict = if finding.fix.is_some() { "FIX" } else { "ok" };
        writeln!(report, "{verdict:4}{subject:15}{}", finding.state)?;
        if let Some(fix) = finding.fix {
            writeln!(report, "{:19}{fix}", "")?;
            problems += 1;
        }
    }
    print(&report)?;
    let total = checks::ALL.len();
    match problems {
        0 => Ok(()),
        _ => Err(format!("{problems} of {total} checks found something to fix").into()),
    }
}
