//! Loading the data: at start-up, and whenever a snapshot replaces the keyspace.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

use super::Purpose;
use super::replay::restore_aof;
use super::rewrite::{delete_aof_history, rewrite_aof};
use super::save::note_saved;
use super::status::{Persistence, claim_snapshot};
use crate::base::privacy::UserData;
use crate::control::Libraries;
use crate::engine::context::{AllShards, Job};
use crate::engine::journal::{self, Position};
use crate::services::persistence::{Expired, Loaded, Loader};
use crate::services::scripting::{Scripts, build_libraries};

pub const BUFFER_LEN: usize = 256 * 1024;

/// A snapshot that is ready to take the place of the data.
#[derive(Default)]
pub struct Dataset {
    pub loaded: Loaded,
    libraries: Libraries,
}

/// Loads what the files have, and creates the append-only file if that is on.
pub async fn restore_data(job: Job<'_>) -> Result<(), String> {
    let (basis, started) = (job.basis(), job.host.mono_millis());
    note_saved(job, 0);
    let has_aof = basis.config.appendonly && restore_aof(job).await?;
    if !has_aof && let Some(dataset) = load_rdb(job)? {
        job.ask(|ctx| resume_from(ctx, dataset)).get().await;
    }
    if has_aof {
        delete_aof_history(job);
    }
    let keys = job.ask(|ctx| ctx.key_count()).get().await;
    if keys > 0 {
        let seconds = (job.host.mono_millis() - started).0 as f64 / 1000.0;
        log::info!("DB loaded from disk: {keys} keys in {seconds:.3} seconds");
    }
    if basis.config.appendonly && !job.server.journal.aof_report().is_sound() {
        claim_snapshot(job, Purpose::Rewrite, |_| false).await;
        let failure = |error| format!("cannot create the append-only file: {error}");
        rewrite_aof(job).await.map_err(failure)?;
        job.service::<Persistence>().reset_statistics();
    }
    Ok(())
}

/// `None` if there is no snapshot file.
pub fn load_rdb(job: Job) -> Result<Option<Dataset>, String> {
    let config = &job.basis().config;
    let path = config.rdb_path();
    let (file, len) = match job.host.disk().open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(|error| unreadable(&path, &error))?,
    };
    let expired = if config.replicaof.is_some() { Expired::Keep } else { Expired::Drop };
    begin_loading(job, len);
    let input = BufReader::with_capacity(BUFFER_LEN, file);
    let dataset = load_dataset(job, input, expired, &mut || Ok(()));
    dataset.map(Some).map_err(|error| unreadable(&path, &error))
}

pub fn begin_loading(job: Job, total_bytes: u64) {
    let progress = &job.service::<Persistence>().loading;
    progress.started_at.set(job.host.unix_millis().0 as u64);
    progress.total.set(total_bytes);
    progress.done.set(0);
}

/// `between_batches` may end the load.
pub fn load_dataset(
    job: Job,
    input: impl BufRead,
    expired: Expired,
    between_batches: &mut dyn FnMut() -> io::Result<()>,
) -> Result<Dataset, String> {
    let basis = job.basis();
    let map = basis.config.shard_map(job.server.routers.len());
    let loader = Loader { config: &basis.config, map, now: job.host.unix_millis(), expired };
    let loaded = loader.load(input, &mut |done| {
        job.service::<Persistence>().loading.done.set(done);
        between_batches()
    });
    let loaded = loaded.map_err(|error| error.to_string())?;
    let libraries =
        build_libraries(&loaded.functions, &job.server.names, job.host).map_err(|error| {
            format!("a function library: {}", UserData(error.text("").escape_ascii()))
        })?;
    Ok(Dataset { loaded, libraries })
}

/// Replaces all keys and libraries. It is no write, so the journal does not hear of it.
pub fn replace_data(ctx: &mut AllShards, Dataset { loaded, libraries }: Dataset) {
    let mut databases = loaded.databases.into_iter();
    for shard in ctx.db.shards() {
        shard.take_over(databases.next().unwrap_or_default());
    }
    ctx.db.announce_flush();
    ctx.service::<Scripts>().forget_libraries();
    ctx.change_control(|control| control.libraries = libraries);
    let status = &mut *ctx.service::<Persistence>().status();
    (status.keys_loaded, status.keys_expired) = (loaded.keys, loaded.expired_keys);
}

/// With a snapshot that was cut in a replication stream, this server can go on in that stream.
fn resume_from(ctx: &mut AllShards, mut dataset: Dataset) {
    let position: Option<Position> = dataset.loaded.position.take();
    replace_data(ctx, dataset);
    let Some(position) = position else { return };
    // It may have written more than it saved, so as a primary it needs a new ID from here.
    let own_id = ctx.config.replicaof.is_none().then(|| journal::random_id(&mut ctx.db.rng()));
    ctx.change_mode(|mode| mode.keeps_backlog = true);
    ctx.mark(|journal| {
        let history = &mut journal.lock().history;
        history.adopt(position);
        own_id.into_iter().for_each(|id| history.lead(id));
    });
}

pub fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> String {
    format!("cannot load {}: {cause}", path.display())
}
