//! Stopping the server. Writes wait while replicas catch up and the data is made safe.

use std::sync::{Arc, OnceLock};

use crate::base::sync::Mutex;
use crate::control::config::ShutdownOptions;
use crate::engine::basis::Holds;
use crate::engine::prelude::*;
use crate::engine::session::JobResult;
use crate::services::cluster::BusCell;
use crate::services::persistence;
use crate::services::persistence::{Persistence, Purpose};
use crate::services::scripting::Scripts;

const FAILED: CmdError = CmdError::Text("ERR Errors trying to SHUTDOWN. Check logs.");
/// How long the last packets of the cluster bus may take to leave.
const FAREWELL_TIME: Millis = Millis(500);

/// The service's state.
pub type ShutdownCell = Mutex<Option<Shutdown>>;

/// A shutdown that has been asked for and has not failed.
#[derive(Debug, Clone)]
pub struct Shutdown {
    options: ShutdownOptions,
    result: JobResult,
    /// Until when it waits for replicas. Once it begins to save it has none, and cannot be aborted.
    deadline: Option<MonoMillis>,
}

/// A shutdown that a signal has asked for. It has a result to wait for once it has begun.
#[derive(Clone, Default)]
pub struct ShutdownRequest(Arc<OnceLock<JobResult>>);

impl ShutdownRequest {
    /// Whether it has neither failed nor been aborted.
    pub fn stands(&self) -> bool {
        self.0.get().is_none_or(|result| result.get().is_none())
    }
}

/// If one is waiting for replicas already, it takes on these options.
pub fn begin_shutdown(ctx: &mut AllShards, options: ShutdownOptions) -> JobResult {
    let mut current = lock(ctx.service::<ShutdownCell>());
    if let Some(shutdown) = &mut *current {
        shutdown.options = options;
        return shutdown.result.clone();
    }
    let result = JobResult::default();
    let patience = Millis::from_seconds(ctx.config.shutdown_timeout.into());
    let deadline = Some(ctx.host.mono_millis() + patience);
    *current = Some(Shutdown { options, result: result.clone(), deadline });
    ctx.change_mode(|mode| mode.holds.insert(Holds::SHUTDOWN));
    let asked = ctx.mark(move |journal| {
        let history = &mut journal.lock().history;
        let offset = history.offset();
        if history.count_behind(offset) > 0 && !options.is_immediate {
            history.ask_for_acknowledgements(offset);
        }
        offset
    });
    let own = result.clone();
    ctx.job().start("shutdown", async move |job| shut_down(job, &own, asked.await).await);
    result
}

pub fn abort_shutdown(ctx: &mut AllShards) -> CmdResult {
    let aborted =
        lock(ctx.service::<ShutdownCell>()).take_if(|shutdown| shutdown.deadline.is_some());
    let aborted = aborted.ok_or(CmdError::Text("ERR No shutdown in progress."))?;
    log::warn!("Shutdown manually aborted.");
    resume_after(ctx, &aborted);
    Ok(())
}

/// How much longer a shutdown may wait for replicas, if one is waiting.
pub fn time_to_shutdown(ctx: &ServerCtx) -> Option<Millis> {
    Some(lock(ctx.service::<ShutdownCell>()).as_ref()?.deadline? - ctx.host.mono_millis())
}

fn resume_after(ctx: &mut AllShards, failed: &Shutdown) {
    ctx.change_mode(|mode| mode.holds.remove(Holds::SHUTDOWN));
    ctx.job().conclude(&failed.result, Err(FAILED));
}

/// For SIGTERM and SIGINT.
pub fn request_shutdown(job: Job, options: ShutdownOptions) -> ShutdownRequest {
    let (basis, request) = (job.basis(), ShutdownRequest::default());
    let saves = options.saves.unwrap_or(!basis.config.save.is_empty());
    // Neither half a script nor half a load may be saved, and both would keep an exclusive task waiting.
    if basis.mode.is_loading || job.service::<Scripts>().busy.is_set() && !saves {
        stop_at_once(job);
    } else {
        let ShutdownRequest(result) = request.clone();
        job.ask(move |ctx| _ = result.set(begin_shutdown(ctx, options)));
    }
    request
}

pub fn stop_at_once(job: Job) {
    _ = job.server.journal.sync();
    job.host.shut_down();
}

/// `offset` is where the replication stream ends.
async fn shut_down(job: Job<'_>, result: &JobResult, offset: u64) {
    let Some(options) = wait_for_replicas(job, result, offset).await else { return };
    let may_stop = !is_needed_for_slots(job, options) && make_data_safe(job, options).await;
    if may_stop || options.is_forced {
        if options.hands_over {
            hand_over(job, offset).await;
        }
        // Rounds that are already in the log are skipped, so nothing runs after this.
        job.ask(|ctx| ctx.change_mode(|mode| mode.stopping = true)).await;
        return job.host.shut_down();
    }
    log::warn!("Errors trying to shut down the server. Check the logs for more information.");
    job.ask(|ctx| {
        lock(ctx.service::<ShutdownCell>()).take().inspect(|failed| resume_after(ctx, failed))
    });
}

fn is_needed_for_slots(job: Job<'_>, options: ShutdownOptions) -> bool {
    let bus = job.service::<BusCell>().get().filter(|_| options.spares_slots && !options.is_forced);
    let is_needed = bus.is_some_and(|bus| bus.lock().me().has_vote());
    if is_needed {
        log::warn!("This primary has slots, so a safe shutdown is refused; fail it over first");
    }
    is_needed
}

/// Has a replica in the cluster take over, provided that one has every write.
async fn hand_over(job: Job<'_>, offset: u64) {
    let Some(bus) = job.service::<BusCell>().get() else { return };
    let up_to_date =
        job.server.journal.lock().history.count(|it| it.is_online() && it.acknowledged >= offset);
    if up_to_date == 0 || !bus.lock().resign() {
        return log::info!("There is no replica to hand over to");
    }
    log::info!("Handing over to a replica");
    bus.wake();
    let deadline = job.host.mono_millis() + FAREWELL_TIME;
    while bus.lock().has_unsent() && job.host.mono_millis() < deadline {
        job.rest(Millis(1)).await;
    }
}

/// Gives the options as they are at the end, unless the shutdown is aborted.
async fn wait_for_replicas(
    job: Job<'_>,
    result: &JobResult,
    offset: u64,
) -> Option<ShutdownOptions> {
    loop {
        let behind = job.server.journal.lock().history.count_behind(offset);
        {
            let mut current = lock(job.service::<ShutdownCell>());
            let shutdown = current.as_mut().filter(|_| result.get().is_none())?;
            if behind == 0
                || shutdown.options.is_immediate
                || Some(job.host.mono_millis()) >= shutdown.deadline
            {
                if behind > 0 {
                    log::warn!("Shutting down although {behind} replicas lack some writes");
                }
                shutdown.deadline = None;
                return Some(shutdown.options);
            }
        }
        job.rest(Millis(5)).await;
    }
}

async fn make_data_safe(job: Job<'_>, options: ShutdownOptions) -> bool {
    let (basis, persistence) = (job.basis(), job.service::<Persistence>());
    let is_void = basis.mode.is_loading || persistence.status().is_data_void;
    let needs_rewrite =
        || basis.config.appendonly && !is_void && !job.server.journal.aof_report().is_sound();
    if !is_void {
        // A rewrite that is turning the file on is let finish, since the old files are stale.
        let yields = if needs_rewrite() { |it| it != Purpose::Rewrite } else { |_| true };
        persistence::claim_snapshot(job, Purpose::Rewrite, yields).await;
        match needs_rewrite() && !options.is_forced {
            true => _ = persistence::rewrite_aof(job).await,
            false => persistence::release_snapshot(job, None).await,
        }
    }
    let is_appended = !needs_rewrite() && job.server.journal.sync().is_ok();
    if is_void || !options.saves.unwrap_or(!basis.config.save.is_empty()) {
        // With `NOSAVE` the user has given up on whatever is not on disk.
        return is_appended || options.saves == Some(false);
    }
    log::info!("Saving the final RDB snapshot before exiting.");
    persistence::save_in_turn(job).await.is_ok() && is_appended
}
