//! `slotwise completions`: a script that completes subcommands, flags and directives in a shell.

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

use super::{Failure, Subcommand, help, print};

pub(super) const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    Command::new("completions")
        .about("Prints a completion script for a shell")
        .arg(Arg::new("SHELL").required(true).value_parser(value_parser!(Shell)))
        .after_help("Example:\n  slotwise completions bash > /etc/bash_completion.d/slotwise")
}

fn run(matches: &ArgMatches) -> Result<(), Failure> {
    let shell: Shell = *matches.get_one("SHELL").expect("it is required");
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut help::command(), "slotwise", &mut script);
    print(str::from_utf8(&script)?)
}
