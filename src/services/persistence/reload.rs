//! `DEBUG RELOAD` and `DEBUG LOADAOF`, which tests use in place of a restart.

use super::Purpose;
use super::restore::Dataset;
use crate::commands::prelude::*;
use crate::engine::basis::Holds;
use crate::engine::context::Job;
use crate::engine::session::{Awaited, Verdict};
use crate::services::persistence::AofDirectory;

impl Ctx<'_> {
    /// `DEBUG RELOAD [NOSAVE]`
    pub fn reload(&mut self, options: Args) -> Result<Outcome, CmdError> {
        if !{ options }.all(|option| option.eq_ignore_ascii_case(b"nosave")) {
            return Err(CmdError::Text("ERR DEBUG RELOAD only supports the NOSAVE option."));
        }
        let saves = options.is_empty();
        self.reload_by(async move |job| {
            if saves {
                job.save_in_turn().await.map_err(|error| error.to_string())?;
            }
            let dataset = job.load_rdb()?.ok_or("there is no snapshot file")?;
            job.ask(|ctx| ctx.replace_data(dataset)).get().await;
            Ok(())
        })
    }

    /// `DEBUG LOADAOF`
    pub fn reload_aof(&mut self) -> Result<Outcome, CmdError> {
        self.reload_by(async |job| {
            // A failure further on ends the process, as a lack of descriptors must not.
            let directory = AofDirectory::new(job.host.disk(), &job.basis().config);
            directory.read_manifest().map_err(|error| error.to_string())?;
            job.claim(Purpose::Load, |_| false).await;
            let emptied = job.ask(|ctx| {
                ctx.replace_data(Dataset::default());
                ctx.change_mode(|mode| mode.is_loading = true);
                ctx.mark(|journal| journal.close_aof())
            });
            emptied.get().await.get().await;
            let outcome = job.restore_aof().await;
            if !job.basis().config.appendonly {
                job.server.journal.close_aof();
            }
            job.release(None).await;
            let changes = job.ask(|ctx| ctx.changes()).get().await;
            job.server.persistence.status().saved_changes = changes;
            // What is left is part of the data, and must not be saved over the whole.
            outcome.map(drop).inspect_err(|failure| job.host.abort(failure))
        })
    }

    /// Writes wait while `load` runs, and so does the caller.
    fn reload_by(
        &mut self,
        load: impl AsyncFnOnce(Job) -> Result<(), String> + Send + 'static,
    ) -> Result<Outcome, CmdError> {
        if self.is_nested
            || self.basis.mode.holds.intersects(Holds::ON_DATA)
            || self.basis.mode.is_loading
        {
            return Err(CmdError::Text(
                "ERR the data cannot be reloaded in a transaction, a load or a shutdown",
            ));
        }
        let verdict = Verdict::default();
        self.session()?.awaited = Some(Awaited::Job(verdict.clone()));
        self.change_mode(|mode| mode.holds.insert(Holds::RELOAD));
        self.job().start("reload", async move |job| {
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
            job.conclude(&verdict, outcome);
        });
        Ok(Outcome::Done)
    }
}
