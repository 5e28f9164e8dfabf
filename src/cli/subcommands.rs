//! The tools that share the server's binary. A new one is a module, and a row in [`ALL`].

use std::ffi::{OsStr, OsString};

use clap::Command;

use super::{Failure, Subcommand, bench, check, completions, doctor, inspect, latency, report};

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
