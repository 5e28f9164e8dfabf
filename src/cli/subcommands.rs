//! The tools that share the server's binary. A new one is a module, and a row in [`ALL`].

use std::ffi::{OsStr, OsString};
use std::path::Path;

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
/// A plain word that names no file either is taken for a slip.
pub(super) fn find(first: &OsStr) -> Result<Option<&'static Subcommand>, Failure> {
    let found = ALL.iter().find(|subcommand| (subcommand.define)().get_name() == first);
    let word = first.to_string_lossy();
    let is_plain = !word.starts_with('-') && !word.contains(['.', '/']);
    if found.is_some() || !is_plain || Path::new(first).exists() {
        return Ok(found);
    }
    let names = Vec::from_iter(definitions().map(|command| command.get_name().to_owned()));
    let distance = |name: &str| strsim::osa_distance(&word.to_lowercase(), name.trim_matches('-'));
    let forms = names.iter().map(String::as_str).chain(["--help", "--version"]);
    let advice = match forms.min_by_key(|name| distance(name)).filter(|name| distance(name) <= 2) {
        Some(closest) => format!("did you mean slotwise {closest}?"),
        None => format!("write slotwise FILE, or slotwise {}", names.join("|")),
    };
    Err(format!("{word:?} is neither a subcommand nor a file; {advice}").into())
}

impl Subcommand {
    /// `arguments` start with its name. Bad ones, and `--help`, end the process.
    pub(super) fn start(&self, arguments: impl Iterator<Item = OsString>) -> Result<(), Failure> {
        let command = (self.define)();
        let name = format!("slotwise {}", command.get_name());
        (self.run)(&command.bin_name(name).get_matches_from(arguments))
    }
}
