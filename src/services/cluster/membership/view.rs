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
        let mut owners = Vec::with_capacity(Slot::COUNT);
        for run in self.owners.chunk_by(PartialEq::eq) {
            owners.extend(std::iter::repeat_n(run[0].map(&mut place), run.len()));
        }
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
                owners,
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
    pub fn runs(&self) -> Vec<(RangeInclusive<Slot>, NodeRef)> {
        let (mut slots, mut runs) = (Slot::all(), Vec::new());
        for run in self.owners.chunk_by(PartialEq::eq) {
            let mut own = slots.by_ref().take(run.len());
            let range = own.next().map(|first| first..=own.last().unwrap_or(first));
            runs.extend(range.zip(run[0]));
        }
        runs
    }
}
