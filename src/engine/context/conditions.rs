//! What a router finds out about the server once for each round, so that all its commands agree.

use super::ServerState;
use crate::control::Config;
use crate::engine::basis::{Basis, Holds, PauseScope};
use crate::engine::error::CmdError;
use crate::engine::host::Host;
use crate::engine::journal::AofFault;
use crate::engine::memory_limit::Pressure;

/// Below this many microseconds, `slowlog-log-slower-than` may catch even a brief command.
const BRIEF_MICROS: i64 = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Conditions {
    pub is_out_of_memory: bool,
    /// Memory is over its limit, and a step of eviction can help.
    pub needs_eviction: bool,
    pub pause: Option<PauseScope>,
    /// A script has run past `busy-reply-threshold`.
    pub is_busy: bool,
    pub write_refusal: Option<WriteRefusal>,
    pub is_loading: bool,
    /// It is a replica that has lost its primary or some data, and may not serve what it has.
    pub is_stale: bool,
    pub is_monitored: bool,
    /// Every command is timed alone and whole, for the slow log or for `HOTKEYS`.
    pub times_all: bool,
    pub has_keys_in_transit: bool,
    /// A slot is moving, or commands are counted by slot, so each command's slot matters as it runs.
    pub watches_slots: bool,
    pub weighs_keys: bool,
}

/// Why no client may write, in the order in which Redis looks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteRefusal {
    SaveFailed,
    AofFailed,
    TooFewReplicas,
    ReadOnly,
}

impl WriteRefusal {
    #[inline]
    fn now(basis: &Basis, server: &ServerState) -> Option<Self> {
        let config = &basis.config;
        let needs_replicas = config.replicaof.is_none() && config.min_replicas_max_lag > 0;
        if server.services.persistence.has_save_failed()
            && config.stop_writes_on_bgsave_error
            && !config.save.is_empty()
        {
            Some(Self::SaveFailed)
        } else if config.appendonly && server.journal.has_aof_fault() {
            Some(Self::AofFailed)
        } else if needs_replicas && config.min_replicas_to_write > server.journal.good_replicas() {
            Some(Self::TooFewReplicas)
        } else {
            // Writes are held during a `FAILOVER`, which may yet fail and leave this a primary.
            (config.replicaof.is_some()
                && config.replica_read_only
                && !basis.mode.holds.contains(Holds::FAILOVER))
            .then_some(Self::ReadOnly)
        }
    }

    /// Whether `PING` fails too, so that whoever watches the server finds out.
    pub fn is_of_disk(self) -> bool {
        matches!(self, Self::SaveFailed | Self::AofFailed)
    }

    #[cold]
    pub fn error(self, server: &ServerState) -> CmdError {
        CmdError::Text(match self {
            Self::SaveFailed => {
                "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to \
                 persist to disk. Commands that may modify the data set are disabled, because this \
                 instance is configured to report errors during writes if RDB snapshotting fails \
                 (stop-writes-on-bgsave-error option). Please check the Redis logs for details \
                 about the RDB error."
            }
            Self::AofFailed => {
                let fault = server.journal.aof_report().fault;
                let cause = fault.map(|(AofFault::Write(cause) | AofFault::Sync(cause))| cause);
                let cause = cause.unwrap_or_default();
                return CmdError::formatted(format!(
                    "MISCONF Errors writing to the AOF file: {cause}"
                ));
            }
            Self::TooFewReplicas => "NOREPLICAS Not enough good replicas to write.",
            Self::ReadOnly => "READONLY You can't write against a read only replica.",
        })
    }
}

impl ServerState {
    /// Whether writes wait although no client has paused them.
    #[inline]
    pub fn holds_writes(&self, basis: &Basis) -> bool {
        !basis.mode.holds.is_empty() || self.feed.is_overfull()
    }
}

impl Conditions {
    #[inline]
    pub fn now(basis: &Basis, server: &ServerState, host: &dyn Host) -> Self {
        let config = &basis.config;
        let weighs_keys = server.services.telemetry.weighs_keys(host);
        let pause = basis.mode.pause.filter(|it| host.mono_millis() < it.until).map(|it| it.scope);
        let pressure = server.memory.pressure(basis, host);
        Self {
            is_out_of_memory: pressure == Pressure::Full,
            needs_eviction: pressure == Pressure::Relievable,
            pause: pause.or(server.holds_writes(basis).then_some(PauseScope::Writes)),
            write_refusal: WriteRefusal::now(basis, server),
            is_loading: basis.mode.is_loading,
            is_stale: config.replicaof.is_some()
                && (!config.replica_serve_stale_data && !server.services.replication.is_link_up()
                    || server.services.replication.has_lost_data() && !basis.mode.is_loading),
            is_busy: server.services.scripting.is_busy(),
            is_monitored: server.listeners.has_monitors(),
            has_keys_in_transit: !basis.mode.in_transit.is_empty(),
            watches_slots: basis.topology.as_ref().is_some_and(|topology| {
                topology.is_moving || config.cluster_slot_stats_enabled != Default::default()
            }),
            times_all: weighs_keys || (0..BRIEF_MICROS).contains(&config.slowlog_log_slower_than),
            weighs_keys,
        }
    }

    /// What is left of them for the primary, whose commands have already happened.
    pub fn for_primary(self, config: &Config) -> Self {
        let stops = |it: &WriteRefusal| it.is_of_disk() && !config.replica_ignore_disk_write_errors;
        Self {
            is_out_of_memory: false,
            write_refusal: self.write_refusal.filter(stops),
            is_loading: false,
            is_stale: false,
            has_keys_in_transit: false,
            ..self
        }
    }

    /// Whether each command must be reported, and so must run whole.
    #[inline]
    pub fn reports_all(self) -> bool {
        self.is_monitored || self.times_all
    }
}
