//! The `slotwise` program: from its arguments to a running server.

#![expect(clippy::disallowed_types, reason = "start-up and logging use real files")]

mod arguments;
mod bench;
mod check;
mod client;
mod completions;
mod doctor;
mod help;
mod inspect;
mod latency;
mod logger;
mod names;
mod redis_check;
#[cfg(test)]
mod reference;
mod remote;
mod report;
mod scan;
mod secrets;
mod serve;
mod sources;
mod subcommands;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, path};

use arguments::Request;
use names::Program;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One line that names a cause and its fix.
type Failure = Box<dyn std::error::Error>;

struct Subcommand {
    define: fn() -> clap::Command,
    run: fn(&clap::ArgMatches) -> Result<(), Failure>,
}

pub fn main() -> ExitCode {
    let mut arguments = Vec::from_iter(env::args_os());
    let program = arguments.first().map_or(Program::Slotwise, |name| Program::named(name));
    if let Some(masked) = secrets::masked_for(program, &arguments) {
        crate::runtime::process::replace_arguments(&masked);
    }
    let arguments = arguments.split_off(arguments.len().min(1));
    // Scripts match the messages of Redis's tools from their start.
    let (outcome, prefix) = match program {
        Program::CheckRdb => (redis_check::rdb(&arguments), ""),
        Program::CheckAof => (redis_check::aof(&arguments), ""),
        Program::Client => (client::run(arguments).map(|()| ExitCode::SUCCESS), ""),
        _ => (run(program, arguments).map(|()| ExitCode::SUCCESS), "slotwise: "),
    };
    outcome.unwrap_or_else(|failure| {
        // With standard error closed, the exit code is all that is left to say it with.
        writeln!(io::stderr(), "{prefix}{}", logger::one_line(&failure)).ok();
        ExitCode::FAILURE
    })
}

fn run(program: Program, arguments: Vec<OsString>) -> Result<(), Failure> {
    if let (Program::Slotwise, Some(first)) = (program, arguments.first())
        && let Some(subcommand) = subcommands::find(first)?
    {
        return subcommand.start(arguments.into_iter());
    }
    match arguments::parse(arguments.into_iter())? {
        Request::Help => print(&help::command().render_help().to_string()),
        Request::Version => print(&program.version_line()),
        Request::Serve(mut arguments) => {
            if program == Program::Sentinel {
                arguments.flags.push(vec!["sentinel".into()]);
            }
            serve::serve(&arguments)
        }
    }
}

fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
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
