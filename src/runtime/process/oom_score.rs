//! `oom-score-adj`: which process the kernel ends first when the host runs out of memory.

use std::{fs, io};

use crate::base::sync::{Mutex, lock};
use crate::control::Config;
use crate::control::config::OomScoreAdjustment::{Absolute, No, Relative, Yes};

const FILE: &str = "/proc/self/oom_score_adj";
const LIMIT: i32 = 1000;

/// The score that the process started with, kept while the settings override it.
static ORIGINAL: Mutex<Option<i32>> = Mutex::new(None);

/// A failure is logged too.
pub(super) fn adjust(config: &Config) -> io::Result<()> {
    write(config).inspect_err(|error| {
        log::warn!("Cannot set {FILE}: {error}; lowering it needs CAP_SYS_RESOURCE");
    })
}

fn write(config: &Config) -> io::Result<()> {
    let (mode, scores) = (config.process.oom_score_adj, config.process.oom_score_adj_values);
    let mut kept = lock(&ORIGINAL);
    let original = match (*kept, mode) {
        (Some(original), _) => original,
        (None, No) => return Ok(()),
        (None, _) => fs::read_to_string(FILE)?.trim().parse().map_err(io::Error::other)?,
    };
    let of_role = if config.replicaof.is_some() { scores.replica } else { scores.primary };
    let score = match mode {
        No => original,
        Yes | Relative => original + of_role,
        Absolute => of_role,
    };
    fs::write(FILE, score.clamp(-LIMIT, LIMIT).to_string())?;
    *kept = (mode != No).then_some(original);
    Ok(())
}
