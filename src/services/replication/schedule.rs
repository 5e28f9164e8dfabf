//! What replication needs from time to time.

use super::shortfall::note_shortfall;
use super::transfer::start_transfer_if_due;
use crate::engine::journal::{self, Phase};
use crate::engine::prelude::*;
use crate::services::persistence::{Persistence, Purpose};
use crate::services::scheduler::{Every, Scheduler};

#[derive(Default)]
pub struct Timers {
    ping: Every,
    keep_alive: Every,
    /// When there last was a reason to keep the backlog.
    needed_at: MonoMillis,
}

pub fn tend_replicas(job: Job, timers: &mut Timers) {
    let (basis, now) = (job.basis(), job.host.mono_millis());
    let (config, seconds) = (&basis.config, Millis::from_seconds);
    let pings = timers.ping.is_due(seconds(config.repl_ping_replica_period.into()), now);
    let keeps_alive = timers.keep_alive.is_due(seconds(1), now);
    let cores = {
        let history = &mut job.server.journal.lock().history;
        if pings && basis.mode.holds.is_empty() {
            history.ping();
        }
        for replica in history.replicas.iter_mut().filter(|_| keeps_alive) {
            if matches!(replica.phase, Phase::AwaitsCut | Phase::AwaitsFile) {
                replica.send("\n");
            }
        }
        let good = history.count_good(seconds(config.min_replicas_max_lag.into()), now);
        job.server.journal.set_good_replicas(good);
        history.cores()
    };
    if pings || keeps_alive {
        job.wake_cores(cores);
    }
    if cores.is_empty() && config.save.is_empty() {
        // Its replicas have gone, and nobody else wants the file.
        job.service::<Persistence>().cancel(|purpose| purpose == Purpose::TransferByFile);
    }
    if !cores.is_empty() || !basis.mode.keeps_backlog || config.replicaof.is_some() {
        timers.needed_at = now;
    } else if config.repl_backlog_ttl > 0
        && now - timers.needed_at > seconds(config.repl_backlog_ttl)
    {
        timers.needed_at = now;
        job.ask(free_backlog);
    }
    if config.replicaof.is_some() && job.server.journal.is_aof_hopeless() {
        job.ask(|ctx| ctx.mark(|journal| journal.give_up_aof()));
    }
    if !basis.mode.is_loading {
        note_shortfall(job, config);
        start_transfer_if_due(job, config);
    }
}

/// After any setting has changed.
pub fn follow_replication_settings(ctx: &mut AllShards) {
    let (journal, config) = (&ctx.server.journal, ctx.config);
    let history = &mut journal.lock().history;
    history.backlog_size = config.repl_backlog_size;
    history.trim();
    let max_lag = Millis::from_seconds(config.min_replicas_max_lag.into());
    journal.set_good_replicas(history.count_good(max_lag, ctx.host.mono_millis()));
    ctx.service::<Scheduler>().nudge();
}

/// Writes are no longer recorded for replicas, so any that comes later needs a full sync.
fn free_backlog(ctx: &mut AllShards) {
    if ctx.config.replicaof.is_none() {
        log::info!("Replication backlog freed, since no replica has come for repl-backlog-ttl");
        ctx.change_mode(|mode| mode.keeps_backlog = false);
        let id = journal::random_id(&mut ctx.db.rng());
        ctx.mark(|journal| journal.lock().history.forget(id));
    }
}
