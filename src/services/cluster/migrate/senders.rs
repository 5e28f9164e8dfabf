//! The jobs that carry keys: one for each target, which keeps its connection for a while.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use atomic_waker::AtomicWaker;

use super::exchange::Connection;
use super::{Cargo, Shipment, delete_arrived};
use crate::base::sync::{Mutex, lock};
use crate::base::{Endpoint, Millis};
use crate::engine::basis::Transit;
use crate::engine::context::Job;
use crate::engine::error::CmdError;

const TARGET_LIMIT: usize = 256;
const QUEUE_LIMIT: usize = 4096;
const IDLE_TIME: Millis = Millis(10_000);
/// How often a key that keeps changing is sent.
const ATTEMPTS: usize = 64;

#[derive(Default)]
pub struct Couriers {
    desks: Mutex<BTreeMap<Endpoint, Desk>>,
    /// That of each shipment that has not ended.
    cargoes: Mutex<Vec<Arc<Cargo>>>,
}

#[derive(Default)]
struct Desk {
    waiting: VecDeque<Shipment>,
    bell: Arc<AtomicWaker>,
}

impl Couriers {
    pub fn count(&self) -> usize {
        lock(&self.desks).len()
    }

    /// Those that have any of `keys`. None of them is settled while the caller holds the shards.
    pub(super) fn cargoes_with(&self, Transit { db, keys }: &Transit) -> Vec<Arc<Cargo>> {
        let mut cargoes = lock(&self.cargoes).clone();
        cargoes.retain(|cargo| cargo.keys.db == *db && !cargo.keys.keys.is_disjoint(keys));
        cargoes
    }

    pub(super) fn send(
        &self,
        job: Job,
        target: Endpoint,
        shipment: Shipment,
    ) -> Result<(), CmdError> {
        let desks = &mut *lock(&self.desks);
        let is_new = !desks.contains_key(&target);
        if is_new && desks.len() >= TARGET_LIMIT {
            return Err(CmdError::formatted(format!(
                "IOERR MIGRATE has had {TARGET_LIMIT} other targets in the last 10 seconds"
            )));
        }
        let desk = desks.entry(target.clone()).or_default();
        if desk.waiting.len() >= QUEUE_LIMIT {
            return Err(CmdError::formatted(format!(
                "IOERR {QUEUE_LIMIT} other MIGRATE commands are waiting for that target"
            )));
        }
        lock(&self.cargoes).push(Arc::clone(&shipment.cargo));
        desk.waiting.push_back(shipment);
        desk.bell.wake();
        if is_new {
            let bell = Arc::clone(&desk.bell);
            job.start("migrate", async move |job| carry_to(job, target, &bell).await);
        }
        Ok(())
    }
}

async fn carry_to(job: Job<'_>, target: Endpoint, bell: &AtomicWaker) {
    let (desks, mut connection) = (&job.service::<Couriers>().desks, Connection::default());
    loop {
        if let Some(shipment) =
            job.until(bell, IDLE_TIME, || lock(desks).get_mut(&target)?.waiting.pop_front()).await
        {
            let cargo = Arc::clone(&shipment.cargo);
            carry(job, shipment, &target, &mut connection).await;
            lock(&job.service::<Couriers>().cargoes).retain(|other| !Arc::ptr_eq(other, &cargo));
            continue;
        }
        let desks = &mut *lock(desks);
        if desks.get(&target).is_none_or(|desk| desk.waiting.is_empty()) {
            desks.remove(&target);
            return;
        }
    }
}

async fn carry(
    job: Job<'_>,
    mut shipment: Shipment,
    target: &Endpoint,
    connection: &mut Connection,
) {
    let mut outcome = Ok(());
    for attempt in 1..=ATTEMPTS {
        outcome = outcome.and(connection.exchange(
            job,
            target,
            &shipment.terms,
            &mut lock(&shipment.cargo.parcels),
        ));
        if !shipment.cargo.is_copy {
            let settled;
            (shipment, settled) = settle(job, shipment, attempt == ATTEMPTS).await;
            outcome = outcome.and(settled);
        }
        if shipment.cargo.is_copy || shipment.cargo.is_empty() {
            return job.conclude(&shipment.verdict, outcome);
        }
        shipment.terms.replaces = true;
    }
    job.conclude(
        &shipment.verdict,
        Err(CmdError::Text("IOERR a script keeps changing a key that is being sent")),
    );
}

/// Lets writes go on, unless there is more to send. It ends once the deletions are in the journal.
async fn settle(
    job: Job<'_>,
    mut shipment: Shipment,
    is_last: bool,
) -> (Shipment, Result<(), CmdError>) {
    loop {
        let step = job.ask(move |ctx| {
            // A replica that is taking over would never hear of the deletion.
            if ctx.conditions.pause.is_some() {
                return Err(shipment);
            }
            let outcome = delete_arrived(ctx, &shipment.cargo);
            if is_last || shipment.cargo.is_empty() {
                ctx.change_mode(|mode| {
                    mode.in_transit.retain(|other| !Arc::ptr_eq(other, &shipment.cargo.keys))
                });
            }
            Ok((shipment, outcome, ctx.mark(|_| ())))
        });
        match step.get().await {
            Ok((settled, outcome, commit)) => {
                commit.get().await;
                return (settled, outcome);
            }
            Err(unsettled) => shipment = unsettled,
        }
        job.rest(Millis(10)).await;
    }
}
