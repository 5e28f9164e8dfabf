//! Stopping the server. Writes wait while replicas catch up and the data is made safe.

use std::sync::{Arc, OnceLock};

use crate::base::sync::lock;
use crate::base::{Millis, MonoMillis};
use crate::commands::prelude::*;
use crate::control::config::ShutdownOptions;
use crate::engine::basis::Holds;
use crate::engine::context::Job;
use crate::engine::session::{Awaited, Verdict};
use crate::services::persistence::Purpose;

const FAILED: CmdError = CmdError::Text("ERR Errors trying to SHUTDOWN. Check logs.");

/// A shutdown that has been asked for and has not failed.
#[derive(Debug, Clone)]
pub struct Shutdown {
    options: ShutdownOptions,
    verdict: Verdict,
    /// Until when it waits for replicas. Once it begins to save it has none, and cannot be aborted.
    deadline: Option<MonoMillis>,
}

/// A shutdown that a signal has asked for. It has a verdict to wait for once it has begun.
#[derive(Clone, Default)]
pub struct ShutdownRequest(Arc<OnceLock<Verdict>>);

impl ShutdownRequest {
    /// Whether it has neither failed nor been aborted.
    pub fn stands(&self) -> bool {
        self.0.get().is_none_or(|verdict| verdict.get().is_none())
    }
}

/// `SHUTDOWN [NOSAVE | SAVE] [NOW] [FORCE] [ABORT]`
pub fn shutdown(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let aborts = args.len() == 2 && args[1].eq_ignore_ascii_case(b"abort");
    if aborts && !ctx.conditions.is_busy {
        let aborted = lock(&ctx.server.shutdown).take_if(|shutdown| shutdown.deadline.is_some());
        let aborted = aborted.ok_or(CmdError::Text("ERR No shutdown in progress."))?;
        log::warn!("Shutdown manually aborted.");
        ctx.resume_after(&aborted);
        ctx.reply.ok();
        return Ok(Outcome::Done);
    }
    let options = ShutdownOptions::parse(args.slice(1..));
    if ctx.conditions.is_busy && (aborts || options.is_some_and(|it| it.saves != Some(false))) {
        return Err(ctx.server.busy.refusal());
    }
    let options = options.ok_or(CmdError::Syntax)?;
    log::warn!("User requested shutdown...");
    if ctx.conditions.is_busy {
        // It runs on its router, and routers refuse everything as it is.
        ctx.job().stop_at_once();
    } else {
        ctx.session()?.awaited = Some(Awaited::Job(ctx.begin_shutdown(options)));
    }
    Ok(Outcome::Done)
}

impl Ctx<'_> {
    /// If one is waiting for replicas already, it takes on these options.
    fn begin_shutdown(&mut self, options: ShutdownOptions) -> Verdict {
        let mut current = lock(&self.server.shutdown);
        if let Some(shutdown) = &mut *current {
            shutdown.options = options;
            return shutdown.verdict.clone();
        }
        let verdict = Verdict::default();
        let patience = Millis::from_seconds(self.config.shutdown_timeout.into());
        let deadline = Some(self.host.mono_millis() + patience);
        *current = Some(Shutdown { options, verdict: verdict.clone(), deadline });
        self.change_mode(|mode| mode.holds.insert(Holds::SHUTDOWN));
        let asked = self.mark(|journal| {
            let history = &mut journal.tail().history;
            let offset = history.offset();
            history.ask_for_acknowledgements(offset);
            offset
        });
        let own = verdict.clone();
        self.job().start("shutdown", async move |job| job.shut_down(&own, asked.get().await).await);
        verdict
    }

    /// How much longer a shutdown may wait for replicas, if one is waiting.
    pub fn time_to_shutdown(&self) -> Option<Millis> {
        Some(lock(&self.server.shutdown).as_ref()?.deadline? - self.host.mono_millis())
    }

    fn resume_after(&mut self, failed: &Shutdown) {
        self.change_mode(|mode| mode.holds.remove(Holds::SHUTDOWN));
        self.job().conclude(&failed.verdict, Err(FAILED));
    }
}

impl Job<'_> {
    /// For SIGTERM and SIGINT.
    pub fn request_shutdown(self, options: ShutdownOptions) -> ShutdownRequest {
        let (basis, request) = (self.basis(), ShutdownRequest::default());
        let saves = options.saves.unwrap_or(!basis.config.save.is_empty());
        // Neither half a script nor half a load may be saved, and both would keep a chore waiting.
        if basis.mode.is_loading || self.server.busy.is_set() && !saves {
            self.stop_at_once();
        } else {
            let ShutdownRequest(verdict) = request.clone();
            self.ask(move |ctx| _ = verdict.set(ctx.begin_shutdown(options)));
        }
        request
    }

    fn stop_at_once(self) {
        _ = self.server.journal.sync();
        self.host.shut_down();
    }

    /// `offset` is where the replication stream ends.
    async fn shut_down(self, verdict: &Verdict, offset: u64) {
        let Some(options) = self.wait_for_replicas(verdict, offset).await else { return };
        if self.make_data_safe(options).await || options.is_forced {
            // Rounds that are already in the log are skipped, so nothing runs after this.
            self.ask(|ctx| ctx.change_mode(|mode| mode.stopping = true)).get().await;
            return self.host.shut_down();
        }
        log::warn!("Errors trying to shut down the server. Check the logs for more information.");
        self.ask(|ctx| {
            lock(&ctx.server.shutdown).take().inspect(|failed| ctx.resume_after(failed))
        });
    }

    /// Gives the options as they are at the end, unless the shutdown is aborted.
    async fn wait_for_replicas(self, verdict: &Verdict, offset: u64) -> Option<ShutdownOptions> {
        loop {
            let behind = self.server.journal.tail().history.count_behind(offset);
            {
                let mut current = lock(&self.server.shutdown);
                let shutdown = current.as_mut().filter(|_| verdict.get().is_none())?;
                if behind == 0
                    || shutdown.options.is_immediate
                    || Some(self.host.mono_millis()) >= shutdown.deadline
                {
                    if behind > 0 {
                        log::warn!("Shutting down although {behind} replicas lack some writes");
                    }
                    shutdown.deadline = None;
                    return Some(shutdown.options);
                }
            }
            self.rest(Millis(5)).await;
        }
    }

    async fn make_data_safe(self, options: ShutdownOptions) -> bool {
        let (basis, persistence) = (self.basis(), &self.server.persistence);
        let is_void = basis.mode.is_loading || persistence.status().is_data_void;
        let needs_rewrite =
            || basis.config.appendonly && !is_void && !self.server.journal.aof_report().is_sound();
        if !is_void {
            // A rewrite that is turning the file on is let finish, since the old files are stale.
            let yields = if needs_rewrite() { |it| it != Purpose::Rewrite } else { |_| true };
            self.claim(Purpose::Rewrite, yields).await;
            match needs_rewrite() && !options.is_forced {
                true => _ = self.rewrite().await,
                false => self.release(None).await,
            }
        }
        let is_appended = !needs_rewrite() && self.server.journal.sync().is_ok();
        if is_void || !options.saves.unwrap_or(!basis.config.save.is_empty()) {
            // With `NOSAVE` the user has given up on whatever is not on disk.
            return is_appended || options.saves == Some(false);
        }
        log::info!("Saving the final RDB snapshot before exiting.");
        self.save_in_turn().await.is_ok() && is_appended
    }
}
