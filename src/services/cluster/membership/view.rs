//! What the state of the cluster means for the server.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Address, Cluster, Node, NodeRef};
use crate::base::{Endpoint, Slot, SlotSet};
use crate::control::config::EndpointType;
use crate::control::{Member, Topology};

pub struct View {
    pub topology: Topology,
    /// Where a replica's primary is, if that is known.
    pub primary: Option<Endpoint>,
    /// Writes must wait, since a replica is taking over.
    pub pauses_writes: bool,
}

impl Cluster {
    /// The version changes whenever the view may have.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn view(&self) -> View {
        let (mut members, mut places) = (Vec::new(), BTreeMap::new());
        let mut place = |key: NodeRef| {
            *places.entry(key).or_insert_with(|| {
                let node = &self.nodes[key];
                let host = self.endpoint_of(node).unwrap_or_default();
                let Address { port, tls_port, .. } = node.address;
                members.push(Member { host, port, tls_port });
                members.len() as u16 - 1
            })
        };
        let runs = self.runs().map(|(range, owner)| (range, place(owner))).collect();
        let migrating: BTreeMap<_, _> =
            self.migrating.iter().map(|(slot, to)| (*slot, place(*to))).collect();
        let (me, is_up) = (self.me(), self.is_up());
        let (own, replicated) = (self.slots_of(Some(self.myself)), self.slots_of(me.primary));
        let mut settled = match (is_up, me.is_replica) {
            (false, _) => SlotSet::default(),
            (true, false) => own.clone(),
            (true, true) => replicated.clone(),
        };
        migrating.keys().for_each(|slot| settled.set(*slot, false));
        let importing = self.importing.keys().copied().collect();
        let primary =
            me.primary.map(|key| self.nodes[key].address).filter(|address| address.ip.is_some());
        let primary = primary.map(|at| {
            let port = if self.settings.replicates_with_tls { at.tls_port } else { at.port };
            Endpoint { host: at.ip_text(), port }
        });
        View {
            topology: Topology {
                is_up,
                runs,
                members,
                own,
                replicated,
                is_moving: !(migrating.is_empty() && self.importing.is_empty()),
                migrating,
                importing,
                settled,
                is_replica: me.is_replica,
            },
            primary,
            pauses_writes: self.pauses_writes(),
        }
    }

    /// The slots whose keys must be deleted, since the last call.
    pub fn take_lost_slots(&mut self) -> Vec<Slot> {
        std::mem::take(&mut self.lost)
    }

    /// The host that clients are given. With `None` they keep the one that they have.
    pub fn endpoint_of(&self, node: &Node) -> Option<String> {
        match self.settings.endpoint_type {
            EndpointType::Ip => Some(node.address.ip_text()),
            EndpointType::Hostname if node.hostname.is_empty() => Some("?".into()),
            EndpointType::Hostname => Some(node.hostname.clone()),
            EndpointType::Unknown => None,
        }
    }

    /// The runs of slots that have an owner, in order.
    pub fn runs(&self) -> impl Iterator<Item = (RangeInclusive<Slot>, NodeRef)> {
        let mut next = 0;
        self.run_ends.iter().filter_map(move |last| {
            let first = Slot::new(std::mem::replace(&mut next, last.index() as i64 + 1))?;
            Some((first..=last, self.owner(last)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::base::MonoMillis;
    use crate::control::Config;
    use crate::services::cluster::membership::{NodeId, Settings};

    #[test]
    fn the_view_has_the_owner_of_every_slot_after_any_changes() {
        let (mut rng, now) = (Rng::with_seed(1), MonoMillis(0));
        let mut cluster = Cluster::new(Settings::of(&Config::default()), rng.fork(), now);
        let mut other = Node::new(NodeId::random(&mut rng), NodeId::random(&mut rng), now);
        other.address.port = 1;
        let owners = [None, Some(cluster.myself), cluster.nodes.add(other)];
        for _ in 0..100 {
            let first = [0, 16_383, rng.usize(..300), rng.usize(16_000..16_384)][rng.usize(..4)];
            let (owner, len) = (owners[rng.usize(..3)], 1 << rng.usize(..9));
            Slot::all().skip(first).take(len).for_each(|slot| cluster.assign(slot, owner));
            let topology = cluster.view().topology;
            for slot in Slot::all() {
                let port = cluster.owner(slot).map(|key| cluster.nodes[key].address.port);
                assert_eq!(topology.owner(slot).map(|member| member.port), port);
                assert_eq!(topology.own.contains(slot), cluster.owner(slot) == owners[1]);
            }
            let changes = cluster.owners.chunk_by(PartialEq::eq).filter(|run| run[0].is_some());
            assert_eq!(topology.runs.len(), changes.count());
        }
    }
}
