//! The state of a connection that its own commands set.

mod awaited;
mod clients;
mod transaction;

use std::sync::Arc;

pub use self::awaited::{Awaited, AwaitingCall, Copies, JobResult};
pub use self::clients::{ClientInfo, Clients, Output, Peer};
pub use self::transaction::{Transaction, Watching};
use crate::engine::basis::Basis;
use crate::engine::incidents::Occurrence;
use crate::engine::journal::{Introduction, Offsets};
use crate::engine::keyspace::{Caller, Recipient, Subscriptions};
use crate::protocol::resp::Protocol;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    /// Off for the next command only.
    Skip,
}

/// Which keys a connection hears about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrackingMode {
    Reads,
    OptIn,
    OptOut,
    Broadcast,
}

/// What is at the other end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Client,
    Replica,
    /// With its `Mode::link_generation`.
    Primary(u64),
}

/// What every round reads comes first, to share cache lines.
#[derive(Debug, Clone, Default)]
#[repr(C)]
pub struct Session {
    pub caller: Caller,
    pub authenticated: bool,
    pub reply_mode: ReplyMode,
    pub no_evict: bool,
    /// No further command is read, and the connection closes once its replies are sent.
    pub closing: bool,
    pub tracking: Option<TrackingMode>,
    /// `CLIENT CACHING` applies to its next command or transaction.
    pub is_caching_exception: bool,
    pub is_monitor: bool,
    /// The primary has asked how far this server is.
    pub owes_acknowledgement: bool,
    pub role: Role,
    /// How many it has, by topic.
    pub subscriptions: [usize; 3],
    pub transaction: Option<Transaction>,
    /// Where the journal ended after the last round in which it may have written.
    pub written: Offsets,

    pub watching: Option<Watching>,
    /// About what its subscriptions, and the prefixes that it tracks, take.
    pub subscription_bytes: usize,
    pub prefix_bytes: usize,
    /// What a connection that is about to become a replica has said of itself.
    pub introduction: Option<Box<Introduction>>,
    /// Its last command has no reply until this has happened.
    pub awaited: Option<Awaited>,
    pub awaiting_call: Option<Arc<AwaitingCall>>,
    /// What its router has refused it in this round, to be logged unless that turns out stale.
    pub incidents: Vec<Occurrence>,
    pub name: Option<Arc<str>>,
    pub library_name: Option<Arc<str>>,
    pub library_version: Option<Arc<str>>,
}

impl Session {
    pub fn new(recipient: Recipient, is_local: bool, authenticated: bool) -> Self {
        let caller = Caller { recipient, is_local, ..Caller::default() };
        Self { caller, authenticated, ..Self::default() }
    }

    #[inline]
    pub fn is_authenticated(&self, basis: &Basis) -> bool {
        self.authenticated || basis.users.is_open()
    }

    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions != [0; 3]
    }

    /// In RESP2 a push cannot be told from a reply, so a subscriber may send few commands.
    #[inline]
    pub fn is_in_subscriber_mode(&self) -> bool {
        self.is_subscribed() && self.caller.protocol == Protocol::Resp2
    }

    /// Whether the server may send it something unasked. The shards then know of it, and must be
    /// told when it goes.
    #[inline]
    pub fn gets_pushes(&self) -> bool {
        self.is_subscribed() || self.tracking.is_some() || self.is_monitor
    }

    /// Whether `maxmemory-clients` may close it.
    pub fn is_evictable(&self) -> bool {
        !self.no_evict && self.role == Role::Client
    }

    /// About what the server holds for it, apart from its buffers.
    pub fn memory_usage(&self) -> usize {
        let queued = self.transaction.as_ref().map_or(0, Transaction::memory_usage);
        let watched = self.watching.as_ref().map_or(0, |watching| watching.watch.memory_usage());
        queued + watched + self.subscription_bytes + self.prefix_bytes
    }

    pub fn set_tracking(&mut self, mode: Option<TrackingMode>, is_exception: bool) {
        (self.tracking, self.is_caching_exception) = (mode, is_exception);
        self.caller.tracks_reads = match mode {
            None | Some(TrackingMode::Broadcast) => false,
            Some(TrackingMode::Reads) => true,
            Some(TrackingMode::OptIn) => is_exception,
            Some(TrackingMode::OptOut) => !is_exception,
        };
    }

    pub fn recount(&mut self, all: &Subscriptions) {
        let own = self.caller.recipient;
        (self.subscriptions, self.subscription_bytes) =
            (all.counts_of(own), all.memory_usage_of(own));
    }

    /// `ASKING` lasts for one command, or one transaction.
    pub fn end_asking(&mut self) {
        self.caller.is_asking &= self.transaction.is_some();
    }

    /// Its transaction, if it has one, and what it watched for that.
    pub fn end_transaction(&mut self) -> Option<(Transaction, Option<Watching>)> {
        Some((self.transaction.take()?, self.watching.take()))
    }
}
