//! The state that all cores share, apart from the shards and the log.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use super::Row;
use super::jobs::ExclusiveTask;
use super::names::{Names, RenameError};
use super::services::Services;
use super::table::CommandTable;
use crate::base::sync::{Gauge, Mutex, Ordering};
use crate::base::{Inbox, MonoMillis, UnixMillis};
use crate::engine::basis::{Basis, Published};
use crate::engine::error::CmdResult;
use crate::engine::incidents::IncidentLog;
use crate::engine::journal::{History, Journal, random_id};
use crate::engine::keyspace::{CommandTally, Feed, SharedListeners};
use crate::engine::links::Links;
use crate::engine::memory_limit::MemoryLimit;
use crate::engine::session::Clients;
use crate::protocol::resp::Args;
use crate::storage::heap;

/// With a thousand keys linked, one write in 16 looks further in vain.
const LINK_FILTER_LEN: usize = 16 << 10;

pub struct ServerState {
    pub basis: Published,
    pub commands: &'static CommandTable,
    pub names: Names,
    pub clients: Clients,
    pub memory: MemoryLimit,
    pub incidents: Mutex<IncidentLog>,
    pub listeners: SharedListeners,
    pub links: Arc<Links>,
    /// One for each core.
    pub routers: Box<[RouterTally]>,
    pub run_id: String,
    pub journal: Arc<Journal>,
    pub feed: Arc<Feed>,
    /// For each shard, whether its home core must plan steps for a listing.
    pub is_listing: Box<[AtomicBool]>,
    pub services: Services,
    /// For jobs, which outlive the command that starts them.
    pub(super) this: Weak<Self>,
    pub exclusive: Inbox<ExclusiveTask>,
    /// Counts the events that a connection in `Session::awaited` may be waiting for.
    pub progress: AtomicU64,
    /// The commands under the names that the journal has for them.
    pub recorded_names: Names,
    pub peak_memory: AtomicUsize,
    /// When that was, in Unix seconds.
    pub peak_memory_time: Gauge,
    /// What a job has received from the primary, until a router counts it.
    pub synced_bytes: AtomicUsize,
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
    /// Connections whose reply waits for something other than a key.
    pub awaiting: Gauge,
    /// When its core's next tick is due, on the monotonic clock. Zero before the first.
    pub tick_due_at: Gauge,
    /// When its core's current turn began, on the same clock. Zero while the core sleeps.
    pub turn_began_at: Gauge,
    /// What its thread has used, as of the last second or so.
    pub cpu_nanos: Gauge,
    /// How much of that was the kernel's.
    pub system_nanos: Gauge,
    pub longest_turn_nanos: Gauge,
    /// In commands.
    pub largest_round: Gauge,
    /// The most input, and the most output, that one connection has had in the last seconds.
    pub recent_input: Gauge,
    pub recent_output: Gauge,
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
    /// These two are also part of the bytes above.
    BytesFromPrimary,
    BytesToReplicas,
    Turns,
    /// How long turns took, without the time in the kernel between them.
    TurnNanos,
    TickNanos,
    Rounds,
    RoundsWithClients,
    /// Connections' shares of rounds, and those of them that had a whole command.
    Shares,
    Pipelines,
    NewBuffers,
    FreedBuffers,
    Connections,
    RejectedConnections,
    /// Those that it has given to another core.
    MovedConnections,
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

    pub fn reset_traffic(&self) {
        let pairs = self.traffic_at_reset.iter().zip(&self.traffic);
        pairs.for_each(|(at_reset, now)| at_reset.set(now.get()));
        self.rates.iter().for_each(|rate| rate.set(0));
        self.longest_turn_nanos.set(0);
        self.largest_round.set(0);
    }

    /// Since the last reset.
    pub fn total(&self, traffic: Traffic) -> u64 {
        self.since(traffic as usize, 0)
    }

    /// How far a count has come since it was `earlier`, or since the last reset if that was later.
    pub fn since(&self, index: usize, earlier: u64) -> u64 {
        self.traffic[index].get().saturating_sub(self.traffic_at_reset[index].get().max(earlier))
    }
}

impl ServerState {
    pub fn new(
        commands: &'static CommandTable,
        basis: Basis,
        services: Services,
        cores: usize,
        rng: &mut fastrand::Rng,
    ) -> Result<Arc<Self>, RenameError> {
        let history = History::new(random_id(rng), basis.config.repl_backlog_size);
        let (journal, feed) = (Arc::new(Journal::new(history)), services.persistence.feed());
        let (names, recorded_names) =
            (Names::new(commands, &basis.config.rename_command)?, Names::new(commands, &[])?);
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            commands,
            names,
            basis: Published::new(basis),
            clients: Clients::new(cores),
            memory: MemoryLimit::new(cores, Arc::clone(&feed), Arc::clone(&journal)),
            incidents: Mutex::default(),
            listeners: SharedListeners::default(),
            links: Arc::new(Links::new(cores, LINK_FILTER_LEN)),
            routers: (0..cores).map(|_| RouterTally::default()).collect(),
            run_id: random_id(rng),
            journal,
            feed,
            is_listing: (0..cores).map(|_| AtomicBool::new(false)).collect(),
            services,
            exclusive: Inbox::default(),
            progress: AtomicU64::new(0),
            recorded_names,
            peak_memory: AtomicUsize::new(0),
            peak_memory_time: Gauge::default(),
            synced_bytes: AtomicUsize::new(0),
        }))
    }

    /// The state of one service.
    #[inline]
    pub fn service<T: Any>(&self) -> &T {
        self.services.get()
    }

    /// The row of a command from a file or a primary. Redis journals a renamed one by its new name.
    pub fn resolve_recorded(&self, args: Args) -> CmdResult<&'static Row> {
        match self.commands.peer_row(args) {
            Some(row) => Ok(row),
            None => self.recorded_names.resolve(args).or_else(|_| self.names.resolve(args)),
        }
    }

    /// Since when the core that is furthest behind has owed a tick. The time stays the same for as
    /// long as that core is stuck.
    pub fn stalled_since(&self, now: MonoMillis) -> Option<MonoMillis> {
        let times = self.routers.iter().map(|router| router.tick_due_at.get());
        times.filter(|time| (1..now.0).contains(time)).min().map(MonoMillis)
    }

    /// Says what the peak is now.
    pub fn note_memory(&self, used: usize, now: UnixMillis) -> usize {
        let used = used.max(heap::peak_bytes());
        let before = self.peak_memory.fetch_max(used, Ordering::Relaxed);
        if used > before {
            self.peak_memory_time.set(now.0 as u64 / 1000);
        }
        before.max(used)
    }

    /// Over all cores, since the last reset.
    pub fn total(&self, traffic: Traffic) -> u64 {
        self.routers.iter().map(|router| router.total(traffic)).sum()
    }

    /// Over all cores, per second.
    pub fn rate(&self, traffic: Traffic) -> u64 {
        self.routers.iter().map(|router| router.rates[traffic as usize].get()).sum()
    }
}
