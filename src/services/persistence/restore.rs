//! Loading the files at start-up.

use std::io::{BufReader, ErrorKind};

use super::Purpose;
use super::dataset::{BUFFER_LEN, Dataset, begin_loading, load_dataset, replace_data};
use super::error::{LoadError, unreadable};
use super::replay::restore_aof;
use super::rewrite::{delete_aof_history, rewrite_aof};
use super::save::note_saved;
use super::status::{Persistence, claim_snapshot};
use crate::engine::context::{AllShards, Job};
use crate::engine::journal;
use crate::services::persistence::Expired;

/// Loads what the files have, and creates the append-only file if that is on.
pub async fn restore_data(job: Job<'_>) -> Result<(), LoadError> {
    let (basis, started) = (job.basis(), job.host.mono_millis());
    note_saved(job, 0);
    let has_aof = basis.config.appendonly && restore_aof(job).await?;
    if !has_aof && let Some(dataset) = load_rdb(job)? {
        job.ask(|ctx| resume_from(ctx, dataset)).await;
    }
    if has_aof {
        delete_aof_history(job);
    }
    let keys = job.ask(|ctx| ctx.key_count()).await;
    if keys > 0 {
        let seconds = (job.host.mono_millis() - started).0 as f64 / 1000.0;
        log::info!("DB loaded from disk: {keys} keys in {seconds:.3} seconds");
    }
    if basis.config.appendonly && !job.server.journal.aof_report().is_sound() {
        claim_snapshot(job, Purpose::Rewrite, |_| false).await;
        rewrite_aof(job).await.map_err(LoadError::CreatingAof)?;
        job.service::<Persistence>().reset_statistics();
    }
    Ok(())
}

/// `None` if there is no snapshot file.
pub(super) fn load_rdb(job: Job) -> Result<Option<Dataset>, LoadError> {
    let config = &job.basis().config;
    let path = config.rdb_path();
    let (file, len) = match job.host.disk().open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(|error| unreadable(&path, error))?,
    };
    let expired = if config.replicaof.is_some() { Expired::Keep } else { Expired::Drop };
    begin_loading(job, len);
    let input = BufReader::with_capacity(BUFFER_LEN, file);
    let dataset = load_dataset(job, input, expired, &mut || Ok(()));
    dataset.map(Some).map_err(|error| unreadable(&path, error))
}

/// With a snapshot that was cut in a replication stream, this server can go on in that stream.
fn resume_from(ctx: &mut AllShards, mut dataset: Dataset) {
    if let Some(position) = dataset.loaded.position.take() {
        // It may have written more than it saved, so as a primary it needs a new ID from here.
        let own_id = ctx.config.replicaof.is_none().then(|| journal::random_id(&mut ctx.db.rng()));
        ctx.change_mode(|mode| mode.keeps_backlog = true);
        ctx.mark(|journal| {
            let history = &mut journal.lock().history;
            history.adopt(position);
            own_id.into_iter().for_each(|id| history.lead(id));
        });
    }
    replace_data(ctx, dataset);
}
