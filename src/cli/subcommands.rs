//! The tools that share the server's binary. A new one is a module, and a row in [`ALL`].

use std::ffi::{OsStr, OsString};

use clap::{ArgMatches, Command};

use super::{Failure, bench, check, completions, doctor, inspect, latency, report};

pub(super) struct Subcommand {
    pub(super) define: fn() -> Command,
    pub(super) run: fn(&ArgMatches) -> Result<(), Failure>,
}

const ALL: &[Subcommand] = &[
    bench::SUBCOMMAND,
    check::SUBCOMMAND,
    completions::SUBCOMMAND,
    doctor::SUBCOMMAND,
    inspect::SUBCOMMAND,
    latency::SUBCOMMAND,
    report::SUBCOMMAND,
];

pub(super) fn definitions() -> impl Iterator<Item = Command> {
    ALL.iter().map(|subcommand| (subcommand.define)())
}

/// A first argument that names a subcommand is never taken for a configuration file.
pub(super) fn find(name: &OsStr) -> Option<&'static Subcommand> {
    ALL.iter().find(|subcommand| (subcommand.define)().get_name() == name)
}

impl Subcommand {
    /// `arguments` start with its name. Bad ones, and `--help`, end the process.
    pub(super) fn start(&self, arguments: impl Iterator<Item = OsString>) -> Result<(), Failure> {
        let command = (self.define)();
        let name = format!("slotwise {}", command.get_name());
        (self.run)(&command.bin_name(name).get_matches_from(arguments))
    }
}
