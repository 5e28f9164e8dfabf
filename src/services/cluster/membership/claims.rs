//! Who owns each slot, and who is whose replica. Of two claims to a slot, the higher epoch wins.

use super::packet::{Body, Marks, Packet};
use super::{Cluster, LinkId, NodeId, NodeRef};
use crate::base::{Slot, SlotSet};

impl Cluster {
    /// The epoch of a node's shard.
    pub fn epoch_of(&self, key: NodeRef) -> u64 {
        self.nodes[self.nodes.primary_of_shard(key).unwrap_or(key)].epoch
    }

    pub(super) fn slots_of(&self, key: Option<NodeRef>) -> SlotSet {
        let mut slots = SlotSet::default();
        let own = self.runs().filter(|(_, owner)| Some(*owner) == key);
        own.for_each(|(range, _)| slots.insert_range(&range));
        slots
    }

    pub(super) fn own_claim(&mut self) -> &SlotSet {
        let claim = self.claim.take().unwrap_or_else(|| self.slots_of(self.my_shard_primary()));
        self.claim.insert(claim)
    }

    pub(super) fn assign(&mut self, slot: Slot, owner: Option<NodeRef>) {
        let before = std::mem::replace(&mut self.owners[slot.index()], owner);
        for end in Slot::new(slot.index() as i64 - 1).into_iter().chain([slot]) {
            self.run_ends.set(end, self.owners.get(end.index() + 1) != Some(&self.owner(end)));
        }
        self.disclaimed.set(slot, false);
        self.inheritance.partners.remove(&slot);
        before.inspect(|key| self.nodes[*key].slot_count -= 1);
        owner.inspect(|key| self.nodes[*key].slot_count += 1);
        if [before, owner].contains(&self.my_shard_primary()) {
            self.claim = None;
        }
        self.changed();
    }

    pub(super) fn reassign_all(&mut self, from: NodeRef, to: Option<NodeRef>) {
        self.slots_of(Some(from)).iter().for_each(|slot| self.assign(slot, to));
    }

    pub(super) fn weigh_claim(&mut self, claimant: NodeRef, epoch: u64, slots: &SlotSet) {
        let (leader, mut taken_from_leader) = (self.my_shard_primary(), Vec::new());
        let mut confirmed = 0;
        for slot in slots.iter() {
            let owner = self.owner(slot);
            let is_weaker =
                |owner: NodeRef| self.nodes[owner].epoch < epoch || self.disclaimed.contains(slot);
            if owner == Some(claimant) {
                self.disclaimed.set(slot, false);
            // While an operator moves a slot here, only the operator says whose it is.
            } else if owner.is_none_or(is_weaker) && !self.importing.contains_key(&slot) {
                taken_from_leader.extend(Some(slot).filter(|_| owner.is_some() && owner == leader));
                self.assign(slot, Some(claimant));
                self.migrating.remove(&slot);
            } else {
                continue;
            }
            confirmed += 1;
        }
        if confirmed < self.nodes[claimant].slot_count {
            for slot in self.slots_of(Some(claimant)).iter().filter(|slot| !slots.contains(*slot)) {
                self.disclaimed.set(slot, true);
            }
        }
        let Some(leader) = leader.filter(|_| !taken_from_leader.is_empty()) else { return };
        // A node of another shard that has other slots too has only ended a resharding.
        let is_failover = self.nodes[claimant].shard == self.nodes[leader].shard
            || taken_from_leader.len() == slots.iter().count();
        if self.nodes[leader].slot_count == 0 && (is_failover || self.settings.migrates) {
            self.become_replica(claimant);
        } else if leader == self.myself {
            self.lost.extend(taken_from_leader);
        }
    }

    /// Tells a sender whose claim is out of date who has the slot now.
    pub(super) fn correct_stale_claim(&mut self, link: LinkId, sender: NodeRef, claim: &Packet) {
        let is_claimed = |slot: &Slot| !self.disclaimed.contains(*slot);
        let is_newer = |key: &NodeRef| *key != sender && self.nodes[*key].epoch > claim.epoch;
        let claimed = claim.slots.iter().filter(is_claimed);
        if let Some(key) = claimed.filter_map(|slot| self.owner(slot)).find(is_newer) {
            let slots = self.slots_of(Some(key)).iter().filter(is_claimed).collect();
            let (epoch, owner) = (self.nodes[key].epoch, self.nodes[key].id);
            self.send(link, Body::Update { epoch, owner, slots }, Marks::empty());
        }
    }

    pub(super) fn on_update(&mut self, owner: NodeId, epoch: u64, slots: &SlotSet) {
        let is_news = |key: &NodeRef| *key != self.myself && self.nodes[*key].epoch < epoch;
        if let Some(owner) = self.nodes.find(owner).filter(is_news) {
            self.on_primary_role(owner);
            self.nodes[owner].epoch = epoch;
            self.changed();
            self.weigh_claim(owner, epoch, slots);
        }
    }

    /// Two primaries must not share an epoch. The one with the lower ID takes a new one.
    pub(super) fn settle_collision(&mut self, other: NodeRef, epoch: u64) {
        let me = self.me();
        if !me.is_replica && me.epoch == epoch && me.id < self.nodes[other].id {
            self.take_new_epoch();
        }
    }

    fn take_new_epoch(&mut self) {
        self.current_epoch = self.current_epoch.saturating_add(1);
        self.nodes[self.myself].epoch = self.current_epoch;
        self.changed();
    }

    pub(super) fn highest_epoch(&self) -> u64 {
        self.nodes.iter().map(|(_, node)| node.epoch).fold(self.current_epoch, u64::max)
    }

    /// Makes this node's claims beat all that it knows of, with no vote. False if they did already.
    pub fn raise_epoch(&mut self) -> bool {
        let highest = self.highest_epoch();
        let is_needed = self.me().epoch == 0 || self.me().epoch != highest;
        if is_needed {
            self.current_epoch = highest;
            self.take_new_epoch();
        }
        is_needed
    }

    pub(super) fn on_primary_role(&mut self, key: NodeRef) {
        let node = &mut self.nodes[key];
        if std::mem::take(&mut node.is_replica) {
            node.wants_replica |= node.primary.take().is_some();
            self.claim = None;
            self.changed();
        }
    }

    /// `epoch` is that of `primary`, as the replica has it.
    pub(super) fn on_replica_role(&mut self, key: NodeRef, primary: Option<NodeRef>, epoch: u64) {
        let primary = primary.filter(|primary| *primary != key);
        if !self.nodes[key].is_replica {
            // After a failover this may come before the winner's own word. Its slots must not lapse.
            let sibling = primary.filter(|it| self.nodes[*it].shard == self.nodes[key].shard);
            let heir = sibling.filter(|it| *it != self.myself && epoch >= self.nodes[key].epoch);
            if let Some(heir) = heir {
                self.on_primary_role(heir);
                self.nodes[heir].epoch = self.nodes[heir].epoch.max(epoch);
            } else if self.nodes[key].slot_count > 0 && sibling.is_some() {
                // The packet is from before the sender was promoted.
                return;
            }
            self.reassign_all(key, heir);
            (self.nodes[key].is_replica, self.nodes[key].wants_replica) = (true, false);
            self.changed();
        }
        if let Some(primary) = primary.filter(|primary| self.nodes[key].primary != Some(*primary)) {
            self.attach(key, primary);
        }
        // There are no chains in a cluster.
        let is_my_primary = self.me().primary == Some(key);
        if let Some(above) = primary.filter(|above| is_my_primary && *above != self.myself) {
            self.become_replica(above);
        }
    }

    /// Makes this node, which has no slots, a replica.
    pub(super) fn become_replica(&mut self, primary: NodeRef) {
        log::info!("Becoming a replica of {}", self.nodes[primary].id);
        (self.nodes[self.myself].is_replica, self.nodes[self.myself].wants_replica) = (true, false);
        (self.election, self.failover, self.lost) = Default::default();
        self.migrating.clear();
        self.importing.clear();
        self.attach(self.myself, primary);
        self.announce_to(|_| true);
    }

    /// Makes this node the primary of its shard.
    pub(super) fn become_primary(&mut self) {
        let (former, inheritance) = (self.me().primary, std::mem::take(&mut self.inheritance));
        self.on_primary_role(self.myself);
        former.inspect(|former| self.reassign_all(*former, Some(self.myself)));
        self.inherit(inheritance);
        (self.election, self.failover) = (None, None);
        self.review_health(true);
        self.announce_to(|_| true);
    }

    pub(super) fn set_shard(&mut self, primary: NodeRef, shard: NodeId) {
        if self.nodes[primary].shard != shard {
            for key in self.nodes.keys(|key, it| key == primary || it.primary == Some(primary)) {
                self.nodes[key].shard = shard;
            }
            self.changed();
        }
    }

    fn attach(&mut self, replica: NodeRef, primary: NodeRef) {
        self.nodes[replica].primary = Some(primary);
        self.nodes[replica].shard = self.nodes[primary].shard;
        (self.nodes[primary].wants_replica, self.claim) = (true, None);
        self.changed();
    }
}
