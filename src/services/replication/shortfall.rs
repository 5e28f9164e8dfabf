//! A replica that knows that it lacks its primary's data, and so must not take its place.
//!
//! Sentinels and nodes of any make learn that from what they already read: a priority of 0 in
//! `INFO`, and on the bus an offset of 0 and the flag `nofailover`.

use std::io::read_to_string;
use std::path::PathBuf;

use super::link::{Link, Shortfall};
use crate::engine::prelude::*;

/// The file that keeps a shortfall over a restart, which a failing health check may well cause.
fn note_path(config: &Config) -> PathBuf {
    config.rdb_path().with_added_extension("lacking")
}

/// What this server lacked when it last ran.
pub fn read_shortfall(job: Job) -> Option<Shortfall> {
    let (file, _) = job.host.disk().open(&note_path(&job.basis().config)).ok()?;
    let is_unloadable =
        read_to_string(file).is_ok_and(|it| it.trim() == Shortfall::Unloadable.cause());
    let shortfall = if is_unloadable { Shortfall::Unloadable } else { Shortfall::Halted };
    job.service::<Link>().state().noted = Some(shortfall);
    Some(shortfall)
}

/// Brings the file up to date. A failure is not tried again.
pub(super) fn note_shortfall(job: Job, config: &Config) {
    let mut state = job.service::<Link>().state();
    let shortfall = state.loss();
    // A full sync leaves the files as they were until it has finished.
    if shortfall == Some(Shortfall::Emptied) || shortfall == state.noted {
        return;
    }
    state.noted = shortfall;
    drop(state);
    let (disk, path) = (job.host.disk(), note_path(config));
    let outcome = match shortfall.map(|shortfall| format!("{}\n", shortfall.cause())) {
        Some(line) => disk.replace(&path, &path.with_added_extension("tmp"), line.as_bytes()),
        None => disk.remove(&path),
    };
    if let Err(error) = outcome {
        log::warn!("Cannot update {}: {error}", path.display());
    }
}

/// At start-up, with what [`read_shortfall`] has found.
pub fn resume_shortfall(ctx: &ServerCtx, shortfall: Option<Shortfall>) {
    if shortfall.is_some() && ctx.config.replicaof.is_some() {
        ctx.service::<Link>().set_shortfall(shortfall);
    }
}

/// For a request to take over without losing a write.
pub fn refuse_after_loss(ctx: &ServerCtx) -> CmdResult {
    ctx.service::<Link>().loss().map_or(Ok(()), |loss| Err(loss.error("ERR")))
}

/// A sentinel may choose by an `INFO` that is ten seconds old, so the priority is not enough.
/// It sends its order in a transaction. By itself the command is left as the operator's last
/// resort.
pub fn check_promotion(ctx: &ServerCtx) -> CmdResult {
    let Some(shortfall) = ctx.service::<Link>().shortfall() else { return Ok(()) };
    let name = ctx.session.as_ref().and_then(|session| session.name.as_deref());
    let is_sentinel = name.is_some_and(|name| name.starts_with("sentinel-"));
    if ctx.is_nested && (is_sentinel || shortfall.is_loss()) {
        log::warn!("Refusing to become a primary, since {}", shortfall.cause());
        return Err(shortfall.error("ERR"));
    }
    Ok(())
}
