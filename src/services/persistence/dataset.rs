//! Reading a snapshot, and putting it in place of the data.

use std::io;
use std::io::BufRead;
use std::time::Duration;

use super::error::LoadError;
use super::load::{Expired, Loaded, Loader};
use super::status::Persistence;
use crate::control::{Config, Libraries};
use crate::engine::context::{AllShards, Job};
use crate::services::scripting::interpreter::Purpose;
use crate::services::scripting::{Scripts, build_libraries};

pub(super) const BUFFER_LEN: usize = 256 * 1024;

/// A snapshot that is ready to take the place of the data.
#[derive(Default)]
pub struct Dataset {
    pub loaded: Loaded,
    libraries: Libraries,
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
) -> Result<Dataset, LoadError> {
    let basis = job.basis();
    let map = basis.config.shard_map(job.server.routers.len());
    let loader = Loader { config: &basis.config, map, now: job.host.unix_millis(), expired };
    let loaded = loader.load(input, &mut |done, keys| {
        job.service::<Persistence>().loading.done.set(done);
        delay_as_configured(job, &basis.config, keys);
        between_batches()
    })?;
    let libraries = build_libraries(&loaded.functions, &job.server.names, job.host);
    let libraries = libraries.map_err(|error| LoadError::Library(error.text("").into()))?;
    Ok(Dataset { loaded, libraries })
}

/// `key-load-delay`, with which tests catch a load in progress. `config` is that of its start.
pub(super) fn delay_as_configured(job: Job, config: &Config, keys: usize) {
    for _ in (0..keys).take_while(|_| config.key_load_delay > 0) {
        let Ok(micros @ 1..) = u64::try_from(job.basis().config.key_load_delay) else { return };
        job.host.pause(Duration::from_micros(micros));
    }
}

/// Replaces all keys and libraries. It is no write, so the journal hears only of keys that had expired.
pub fn replace_data(ctx: &mut AllShards, Dataset { loaded, libraries }: Dataset) {
    let mut databases = loaded.databases.into_iter();
    for shard in ctx.db.shards() {
        shard.take_over(databases.next().unwrap_or_default());
    }
    for (db, key) in loaded.to_delete {
        ctx.db.effects.record(db as usize, |record| _ = record.word("DEL").word(key));
    }
    ctx.db.announce_flush();
    ctx.service::<Scripts>().forget_libraries();
    ctx.service::<Scripts>().reset_settings(Purpose::Functions);
    ctx.change_control(|control| control.libraries = libraries);
    let status = &mut *ctx.service::<Persistence>().status();
    (status.keys_loaded, status.keys_expired) = (loaded.keys, loaded.expired_keys);
}
