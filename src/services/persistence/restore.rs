//! Loading the data: at start-up, and whenever a snapshot replaces the keyspace.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

use super::Purpose;
use crate::base::privacy::UserData;
use crate::control::Libraries;
use crate::engine::context::{Ctx, Job};
use crate::engine::journal::{self, Position};
use crate::services::persistence::{Expired, Loaded, Loader};
use crate::services::scripting::build_libraries;

pub const BUFFER_LEN: usize = 256 * 1024;

/// A snapshot that is ready to take the place of the data.
#[derive(Default)]
pub struct Dataset {
    pub loaded: Loaded,
    libraries: Libraries,
}

impl Job<'_> {
    /// Loads what the files have, and starts all other jobs. Control says `is_loading` until then.
    /// A failure is one line that names the file and the cause.
    pub async fn start_up(self) -> Result<(), String> {
        let (basis, started) = (self.basis(), self.host.mono_millis());
        self.note_saved(0);
        let has_aof = basis.config.appendonly && self.restore_aof().await?;
        if !has_aof && let Some(dataset) = self.load_rdb()? {
            self.ask(|ctx| ctx.resume_from(dataset)).get().await;
        }
        if has_aof {
            self.delete_aof_history();
        }
        let keys = self.ask(|ctx| ctx.key_count()).get().await;
        if keys > 0 {
            let seconds = (self.host.mono_millis() - started).0 as f64 / 1000.0;
            log::info!("DB loaded from disk: {keys} keys in {seconds:.3} seconds");
        }
        if basis.config.appendonly && !self.server.journal.aof_report().is_sound() {
            self.claim(Purpose::Rewrite, |_| false).await;
            let failure = |error| format!("cannot create the append-only file: {error}");
            self.rewrite().await.map_err(failure)?;
            self.server.persistence.reset_statistics();
        }
        let shortfall = self.read_shortfall();
        let finish = self.ask(move |ctx| {
            ctx.change_mode(|mode| mode.is_loading = false);
            ctx.start_following();
            ctx.join_cluster();
            ctx.resume_shortfall(shortfall);
        });
        finish.get().await;
        self.start_upkeep();
        self.start("pacer", async |job| job.pace_writes().await);
        Ok(())
    }

    /// `None` if there is no snapshot file.
    pub fn load_rdb(self) -> Result<Option<Dataset>, String> {
        let config = &self.basis().config;
        let path = config.rdb_path();
        let (file, len) = match self.host.disk().open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| unreadable(&path, &error))?,
        };
        let expired = if config.replicaof.is_some() { Expired::Keep } else { Expired::Drop };
        self.begin_loading(len);
        let input = BufReader::with_capacity(BUFFER_LEN, file);
        let dataset = self.load(input, expired, &mut || Ok(()));
        dataset.map(Some).map_err(|error| unreadable(&path, &error))
    }

    pub fn begin_loading(self, total_bytes: u64) {
        let progress = &self.server.persistence.loading;
        progress.started_at.set(self.host.unix_millis().0 as u64);
        progress.total.set(total_bytes);
        progress.done.set(0);
    }

    /// `between_batches` may end the load.
    pub fn load(
        self,
        input: impl BufRead,
        expired: Expired,
        between_batches: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<Dataset, String> {
        let basis = self.basis();
        let map = basis.config.shard_map(self.server.routers.len());
        let loader = Loader { config: &basis.config, map, now: self.host.unix_millis(), expired };
        let loaded = loader.load(input, &mut |done| {
            self.server.persistence.loading.done.set(done);
            between_batches()
        });
        let loaded = loaded.map_err(|error| error.to_string())?;
        let libraries =
            build_libraries(&loaded.functions, &self.server.names, self.host).map_err(|error| {
                format!("a function library: {}", UserData(error.text("").escape_ascii()))
            })?;
        Ok(Dataset { loaded, libraries })
    }
}

impl Ctx<'_> {
    /// Replaces all keys and libraries. It is no write, so the journal does not hear of it.
    pub fn replace_data(&mut self, Dataset { loaded, libraries }: Dataset) {
        let mut databases = loaded.databases.into_iter();
        for shard in self.db.shards() {
            shard.take_over(databases.next().unwrap_or_default());
        }
        self.db.announce_flush();
        self.server.scripts.forget_libraries();
        self.change_control(|control| control.libraries = libraries);
        let status = &mut *self.server.persistence.status();
        (status.keys_loaded, status.keys_expired) = (loaded.keys, loaded.expired_keys);
    }

    /// With a snapshot that was cut in a replication stream, this server can go on in that stream.
    fn resume_from(&mut self, mut dataset: Dataset) {
        let position: Option<Position> = dataset.loaded.position.take();
        self.replace_data(dataset);
        let Some(position) = position else { return };
        // It may have written more than it saved, so as a primary it needs a new ID from here.
        let own_id =
            self.config.replicaof.is_none().then(|| journal::random_id(&mut self.db.rng()));
        self.change_mode(|mode| mode.keeps_backlog = true);
        self.mark(|journal| {
            let history = &mut journal.tail().history;
            history.adopt(position);
            own_id.into_iter().for_each(|id| history.lead(id));
        });
    }

    /// In all databases of the shards that are held.
    pub fn key_count(&mut self) -> usize {
        let databases = self.db.shards().iter().flat_map(|shard| shard.databases());
        databases.map(|database| database.keys.len()).sum()
    }
}

pub fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> String {
    format!("cannot load {}: {cause}", path.display())
}
