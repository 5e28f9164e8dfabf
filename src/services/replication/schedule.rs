//! What replication needs from time to time.

use crate::base::{Millis, MonoMillis};
use crate::engine::context::{Ctx, Job};
use crate::engine::journal::{self, Phase};
use crate::services::scheduler::Every;

#[derive(Default)]
pub struct Timers {
    ping: Every,
    keep_alive: Every,
    /// When there last was a reason to keep the backlog.
    needed_at: MonoMillis,
}

impl Job<'_> {
    pub fn tend_replicas(self, timers: &mut Timers) {
        let (basis, now) = (self.basis(), self.host.mono_millis());
        let (config, seconds) = (&basis.config, Millis::from_seconds);
        let pings = timers.ping.is_due(seconds(config.repl_ping_replica_period.into()), now);
        let keeps_alive = timers.keep_alive.is_due(seconds(1), now);
        let cores = {
            let history = &mut self.server.journal.tail().history;
            if pings && basis.mode.holds.is_empty() {
                history.ping();
            }
            for replica in history.replicas.iter_mut().filter(|_| keeps_alive) {
                if matches!(replica.phase, Phase::AwaitsCut | Phase::AwaitsFile) {
                    replica.send("\n");
                }
            }
            let good = history.count_good(seconds(config.min_replicas_max_lag.into()), now);
            self.server.journal.set_good_replicas(good);
            history.cores()
        };
        if pings || keeps_alive {
            self.wake_cores(cores);
        }
        if !cores.is_empty() || !basis.mode.keeps_backlog || config.replicaof.is_some() {
            timers.needed_at = now;
        } else if config.repl_backlog_ttl > 0
            && now - timers.needed_at > seconds(config.repl_backlog_ttl)
        {
            timers.needed_at = now;
            self.ask(|ctx| ctx.free_backlog());
        }
        if config.replicaof.is_some() && self.server.journal.is_aof_hopeless() {
            self.ask(|ctx| ctx.mark(|journal| journal.give_up_aof()));
        }
        if !basis.mode.is_loading {
            self.note_shortfall(config);
            self.start_transfer_if_due(config);
        }
    }
}

impl Ctx<'_> {
    /// After any setting has changed.
    pub fn follow_replication_settings(&mut self) {
        let (journal, config) = (&self.server.journal, self.config);
        let history = &mut journal.tail().history;
        history.backlog_size = config.repl_backlog_size;
        history.trim();
        let max_lag = Millis::from_seconds(config.min_replicas_max_lag.into());
        journal.set_good_replicas(history.count_good(max_lag, self.host.mono_millis()));
        self.server.keeper.nudge();
    }

    /// Writes are no longer recorded for replicas, so any that comes later needs a full sync.
    fn free_backlog(&mut self) {
        if self.config.replicaof.is_none() {
            log::info!("Replication backlog freed, since no replica has come for repl-backlog-ttl");
            self.change_mode(|mode| mode.keeps_backlog = false);
            let id = journal::random_id(&mut self.db.rng());
            self.mark(|journal| journal.tail().history.forget(id));
        }
    }
}
