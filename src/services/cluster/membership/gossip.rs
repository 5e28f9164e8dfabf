//! Heartbeats: when they are sent, what they tell of other nodes, and what is learnt from that.

use super::node::{Address, Node};
use super::packet::{Beat, Body, Contact, Extension, Flags, Gossip, Marks, Packet};
use super::{Cluster, LinkId, NodeId, NodeRef};
use crate::base::{Millis, MonoMillis};

/// A heartbeat tells of a tenth of the nodes, and of no fewer than this.
const LEAST_GOSSIP: usize = 3;
/// Once in so many ticks, the least recently heard of a few random nodes is pinged.
const TICKS_PER_EXTRA_PING: u64 = 10;
const CANDIDATES: usize = 5;
/// How far ahead another node's clock may be for its times to be believed.
const CLOCK_SKEW: i64 = 500;
/// The most forgotten nodes that one heartbeat names.
const BAN_GOSSIP_LIMIT: usize = 1024;

impl Cluster {
    pub(super) fn send_pings(&mut self) {
        let is_idle = |key, node: &Node| node.pinged_at.is_none() && self.is_connected(key);
        let mut idle = self.nodes.keys(is_idle);
        self.rng.shuffle(&mut idle);
        let extra =
            idle.iter().take(CANDIDATES).min_by_key(|key| self.nodes[**key].answered_at).copied();
        let extra = extra.filter(|_| self.ticks.is_multiple_of(TICKS_PER_EXTRA_PING));
        for key in idle {
            let answered_at = self.nodes[key].answered_at;
            let is_due = answered_at.is_none_or(|at| self.now - at > self.settings.ping_interval);
            if is_due || Some(key) == extra {
                self.heartbeat_to(key, Beat::Ping);
            }
        }
    }

    /// Tells these nodes how things stand, without waiting for their next ping.
    pub(super) fn announce_to(&mut self, is_meant: impl Fn(&Node) -> bool) {
        for key in self.nodes.keys(|_, node| node.handshake.is_none() && is_meant(node)) {
            self.heartbeat_to(key, Beat::Pong);
        }
    }

    pub(super) fn heartbeat_to(&mut self, key: NodeRef, beat: Beat) {
        self.established(key).into_iter().for_each(|link| self.send_heartbeat(link, beat));
    }

    pub(super) fn send_heartbeat(&mut self, link: LinkId, beat: Beat) {
        let receiver = self.links.get(&link).and_then(|link| link.node);
        if let Some(key) = receiver.filter(|_| beat != Beat::Pong) {
            self.nodes[key].pinged_at.get_or_insert(self.now);
        }
        let is_worth_telling = |key, node: &Node| {
            key != self.myself
                && Some(key) != receiver
                && node.handshake.is_none()
                && node.address.ip.is_some()
                && (node.outbound.is_some() || node.slot_count > 0 || node.is_suspected)
        };
        // Every suspect is named, so that a majority's reports meet in time.
        let others = self.nodes.keys(is_worth_telling);
        let (suspects, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|key| self.nodes[*key].is_suspected);
        let chosen = self.rng.choose_multiple(others, LEAST_GOSSIP.max(self.nodes.count() / 10));
        let gossip = chosen.into_iter().chain(suspects).map(|key| self.gossip_of(key)).collect();
        let takes_extensions = receiver.is_some_and(|key| self.nodes[key].takes_extensions)
            || self.links.get(&link).is_some_and(|link| link.takes_extensions);
        let extensions = if takes_extensions { self.extensions() } else { Vec::new() };
        self.send(link, Body::Heartbeat(beat, gossip, extensions), Marks::empty());
    }

    pub(super) fn packet(&mut self, body: Body, mut marks: Marks) -> Packet {
        let final_offset = self.status.final_offset.filter(|_| self.pauses_writes());
        marks.set(Marks::PAUSED, final_offset.is_some());
        let (slots, me) = (self.own_claim().clone(), self.me());
        let mut contact = Contact { ip: self.settings.address.ip, ..self.contact_of(me) };
        contact.flags |= Flags::MYSELF;
        Packet {
            sender: me.id,
            current_epoch: self.current_epoch,
            epoch: self.epoch_of(self.myself),
            slots,
            offset: final_offset.unwrap_or(self.status.offset),
            primary: me.primary.map(|key| self.nodes[key].id),
            contact,
            is_up: self.is_up(),
            marks: marks | Marks::TAKES_EXTENSIONS,
            body,
        }
    }

    fn extensions(&self) -> Vec<Extension> {
        let Node { hostname, name, shard, .. } = self.me();
        let mut extensions = Vec::new();
        extensions.extend((!hostname.is_empty()).then(|| Extension::Hostname(hostname.clone())));
        extensions.extend((!name.is_empty()).then(|| Extension::Name(name.clone())));
        for (&id, &until) in self.banned.iter().take(BAN_GOSSIP_LIMIT) {
            let seconds = (until - self.now).whole_seconds();
            extensions.push(Extension::Forgotten { id, seconds });
        }
        extensions.push(Extension::Shard(*shard));
        extensions
    }

    fn gossip_of(&self, key: NodeRef) -> Gossip {
        let node = &self.nodes[key];
        let seconds = |time: Option<_>| time.map_or(0, |time| (self.unix_time(time) / 1000) as u32);
        let (pinged_at, answered_at) = (seconds(node.pinged_at), seconds(node.answered_at));
        Gossip { id: node.id, pinged_at, answered_at, contact: self.contact_of(node) }
    }

    fn contact_of(&self, node: &Node) -> Contact {
        let mut flags = if node.is_replica { Flags::REPLICA } else { Flags::PRIMARY };
        flags.set(Flags::SUSPECTED, node.is_suspected);
        flags.set(Flags::FAILED, node.has_failed());
        flags.set(Flags::NO_FAILOVER, node.no_failover);
        let Address { ip, port, tls_port, bus_port } = node.address;
        let ports = if self.settings.prefers_tls { [tls_port, port] } else { [port, tls_port] };
        Contact { ip, ports, bus_port, flags }
    }

    pub(super) fn address_in(&self, contact: Contact) -> Address {
        let Contact { ip, ports: [first, second], bus_port, .. } = contact;
        let (port, tls_port) =
            if self.settings.prefers_tls { (second, first) } else { (first, second) };
        Address { ip, port, tls_port, bus_port }
    }

    pub(super) fn on_gossip(&mut self, sender: NodeRef, gossip: &Gossip) {
        let (flags, address) = (gossip.contact.flags, self.address_in(gossip.contact));
        let is_in_doubt = flags.intersects(Flags::SUSPECTED | Flags::FAILED);
        let has_address = address.ip.is_some() && !flags.contains(Flags::NO_ADDRESS);
        let Some(key) = self.nodes.find(gossip.id) else {
            if has_address && !self.banned.contains_key(&gossip.id) {
                let node = Node::new(gossip.id, NodeId::random(&mut self.rng), self.now);
                let is_replica = flags.contains(Flags::REPLICA);
                self.nodes.add(Node { address, is_replica, ..node }).inspect(|key| self.dial(*key));
                self.changed();
            }
            return;
        };
        if key == self.myself {
            return;
        }
        self.note_report(key, sender, is_in_doubt);
        let node = &mut self.nodes[key];
        // Gossip that a node is alive spares a ping, which is what lets a cluster grow.
        let answered_at = i64::from(gossip.answered_at) * 1000 - self.unix_offset;
        if !is_in_doubt
            && node.pinged_at.is_none()
            && node.reports.is_empty()
            && (0..=self.now.0 as i64 + CLOCK_SKEW).contains(&answered_at)
        {
            node.answered_at =
                node.answered_at.max(Some(MonoMillis(answered_at as u64).min(self.now)));
        }
        // The node cannot be reached at its address, but the sender reaches it at another.
        if (node.is_in_doubt() || node.address.ip.is_none()) && !is_in_doubt && has_address {
            self.readdress(key, address);
        }
    }

    pub(super) fn on_extensions(&mut self, sender: NodeRef, extensions: Vec<Extension>) {
        let (mut hostname, mut name) = Default::default();
        for extension in extensions {
            match extension {
                Extension::Hostname(text) => hostname = text,
                Extension::Name(text) => name = text,
                // A replica is in its primary's shard, whatever it has heard so far.
                Extension::Shard(shard) if self.nodes[sender].primary.is_none() => {
                    self.set_shard(sender, shard)
                }
                Extension::Shard(_) => {}
                Extension::Forgotten { id, seconds } => {
                    let kept = [Some(self.myself), self.me().primary, Some(sender)];
                    if let Some(key) = self.nodes.find(id).filter(|it| !kept.contains(&Some(*it))) {
                        let ban = Millis::from_seconds(seconds).min(self.settings.ban);
                        self.banned.insert(id, self.now + ban);
                        self.remove_node(key);
                    }
                }
            }
        }
        let node = &mut self.nodes[sender];
        if (&node.hostname, &node.name) != (&hostname, &name) {
            (node.hostname, node.name) = (hostname, name);
            self.changed();
        }
    }

    pub(super) fn readdress(&mut self, key: NodeRef, address: Address) {
        let node = &mut self.nodes[key];
        if std::mem::replace(&mut node.address, address) != address {
            log::info!("Node {} is now at {}:{}", node.id, address.ip_text(), address.port);
            node.outbound.into_iter().for_each(|link| self.close(link));
            self.changed();
        }
    }
}
