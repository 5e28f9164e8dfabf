//! What holds for the whole process: its title, OOM score and locale, and reports of its faults.

mod crash;
mod oom_score;
mod reporter;
mod title;
mod watchdog;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::title::Mode;
pub use self::title::replace_arguments;
pub(super) use self::watchdog::Liveness;
use super::error::{StartError, cannot};
use crate::base::{collation, privacy};
use crate::control::Config;
use crate::control::config::ApplyError;

static IS_REPLICA: AtomicBool = AtomicBool::new(false);

/// As of the last change of role.
pub fn is_replica() -> bool {
    IS_REPLICA.load(Relaxed)
}

/// Must come after the signals have been blocked, and before any other thread starts.
pub(super) fn start(config: &Config, mode: Mode) -> Result<(), StartError> {
    title::start(config, mode);
    super::cpus::follow_lists(config);
    if !collation::choose(&config.process.locale_collate) {
        log::warn!("Text is ordered by its bytes: the locale of locale-collate or LANG is missing");
    }
    let prepared = reporter::start().and_then(|()| crash::install());
    prepared.map_err(cannot("prepare for crash reports"))?;
    apply(config);
    take_role(config);
    Ok(())
}

pub(super) fn take_role(config: &Config) {
    IS_REPLICA.store(config.replicaof.is_some(), Relaxed);
    _ = oom_score::adjust(config);
}

/// Puts `new` into effect, and calls `others` for the remaining settings. A failure restores `old`.
pub(super) fn change(
    old: &Config,
    new: &mut Config,
    others: impl FnOnce(&mut Config) -> Result<(), ApplyError>,
) -> Result<(), ApplyError> {
    if new.process.proc_title_template != old.process.proc_title_template && !title::is_valid(new) {
        let reason = "template format is invalid or contains unknown variables";
        return Err(ApplyError::new("proc-title-template", reason));
    }
    if let Err(refusal) = switch(old, new).and_then(|()| others(new)) {
        _ = switch(new, old);
        return Err(refusal);
    }
    new.process.watchdog_period = watchdog::period(new);
    apply(new);
    Ok(())
}

/// Applies the settings that can fail, where they differ.
fn switch(from: &Config, to: &Config) -> Result<(), ApplyError> {
    let (before, after) = (&from.process, &to.process);
    if after.locale_collate != before.locale_collate && !collation::choose(&after.locale_collate) {
        return Err(ApplyError::new("locale-collate", "Invalid locale name"));
    }
    let directive = if after.oom_score_adj != before.oom_score_adj {
        "oom-score-adj"
    } else if after.oom_score_adj_values != before.oom_score_adj_values {
        "oom-score-adj-values"
    } else {
        return Ok(());
    };
    let reason = "Failed to set current oom_score_adj. Check server logs.";
    oom_score::adjust(to).map_err(|_| ApplyError::new(directive, reason))
}

/// Applies the settings that cannot fail.
fn apply(config: &Config) {
    privacy::hide_user_data(config.process.hide_user_data_from_log);
    crash::apply(&config.process);
    watchdog::apply(config);
    title::apply(config);
}
