//! Cutting a snapshot, and pouring what the shards then send into a file or to replicas.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::base::disk::BulkFile;
use crate::control::config::VictimOrder;
use crate::engine::keyspace::{Portion, Recipe, Weight};
use crate::engine::prelude::*;
use crate::protocol::REDIS_VERSION;
use crate::services::persistence::{Contents, Image, Sink};
use crate::storage::heap;

/// How often writes are let go on while a snapshot paces them.
const GRANT_PERIOD: Millis = Millis(5);

/// Makes this moment a snapshot's. The caller holds the claim.
pub fn cut_snapshot(ctx: &mut AllShards, is_aof_base: bool) -> Contents {
    let (config, feed) = (ctx.config, &ctx.server.feed);
    let recipe = Recipe {
        as_commands: is_aof_base && !config.aof_use_rdb_preamble,
        options: config.rdb_options(),
        keeps_usage: matches!(
            config.maxmemory_policy.order(),
            Some(VictimOrder::Age | VictimOrder::Frequency)
        ),
    };
    feed.set_data_bytes(heap::used_bytes());
    let (mut sizes, mut has_timed_fields) = (BTreeMap::new(), false);
    for shard in ctx.db.shards() {
        for (db, database) in shard.databases_in_use().filter(|(_, it)| !it.keys.is_empty()) {
            let size = sizes.entry(db).or_insert((0, 0));
            *size = (size.0 + database.keys.len(), size.1 + database.keys.volatile_len());
            has_timed_fields |= database.timed_hashes.count() > 0;
        }
        shard.cut(feed, recipe);
    }
    feed.expect_keys(sizes.values().map(|(keys, _)| keys).sum());
    ctx.job().wake_all_cores();
    Contents {
        recipe,
        redis_version: REDIS_VERSION,
        time: ctx.db.now(),
        used_memory: heap::used_bytes(),
        libraries: ctx.basis.libraries.clone(),
        sizes,
        has_timed_fields,
        is_aof_base,
        is_stamped: config.aof_timestamp_enabled,
        position: None,
    }
}

/// Writes all of the snapshot but its ending.
pub async fn stream_snapshot(
    job: Job<'_>,
    contents: &Contents,
    sink: Sink<'_>,
) -> io::Result<Image> {
    let feed = &job.server.feed;
    let mut image = Image::begin(contents, sink)?;
    while let Some(portions) = next_portions(job).await {
        let mut outcome = Ok(());
        for portion in portions {
            let (weight, keys) = (portion.weight(), portion.key_count());
            if outcome.is_ok() {
                delay_as_configured(job, keys).await;
                feed.written_keys.add(keys as u64);
                outcome = check_cancelled(job).and_then(|()| image.add(portion, sink));
            }
            finish_portion(job, weight);
        }
        outcome.inspect_err(|_| feed.cancel())?;
    }
    check_cancelled(job).map(|()| image)
}

/// Writes the snapshot to a new file, durably, and says how long that is. A failure removes it.
pub(super) async fn write_snapshot(
    job: Job<'_>,
    contents: &Contents,
    mut file: Box<dyn BulkFile>,
    path: &Path,
) -> io::Result<u64> {
    let write = async move {
        let config = &job.basis().config;
        let syncs_as_it_grows = match contents.is_aof_base {
            true => config.aof_rewrite_incremental_fsync,
            false => config.rdb_save_incremental_fsync,
        };
        if !syncs_as_it_grows {
            file.sync_only_at_end();
        }
        let image = stream_snapshot(job, contents, &mut |bytes| file.write(bytes)).await?;
        let (header, ending, len) = image.amended_ends();
        file.write(&ending)?;
        file.finish(&header).map(|()| len)
    };
    // The file is dropped with the future, so its writes have ended before it is removed.
    write.await.inspect_err(|_| _ = job.host.disk().remove(path))
}

pub fn check_cancelled(job: Job) -> io::Result<()> {
    match job.server.feed.is_cancelled() {
        true => Err(io::Error::new(io::ErrorKind::Interrupted, "it was cancelled")),
        false => Ok(()),
    }
}

/// `None` once every shard has ended its walk. Each portion must be finished.
pub(super) async fn next_portions(job: Job<'_>) -> Option<Vec<Portion>> {
    let feed = &job.server.feed;
    let look = || Some(feed.take()).filter(|taken| !taken.as_ref().is_some_and(Vec::is_empty));
    job.until(&feed.waker, Millis(u64::MAX), look).await.flatten()
}

pub(super) fn finish_portion(job: Job, weight: Weight) {
    if job.server.feed.release(weight) {
        job.wake_all_cores();
    }
}

/// Lets writes go on behind a slow disk. It is a job of its own, since the disk blocks the other.
pub async fn pace_writes(job: Job<'_>) {
    let feed = &job.server.feed;
    loop {
        job.until(&feed.pacer, Millis(u64::MAX), || feed.paces_writes().then_some(())).await;
        job.rest(GRANT_PERIOD).await;
        feed.grant(GRANT_PERIOD);
        job.wake_all_cores();
    }
}

/// `rdb-key-save-delay`, with which tests catch a snapshot in progress.
async fn delay_as_configured(job: Job<'_>, keys: usize) {
    let Ok(micros @ 1..) = u64::try_from(job.basis().config.rdb_key_save_delay) else {
        return;
    };
    let feed = &job.server.feed;
    let delay = Millis((micros * keys as u64).div_ceil(1000));
    job.until(&feed.waker, delay, || feed.is_cancelled().then_some(())).await;
}
