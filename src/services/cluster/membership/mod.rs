//! One node's side of the Redis Cluster bus, as a state machine without I/O or clocks.
//!
//! Events come in through `on_*` and the operator's methods, and work goes out through
//! [`Cluster::poll`]. The result for clients is a [`View`], which becomes part of control.
//!
//! Invariant: nothing is sent while the file is out of date. So no vote and no claim that another
//! node has seen can be forgotten in a crash.

mod admin;
mod claims;
mod election;
mod failure;
mod file;
mod gossip;
mod inheritance;
mod links;
mod manual_failover;
mod migration;
mod node;
pub mod packet;
mod receive;
mod settings;
#[cfg(test)]
mod simulator;
mod view;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fastrand::Rng;

pub use self::admin::{Refusal, SlotChange};
use self::election::Election;
use self::failure::Health;
use self::inheritance::Inheritance;
pub use self::inheritance::SlotRanges;
pub use self::links::{Link, LinkId, Traffic};
pub use self::manual_failover::FailoverMode;
use self::manual_failover::ManualFailover;
pub use self::node::{Address, Node, NodeHost, NodeId, NodeRef, Nodes};
pub use self::settings::Settings;
pub use self::view::View;
use crate::base::{Millis, MonoMillis, Slot, SlotSet, UnixMillis};

const TICK: Millis = Millis(100);

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Make this the file, durably, before the next poll.
    Save(String),
    /// Answer with `on_connected` or `on_closed`.
    Connect(LinkId, NodeHost, u16),
    Send(LinkId, Bytes),
    Close(LinkId),
    /// For this node's subscribers.
    Deliver(Message),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub is_sharded: bool,
    pub channel: Vec<u8>,
    pub text: Vec<u8>,
}

/// What the bus needs to know of the server.
#[derive(Debug, Clone, Copy, Default)]
pub struct ServerStatus {
    pub offset: u64,
    /// On a replica, whether it is taking its primary's stream, so that their offsets compare.
    pub is_linked: bool,
    /// On a replica, how long ago it last heard from its primary. `None` if it never has.
    pub data_age: Option<Millis>,
    /// A replica knows that it lacks some of its primary's data.
    pub lacks_data: bool,
    /// The replica has lost that data, or given up on it. Other nodes are told so.
    pub has_loss: bool,
    /// Once writes are held back for a manual failover, the offset after the last of them.
    pub final_offset: Option<u64>,
}

pub struct Cluster {
    settings: Settings,
    nodes: Nodes,
    myself: NodeRef,
    /// The owner of each slot.
    owners: Vec<Option<NodeRef>>,
    /// The slots whose owner differs from that of the next, so that runs are found without a search.
    run_ends: SlotSet,
    /// Slots whose owner has stopped claiming them, so that anyone's claim is better.
    disclaimed: SlotSet,
    migrating: BTreeMap<Slot, NodeRef>,
    importing: BTreeMap<Slot, NodeRef>,
    /// What this node claims for its shard, unless that has changed since it was last worked out.
    claim: Option<SlotSet>,
    /// Slots that another node has won while this one stayed a primary. Their keys must go.
    lost: Vec<Slot>,
    inheritance: Inheritance,
    current_epoch: u64,
    last_vote_epoch: u64,
    /// Forgotten nodes, which gossip may not bring back until then.
    banned: BTreeMap<NodeId, MonoMillis>,
    links: BTreeMap<LinkId, Link>,
    last_link: u64,
    traffic: Traffic,
    /// For tests, the type of the packets that it passes over.
    pub ignored_kind: Option<u16>,
    health: Health,
    election: Option<Election>,
    failover: Option<ManualFailover>,
    status: ServerStatus,
    now: MonoMillis,
    /// What turns `now` into Unix time, which gossip uses.
    unix_offset: i64,
    next_tick: MonoMillis,
    ticks: u64,
    must_save: bool,
    /// Counts the changes that the [`View`] may show.
    version: u64,
    actions: VecDeque<Action>,
    rng: Rng,
}

impl Cluster {
    /// A node that knows no other, and has no slots.
    pub fn new(settings: Settings, mut rng: Rng, now: MonoMillis) -> Self {
        let mut nodes = Nodes::default();
        let node = Node::new(NodeId::random(&mut rng), NodeId::random(&mut rng), now);
        let mut cluster = Self {
            settings: settings.clone(),
            myself: nodes.add(node).expect("there is room for one node"),
            nodes,
            owners: vec![None; Slot::COUNT],
            run_ends: SlotSet::from_iter([Slot::LAST]),
            disclaimed: SlotSet::default(),
            migrating: BTreeMap::new(),
            importing: BTreeMap::new(),
            claim: None,
            lost: Vec::new(),
            inheritance: Inheritance::default(),
            current_epoch: 0,
            last_vote_epoch: 0,
            banned: BTreeMap::new(),
            links: BTreeMap::new(),
            last_link: 0,
            traffic: Traffic::default(),
            ignored_kind: None,
            health: Health::default(),
            election: None,
            failover: None,
            status: ServerStatus::default(),
            now,
            unix_offset: 0,
            next_tick: now,
            ticks: 0,
            must_save: true,
            version: 0,
            actions: VecDeque::new(),
            rng,
        };
        cluster.configure(settings);
        cluster
    }

    /// Call this before reporting anything else that has happened.
    pub fn set_time(&mut self, now: MonoMillis, unix: UnixMillis) {
        self.now = self.now.max(now);
        self.unix_offset = unix.0 - self.now.0 as i64;
    }

    /// Does what is due. Call it after each batch of events, and by [`Self::deadline`].
    pub fn advance(&mut self, status: ServerStatus) {
        // Replicas rank themselves by offset, and clients are not sent to one whose offset is 0.
        let status =
            ServerStatus { offset: if status.lacks_data { 0 } else { status.offset }, ..status };
        let had_loss = std::mem::replace(&mut self.status, status).has_loss;
        self.nodes[self.myself].offset = status.offset;
        if had_loss != status.has_loss {
            self.nodes[self.myself].no_failover = self.settings.no_failover || status.has_loss;
            self.announce_to(|_| true);
        }
        let is_tick = self.now >= self.next_tick;
        if is_tick {
            (self.next_tick, self.ticks) = (self.now + TICK, self.ticks + 1);
            self.banned.retain(|_, until| *until > self.now);
            self.maintain_links();
            self.send_pings();
            self.suspect_silent_nodes();
            self.migrate_to_orphan();
        }
        self.advance_failover(is_tick);
        self.advance_election();
        self.review_health(is_tick);
    }

    pub fn deadline(&self) -> MonoMillis {
        let start = self.election.as_ref().and_then(Election::start);
        start.filter(|at| *at > self.now).map_or(self.next_tick, |at| at.min(self.next_tick))
    }

    pub fn poll(&mut self) -> Option<Action> {
        if std::mem::take(&mut self.must_save) {
            return Some(Action::Save(self.file_text()));
        }
        self.actions.pop_front()
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn my_ref(&self) -> NodeRef {
        self.myself
    }

    pub fn me(&self) -> &Node {
        &self.nodes[self.myself]
    }

    pub fn owner(&self, slot: Slot) -> Option<NodeRef> {
        self.owners[slot.index()]
    }

    pub fn current_epoch(&self) -> u64 {
        self.current_epoch
    }

    pub fn unix_time(&self, time: MonoMillis) -> i64 {
        time.0 as i64 + self.unix_offset
    }

    /// This node if it is a primary, and otherwise its primary, if that is known.
    fn my_shard_primary(&self) -> Option<NodeRef> {
        self.nodes.primary_of_shard(self.myself)
    }

    /// Something that the file has, and the view may show, is different now.
    fn changed(&mut self) {
        (self.must_save, self.version) = (true, self.version + 1);
    }
}
