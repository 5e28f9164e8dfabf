//! Snapshots and the append-only file: saving, rewriting and loading.
//!
//! One snapshot is taken at a time. A job claims it, an exclusive task cuts it, the shards encode
//! their keys in steps of upkeep, and the job writes what they send. Writes reach the append-only
//! file through the engine's journal.

mod aof_directory;
mod append;
mod batches;
mod dataset;
mod error;
mod failures;
mod image;
pub mod info;
mod load;
mod reload;
mod replay;
mod restore;
mod rewrite;
mod save;
mod schedule;
mod slow_syncs;
mod snapshot;
mod status;

use std::sync::Arc;

pub use self::aof_directory::AofDirectory;
pub use self::append::{follow_appendonly, keep_aof_synced, keep_aof_written};
pub use self::dataset::{Dataset, begin_loading, load_dataset, replace_data};
pub use self::error::LoadError;
pub use self::failures::{describe_failure, is_unsupported};
pub use self::image::{Contents, Image, Sink};
pub use self::load::{Expired, Loaded, Loader};
pub use self::reload::{reload, reload_aof};
pub use self::restore::restore_data;
pub use self::rewrite::{delete_aof_history, rewrite_aof, try_rewrite};
pub use self::save::{
    cut_for_file, has_succeeded, save_emptiness, save_in_turn, save_snapshot, temporary_path,
    try_background_save,
};
pub use self::schedule::start_what_is_due;
pub use self::snapshot::{check_cancelled, cut_snapshot, pace_writes, stream_snapshot};
pub use self::status::{
    Persistence, Purpose, claim_snapshot, release_snapshot, try_claim_snapshot,
};
use crate::base::sync::Ordering;
use crate::engine::context::PersistenceHooks;
use crate::engine::keyspace::Feed;

impl PersistenceHooks for Persistence {
    fn feed(&self) -> Arc<Feed> {
        Arc::clone(&self.feed)
    }

    fn has_save_failed(&self) -> bool {
        self.has_save_failed.load(Ordering::Relaxed)
    }
}
