//! What follows when a command of the primary fails here.

use super::link::Link;
use crate::control::config::PropagationErrors;
use crate::engine::prelude::*;
use crate::services::persistence;
use crate::services::persistence::Persistence;

fn stops_at_failures(config: &Config) -> bool {
    config.propagation_error_behavior != PropagationErrors::Ignore && config.replica_read_only
}

/// Halts the link at a command of the primary, or ends the server if the settings say so.
#[cold]
pub(super) fn stop_following(job: Job, basis: &Basis, command: &[u8], error: &[u8]) {
    let cause = persistence::describe_failure("the primary", command, error);
    if error.starts_with(b"MISCONF") {
        job.host.abort(&format!(
            "{cause}; free some space or mend the disk, or set replica-ignore-disk-write-errors"
        ));
    } else if stops_at_failures(&basis.config) {
        job.host.abort(&format!("{cause}, and propagation-error-behavior says to stop"));
    }
    job.service::<Link>().halt(basis.mode.link_generation, cause, job.host.mono_millis());
}

/// The command has run. The link goes on unless that would lose a write, or the settings say to stop.
#[cold]
pub(super) fn on_primary_failed(job: Job, basis: &Basis, row: &Row, error: &[u8]) {
    if persistence::is_unsupported(row, error) || stops_at_failures(&basis.config) {
        stop_following(job, basis, row.full_name.as_bytes(), error);
    } else {
        job.service::<Persistence>().failures.note("the primary", row, error);
    }
}
