//! Writing the snapshot file.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::Purpose;
use super::snapshot::{check_cancelled, cut_snapshot, write_snapshot};
use super::status::{Persistence, claim_snapshot, release_snapshot, try_claim_snapshot};
use crate::base::disk::BulkFile;
use crate::base::sync::Ordering;
use crate::engine::basis::Holds;
use crate::engine::context::Answer;
use crate::engine::journal::{History, Position};
use crate::engine::keyspace::Recipe;
use crate::engine::prelude::*;
use crate::protocol::REDIS_VERSION;
use crate::services::persistence::{Contents, Image};

/// A snapshot that has been cut, and is to be saved.
pub struct Saving {
    contents: Contents,
    position: Answer<Option<Position>>,
    changes: u64,
}

/// Whether it has started.
pub fn try_background_save(ctx: &mut AllShards) -> bool {
    if !try_claim_snapshot(ctx.job(), Purpose::BackgroundSave) {
        return false;
    }
    log::info!("Background saving started");
    let saving = cut_for_file(ctx, History::position);
    ctx.job().start("save", async |job| {
        let outcome = save_snapshot(job, saving).await;
        if outcome.is_ok() {
            log::info!("Background saving terminated with success");
        }
        release_snapshot(job, has_succeeded(&outcome)).await;
    });
    true
}

/// `locate` says where in the replication stream the cut is.
pub fn cut_for_file(
    ctx: &mut AllShards,
    locate: impl FnOnce(&mut History) -> Option<Position> + Send + Sync + 'static,
) -> Saving {
    let position = ctx.mark(|journal| locate(&mut journal.lock().history));
    Saving { contents: cut_snapshot(ctx, false), position, changes: ctx.changes() }
}

/// After `FLUSHALL`: a snapshot from before it must not bring the keys back.
pub fn save_emptiness(ctx: &mut AllShards) {
    let (persistence, config) = (ctx.service::<Persistence>(), ctx.config);
    let saves = !config.save.is_empty() && !ctx.basis.mode.is_loading;
    persistence.cancel(|purpose| match purpose {
        Purpose::BackgroundSave => true,
        Purpose::Save | Purpose::TransferByFile => saves,
        Purpose::Rewrite | Purpose::Transfer | Purpose::Load => false,
    });
    if !saves {
        return;
    }
    let contents = Contents {
        recipe: Recipe { as_commands: false, options: config.rdb_options(), keeps_usage: false },
        redis_version: REDIS_VERSION,
        time: ctx.db.now(),
        used_memory: 0,
        libraries: ctx.basis.libraries.clone(),
        sizes: Default::default(),
        has_timed_fields: false,
        is_aof_base: false,
        is_stamped: false,
        position: None,
    };
    let temporary = temporary_path(ctx.job(), config, "temp-empty");
    let outcome = Image::without_keys(&contents).and_then(|bytes| {
        let _installing = lock(&persistence.installing);
        ctx.host.disk().replace(&config.rdb_path(), &temporary, &bytes)
    });
    match outcome {
        Ok(()) => {
            note_saved(ctx.job(), ctx.changes());
            persistence.has_save_failed.store(false, Ordering::Relaxed);
        }
        Err(error) => log::warn!("Cannot save {}: {error}", config.rdb_path().display()),
    }
}

/// Saves a moment that is not before this call, once any other snapshot has ended.
pub async fn save_in_turn(job: Job<'_>) -> io::Result<()> {
    loop {
        claim_snapshot(job, Purpose::Save, |_| false).await;
        let saving = job.ask(|ctx| cut_for_file(ctx, History::position)).await;
        let outcome = save_snapshot(job, saving).await;
        release_snapshot(job, has_succeeded(&outcome)).await;
        if has_succeeded(&outcome).is_some() {
            return outcome.map(drop);
        }
    }
}

/// Gives the file's path. The old file stays whole until the new one is.
pub async fn save_snapshot(job: Job<'_>, saving: Saving) -> io::Result<PathBuf> {
    let Saving { contents, position, changes } = saving;
    let contents = Contents { position: position.await, ..contents };
    let (basis, disk) = (job.basis(), job.host.disk());
    let path = basis.config.rdb_path();
    let outcome = async {
        let (file, temporary) = create_unfinished(job, &basis)?;
        write_snapshot(job, &contents, file, &temporary).await?;
        let _installing = lock(&job.service::<Persistence>().installing);
        let installed = check_cancelled(job).and_then(|()| disk.install(&temporary, &path));
        installed.inspect_err(|_| _ = disk.remove(&temporary))
    };
    let outcome = outcome.await;
    match &outcome {
        Ok(()) => {
            log::info!("DB saved on disk");
            note_saved(job, changes);
        }
        Err(error) => log::warn!("Cannot save {}: {error}", path.display()),
    }
    outcome.map(|()| path)
}

/// A shutdown's file has the name that it has in Redis, unless that is taken.
fn create_unfinished(job: Job, basis: &Basis) -> io::Result<(Box<dyn BulkFile>, PathBuf)> {
    let create = |path: PathBuf| job.host.disk().create(&path).map(|file| (file, path));
    let plain = basis.config.dir.join(format!("temp-{}.rdb", job.host.process().id));
    if basis.mode.holds.contains(Holds::SHUTDOWN)
        && let Ok(created) = create(plain)
    {
        return Ok(created);
    }
    create(temporary_path(job, &basis.config, "temp"))
}

/// A name that is never given twice. Servers may share a directory, and in containers a process
/// id too, so it has part of the run ID.
pub fn temporary_path(job: Job, config: &Config, prefix: &str) -> PathBuf {
    let serial = job.service::<Persistence>().temporary_files.fetch_add(1, Ordering::Relaxed);
    config.dir.join(format!("{prefix}-{:.12}-{serial}.rdb", job.server.run_id))
}

pub(super) fn note_saved(job: Job, changes: u64) {
    let status = &mut *job.service::<Persistence>().status();
    status.saved_changes = status.saved_changes.max(changes);
    (status.saved_at, status.unsaved_since) = (job.host.unix_millis(), job.host.mono_millis());
}

/// `None` if it was cancelled.
pub fn has_succeeded<T>(outcome: &io::Result<T>) -> Option<bool> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Interrupted => None,
        _ => Some(outcome.is_ok()),
    }
}
