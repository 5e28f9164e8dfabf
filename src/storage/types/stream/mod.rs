//! Streams: a log of entries, with its consumer groups and its producers. Copies share its parts.

pub(super) mod codec;
mod group;
mod id;
mod log;
mod node;
mod ordered_map;
mod producers;
#[cfg(test)]
mod tests;

use std::ops::{Deref, DerefMut};

use ref_cast::RefCast;

pub use self::group::{Consumer, Group, Name, Pending};
pub use self::id::Id;
pub use self::log::{Log, Threshold, Trim};
use self::node::Node;
pub use self::node::{Message, NodeLimits};
pub use self::ordered_map::OrderedMap;
pub use self::producers::{Producers, Retention};
use super::Value;
use super::chunks::{QUICK_TO_FREE, compact_each, compact_shared, left_after_freeing};
use crate::storage::table::{Entry, Kind, Object};

#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct Stream(Entry);

impl Value for Stream {
    const KIND: Kind = Kind::Stream;

    fn empty(key: &[u8]) -> Entry {
        Entry::object(key, Self::KIND, Box::<Contents>::default())
    }
}

impl Deref for Stream {
    type Target = Contents;

    #[inline]
    fn deref(&self) -> &Contents {
        self.0.as_object().expect("a stream is always an object")
    }
}

impl DerefMut for Stream {
    #[inline]
    fn deref_mut(&mut self) -> &mut Contents {
        self.0.as_object_mut().expect("a stream is always an object")
    }
}

/// What deleting an entry does about the groups that still refer to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum References {
    Keep,
    Delete,
    /// The entry stays until every group has read and acknowledged it.
    Respect,
}

/// What a command has taken out of a stream, entry by entry.
#[derive(Default)]
pub struct Removals {
    /// With the group in which each was pending.
    pub acknowledged: Vec<(Name, Id)>,
    pub deleted: Vec<Id>,
}

#[derive(Clone, Default)]
pub struct Contents {
    pub log: Log,
    pub groups: OrderedMap<Name, Group>,
    pub producers: Producers,
}

impl Contents {
    /// Says how many entries went. `removals` gets what a trim of the oldest entries would not do.
    pub fn trim(&mut self, trim: Trim, references: References, removals: &mut Removals) -> usize {
        let (groups, mut has_spared) = (&mut self.groups, false);
        let consent = |id| {
            let goes = release(groups, id, references, removals);
            removals.deleted.extend((goes && has_spared).then_some(id));
            has_spared |= !goes;
            goes
        };
        self.log.trim(trim, (references != References::Keep).then_some(consent))
    }

    /// Deals with the references to an entry, and says whether it may be deleted.
    pub fn release(&mut self, id: Id, references: References, removals: &mut Removals) -> bool {
        release(&mut self.groups, id, references, removals)
    }
}

fn release(
    groups: &mut OrderedMap<Name, Group>,
    id: Id,
    references: References,
    removals: &mut Removals,
) -> bool {
    if references == References::Delete {
        let holders = groups.iter().filter(|(_, group)| group.pending().get(&id).is_some());
        removals.acknowledged.extend(holders.map(|(name, _)| (name.clone(), id)));
        groups.values_mut().for_each(|group| _ = group.acknowledge(id));
    }
    references != References::Respect
        || groups.iter().all(|(_, group)| id <= group.last_id && group.pending().get(&id).is_none())
}

impl Object for Contents {
    fn memory_usage(&self) -> usize {
        let nodes: usize = self.log.nodes.iter().map(|node| 16 + node.memory_usage()).sum();
        let groups = self.groups.memory_usage(|(name, group)| name.len() + group.memory_usage());
        size_of::<Self>() + nodes + groups + self.producers.memory_usage()
    }

    fn is_slow_to_free(&self) -> bool {
        self.log.nodes.len() > QUICK_TO_FREE
            || !self.groups.is_empty()
            || !self.producers.is_empty()
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.log.nodes.truncate(left_after_freeing(self.log.nodes.len(), budget));
        self.log.nodes.is_empty()
            && self.groups.free_some(budget, Group::free_some)
            && self.producers.free_some(budget)
    }

    fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        let compact = |node: &mut _| compact_shared(node).map_or(0, Node::compact);
        compact_each(&mut self.log.nodes, cursor, budget, compact)
    }
}
