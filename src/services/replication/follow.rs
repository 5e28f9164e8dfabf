//! The job that keeps a replica linked to its primary.
//!
//! It connects, agrees where to start and takes any snapshot. It then hands the socket to a router,
//! which plans the stream into rounds like any client's pipeline, and waits for the socket to close.

use super::error::LinkError;
use super::failover::{Failover, abort_failover};
use super::handshake::{Agreement, Conversation};
use super::link::{LONGEST_RETRY, Link, SHORTEST_RETRY, Shortfall, Stage, ask_as};
use super::resync::full_sync;
use crate::engine::basis::Holds;
use crate::engine::context::Answer;
use crate::engine::journal;
use crate::engine::journal::Position;
use crate::engine::prelude::*;

pub(super) async fn follow(job: Job<'_>, generation: u64) {
    let (link, mut delay) = (job.service::<Link>(), SHORTEST_RETRY);
    while link.is_current(generation) && !link.has_halted() {
        let (started, syncs) = (job.host.mono_millis(), link.state().attempted_syncs);
        if let Err(failure) = link_up(job, generation).await {
            link.enter(generation, Stage::Idle, job.host.mono_millis());
            if link.is_current(generation) {
                log::warn!("Cannot replicate: {failure}");
                ask_as(job, generation, move |ctx| on_link_failed(ctx, &failure.to_string())).await;
            }
            if link.state().attempted_syncs > syncs {
                back_off(job, generation).await;
                continue;
            }
        } else {
            let is_down = || link.has_ended(generation).then_some(());
            // The job of a later generation takes the waker over, so this one also looks itself.
            while job.until(&link.news, LONGEST_RETRY, is_down).await.is_none() {}
            log::warn!("Connection with master lost.");
            if job.host.mono_millis() - started > LONGEST_RETRY {
                delay = SHORTEST_RETRY;
                continue;
            }
        }
        job.rest(delay).await;
        delay = Millis(2 * delay.0).min(LONGEST_RETRY);
    }
    // Neither its own replicas nor a restart from its snapshot may go on from here.
    if link.has_halted() {
        ask_as(job, generation, forget_if_diverged).await;
    }
}

async fn back_off(job: Job<'_>, generation: u64) {
    let link = job.service::<Link>();
    let end = job.host.mono_millis() + link.state().sync_delay();
    while link.is_current(generation) && job.host.mono_millis() < end {
        job.rest((end - job.host.mono_millis()).min(LONGEST_RETRY)).await;
    }
}

async fn link_up(job: Job<'_>, generation: u64) -> Result<(), LinkError> {
    let link = job.service::<Link>();
    let mut conversation = Conversation::open(job, generation).await?;
    let position = ask_as(job, generation, position_to_claim).await.ok_or(LinkError::Replaced)?;
    let agreement = conversation.synchronize(position.await).await?;
    ask_as(job, generation, end_failover).await;
    let new_id = match agreement {
        Agreement::Partial { new_id } => {
            log::info!("MASTER <-> REPLICA sync: Master accepted a Partial Resynchronization.");
            new_id
        }
        Agreement::Full { id, offset } => {
            log::info!("Full resync from master: {id}:{offset}");
            link.state().attempted_syncs += 1;
            let outcome = full_sync(job, &mut conversation, Position { id, offset, db: 0 }).await;
            if outcome.is_err() && link.shortfall() == Some(Shortfall::Unloadable) {
                // Sentinels learn of a replica only while its primary lists it, and they must
                // know this one to give it another primary.
                link.enter(generation, Stage::Idle, job.host.mono_millis());
                job.rest(LONGEST_RETRY).await;
            }
            outcome?;
            log::info!("MASTER <-> REPLICA sync: Finished with success");
            None
        }
    };
    let resumed = ask_as(job, generation, |ctx| {
        ctx.mark(|journal| {
            let history = &mut journal.lock().history;
            new_id.into_iter().for_each(|id| history.rename(id));
            history.position().map_or(0, |position| position.db)
        })
    });
    let db = resumed.await.ok_or(LinkError::Replaced)?.await;
    conversation.hand_over(db);
    job.wake_all_cores();
    Ok(())
}

fn forget_if_diverged(ctx: &mut AllShards) {
    if ctx.service::<Link>().has_diverged() {
        let id = journal::random_id(&mut ctx.db.rng());
        ctx.mark(|journal| journal.lock().history.forget(id));
    }
}

fn position_to_claim(ctx: &mut AllShards) -> Answer<Option<Position>> {
    forget_if_diverged(ctx);
    ctx.mark(|journal| {
        let history = &mut journal.lock().history;
        history.follow();
        history.position()
    })
}

fn end_failover(ctx: &mut AllShards) {
    if Failover::of(ctx.basis).is_some() {
        log::info!("FAILOVER has succeeded");
        ctx.change_mode(|mode| mode.holds.remove(Holds::FAILOVER));
    }
}

fn on_link_failed(ctx: &mut AllShards, failure: &str) {
    if Failover::of(ctx.basis) == Some(Failover::HandsOver) {
        abort_failover(ctx, failure);
    }
}
