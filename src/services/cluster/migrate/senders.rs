//! The jobs that send_batch keys: one for each target, which keeps its connection for a while.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use atomic_waker::AtomicWaker;

use super::exchange::Connection;
use super::{Batch, Migration, delete_arrived};
use crate::base::Endpoint;
use crate::base::sync::Mutex;
use crate::engine::basis::Transit;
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
        let queues = &mut *lock(&self.queues);
        let target = migration.options.target.clone();
        let is_new = !queues.contains_key(&target);
        if is_new && queues.len() >= TARGET_LIMIT {
            return Err(CmdError::formatted(format!(
                "IOERR MIGRATE has had {TARGET_LIMIT} other targets in the last 10 seconds"
            )));
        }
        let queue = queues.entry(target.clone()).or_default();
        if queue.waiting.len() >= QUEUE_LIMIT {
            return Err(CmdError::formatted(format!(
                "IOERR {QUEUE_LIMIT} other MIGRATE commands are waiting for that target"
            )));
        }
        lock(&self.batches).push(Arc::clone(&migration.batch));
        queue.waiting.push_back(migration);
        queue.waker.wake();
        if is_new {
            let waker = Arc::clone(&queue.waker);
            job.start("migrate", async move |job| serve_target(job, target, &waker).await);
        }
        Ok(())
    }
}

async fn serve_target(job: Job<'_>, target: Endpoint, waker: &AtomicWaker) {
    let (queues, mut connection) = (&job.service::<Migrations>().queues, Connection::default());
    loop {
        if let Some(migration) =
            job.until(waker, IDLE_TIME, || lock(queues).get_mut(&target)?.waiting.pop_front()).await
        {
            let batch = Arc::clone(&migration.batch);
            send_batch(job, migration, &mut connection).await;
            lock(&job.service::<Migrations>().batches).retain(|other| !Arc::ptr_eq(other, &batch));
            continue;
        }
        let queues = &mut *lock(queues);
        if queues.get(&target).is_none_or(|queue| queue.waiting.is_empty()) {
            queues.remove(&target);
            return;
        }
    }
}

async fn send_batch(job: Job<'_>, mut migration: Migration, connection: &mut Connection) {
    let mut outcome = Ok(());
    for attempt in 1..=ATTEMPTS {
        let sent = connection.exchange(job, &migration.options, &mut lock(&migration.batch.items));
        outcome = outcome.and(sent);
        if !migration.batch.is_copy {
            let settled;
            (migration, settled) = settle(job, migration, attempt == ATTEMPTS).await;
            outcome = outcome.and(settled);
        }
        if migration.batch.is_copy || migration.batch.is_empty() {
            return job.conclude(&migration.result, outcome);
        }
        migration.options.replaces = true;
    }
    let failure = CmdError::Text("IOERR a script keeps changing a key that is being sent");
    job.conclude(&migration.result, Err(failure));
}

/// Lets writes go on, unless there is more to send. It ends once the deletions are in the journal.
async fn settle(job: Job<'_>, mut migration: Migration, is_last: bool) -> (Migration, CmdResult) {
    loop {
        let step = job.ask(move |ctx| {
            // A replica that is taking over would never hear of the deletion.
            if ctx.conditions.pause.is_some() {
                return Err(migration);
            }
            let outcome = delete_arrived(ctx, &migration.batch);
            if is_last || migration.batch.is_empty() {
                ctx.change_mode(|mode| {
                    mode.in_transit.retain(|other| !Arc::ptr_eq(other, &migration.batch.keys))
                });
            }
            Ok((migration, outcome, ctx.mark(|_| ())))
        });
        match step.await {
            Ok((settled, outcome, commit)) => {
                commit.await;
                return (settled, outcome);
            }
            Err(unsettled) => migration = unsettled,
        }
        job.rest(Millis(10)).await;
    }
}
