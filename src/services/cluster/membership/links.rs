//! The bus's connections. Each node dials every other, and pings it over that link.

use std::net::IpAddr;

use bytes::Bytes;

use super::packet::{self, Beat, Body, KINDS, Marks, Packet};
use super::{Action, Cluster, Message, Node, NodeHost, NodeRef};
use crate::base::{Millis, MonoMillis};

/// The longest packet that is not a message: a heartbeat that tells of every node.
const PACKET_LIMIT: usize = 4 << 20;
/// How many links may be open whose senders have not been recognised, beyond one for each node.
const STRANGER_LIMIT: usize = 1024;
const SHORTEST_HANDSHAKE: Millis = Millis(1000);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Debug, Default)]
pub struct Link {
    /// Who is at the other end, once that is known.
    pub(super) node: Option<NodeRef>,
    pub(super) is_outbound: bool,
    /// The other end has said so, though it may not be known yet.
    pub(super) takes_extensions: bool,
    /// This end and the other, once it is established.
    pub(super) ips: Option<(IpAddr, NodeHost)>,
    pub created_at: MonoMillis,
    heard_at: MonoMillis,
    input: Vec<u8>,
    pub unsent: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Traffic {
    /// By the number of the type.
    pub sent: [u64; KINDS.len()],
    pub received: [u64; KINDS.len()],
    pub links_over_limit: u64,
}

impl Cluster {
    /// `None` if the connection is to be closed.
    pub fn on_accepted(&mut self, local: IpAddr, remote: IpAddr) -> Option<LinkId> {
        let has_room = self.links.len() < 2 * self.nodes.count() + STRANGER_LIMIT;
        has_room.then(|| self.open(None, Some((local, NodeHost::Ip(remote)))))
    }

    pub fn on_connected(&mut self, id: LinkId, local: IpAddr) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let Some(key) = link.node else { return };
        let node = &self.nodes[key];
        link.ips = node.address.ip.map(|remote| (local, remote));
        self.send_heartbeat(id, if node.handshake == Some(true) { Beat::Meet } else { Beat::Ping });
    }

    pub fn on_sent(&mut self, id: LinkId, len: usize) {
        self.links.entry(id).and_modify(|link| link.unsent = link.unsent.saturating_sub(len));
    }

    pub fn on_closed(&mut self, id: LinkId) {
        if let Some(key) = self.links.remove(&id).and_then(|link| link.node) {
            let node = &mut self.nodes[key];
            node.outbound.take_if(|link| *link == id);
            node.inbound.take_if(|link| *link == id);
        }
    }

    /// Memory grows only as bytes arrive, whatever a packet declares.
    pub fn on_received(&mut self, id: LinkId, bytes: &[u8]) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let mut input = std::mem::take(&mut link.input);
        link.heard_at = self.now;
        input.extend_from_slice(bytes);
        let mut rest = &input[..];
        while let Some(start) = rest.first_chunk().filter(|_| self.links.contains_key(&id)) {
            let Some(len) = packet::declared_len(start).filter(|len| self.allows(*len, rest))
            else {
                return self.drop_link(id, "a packet has no signature, or a length that cannot be");
            };
            let Some(whole) = rest.split_off(..len) else { break };
            let Some(packet) = Packet::parse(whole) else {
                return self.drop_link(id, "a packet is malformed");
            };
            if let Some(count) = self.traffic.received.get_mut(usize::from(packet.body.kind())) {
                *count += 1;
            }
            if self.ignored_kind != Some(packet.body.kind()) {
                self.on_packet(id, packet);
            }
        }
        let used = input.len() - rest.len();
        if let Some(link) = self.links.get_mut(&id).filter(|_| used < input.len()) {
            input.drain(..used);
            input.shrink_to(4 * input.len());
            link.input = input;
        }
    }

    /// Sends a client's message to the nodes that may have subscribers for it.
    pub fn publish(&mut self, message: Message) {
        let (leader, is_sharded) = (self.my_shard_primary(), message.is_sharded);
        let receivers =
            self.nodes.keys(|key, _| !is_sharded || self.nodes.primary_of_shard(key) == leader);
        self.send_to_all(&receivers, Body::Publish(message), Marks::empty());
    }

    pub fn link_bytes(&self) -> usize {
        self.links.values().map(|link| size_of::<Link>() + link.unsent).sum()
    }

    pub fn has_unsent(&self) -> bool {
        self.links.values().any(|link| link.unsent > 0)
    }

    pub fn link(&self, id: LinkId) -> Option<&Link> {
        self.links.get(&id)
    }

    pub fn traffic(&mut self) -> &mut Traffic {
        &mut self.traffic
    }

    /// Only a node of this cluster may send more than a heartbeat can be.
    fn allows(&self, len: usize, start: &[u8]) -> bool {
        let is_member =
            || packet::declared_sender(start).is_some_and(|id| self.nodes.find(id).is_some());
        let message_limit = self.settings.word_limit.saturating_mul(2).saturating_add(PACKET_LIMIT);
        len <= PACKET_LIMIT
            || len <= message_limit && (start.len() < packet::HEADER_LEN || is_member())
    }

    /// Dials the nodes that have no link, and gives up on links and handshakes that are stuck.
    pub(super) fn maintain_links(&mut self) {
        let (now, timeout) = (self.now, self.settings.node_timeout);
        let half = Millis(timeout.0 / 2);
        let is_stuck = |link: &Link| match link.node.map(|key| &self.nodes[key]) {
            None => now - link.heard_at > self.settings.timeouts(2).max(SHORTEST_HANDSHAKE),
            // The fault may be in the connection, and a new one may yet be in time.
            Some(node) => {
                link.is_outbound && node.is_silent_for(half, now) && now - link.created_at > timeout
            }
        };
        let stuck = self.links.iter().filter(|(_, link)| is_stuck(link)).map(|(id, _)| *id);
        Vec::from_iter(stuck).into_iter().for_each(|id| self.close(id));

        let patience = timeout.max(SHORTEST_HANDSHAKE);
        let is_late =
            |_, node: &Node| node.handshake.is_some() && now - node.known_since > patience;
        for key in self.nodes.keys(is_late) {
            self.remove_node(key);
        }
        for key in self.nodes.keys(|_, node| node.outbound.is_none()) {
            self.dial(key);
        }
    }

    pub(super) fn dial(&mut self, key: NodeRef) {
        if let Some((host, port)) = self.nodes[key].address.bus().filter(|_| key != self.myself) {
            let link = self.open(Some(key), None);
            self.nodes[key].outbound = Some(link);
            // A node that cannot be reached is as silent as one that does not answer.
            self.nodes[key].pinged_at.get_or_insert(self.now);
            self.actions.push_back(Action::Connect(link, host, port));
        }
    }

    /// The link that a node has dialled replaces any that it dialled before.
    pub(super) fn attribute(&mut self, id: LinkId, key: NodeRef) {
        if let Some(link @ Link { node: None, .. }) = self.links.get_mut(&id) {
            link.node = Some(key);
            self.nodes[key].inbound.replace(id).into_iter().for_each(|old| self.close(old));
        }
    }

    pub fn close(&mut self, id: LinkId) {
        self.on_closed(id);
        self.actions.push_back(Action::Close(id));
    }

    pub(super) fn is_connected(&self, key: NodeRef) -> bool {
        self.established(key).is_some()
    }

    /// The link to a node, if packets can be sent over it.
    pub(super) fn established(&self, key: NodeRef) -> Option<LinkId> {
        let id = self.nodes[key].outbound?;
        self.links.get(&id)?.ips.map(|_| id)
    }

    pub(super) fn send(&mut self, link: LinkId, body: Body, marks: Marks) {
        let (kind, bytes) = (body.kind(), self.packet(body, marks).to_bytes());
        self.send_bytes(link, kind, bytes.into());
    }

    /// Leaves out this node, and those that are in their handshakes or have no link.
    pub(super) fn send_to_all(&mut self, receivers: &[NodeRef], body: Body, marks: Marks) {
        let (kind, bytes) = (body.kind(), Bytes::from(self.packet(body, marks).to_bytes()));
        for &key in receivers {
            if let (Some(link), None) = (self.established(key), self.nodes[key].handshake) {
                self.send_bytes(link, kind, bytes.clone());
            }
        }
    }

    fn send_bytes(&mut self, id: LinkId, kind: u16, bytes: Bytes) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if (1..link.unsent).contains(&self.settings.send_limit) {
            self.traffic.links_over_limit += 1;
            return self.drop_link(id, "it has passed cluster-link-sendbuf-limit");
        }
        link.unsent += bytes.len();
        self.traffic.sent[usize::from(kind)] += 1;
        self.actions.push_back(Action::Send(id, bytes));
    }

    fn open(&mut self, node: Option<NodeRef>, ips: Option<(IpAddr, NodeHost)>) -> LinkId {
        self.last_link += 1;
        let (id, now, is_outbound) = (LinkId(self.last_link), self.now, node.is_some());
        let link =
            Link { node, is_outbound, ips, created_at: now, heard_at: now, ..Link::default() };
        self.links.insert(id, link);
        id
    }

    fn drop_link(&mut self, id: LinkId, why: &str) {
        if let Some((_, remote)) = self.links.get(&id).and_then(|link| link.ips) {
            log::warn!("Closing a cluster bus link with {remote}: {why}");
        }
        self.close(id);
    }
}
