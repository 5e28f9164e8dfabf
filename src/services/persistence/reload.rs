//! `DEBUG RELOAD` and `DEBUG LOADAOF`, which tests use in place of a restart.

use super::Purpose;
use super::replay::restore_aof;
use super::restore::{Dataset, load_rdb, replace_data};
use super::save::save_in_turn;
use super::status::{Persistence, claim_snapshot, release_snapshot};
use crate::engine::basis::Holds;
use crate::engine::context::{AllShards, Job, Outcome};
use crate::engine::error::CmdError;
use crate::engine::session::{Awaited, JobResult};
use crate::protocol::resp::Args;
use crate::services::persistence::AofDirectory;

/// `DEBUG RELOAD [NOSAVE]`
pub fn reload(ctx: &mut AllShards, options: Args) -> Result<Outcome, CmdError> {
    if !{ options }.all(|option| option.eq_ignore_ascii_case(b"nosave")) {
        return Err(CmdError::Text("ERR DEBUG RELOAD only supports the NOSAVE option."));
    }
    let saves = options.is_empty();
    reload_by(ctx, async move |job| {
        if saves {
            save_in_turn(job).await.map_err(|error| error.to_string())?;
        }
        let dataset = load_rdb(job)?.ok_or("there is no snapshot file")?;
        job.ask(|ctx| replace_data(ctx, dataset)).get().await;
        Ok(())
    })
}

/// `DEBUG LOADAOF`
pub fn reload_aof(ctx: &mut AllShards) -> Result<Outcome, CmdError> {
    reload_by(ctx, async |job| {
        // A failure further on ends the process, as a lack of descriptors must not.
        let directory = AofDirectory::new(job.host.disk(), &job.basis().config);
        directory.read_manifest().map_err(|error| error.to_string())?;
        claim_snapshot(job, Purpose::Load, |_| false).await;
        let emptied = job.ask(|ctx| {
            replace_data(ctx, Dataset::default());
            ctx.change_mode(|mode| mode.is_loading = true);
            ctx.mark(|journal| journal.close_aof())
        });
        emptied.get().await.get().await;
        let outcome = restore_aof(job).await;
        if !job.basis().config.appendonly {
            job.server.journal.close_aof();
        }
        release_snapshot(job, None).await;
        let changes = job.ask(|ctx| ctx.changes()).get().await;
        job.service::<Persistence>().status().saved_changes = changes;
        // What is left is part of the data, and must not be saved over the whole.
        outcome.map(drop).inspect_err(|failure| job.host.abort(failure))
    })
}

/// Writes wait while `load` runs, and so does the caller.
fn reload_by(
    ctx: &mut AllShards,
    load: impl AsyncFnOnce(Job) -> Result<(), String> + Send + 'static,
) -> Result<Outcome, CmdError> {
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
        resumed.get().await;
        job.conclude(&result, outcome);
    });
    Ok(Outcome::Done)
}
