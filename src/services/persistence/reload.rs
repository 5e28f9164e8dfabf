//! `DEBUG RELOAD` and `DEBUG LOADAOF`, which tests use in place of a restart.

use super::Purpose;
use super::dataset::{Dataset, replace_data};
use super::error::LoadError;
use super::replay::restore_aof;
use super::restore::load_rdb;
use super::save::save_in_turn;
use super::status::{Persistence, claim_snapshot, release_snapshot};
use crate::engine::basis::Holds;
use crate::engine::prelude::*;
use crate::engine::session::{Awaited, JobResult};
use crate::services::persistence::AofDirectory;

/// Loads the snapshot file, which it first `saves` or else leaves as it is.
pub fn reload(ctx: &mut AllShards, saves: bool) -> CmdResult<Outcome> {
    reload_by(ctx, async move |job| {
        if saves {
            save_in_turn(job).await?;
        }
        let dataset = load_rdb(job)?.ok_or(LoadError::NoSnapshot)?;
        job.ask(|ctx| replace_data(ctx, dataset)).await;
        Ok(())
    })
}

/// `DEBUG LOADAOF`
pub fn reload_aof(ctx: &mut AllShards) -> CmdResult<Outcome> {
    reload_by(ctx, async |job| {
        // A failure further on ends the process, as a lack of descriptors must not.
        let directory = AofDirectory::new(job.host.disk(), &job.basis().config);
        directory.read_manifest()?;
        claim_snapshot(job, Purpose::Load, |_| false).await;
        let emptied = job.ask(|ctx| {
            replace_data(ctx, Dataset::default());
            ctx.change_mode(|mode| mode.is_loading = true);
            ctx.mark(|journal| journal.close_aof())
        });
        emptied.await.await;
        _ = job.server.journal.catch_up();
        let outcome = restore_aof(job).await;
        if !job.basis().config.appendonly {
            job.server.journal.close_aof();
        }
        release_snapshot(job, None).await;
        let changes = job.ask(|ctx| ctx.changes()).await;
        job.service::<Persistence>().status().saved_changes = changes;
        // What is left is part of the data, and must not be saved over the whole.
        outcome.map(drop).inspect_err(|failure| job.host.abort(&failure.to_string()))
    })
}

/// Writes wait while `load` runs, and so does the caller.
fn reload_by(
    ctx: &mut AllShards,
    load: impl AsyncFnOnce(Job) -> Result<(), LoadError> + Send + 'static,
) -> CmdResult<Outcome> {
    if ctx.is_nested || ctx.basis.mode.holds.intersects(Holds::ON_DATA) || ctx.basis.mode.is_loading
    {
        return Err(CmdError::Text(
            "ERR the data cannot be reloaded in a transaction, a load or a shutdown",
        ));
    }
    let result = JobResult::default();
    ctx.session()?.awaited = Some(Awaited::Job(result.clone()));
    ctx.change_mode(|mode| mode.holds.insert(Holds::RELOAD));
    ctx.job().start("reload", async move |job| {
        let outcome = load(job).await.map_err(|failure| {
            log::warn!("Cannot reload the data: {failure}");
            CmdError::Text("ERR Error trying to load the RDB dump, check server logs.")
        });
        let resumed = job.ask(|ctx| {
            ctx.change_mode(|mode| {
                mode.is_loading = false;
                mode.holds.remove(Holds::RELOAD);
            });
        });
        resumed.await;
        job.conclude(&result, outcome);
    });
    Ok(Outcome::Done)
}
