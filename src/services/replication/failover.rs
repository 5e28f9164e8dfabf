//! `FAILOVER`: writes wait until a replica has them all, and the two servers then change places.

use super::role::{become_primary, become_replica};
use crate::base::Endpoint;
use crate::engine::basis::Holds;
use crate::engine::journal::{History, Replica};
use crate::engine::prelude::*;

#[derive(Default)]
pub struct FailoverTerms {
    pub target: Option<Endpoint>,
    pub deadline: Option<MonoMillis>,
    pub is_forced: bool,
}

pub fn begin_failover(ctx: &mut AllShards, terms: FailoverTerms) {
    log::info!("FAILOVER requested");
    // A new generation tells this attempt's job from that of one which was aborted.
    ctx.change_mode(|mode| {
        mode.holds.insert(Holds::FAILOVER);
        mode.link_generation += 1;
    });
    let generation = ctx.basis.mode.link_generation;
    let drained = ctx.mark(|journal| {
        let history = &mut journal.lock().history;
        history.ask_for_acknowledgements(history.offset());
    });
    ctx.job().start("failover", async move |job| {
        drained.await;
        let target = await_successor(job, &terms, generation).await;
        job.ask(move |ctx| match target {
            _ if ctx.basis.mode.link_generation != generation => {}
            Some(target) => become_replica(ctx, target),
            None => abort_failover(ctx, "no replica caught up in time"),
        });
    });
}

impl FailoverTerms {
    /// It must have the requests for acknowledgements too. This server could not go on from a point
    /// past the end of its successor's history.
    fn successor(&self, history: &History) -> Option<Endpoint> {
        let is_ready = |one: &&Replica| {
            self.allow(one) && one.is_online() && one.acknowledged >= history.offset()
        };
        history.replicas.iter().find(is_ready).map(|ready| ready.introduction.endpoint.clone())
    }

    pub fn allow(&self, replica: &Replica) -> bool {
        let Endpoint { host, port } = &replica.introduction.endpoint;
        self.target.as_ref().is_none_or(|it| it.host.eq_ignore_ascii_case(host) && it.port == *port)
    }
}

async fn await_successor(job: Job<'_>, terms: &FailoverTerms, generation: u64) -> Option<Endpoint> {
    while job.basis().mode.link_generation == generation {
        if let Some(ready) = terms.successor(&job.server.journal.lock().history) {
            return Some(ready);
        } else if terms.deadline.is_some_and(|deadline| job.host.mono_millis() >= deadline) {
            return terms.target.clone().filter(|_| terms.is_forced);
        }
        job.rest(Millis(2)).await;
    }
    None
}

pub fn abort_failover(ctx: &mut AllShards, why: &str) {
    log::warn!("FAILOVER has failed: {why}");
    if Failover::of(ctx.basis) == Some(Failover::HandsOver) {
        return become_primary(ctx);
    }
    ctx.change_mode(|mode| {
        mode.holds.remove(Holds::FAILOVER);
        mode.link_generation += 1;
    });
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failover {
    AwaitsSync,
    /// This server is already the replica, and is asking the other to take over.
    HandsOver,
}

impl Failover {
    pub fn of(basis: &Basis) -> Option<Self> {
        let stage =
            if basis.config.replicaof.is_some() { Self::HandsOver } else { Self::AwaitsSync };
        basis.mode.holds.contains(Holds::FAILOVER).then_some(stage)
    }
}
