//! What an operator can do to a node.

use std::net::IpAddr;

use self::Refusal::State;
use super::node::{Address, NodeHost};
use super::settings::BUS_PORT_OFFSET;
use super::{Cluster, NodeId, NodeRef};
use crate::base::Slot;

/// Why an operator's command changed nothing, in Redis's words.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("Unknown node {0}")]
    UnknownNode(String),
    #[error("I don't know about node {0}")]
    UnknownTarget(String),
    #[error("Slot {0} is already busy")]
    Busy(Slot),
    #[error("Slot {0} is already unassigned")]
    Unassigned(Slot),
    #[error("Slot {0} specified multiple times")]
    Repeated(Slot),
    #[error("I'm not the owner of hash slot {0}")]
    NotOwner(Slot),
    #[error("I'm already the owner of hash slot {0}")]
    AlreadyOwner(Slot),
    #[error(
        "Can't assign hashslot {0} to a different node while I still hold keys for this hash slot."
    )]
    HasKeys(Slot),
    /// The command makes no sense in the role or state of a node.
    #[error("{0}")]
    State(&'static str),
}

#[derive(Debug, Clone, Copy)]
pub enum SlotChange<'a> {
    Migrating(&'a [u8]),
    Importing(&'a [u8]),
    Stable,
    Owner(&'a [u8]),
}

impl Cluster {
    pub fn named(&self, word: &[u8]) -> Result<NodeRef, Refusal> {
        self.lookup(word).ok_or_else(|| Refusal::UnknownNode(shown(word)))
    }

    fn lookup(&self, word: &[u8]) -> Option<NodeRef> {
        self.nodes.find(NodeId::parse(word)?)
    }

    /// False if a port is out of range, or if there is no room for another node.
    pub fn meet(&mut self, ip: IpAddr, port: u16, bus_port: Option<u16>) -> bool {
        let bus_port =
            bus_port.or(port.checked_add(BUS_PORT_OFFSET)).filter(|it| *it > 0 && port > 0);
        bus_port.is_some_and(|bus_port| {
            self.begin_handshake(
                Address { ip: Some(NodeHost::Ip(ip)), port, tls_port: 0, bus_port },
                true,
            )
        })
    }

    pub fn forget(&mut self, word: &[u8]) -> Result<(), Refusal> {
        // Gossip may have got here first.
        let is_banned = NodeId::parse(word).is_some_and(|id| self.banned.contains_key(&id));
        if is_banned && self.lookup(word).is_none() {
            return Ok(());
        }
        let key = self.named(word)?;
        if key == self.myself {
            return Err(State("I tried hard but I can't forget myself..."));
        } else if self.me().primary == Some(key) {
            return Err(State("Can't forget my master!"));
        }
        self.banned.insert(self.nodes[key].id, self.now + self.settings.ban);
        self.remove_node(key);
        Ok(())
    }

    pub fn replicate(&mut self, word: &[u8], has_keys: bool) -> Result<(), Refusal> {
        let key = self.lookup(word).filter(|key| self.nodes[*key].handshake.is_none());
        let key = key.ok_or_else(|| Refusal::UnknownNode(shown(word)))?;
        if key == self.myself {
            return Err(State("Can't replicate myself"));
        } else if self.nodes[key].is_replica {
            return Err(State("I can only replicate a master, not a replica."));
        } else if !self.me().is_replica && (has_keys || self.me().slot_count > 0) {
            let rule = "To set a master the node must be empty and without assigned slots.";
            return Err(State(rule));
        }
        self.become_replica(key);
        Ok(())
    }

    /// Gives `slots` to this node, or leaves them without an owner. Changes all of them or none.
    pub fn change_slots(
        &mut self,
        slots: impl Iterator<Item = Slot> + Clone,
        adds: bool,
    ) -> Result<(), Refusal> {
        let mut seen = crate::base::SlotSet::default();
        for slot in slots.clone() {
            if self.owner(slot).is_some() == adds {
                return Err(if adds { Refusal::Busy(slot) } else { Refusal::Unassigned(slot) });
            } else if seen.contains(slot) {
                return Err(Refusal::Repeated(slot));
            }
            seen.set(slot, true);
        }
        if adds && self.me().is_replica {
            return Err(State("A replica cannot be given slots"));
        }
        for slot in slots {
            self.importing.remove(&slot);
            self.migrating.remove(&slot);
            self.assign(slot, adds.then_some(self.myself));
        }
        Ok(())
    }

    pub fn drop_own_slots(&mut self) {
        self.reassign_all(self.myself, None);
        self.migrating.clear();
    }

    pub fn set_slot(
        &mut self,
        slot: Slot,
        change: SlotChange,
        has_keys: bool,
    ) -> Result<(), Refusal> {
        let is_own = self.owner(slot) == Some(self.myself);
        let primary = |word, unknown: fn(String) -> Refusal| {
            let key = self.lookup(word).ok_or_else(|| unknown(shown(word)))?;
            let is_primary = !self.nodes[key].is_replica && self.nodes[key].handshake.is_none();
            is_primary.then_some(key).ok_or(State("Target node is not a master"))
        };
        let target = |word| primary(word, Refusal::UnknownTarget);
        match change {
            SlotChange::Migrating(_) if !is_own => return Err(Refusal::NotOwner(slot)),
            SlotChange::Importing(_) if is_own => return Err(Refusal::AlreadyOwner(slot)),
            SlotChange::Migrating(word) => _ = self.migrating.insert(slot, target(word)?),
            SlotChange::Importing(word) => _ = self.importing.insert(slot, target(word)?),
            SlotChange::Stable => _ = (self.migrating.remove(&slot), self.importing.remove(&slot)),
            SlotChange::Owner(word) => match primary(word, Refusal::UnknownNode)? {
                owner if is_own && has_keys && owner != self.myself => {
                    return Err(Refusal::HasKeys(slot));
                }
                // Gossip often brings the news first, and the file need not be written twice.
                owner if self.is_settled_with(slot, owner) => return Ok(()),
                owner => self.hand_slot(slot, owner, has_keys),
            },
        }
        self.changed();
        Ok(())
    }

    fn is_settled_with(&self, slot: Slot, owner: NodeRef) -> bool {
        self.owner(slot) == Some(owner)
            && !self.disclaimed.contains(slot)
            && !self.migrating.contains_key(&slot)
            && !self.importing.contains_key(&slot)
            && !self.inheritance.partners.contains_key(&slot)
    }

    fn hand_slot(&mut self, slot: Slot, owner: NodeRef, has_keys: bool) {
        let was_own = self.owner(slot) == Some(self.myself);
        if !has_keys {
            self.migrating.remove(&slot);
        }
        self.assign(slot, Some(owner));
        if owner == self.myself && self.importing.remove(&slot).is_some() {
            // So that its claim beats the old owner's everywhere.
            self.raise_epoch();
            self.announce_to(|_| true);
        } else if was_own && self.me().slot_count == 0 && self.settings.migrates {
            self.become_replica(owner);
        }
    }

    pub fn set_first_epoch(&mut self, epoch: u64) -> Result<(), Refusal> {
        if self.nodes.count() > 1 {
            return Err(State(
                "The user can assign a config epoch only when the node does not know any other node.",
            ));
        } else if self.me().epoch != 0 {
            return Err(State("Node config epoch is already non-zero"));
        }
        self.nodes[self.myself].epoch = epoch;
        self.current_epoch = self.current_epoch.max(epoch);
        self.changed();
        Ok(())
    }

    /// Leaves the cluster. After a hard reset no node would know this one again.
    pub fn reset(&mut self, is_hard: bool) {
        self.on_primary_role(self.myself);
        for key in self.nodes.keys(|key, _| key != self.myself) {
            self.remove_node(key);
        }
        self.drop_own_slots();
        (self.banned, self.importing, self.failover) = Default::default();
        self.nodes[self.myself].shard = NodeId::random(&mut self.rng);
        if is_hard {
            (self.current_epoch, self.last_vote_epoch, self.nodes[self.myself].epoch) = (0, 0, 0);
            self.nodes.rename(self.myself, NodeId::random(&mut self.rng));
        }
        self.changed();
    }

    /// At start-up, for a slot that this node has keys of. In another node's slot, the keys are
    /// left for `redis-cli --cluster fix` to move, since they may be the only copy.
    pub fn account_for_keys(&mut self, slot: Slot) {
        match self.owner(slot) {
            _ if self.me().is_replica || self.importing.contains_key(&slot) => {}
            None => self.assign(slot, Some(self.myself)),
            Some(owner) if owner != self.myself => {
                log::warn!(
                    "This node has keys of slot {slot}, which is another's; marking it as importing"
                );
                self.importing.insert(slot, owner);
                self.changed();
            }
            Some(_) => {}
        }
    }

    pub fn request_save(&mut self) {
        self.must_save = true;
    }
}

fn shown(word: &[u8]) -> String {
    word[..word.len().min(128)].escape_ascii().to_string()
}
