//! The `slotwise` program: from its arguments to a running server.

#![expect(clippy::disallowed_types, reason = "start-up and logging use real files")]

mod arguments;
mod bench;
mod check;
mod completions;
mod doctor;
mod help;
mod inspect;
mod latency;
mod logger;
#[cfg(test)]
mod reference;
mod remote;
mod report;
mod secrets;
mod serve;
mod sources;
mod subcommands;

use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, path};

use arguments::Request;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One line that names a cause and its fix.
type Failure = Box<dyn std::error::Error>;

struct Subcommand {
    define: fn() -> clap::Command,
    run: fn(&clap::ArgMatches) -> Result<(), Failure>,
}

pub fn main() -> ExitCode {
    let Err(failure) = run() else { return ExitCode::SUCCESS };
    // With standard error closed, the exit code is all that is left to say it with.
    writeln!(io::stderr(), "slotwise: {}", logger::one_line(&failure)).ok();
    ExitCode::FAILURE
}

fn run() -> Result<(), Failure> {
    let arguments = Vec::from_iter(env::args_os());
    if let Some(masked) = secrets::masked(&arguments) {
        crate::runtime::process::replace_arguments(&masked);
    }
    let mut arguments = arguments.into_iter().skip(1).peekable();
    if let Some(subcommand) = arguments.peek().and_then(|name| subcommands::find(name)) {
        return subcommand.start(arguments);
    }
    match arguments::parse(arguments)? {
        Request::Help => print(&help::command().render_help().to_string()),
        Request::Version => print(&format!("slotwise v={VERSION}\n")),
        Request::Serve(arguments) => serve::serve(&arguments),
    }
}

fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A subcommand's `--name VALUE`.
fn flag(name: &'static str, value_name: &'static str, help: &'static str) -> clap::Arg {
    clap::Arg::new(name).long(name).value_name(value_name).help(help)
}

/// Puts the path in front of an error about a file.
fn about<E: std::fmt::Display>(path: &path::Path) -> impl Fn(E) -> Failure {
    move |error| format!("{}: {error}", path.display()).into()
}
