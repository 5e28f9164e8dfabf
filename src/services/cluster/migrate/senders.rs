//! The jobs that send keys: one for each target, which keeps its connection for a while.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use atomic_waker::AtomicWaker;

use super::exchange::Connection;
use super::{Batch, Migration, delete_arrived};
use crate::base::Endpoint;
use crate::base::sync::Mutex;
use crate::engine::basis::Transit;
use crate::engine::keyspace::Notice;
use crate::engine::prelude::*;

const TARGET_LIMIT: usize = 256;
const QUEUE_LIMIT: usize = 4096;
const IDLE_TIME: Millis = Millis(10_000);
/// How often a key that keeps changing is sent.
const ATTEMPTS: usize = 64;

#[derive(Default)]
pub struct Migrations {
    queues: Mutex<BTreeMap<Endpoint, TargetQueue>>,
    /// The batch of each migration that has not ended.
    batches: Mutex<Vec<Arc<Batch>>>,
}

#[derive(Default)]
struct TargetQueue {
    waiting: VecDeque<Migration>,
    waker: Arc<AtomicWaker>,
}

impl Migrations {
    pub fn count(&self) -> usize {
        lock(&self.queues).len()
    }

    /// Those that have any of `keys`. None of them is settled while the caller holds the shards.
    pub(super) fn batches_with(&self, Transit { db, keys }: &Transit) -> Vec<Arc<Batch>> {
        let mut batches = lock(&self.batches).clone();
        batches.retain(|batch| batch.keys.db == *db && !batch.keys.keys.is_disjoint(keys));
        batches
    }

    pub(super) fn send(&self, job: Job, migration: Migration) -> CmdResult {
        let queues = lock(&self.queues);
        match queues.get(&migration.options.target) {
            None if queues.len() >= TARGET_LIMIT => {
                return Err(CmdError::formatted(format!(
                    "IOERR MIGRATE has had {TARGET_LIMIT} other targets in the last 10 seconds"
                )));
            }
            Some(queue) if queue.waiting.len() >= QUEUE_LIMIT => {
                return Err(CmdError::formatted(format!(
                    "IOERR {QUEUE_LIMIT} other MIGRATE commands are waiting for that target"
                )));
            }
            _ => drop(queues),
        }
        lock(&self.batches).push(Arc::clone(&migration.batch));
        self.enqueue(job, migration);
        Ok(())
    }

    fn enqueue(&self, job: Job, migration: Migration) {
        let (target, mut queues) = (migration.options.target.clone(), lock(&self.queues));
        let is_new = !queues.contains_key(&target);
        let queue = queues.entry(target.clone()).or_default();
        queue.waiting.push_back(migration);
        let waker = Arc::clone(&queue.waker);
        // The job may take this CPU as it wakes, and it needs the lock first.
        drop(queues);
        waker.wake();
        if is_new {
            job.start("migrate", async move |job| serve_target(job, target, &waker).await);
        }
    }

    fn forget(&self, batch: &Arc<Batch>) {
        lock(&self.batches).retain(|other| !Arc::ptr_eq(other, batch));
    }
}

async fn serve_target(job: Job<'_>, target: Endpoint, waker: &AtomicWaker) {
    let (queues, mut connection) = (&job.service::<Migrations>().queues, Connection::default());
    loop {
        if let Some(migration) =
            job.until(waker, IDLE_TIME, || lock(queues).get_mut(&target)?.waiting.pop_front()).await
        {
            match migration.is_held {
                true => settle_after_pause(job, migration).await,
                false => send_batch(job, migration, &mut connection),
            }
            continue;
        }
        let queues = &mut *lock(queues);
        if queues.get(&target).is_none_or(|queue| queue.waiting.is_empty()) {
            queues.remove(&target);
            return;
        }
    }
}

fn send_batch(job: Job, mut migration: Migration, connection: &mut Connection) {
    let sent = connection.exchange(job, &migration.options, &mut lock(&migration.batch.items));
    migration.outcome = migration.outcome.and(sent);
    migration.attempts += 1;
    if migration.batch.is_copy {
        job.service::<Migrations>().forget(&migration.batch);
        return job.conclude(&migration.result, migration.outcome);
    }
    // Usually nothing is left for this job, so it is not woken to hear that.
    drop(job.ask(move |ctx| {
        if let Some(unsettled) = settle(ctx, migration) {
            ctx.service::<Migrations>()
                .enqueue(ctx.job(), Migration { is_held: true, ..unsettled });
        }
    }));
}

async fn settle_after_pause(job: Job<'_>, mut migration: Migration) {
    while let Some(unsettled) = job.ask(move |ctx| settle(ctx, migration)).await {
        migration = unsettled;
        job.rest(Millis(10)).await;
    }
}

/// Lets writes go on and answers the caller, or queues what must be sent again. During a pause it
/// gives the migration back, since a replica that is taking over would never hear of the deletions.
fn settle(ctx: &mut AllShards, mut migration: Migration) -> Option<Migration> {
    if ctx.conditions.pause.is_some() {
        return Some(migration);
    }
    let migrations = ctx.service::<Migrations>();
    migration.outcome = migration.outcome.and(delete_arrived(ctx, &migration.batch));
    if !migration.batch.is_empty() {
        if migration.attempts < ATTEMPTS {
            migration.options.replaces = true;
            migrations.enqueue(ctx.job(), Migration { is_held: false, ..migration });
            return None;
        }
        migration.outcome =
            Err(CmdError::Text("IOERR a script keeps changing a key that is being sent"));
    }
    let Migration { batch, caller, result, outcome, .. } = migration;
    migrations.forget(&batch);
    ctx.change_mode(|mode| mode.in_transit.retain(|other| !Arc::ptr_eq(other, &batch.keys)));
    // Only once the deletions are in the journal, since a later `WAIT` must cover them.
    drop(ctx.mark(move |_| _ = result.set(outcome)));
    ctx.db.effects.notify(caller, Notice::Concluded);
    None
}
