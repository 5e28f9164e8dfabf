//! Becoming a replica, and a primary again.

use std::sync::Arc;

use super::follow::follow;
use super::link::{Link, Shortfall};
use crate::base::Endpoint;
use crate::engine::basis::Holds;
use crate::engine::context::AllShards;
use crate::engine::error::CmdError;
use crate::engine::journal;
use crate::engine::keyspace::Notice;
use crate::services::persistence::Persistence;

pub fn become_replica(ctx: &mut AllShards, primary: Endpoint) {
    log::info!("Replicating {primary}");
    if ctx.config.replicaof.is_none() {
        unblock_all(ctx);
        // With keys and a history, it may be the former primary of its new one.
        if !ctx.basis.mode.keeps_backlog || ctx.key_count() == 0 {
            ctx.service::<Link>().set_shortfall(Some(Shortfall::Unsynced));
        }
    }
    ctx.change_basis(|basis| {
        Arc::make_mut(&mut basis.control).config.replicaof = Some(primary);
        basis.mode.link_generation += 1;
    });
    start_following(ctx);
    ctx.job().announce_progress();
}

/// Starts the job that keeps a link to the primary, if there is one.
pub fn start_following(ctx: &mut AllShards) {
    if ctx.config.replicaof.is_some() {
        let generation = ctx.basis.mode.link_generation;
        ctx.service::<Link>().begin(generation);
        if !ctx.basis.mode.keeps_backlog
            && !ctx.service::<Link>().has_loss()
            && ctx.key_count() == 0
        {
            ctx.service::<Link>().set_shortfall(Some(Shortfall::Unsynced));
        }
        ctx.mark(|journal| journal.lock().history.follow());
        ctx.job().start("link", async move |job| follow(job, generation).await);
    }
}

pub fn become_primary(ctx: &mut AllShards) {
    log::info!("MASTER MODE enabled");
    if let Some(loss) = ctx.service::<Link>().loss() {
        log::warn!("This primary lacks data, since {}", loss.cause());
    }
    ctx.change_basis(|basis| {
        Arc::make_mut(&mut basis.control).config.replicaof = None;
        basis.mode.holds.remove(Holds::FAILOVER);
        basis.mode.link_generation += 1;
    });
    let has_diverged = ctx.service::<Link>().has_diverged();
    ctx.service::<Link>().begin(ctx.basis.mode.link_generation);
    ctx.service::<Link>().set_shortfall(None);
    ctx.service::<Persistence>().status().is_data_void = false;
    let (id, keeps_backlog) = (journal::random_id(&mut ctx.db.rng()), ctx.basis.mode.keeps_backlog);
    ctx.mark(move |journal| {
        let history = &mut journal.lock().history;
        if has_diverged || !keeps_backlog {
            history.forget(id.clone());
        }
        history.lead(id);
        if keeps_backlog {
            history.keep();
        }
    });
    ctx.job().wake_all_cores();
}

/// A blocked command would write when it is served, which a replica must not.
fn unblock_all(ctx: &mut AllShards) {
    for waiter in ctx.waiters() {
        ctx.release_with(&waiter, &CmdError::ROLE_CHANGED);
        ctx.db.effects.notify(waiter.caller.recipient, Notice::CloseAfterReply);
    }
}
