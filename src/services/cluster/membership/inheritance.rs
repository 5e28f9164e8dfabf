//! The moves of slots that a replica's primary has under way, which pass to it if it takes over.
//!
//! Valkey tells its replicas of each `SETSLOT`, and both peers tell them of an atomic migration.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Cluster, NodeId, SlotChange};
use crate::base::{Slot, SlotSet};

pub type SlotRanges = Vec<RangeInclusive<Slot>>;

#[derive(Default)]
pub(super) struct Inheritance {
    /// The other side of each slot that moves key by key, until its owner changes.
    pub(super) partners: BTreeMap<Slot, NodeId>,
    /// By name. Until one has ended, the data has copies of keys that are another shard's.
    atomic_moves: BTreeMap<Vec<u8>, SlotRanges>,
}

impl Cluster {
    /// The primary has been sent this `SETSLOT`. A new owner is left for the bus to tell.
    pub fn on_primary_set_slot(&mut self, slot: Slot, change: SlotChange) {
        let partner = match change {
            SlotChange::Migrating(word) | SlotChange::Importing(word) => self.named(word).ok(),
            SlotChange::Owner(word) if self.named(word).ok() != self.owner(slot) => return,
            SlotChange::Owner(_) | SlotChange::Stable => None,
        };
        match partner {
            Some(key) => self.inheritance.partners.insert(slot, self.nodes[key].id),
            None => self.inheritance.partners.remove(&slot),
        };
    }

    /// With no slots, the move has ended.
    pub fn on_primary_moved(&mut self, name: &[u8], slots: SlotRanges) {
        let moves = &mut self.inheritance.atomic_moves;
        if slots.is_empty() {
            moves.remove(name);
        } else if moves.len() < Slot::COUNT {
            moves.insert(name.into(), slots);
        }
    }

    /// The data is about to be replaced, and what was known of the old has no bearing on the new.
    pub fn forget_primary_moves(&mut self) {
        self.inheritance = Inheritance::default();
    }

    /// Once this node has its primary's slots. An atomic move cannot go on, so its copies must go.
    pub(super) fn inherit(&mut self, Inheritance { partners, atomic_moves }: Inheritance) {
        for (slot, id) in partners {
            let Some(partner) = self.nodes.find(id) else { continue };
            if self.owner(slot) == Some(self.myself) {
                self.migrating.insert(slot, partner);
            } else {
                self.importing.insert(slot, partner);
            }
        }
        let ranges = atomic_moves.into_values().flatten();
        let moved: SlotSet = ranges.flat_map(|it| Slot::between(*it.start(), *it.end())).collect();
        let copied = moved.iter().filter(|slot| self.owners[slot.index()] != Some(self.myself));
        self.lost.extend(copied);
    }
}
