//! What a node does with a packet. Only a member's word counts, and only `MEET` makes a member.

use super::node::{Address, Node, NodeHost};
use super::packet::{Beat, Body, Contact, Flags, Marks, Packet};
use super::{Action, Cluster, Link, LinkId, NodeId, NodeRef};

impl Cluster {
    pub(super) fn on_packet(&mut self, link: LinkId, mut packet: Packet) {
        let body = std::mem::replace(&mut packet.body, Body::Vote);
        if matches!(body, Body::Heartbeat(..)) && !self.identify(link, &packet) {
            return;
        }
        let is_member = |key: &NodeRef| *key != self.myself && self.nodes[*key].handshake.is_none();
        let sender = self.nodes.find(packet.sender).filter(is_member);
        sender.inspect(|sender| self.note_sender(link, *sender, &packet));
        match (body, sender) {
            (Body::Heartbeat(beat, gossip, extensions), _) => {
                if let Some(sender) = sender {
                    self.on_heartbeat(link, sender, beat, &packet);
                    gossip.iter().for_each(|gossip| self.on_gossip(sender, gossip));
                    self.on_extensions(sender, extensions);
                }
                if beat != Beat::Pong {
                    self.answer(link, beat, &packet);
                }
            }
            (_, None) | (Body::Other(_), _) => {}
            (Body::Failed(id), _) => self.on_failure_declared(id),
            (Body::Publish(message), _) => self.actions.push_back(Action::Deliver(message)),
            (Body::VoteRequest, Some(sender)) => self.on_vote_request(sender, &packet),
            (Body::Vote, Some(sender)) => self.on_vote(sender, packet.current_epoch),
            (Body::FailoverRequest, Some(sender)) => self.on_failover_request(sender),
            (Body::Update { epoch, owner, slots }, _) => self.on_update(owner, epoch, &slots),
        }
    }

    /// Checks who has answered over a link that this node dialled. False if it is not who it must be.
    fn identify(&mut self, link: LinkId, packet: &Packet) -> bool {
        let dialled =
            self.links.get(&link).filter(|link| link.is_outbound).and_then(|link| link.node);
        let Some(key) = dialled.filter(|key| self.nodes[*key].id != packet.sender) else {
            return true;
        };
        let Node { handshake, address, id, .. } = self.nodes[key];
        match self.nodes.find(packet.sender) {
            _ if handshake.is_none() => {
                log::info!("Another node than {id} answers at its address, which is forgotten");
                self.readdress(key, Address::default());
            }
            Some(known) => {
                self.remove_node(key);
                if known != self.myself {
                    self.readdress(known, self.announced_address(packet, address.ip));
                }
            }
            None => {
                self.nodes.rename(key, packet.sender);
                let announced = self.address_in(packet.contact);
                self.nodes[key].address = Address { ip: address.ip, ..announced };
                self.nodes[key].handshake = None;
                self.changed();
                return true;
            }
        }
        false
    }

    /// A sender that announces no IP address is at the one where it was `seen`.
    fn announced_address(&self, packet: &Packet, seen: Option<NodeHost>) -> Address {
        self.address_in(Contact { ip: packet.contact.ip.or(seen), ..packet.contact })
    }

    /// What every packet says.
    fn note_sender(&mut self, link: LinkId, sender: NodeRef, packet: &Packet) {
        self.attribute(link, sender);
        let node = &mut self.nodes[sender];
        (node.heard_at, node.offset) = (self.now, packet.offset);
        node.takes_extensions |= packet.marks.contains(Marks::TAKES_EXTENSIONS);
        // A replica repeats its primary's epoch, which is no claim of its own.
        if packet.primary.is_none() && packet.epoch > node.epoch {
            node.epoch = packet.epoch;
            self.changed();
        }
        if packet.current_epoch > self.current_epoch {
            (self.current_epoch, self.must_save) = (packet.current_epoch, true);
        }
        if packet.marks.contains(Marks::PAUSED) {
            self.on_primary_paused(sender, packet.offset);
        }
    }

    fn on_heartbeat(&mut self, link: LinkId, sender: NodeRef, beat: Beat, packet: &Packet) {
        let Some(&Link { is_outbound, ips, .. }) = self.links.get(&link) else { return };
        self.nodes[sender].no_failover = packet.contact.flags.contains(Flags::NO_FAILOVER);
        if is_outbound && beat == Beat::Pong {
            self.on_answered(sender);
        } else if !is_outbound && beat == Beat::Ping {
            self.readdress(sender, self.announced_address(packet, ips.map(|ips| ips.1)));
        }
        match packet.primary {
            Some(primary) => self.on_replica_role(sender, self.nodes.find(primary), packet.epoch),
            // A replica that has forgotten its primary names none.
            None if packet.contact.flags.contains(Flags::REPLICA) => {
                self.on_replica_role(sender, None, 0)
            }
            None => {
                self.on_primary_role(sender);
                self.weigh_claim(sender, packet.epoch, &packet.slots);
                self.settle_collision(sender, packet.epoch);
            }
        }
        self.correct_stale_claim(link, sender, packet);
    }

    /// Answers a ping or a meet, from anyone.
    fn answer(&mut self, link: LinkId, beat: Beat, packet: &Packet) {
        let Some((local, remote)) = self.links.get(&link).and_then(|link| link.ips) else { return };
        // The address at which others reach this node is the best guess of its own.
        let own = &mut self.nodes[self.myself].address.ip;
        let learns = (beat == Beat::Meet || own.is_none()) && self.settings.address.ip.is_none();
        let local = NodeHost::Ip(local);
        if learns && own.replace(local) != Some(local) {
            self.changed();
        }
        if beat == Beat::Meet && self.nodes.find(packet.sender).is_none() {
            self.begin_handshake(self.announced_address(packet, Some(remote)), false);
        }
        let takes_extensions = packet.marks.contains(Marks::TAKES_EXTENSIONS);
        self.links.entry(link).and_modify(|link| link.takes_extensions = takes_extensions);
        self.send_heartbeat(link, Beat::Pong);
    }

    /// `meets` asks the node to take this one in. False if there is no room for another node.
    pub(super) fn begin_handshake(&mut self, address: Address, meets: bool) -> bool {
        let is_same =
            |(_, node): (_, &Node)| node.handshake.is_some() && node.address.bus() == address.bus();
        if self.nodes.iter().any(is_same) {
            return true;
        }
        let node =
            Node::new(NodeId::random(&mut self.rng), NodeId::random(&mut self.rng), self.now);
        let added = self.nodes.add(Node { address, handshake: Some(meets), ..node });
        added.inspect(|key| self.dial(*key)).is_some()
    }

    pub(super) fn remove_node(&mut self, key: NodeRef) {
        let Node { outbound, inbound, handshake, .. } = self.nodes[key];
        [outbound, inbound].into_iter().flatten().for_each(|link| self.close(link));
        if handshake.is_none() {
            self.reassign_all(key, None);
            self.changed();
        }
        self.migrating.retain(|_, other| *other != key);
        self.importing.retain(|_, other| *other != key);
        self.failover.take_if(|failover| failover.involves(key));
        self.election = None;
        self.nodes.remove(key);
    }
}
