//! Which snapshot is being taken, and how the last ones went.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::failures::Failures;
use super::slow_syncs::SlowSyncs;
use super::snapshot::{finish_portion, next_portions};
use crate::base::sync::{AtomicBool, Gauge, Mutex, MutexGuard, Ordering};
use crate::engine::keyspace::Feed;
use crate::engine::prelude::*;
use crate::services::scheduler::Scheduler;

/// What the one snapshot that can be taken at a time is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    BackgroundSave,
    /// Someone waits for it.
    Save,
    Rewrite,
    /// It goes straight to replicas.
    Transfer,
    /// It is saved, and replicas are sent the file.
    TransferByFile,
    /// None: the data is being replaced.
    Load,
}

impl Purpose {
    /// Whether Redis would have a child process that writes an RDB file.
    pub fn shows_as_save(self) -> bool {
        matches!(self, Self::BackgroundSave | Self::Transfer | Self::TransferByFile)
    }
}

pub struct Persistence {
    pub feed: Arc<Feed>,
    pub failures: Failures,
    pub slow_syncs: SlowSyncs,
    scheduler: Scheduler,
    status: Mutex<Status>,
    /// Held while the snapshot file is replaced, so that an older one cannot land on a newer.
    pub installing: Mutex<()>,
    /// Held while the manifest is replaced.
    pub listing: Mutex<()>,
    /// How many have been named.
    pub temporary_files: AtomicU64,
    pub has_save_failed: AtomicBool,
    pub loading: Progress,
}

#[derive(Default)]
pub struct Status {
    pub running: Option<(Purpose, MonoMillis)>,
    pub is_save_scheduled: bool,
    pub is_rewrite_scheduled: bool,
    /// How many changes the last snapshot that was saved includes.
    pub saved_changes: u64,
    pub saved_at: UnixMillis,
    /// The same moment for save points, which a step of the wall clock must not put off.
    pub unsaved_since: MonoMillis,
    pub saves: Attempts,
    pub rewrites: Attempts,
    pub keys_loaded: u64,
    pub keys_expired: u64,
    /// A full sync has emptied the keyspace and not yet filled it. Nothing is saved unasked, since
    /// the files have the last data that was good.
    pub is_data_void: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Attempts {
    pub count: u64,
    /// Since the last success.
    pub failures: u32,
    /// When the last one ended, and how long it took.
    pub last: Option<(MonoMillis, Millis)>,
    /// The most extra memory that it needed.
    pub peak_bytes: usize,
}

/// How far a load has come.
#[derive(Default)]
pub struct Progress {
    pub started_at: Gauge,
    pub total: Gauge,
    pub done: Gauge,
}

impl Persistence {
    pub fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            failures: Failures::default(),
            slow_syncs: SlowSyncs::default(),
            feed: Arc::default(),
            status: Mutex::default(),
            installing: Mutex::default(),
            listing: Mutex::default(),
            temporary_files: AtomicU64::new(0),
            has_save_failed: AtomicBool::new(false),
            loading: Progress::default(),
        }
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }

    pub fn purpose(&self) -> Option<Purpose> {
        self.status().running.map(|(purpose, _)| purpose)
    }

    pub fn saved_at(&self) -> UnixMillis {
        self.status().saved_at
    }

    /// Has a rewrite, or else a background save, start as soon as one can.
    pub fn schedule(&self, purpose: Purpose) {
        match purpose {
            Purpose::Rewrite => self.status().is_rewrite_scheduled = true,
            _ => self.status().is_save_scheduled = true,
        }
        self.scheduler.nudge();
    }

    pub fn bytes_to_load(&self) -> u64 {
        self.loading.total.get()
    }

    /// Whether a snapshot is being taken or loaded.
    pub fn is_running(&self) -> bool {
        self.purpose().is_some()
    }

    /// Ends the running snapshot early, if `is_meant`.
    pub fn cancel(&self, is_meant: impl FnOnce(Purpose) -> bool) {
        // Under the lock, so that it cannot hit the next one.
        let status = self.status();
        if status.running.is_some_and(|(purpose, _)| is_meant(purpose)) {
            self.feed.cancel();
        }
    }

    /// The data is a primary's snapshot, which the append-only file does not have.
    pub fn on_resynchronized(&self, appends: bool) {
        let status = &mut *self.status();
        (status.is_data_void, status.is_rewrite_scheduled) = (false, appends);
    }

    pub fn reset_statistics(&self) {
        let status = &mut *self.status();
        (status.saves.count, status.rewrites.count) = (0, 0);
        self.slow_syncs.reset();
    }
}

/// Takes the right to a snapshot, unless one is running. `release` must follow.
pub fn try_claim_snapshot(job: Job, purpose: Purpose) -> bool {
    let persistence = job.service::<Persistence>();
    let status = &mut *persistence.status();
    if status.running.is_some() {
        return false;
    }
    status.running = Some((purpose, job.host.mono_millis()));
    persistence.feed.reset(purpose != Purpose::Transfer);
    match purpose {
        Purpose::BackgroundSave => status.is_save_scheduled = false,
        Purpose::Rewrite => status.is_rewrite_scheduled = false,
        _ => {}
    }
    true
}

/// Waits for that right. It ends any snapshot that is running for a purpose that `yields`.
pub async fn claim_snapshot(job: Job<'_>, purpose: Purpose, yields: fn(Purpose) -> bool) {
    while !try_claim_snapshot(job, purpose) {
        job.service::<Persistence>().cancel(yields);
        job.rest(Millis(1)).await;
    }
}

/// Waits until every shard has finished the snapshot, then lets another start.
/// `has_succeeded` is `None`
/// if the attempt does not count.
pub async fn release_snapshot(job: Job<'_>, has_succeeded: Option<bool>) {
    let persistence = job.service::<Persistence>();
    persistence.feed.cancel();
    while let Some(portions) = next_portions(job).await {
        portions.iter().for_each(|portion| finish_portion(job, portion.weight()));
    }
    let (now, mut status) = (job.host.mono_millis(), persistence.status());
    if let (Some((purpose, started)), Some(has_succeeded)) = (status.running.take(), has_succeeded)
    {
        let status = &mut *status;
        let attempts =
            if purpose == Purpose::Rewrite { &mut status.rewrites } else { &mut status.saves };
        let failures = if has_succeeded { 0 } else { attempts.failures + 1 };
        let (last, peak_bytes) = (Some((now, now - started)), persistence.feed.peak_bytes());
        *attempts = Attempts { count: attempts.count + 1, failures, last, peak_bytes };
        // As in Redis, a failed `SAVE` has told its caller, and does not stop writes.
        if purpose != Purpose::Rewrite && (has_succeeded || purpose != Purpose::Save) {
            persistence.has_save_failed.store(!has_succeeded, Ordering::Relaxed);
        }
    }
    persistence.feed.expect_keys(0);
    drop(status);
    persistence.scheduler.nudge();
}
