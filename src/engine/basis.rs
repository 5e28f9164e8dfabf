//! The basis of a round: the control and the mode that it was planned under, with their version.
//!
//! A command replaces the basis while it holds every shard, so all shards change over at the same
//! point in the order. A round that was planned on an older one is skipped and planned again.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::MonoMillis;
use crate::base::sync::lock;
use crate::control::{Config, Control};

/// A change of mode shares control with the basis before it.
#[derive(Debug, Clone)]
pub struct Basis {
    pub version: u64,
    pub control: Arc<Control>,
    pub mode: Mode,
}

/// The passing state that decides whether a planned command may still run. Services keep the rest.
#[derive(Debug, Clone, Default)]
pub struct Mode {
    /// The keyspace holds only part of the data.
    pub is_loading: bool,
    /// There is a replication stream, which replicas may come for.
    pub keeps_backlog: bool,
    /// Counts changes of primary, so that a link to an earlier one can be told apart.
    pub link_generation: u64,
    pub holds: Holds,
    /// Writes to these keys wait.
    pub in_transit: Vec<Arc<Transit>>,
    /// The last `CLIENT PAUSE`, which may be over.
    pub pause: Option<Pause>,
    /// After `SHUTDOWN`, nothing more is planned.
    pub stopping: bool,
}

bitflags::bitflags! {
    /// Why writes wait. Meanwhile the replication stream stands still, so a replica can reach its end.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Holds: u8 {
        const SHUTDOWN = 1;
        const RELOAD = 1 << 1;
        const FAILOVER = 1 << 2;
        /// A replica in the cluster is taking over.
        const HANDOVER = 1 << 3;
        /// The data is about to be saved for good, or replaced.
        const ON_DATA = Self::SHUTDOWN.bits() | Self::RELOAD.bits();
    }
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

/// The keys that one `MIGRATE` is sending.
#[derive(Debug)]
pub struct Transit {
    pub db: u32,
    pub keys: BTreeSet<Box<[u8]>>,
}

impl Deref for Basis {
    type Target = Control;

    #[inline]
    fn deref(&self) -> &Control {
        &self.control
    }
}

impl Basis {
    pub fn new(control: Control, mode: Mode) -> Self {
        Self { version: 0, control: Arc::new(control), mode }
    }

    /// Whether commands record their writes for the commit stage.
    #[inline]
    pub fn keeps_journal(&self) -> bool {
        self.config.appendonly || self.mode.keeps_backlog && self.config.replicaof.is_none()
    }

    /// Whether keys are deleted when their time comes. A replica leaves that to its primary, and
    /// commands that are still to be loaded may refer to them.
    #[inline]
    pub fn decides_expiry(&self) -> bool {
        self.config.replicaof.is_none() && !self.mode.is_loading
    }

    /// `maxmemory`, if it is this server's to keep now.
    #[inline]
    pub fn memory_limit(&self) -> Option<usize> {
        let Config { maxmemory, replicaof, replica_ignore_maxmemory, .. } = &self.config;
        let is_waived = self.mode.is_loading || replicaof.is_some() && *replica_ignore_maxmemory;
        (*maxmemory > 0 && !is_waived).then_some(*maxmemory)
    }
}

/// Where routers find the current [`Basis`].
#[derive(Debug)]
pub struct Published {
    /// Lets a router check for news without writing to a shared cache line.
    version: AtomicU64,
    current: Mutex<Arc<Basis>>,
}

impl Published {
    pub fn new(basis: Basis) -> Self {
        Self { version: basis.version.into(), current: Mutex::new(Arc::new(basis)) }
    }

    pub fn current(&self) -> Arc<Basis> {
        Arc::clone(&lock(&self.current))
    }

    /// Replaces `known` if there is a newer one.
    #[inline]
    pub fn refresh(&self, known: &mut Arc<Basis>) {
        if known.version != self.version.load(Ordering::Acquire) {
            *known = self.current();
        }
    }

    pub fn publish(&self, basis: Basis) {
        let version = basis.version;
        *lock(&self.current) = Arc::new(basis);
        self.version.store(version, Ordering::Release);
    }
}

/// Keeps alive the bases that a round's commands publish, so that the later commands
/// of a transaction can borrow them.
#[derive(Debug, Default)]
pub struct Successors(OnceLock<Box<(Basis, Successors)>>);

impl Successors {
    /// Gives `basis` back, with the place for the one after it.
    pub fn keep(&self, basis: Basis) -> &(Basis, Successors) {
        self.0.get_or_init(|| Box::new((basis, Self::default())))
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
