//! The state that all cores share, apart from the shards and the log.

use std::sync::atomic::AtomicUsize;

use super::server::slowlog::SlowLog;
use super::{Busy, Clients, Ctx, MemoryLimit, Names, Scripts};
use crate::base::sync::{Gauge, Mutex, Ordering, lock};
use crate::control::{Control, Published};
use crate::store::{CommandTally, KeyTally, SharedListeners};

pub struct ServerState {
    pub control: Published,
    pub names: Names,
    pub clients: Clients,
    pub busy: Busy,
    pub memory: MemoryLimit,
    pub scripts: Scripts,
    pub(super) slow_log: Mutex<SlowLog>,
    pub listeners: SharedListeners,
    /// One for each core.
    pub routers: Box<[RouterTally]>,
    pub run_id: String,
    pub replication_id: String,
    pub peak_memory: AtomicUsize,
}

/// What one router counts.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct RouterTally {
    /// Commands that ran on the router or were refused there.
    pub commands: Mutex<CommandTally>,
    /// Since the start. Only the router writes these, so a reset notes them in `traffic_at_reset`.
    pub traffic: [Gauge; Traffic::COUNT],
    traffic_at_reset: [Gauge; Traffic::COUNT],
    /// Connections that `CLIENT PAUSE` holds back.
    pub postponed: Gauge,
    /// What its connections are charged against `maxmemory-clients`.
    pub client_bytes: Gauge,
    /// Per second, over the last second or so.
    pub rates: [Gauge; Traffic::COUNT],
}

#[derive(Debug, Clone, Copy)]
pub enum Traffic {
    Commands,
    BytesIn,
    BytesOut,
    Reads,
    Writes,
    Rounds,
    Connections,
    RejectedConnections,
    EvictedClients,
    InputLimitClosures,
    OutputLimitClosures,
}

impl Traffic {
    pub const COUNT: usize = Self::OutputLimitClosures as usize + 1;
}

impl RouterTally {
    #[inline]
    pub fn count(&self, traffic: Traffic, more: usize) {
        self.traffic[traffic as usize].add(more as u64);
    }
}

impl ServerState {
    pub fn new(control: Control, cores: usize, rng: &mut fastrand::Rng) -> Result<Self, String> {
        let mut random_id = || (0..40).map(|_| rng.digit(16)).collect();
        Ok(Self {
            names: Names::new(&control.config.rename_command)?,
            control: Published::new(control),
            clients: Clients::default(),
            busy: Busy::default(),
            memory: MemoryLimit::new(cores),
            scripts: Scripts::new(cores),
            slow_log: Mutex::default(),
            listeners: SharedListeners::default(),
            routers: (0..cores).map(|_| RouterTally::default()).collect(),
            run_id: random_id(),
            replication_id: random_id(),
            peak_memory: AtomicUsize::new(0),
        })
    }

    /// Over all cores, since the last reset.
    pub fn total(&self, traffic: Traffic) -> u64 {
        let index = traffic as usize;
        let since_reset = |router: &RouterTally| {
            router.traffic[index].get().saturating_sub(router.traffic_at_reset[index].get())
        };
        self.routers.iter().map(since_reset).sum()
    }

    /// Over all cores, per second.
    pub fn rate(&self, traffic: Traffic) -> u64 {
        self.routers.iter().map(|router| router.rates[traffic as usize].get()).sum()
    }
}

impl Ctx<'_> {
    /// What `CONFIG RESETSTAT` does. The row must take all shards.
    pub(super) fn reset_statistics(&mut self) {
        for shard in self.db.shards() {
            shard.command_tally = CommandTally::default();
            shard.key_tally = KeyTally { changes: shard.key_tally.changes, ..KeyTally::default() };
        }
        for router in &self.server.routers {
            *lock(&router.commands) = CommandTally::default();
            let pairs = router.traffic_at_reset.iter().zip(&router.traffic);
            pairs.for_each(|(at_reset, now)| at_reset.set(now.get()));
        }
        self.server.scripts.reset_statistics();
        self.server.peak_memory.store(0, Ordering::Relaxed);
    }
}
