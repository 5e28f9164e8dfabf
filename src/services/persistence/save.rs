//! Writing the snapshot file.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::Purpose;
use crate::base::disk::BulkFile;
use crate::base::sync::{Ordering, lock};
use crate::commands::REDIS_VERSION;
use crate::control::Config;
use crate::engine::basis::{Basis, Holds};
use crate::engine::context::{Answer, Ctx, Job};
use crate::engine::journal::{History, Position};
use crate::engine::keyspace::Recipe;
use crate::services::persistence::{Contents, Image};

/// A snapshot that has been cut, and is to be saved.
pub struct Saving {
    contents: Contents,
    position: Answer<Option<Position>>,
    changes: u64,
}

impl Ctx<'_> {
    /// Whether it has started. The caller holds every shard.
    pub fn try_background_save(&mut self) -> bool {
        if !self.job().try_claim(Purpose::BackgroundSave) {
            return false;
        }
        log::info!("Background saving started");
        let saving = self.cut_for_file(History::position);
        self.job().start("save", async |job| {
            let outcome = job.save(saving).await;
            if outcome.is_ok() {
                log::info!("Background saving terminated with success");
            }
            job.release(has_succeeded(&outcome)).await;
        });
        true
    }

    /// `locate` says where in the replication stream the cut is.
    pub fn cut_for_file(
        &mut self,
        locate: impl FnOnce(&mut History) -> Option<Position> + Send + Sync + 'static,
    ) -> Saving {
        let position = self.mark(|journal| locate(&mut journal.tail().history));
        Saving { contents: self.cut(false), position, changes: self.changes() }
    }

    /// After `FLUSHALL`: a snapshot from before it must not bring the keys back.
    pub fn save_emptiness(&mut self) {
        let (persistence, config) = (&self.server.persistence, self.config);
        let saves = !config.save.is_empty() && !self.basis.mode.is_loading;
        persistence.cancel(|purpose| match purpose {
            Purpose::BackgroundSave => true,
            Purpose::Save | Purpose::TransferByFile => saves,
            Purpose::Rewrite | Purpose::Transfer | Purpose::Load => false,
        });
        if !saves {
            return;
        }
        let contents = Contents {
            recipe: Recipe {
                as_commands: false,
                options: config.rdb_options(),
                keeps_usage: false,
            },
            redis_version: REDIS_VERSION,
            time: self.db.now(),
            used_memory: 0,
            libraries: self.basis.libraries.clone(),
            sizes: Vec::new(),
            has_timed_fields: false,
            is_aof_base: false,
            position: None,
        };
        let temporary = self.job().temporary_path(config, "temp-empty");
        let outcome = Image::without_keys(&contents).and_then(|bytes| {
            let _installing = lock(&persistence.installing);
            self.host.disk().replace(&config.rdb_path(), &temporary, &bytes)
        });
        match outcome {
            Ok(()) => {
                self.job().note_saved(self.changes());
                persistence.has_save_failed.store(false, Ordering::Relaxed);
            }
            Err(error) => log::warn!("Cannot save {}: {error}", config.rdb_path().display()),
        }
    }
}

impl Job<'_> {
    /// Saves a moment that is not before this call, once any other snapshot has ended.
    pub async fn save_in_turn(self) -> io::Result<()> {
        loop {
            self.claim(Purpose::Save, |_| false).await;
            let saving = self.ask(|ctx| ctx.cut_for_file(History::position)).get().await;
            let outcome = self.save(saving).await;
            self.release(has_succeeded(&outcome)).await;
            if has_succeeded(&outcome).is_some() {
                return outcome.map(drop);
            }
        }
    }

    /// Gives the file's path. The old file stays whole until the new one is.
    pub async fn save(self, saving: Saving) -> io::Result<PathBuf> {
        let Saving { contents, position, changes } = saving;
        let contents = Contents { position: position.get().await, ..contents };
        let (basis, disk) = (self.basis(), self.host.disk());
        let path = basis.config.rdb_path();
        let outcome = async {
            let (file, temporary) = self.create_unfinished(&basis)?;
            self.write_snapshot(&contents, file, &temporary).await?;
            let _installing = lock(&self.server.persistence.installing);
            let installed = self.check_cancelled().and_then(|()| disk.install(&temporary, &path));
            installed.inspect_err(|_| _ = disk.remove(&temporary))
        };
        let outcome = outcome.await;
        match &outcome {
            Ok(()) => {
                log::info!("DB saved on disk");
                self.note_saved(changes);
            }
            Err(error) => log::warn!("Cannot save {}: {error}", path.display()),
        }
        outcome.map(|()| path)
    }

    /// A shutdown's file has the name that it has in Redis, unless that is taken.
    fn create_unfinished(self, basis: &Basis) -> io::Result<(Box<dyn BulkFile>, PathBuf)> {
        let create = |path: PathBuf| self.host.disk().create(&path).map(|file| (file, path));
        let plain = basis.config.dir.join(format!("temp-{}.rdb", self.host.process().id));
        if basis.mode.holds.contains(Holds::SHUTDOWN)
            && let Ok(created) = create(plain)
        {
            return Ok(created);
        }
        create(self.temporary_path(&basis.config, "temp"))
    }

    /// A name that is never given twice. Servers may share a directory, and in containers a process
    /// id too, so it has part of the run ID.
    pub fn temporary_path(self, config: &Config, prefix: &str) -> PathBuf {
        let serial = self.server.persistence.temporary_files.fetch_add(1, Ordering::Relaxed);
        config.dir.join(format!("{prefix}-{:.12}-{serial}.rdb", self.server.run_id))
    }

    pub fn note_saved(self, changes: u64) {
        let status = &mut *self.server.persistence.status();
        status.saved_changes = status.saved_changes.max(changes);
        (status.saved_at, status.unsaved_since) =
            (self.host.unix_millis(), self.host.mono_millis());
    }
}

/// `None` if it was cancelled.
pub fn has_succeeded<T>(outcome: &io::Result<T>) -> Option<bool> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Interrupted => None,
        _ => Some(outcome.is_ok()),
    }
}
