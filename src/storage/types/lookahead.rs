//! Loading a member of a large collection into the cache, ahead of its look-up.
//!
//! Each stage reads what the one before has asked for. A caller takes several look-ups through each
//! stage together, so that their waits for memory overlap.

use super::Value;
use super::dictionary::Dictionary;
use super::sorted_set::{self, Leaf, Rescoring, ScoredMember, SortedSet, Tree};
use crate::base::cache::{LINE, prefetch};
use crate::base::{Slot, hash};
use crate::storage::table::{Entry, Item, Kind, Member, Probe, Table};

pub struct Lookahead<'a> {
    collection: Collection<'a>,
    hash: u64,
    probe: Probe,
    rescoring: Rescoring,
    /// In a sorted set: the member, and its new score with the leaf where that belongs.
    element: Option<&'a ScoredMember>,
    destination: Option<(&'a Leaf, f64)>,
}

#[derive(Clone, Copy)]
enum Collection<'a> {
    Plain(&'a Table<Member>),
    Sorted((&'a Table<ScoredMember>, &'a Tree)),
}

impl<'a> Lookahead<'a> {
    /// The first stage, which asks for the member's buckets. `None` for any other kind of value.
    #[inline]
    pub fn start(entry: &'a Entry, member: &[u8], rescoring: Rescoring) -> Option<Self> {
        let collection = match entry.is(Kind::SortedSet) {
            true => Collection::Sorted(SortedSet::view(entry).index_and_tree()?),
            false => Collection::Plain(entry.as_object::<Dictionary>()?),
        };
        let hash = hash::of(member);
        let (probe, buckets) = match collection {
            Collection::Plain(table) => table.probe(hash, Slot::default),
            Collection::Sorted((index, _)) => index.probe(hash, Slot::default),
        };
        buckets.prefetch();
        Some(Self { collection, hash, probe, rescoring, element: None, destination: None })
    }

    #[inline]
    pub fn ask_for_member(&mut self) {
        match self.collection {
            Collection::Plain(table) => {
                table.guess(self.probe, self.hash).1.inspect(|member| member.prefetch());
            }
            Collection::Sorted((index, _)) => {
                self.element = index.guess(self.probe, self.hash).1.inspect(|it| it.prefetch());
            }
        }
    }

    #[inline]
    pub fn ask_for_leaf(&mut self) {
        let Collection::Sorted((_, tree)) = self.collection else { return };
        let score = match self.rescoring {
            Rescoring::None => return,
            Rescoring::Sets(score) => score,
            Rescoring::Adds(more) => self.element.map_or(0.0, ScoredMember::score) + more,
        };
        let leaf = tree.leaf_of(score);
        let start = std::ptr::from_ref(leaf).cast::<u8>();
        (0..size_of::<Leaf>()).step_by(LINE).for_each(|at| prefetch(start.wrapping_add(at)));
        self.destination = Some((leaf, score));
    }

    #[inline]
    pub fn ask_for_pivots(&self) {
        self.destination.inspect(|(leaf, _)| sorted_set::prefetch_pivots(leaf));
    }

    #[inline]
    pub fn ask_for_neighbours(&self) {
        if let Some((leaf, score)) = self.destination {
            sorted_set::prefetch_stretch(leaf, |other, _| other < score);
        }
    }
}
