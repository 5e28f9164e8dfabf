//! Loading a member of a large collection into the cache, ahead of its look-up.
//!
//! Each stage reads what the one before has asked for. A caller takes several look-ups through each
//! stage together, so that their waits for memory overlap.

use super::Value;
use super::dictionary::Dictionary;
use super::sorted_set::{self, Rescoring, SortedSet};
use crate::base::{Slot, hash};
use crate::storage::table::{Entry, Item, Kind, Member, Probe, Table};

pub struct Lookahead<'a> {
    collection: Collection<'a>,
    hash: u64,
    probe: Probe,
}

enum Collection<'a> {
    Plain(&'a Table<Member>),
    Sorted(sorted_set::Lookahead<'a>),
}

impl<'a> Lookahead<'a> {
    /// The first stage, which asks for the member's buckets. `None` for any other kind of value.
    #[inline]
    pub fn start(entry: &'a Entry, member: &[u8], rescoring: Rescoring) -> Option<Self> {
        let collection = match entry.is(Kind::SortedSet) {
            true => Collection::Sorted(SortedSet::view(entry).lookahead(rescoring)?),
            false => Collection::Plain(entry.as_object::<Dictionary>()?),
        };
        let hash = hash::of(member);
        let (probe, buckets) = match &collection {
            Collection::Plain(table) => table.probe(hash, Slot::default),
            Collection::Sorted(set) => set.index.probe(hash, Slot::default),
        };
        buckets.prefetch();
        Some(Self { collection, hash, probe })
    }

    #[inline]
    pub fn ask_for_member(&mut self) {
        match &mut self.collection {
            Collection::Plain(table) => {
                table.guess(self.probe, self.hash).1.inspect(|member| member.prefetch());
            }
            Collection::Sorted(set) => set.ask_for(set.index.guess(self.probe, self.hash).1),
        }
    }

    #[inline]
    pub fn ask_for_leaf(&mut self) {
        if let Collection::Sorted(set) = &mut self.collection {
            set.ask_for_leaf();
        }
    }

    #[inline]
    pub fn ask_for_neighbours(&self) {
        if let Collection::Sorted(set) = &self.collection {
            set.ask_for_neighbours();
        }
    }
}
