//! What governs the server as a whole, as one immutable value.
//!
//! A command replaces it while it holds every shard, so all shards change over at the same point
//! in the order. A round that was planned with an older version is skipped and planned again.

pub mod acl;
pub mod config;
mod libraries;
mod topology;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub use config::Config;
pub use libraries::{Function, Libraries, Library, ScriptFlags};
pub use topology::{Member, Topology};

use crate::base::MonoMillis;
use crate::base::sync::lock;

#[derive(Debug, Clone)]
pub struct Control {
    pub version: u64,
    pub config: Config,
    pub users: acl::Users,
    pub libraries: Libraries,
    /// Off after `DEBUG SET-ACTIVE-EXPIRE 0`.
    pub active_expiry: bool,
    /// Off after `DEBUG SET-SKIP-CHECKSUM-VALIDATION 1`.
    pub verifies_payloads: bool,
    /// The keyspace holds only part of the data.
    pub is_loading: bool,
    /// There is a replication stream, which replicas may come for.
    pub keeps_backlog: bool,
    /// Counts changes of primary, so that a link to an earlier one can be told apart.
    pub link_generation: u64,
    pub failover: Option<Failover>,
    pub drain: Option<Drain>,
    /// In cluster mode.
    pub topology: Option<Arc<Topology>>,
    /// Writes wait, since a replica in the cluster is taking over.
    pub yields_to_replica: bool,
    /// Writes to these keys wait.
    pub in_transit: Vec<Arc<Transit>>,
    /// The last `CLIENT PAUSE`, which may be over.
    pub pause: Option<Pause>,
    /// After `SHUTDOWN`, nothing more is planned.
    pub stopping: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Pause {
    pub scope: PauseScope,
    pub until: MonoMillis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PauseScope {
    Writes,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failover {
    AwaitsSync,
    /// This server is already the replica, and is asking the other to take over.
    HandsOver,
}

/// What writes are waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drain {
    Shutdown,
    Reload,
}

/// The keys that one `MIGRATE` is sending.
#[derive(Debug)]
pub struct Transit {
    pub db: u32,
    pub keys: BTreeSet<Box<[u8]>>,
}

impl Control {
    /// Whether the replication stream stands still, so that a replica can reach its end.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.drain.is_some() || self.failover.is_some() || self.yields_to_replica
    }

    /// Whether commands record their writes for the commit stage.
    #[inline]
    pub fn keeps_journal(&self) -> bool {
        self.config.appendonly || self.keeps_backlog && self.config.replicaof.is_none()
    }

    /// Whether keys are deleted when their time comes. A replica leaves that to its primary, and
    /// commands that are still to be loaded may refer to them.
    #[inline]
    pub fn decides_expiry(&self) -> bool {
        self.config.replicaof.is_none() && !self.is_loading
    }

    /// `maxmemory`, if it is this server's to keep now.
    #[inline]
    pub fn memory_limit(&self) -> Option<usize> {
        let Config { maxmemory, replicaof, replica_ignore_maxmemory, .. } = &self.config;
        let is_waived = self.is_loading || replicaof.is_some() && *replica_ignore_maxmemory;
        (*maxmemory > 0 && !is_waived).then_some(*maxmemory)
    }

    pub fn new(config: Config) -> Self {
        Self {
            version: 0,
            users: acl::Users::new(&config.requirepass),
            config,
            libraries: Libraries::default(),
            active_expiry: true,
            verifies_payloads: true,
            is_loading: false,
            keeps_backlog: false,
            link_generation: 0,
            failover: None,
            drain: None,
            topology: None,
            yields_to_replica: false,
            in_transit: Vec::new(),
            pause: None,
            stopping: false,
        }
    }
}

/// Where routers find the current [`Control`].
#[derive(Debug)]
pub struct Published {
    /// Lets a router check for news without writing to a shared cache line.
    version: AtomicU64,
    current: Mutex<Arc<Control>>,
}

impl Published {
    pub fn new(control: Control) -> Self {
        Self { version: control.version.into(), current: Mutex::new(Arc::new(control)) }
    }

    pub fn current(&self) -> Arc<Control> {
        Arc::clone(&lock(&self.current))
    }

    /// Replaces `known` if there is a newer one.
    #[inline]
    pub fn refresh(&self, known: &mut Arc<Control>) {
        if known.version != self.version.load(Ordering::Acquire) {
            *known = self.current();
        }
    }

    pub fn publish(&self, control: Control) {
        let version = control.version;
        *lock(&self.current) = Arc::new(control);
        self.version.store(version, Ordering::Release);
    }
}

/// Keeps alive the values of control that a round's commands publish, so that the later commands
/// of a transaction can borrow them.
#[derive(Debug, Default)]
pub struct Successors(OnceLock<Box<(Control, Successors)>>);

impl Successors {
    /// Gives `control` back, with the place for the one after it.
    pub fn keep(&self, control: Control) -> &(Control, Successors) {
        self.0.get_or_init(|| Box::new((control, Self::default())))
    }
}

impl Drop for Successors {
    /// In a loop, since a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut link) = next {
            next = link.1.0.take();
        }
    }
}
