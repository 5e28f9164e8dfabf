//! What one node knows of each node, itself included.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::ops::{Index, IndexMut};

use arrayvec::ArrayString;
use slab::Slab;

use super::LinkId;
use crate::base::{Millis, MonoMillis};
use crate::control::config::ANNOUNCED_NAME_LIMIT;

/// As many as there are slots. Redis advises a thousand at most.
const NODE_LIMIT: usize = 16_384;

/// The name of a node or of a shard.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId([u8; Self::LEN]);

impl NodeId {
    pub const LEN: usize = 40;

    pub fn random(rng: &mut fastrand::Rng) -> Self {
        Self(std::array::from_fn(|_| rng.digit(16) as u8))
    }

    pub fn parse(word: &[u8]) -> Option<Self> {
        word.try_into().ok().filter(|_| word.iter().all(u8::is_ascii_alphanumeric)).map(Self)
    }
}

impl Default for NodeId {
    fn default() -> Self {
        Self([b'0'; _])
    }
}

impl AsRef<[u8]> for NodeId {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What Redis calls a node's IP address, which `cluster-announce-ip` can make a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeHost {
    Ip(IpAddr),
    /// It is looked up at each connection, so the node can come back at another address.
    Name(ArrayString<ANNOUNCED_NAME_LIMIT>),
}

impl NodeHost {
    pub fn parse(text: &str) -> Option<Self> {
        // Redis before 8 lets a node announce a name with underscores.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let name =
            ArrayString::from(text).ok().filter(|it| !it.is_empty() && it.bytes().all(is_plain));
        text.parse().ok().map(Self::Ip).or(name.map(Self::Name))
    }
}

impl fmt::Display for NodeHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Address {
    pub ip: Option<NodeHost>,
    pub port: u16,
    pub tls_port: u16,
    pub bus_port: u16,
}

impl Address {
    pub fn bus(self) -> Option<(NodeHost, u16)> {
        Some((self.ip?, self.bus_port))
    }

    /// Empty if the IP address is not known.
    pub fn ip_text(self) -> String {
        self.ip.map(|ip| ip.to_string()).unwrap_or_default()
    }
}

/// Where [`Nodes`] keeps a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRef(u16);

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub id: NodeId,
    pub shard: NodeId,
    pub address: Address,
    pub hostname: String,
    pub name: String,
    pub is_replica: bool,
    /// `None` for a replica too, if its primary is not known here.
    pub primary: Option<NodeRef>,
    pub epoch: u64,
    pub slot_count: usize,
    pub offset: u64,
    /// Set until the node first answers, while its ID is made up. `true` if it needs a `MEET`.
    pub handshake: Option<bool>,
    pub no_failover: bool,
    pub takes_extensions: bool,
    /// The node has had a replica, so a spare one migrates to it whenever it has none.
    pub wants_replica: bool,
    pub(super) orphaned_at: Option<MonoMillis>,
    pub(super) known_since: MonoMillis,
    /// The oldest ping that the node has not answered.
    pub pinged_at: Option<MonoMillis>,
    /// Its last answer, to this node or to one that gossiped of it.
    pub answered_at: Option<MonoMillis>,
    pub(super) heard_at: MonoMillis,
    pub is_suspected: bool,
    pub failed_at: Option<MonoMillis>,
    /// Primaries that suspect the node, and when they last said so.
    pub(super) reports: BTreeMap<NodeRef, MonoMillis>,
    /// When this node last voted for one of its replicas.
    pub(super) voted_at: Option<MonoMillis>,
    pub outbound: Option<LinkId>,
    pub inbound: Option<LinkId>,
}

impl Node {
    pub(super) fn new(id: NodeId, shard: NodeId, now: MonoMillis) -> Self {
        Self { id, shard, known_since: now, heard_at: now, ..Self::default() }
    }

    /// Only primaries with slots count in a majority.
    pub fn has_vote(&self) -> bool {
        !self.is_replica && self.slot_count > 0
    }

    pub fn has_failed(&self) -> bool {
        self.failed_at.is_some()
    }

    /// Whether a ping is overdue, and nothing else has come either. Any packet shows that a node is
    /// alive, since an answer may be stuck behind many messages.
    pub(super) fn is_silent_for(&self, span: Millis, now: MonoMillis) -> bool {
        self.pinged_at.is_some_and(|time| now - time > span) && now - self.heard_at > span
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_suspected || self.has_failed()
    }
}

#[derive(Default)]
pub struct Nodes {
    all: Slab<Node>,
    by_id: BTreeMap<NodeId, NodeRef>,
}

impl Nodes {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeRef, &Node)> + Clone {
        self.all.iter().map(|(key, node)| (NodeRef(key as u16), node))
    }

    pub fn find(&self, id: NodeId) -> Option<NodeRef> {
        self.by_id.get(&id).copied()
    }

    pub(super) fn replicas_of(&self, primary: NodeRef) -> impl Iterator<Item = &Node> {
        self.all.iter().map(|(_, node)| node).filter(move |node| node.primary == Some(primary))
    }

    pub(super) fn primary_of_shard(&self, key: NodeRef) -> Option<NodeRef> {
        if self[key].is_replica { self[key].primary } else { Some(key) }
    }

    /// How many primaries have slots.
    pub fn voters(&self) -> usize {
        self.iter().filter(|(_, node)| node.has_vote()).count()
    }

    pub(super) fn majority(&self) -> usize {
        self.voters() / 2 + 1
    }

    /// Those that pass a test, for a caller that goes on to change things.
    pub(super) fn keys(&self, passes: impl Fn(NodeRef, &Node) -> bool) -> Vec<NodeRef> {
        self.iter().filter(|(key, node)| passes(*key, node)).map(|(key, _)| key).collect()
    }

    /// `None` past the limit.
    pub(super) fn add(&mut self, node: Node) -> Option<NodeRef> {
        (self.count() < NODE_LIMIT).then(|| {
            let (id, key) = (node.id, NodeRef(self.all.insert(node) as u16));
            self.by_id.insert(id, key);
            key
        })
    }

    pub(super) fn rename(&mut self, key: NodeRef, id: NodeId) {
        let old = std::mem::replace(&mut self[key].id, id);
        self.by_id.remove(&old);
        self.by_id.insert(id, key);
    }

    pub(super) fn remove(&mut self, key: NodeRef) {
        self.by_id.remove(&self.all.remove(key.0.into()).id);
        for (_, node) in &mut self.all {
            node.reports.remove(&key);
            node.primary.take_if(|primary| *primary == key);
        }
    }
}

impl Index<NodeRef> for Nodes {
    type Output = Node;

    fn index(&self, key: NodeRef) -> &Node {
        &self.all[key.0.into()]
    }
}

impl IndexMut<NodeRef> for Nodes {
    fn index_mut(&mut self, key: NodeRef) -> &mut Node {
        &mut self.all[key.0.into()]
    }
}
