//! Which node serves each slot, as far as routing a command needs to know.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::base::{Slot, SlotSet};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Topology {
    pub is_up: bool,
    /// The slots that have an owner, in order, each run with an index into `members`.
    pub runs: Vec<(RangeInclusive<Slot>, u16)>,
    pub members: Vec<Member>,
    pub own: SlotSet,
    /// On a replica, its primary's slots.
    pub replicated: SlotSet,
    /// Own slots that are moving, each with the member that it is moving to.
    pub migrating: BTreeMap<Slot, u16>,
    pub importing: SlotSet,
    /// Any slot is migrating or importing.
    pub is_moving: bool,
    /// The slots whose commands need no further look: own, or else replicated, and at rest.
    pub settled: SlotSet,
    pub is_replica: bool,
}

/// Where clients are sent for a node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    /// As `cluster-preferred-endpoint-type` says.
    pub host: String,
    pub port: u16,
    pub tls_port: u16,
}

impl Topology {
    /// Whether it is this node's, or its primary's.
    pub fn has(&self, slot: Slot) -> bool {
        self.own.contains(slot) || self.replicated.contains(slot)
    }

    pub fn owner(&self, slot: Slot) -> Option<&Member> {
        let (range, member) = self.runs.get(self.runs.partition_point(|it| *it.0.end() < slot))?;
        self.members.get(usize::from(*member)).filter(|_| range.contains(&slot))
    }

    pub fn destination(&self, slot: Slot) -> Option<&Member> {
        self.members.get(usize::from(*self.migrating.get(&slot)?))
    }
}
