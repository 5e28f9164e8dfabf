//! A large sorted set: a tree for the order and a hash table for look-ups, over the same elements.

use std::ops::Range;

use super::Element;
use super::tree::Tree;
use crate::base::hash;
use crate::table::heap::size_class;
use crate::table::{Item, Object, Table};

/// Up to this many elements are dropped in one go.
const QUICK_TO_FREE: usize = 512;

#[derive(Clone, Default)]
pub(super) struct Indexed {
    tree: Tree,
    index: Table<Element>,
    /// The heap that the elements take.
    element_bytes: usize,
}

impl Indexed {
    #[inline]
    pub(super) fn tree(&self) -> &Tree {
        &self.tree
    }

    #[inline]
    pub(super) fn index(&self) -> &Table<Element> {
        &self.index
    }

    #[inline]
    pub(super) fn get(&self, member: &[u8]) -> Option<&Element> {
        Some(self.index.at(self.index.find(hash::of(member), member)?))
    }

    /// As `SortedSet::update`.
    #[inline]
    pub(super) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        let hash = hash::of(member);
        let position = self.index.find(hash, member);
        let old = position.map(|position| self.index.at(position).score());
        let Some(score) = decide(old).filter(|&new| Some(new) != old) else { return };
        // Elements are shared, so a new score takes a new one.
        let element = Element::new(member, score);
        if let Some(position) = position {
            let old = self.index.replace(position, element.clone());
            self.unlink(&old);
        } else {
            self.element_bytes += element.memory_usage();
            self.index.insert(hash, element.clone());
        }
        self.tree.insert(element);
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let Some(position) = self.index.find(hash::of(member), member) else { return false };
        let element = self.index.remove(position);
        self.element_bytes -= element.memory_usage();
        self.unlink(&element);
        true
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>) {
        self.tree.remove(ranks, |element| {
            let position = self.index.find(hash::of(element.member()), element.member());
            self.index.remove(position.expect("the index has what the tree has"));
            self.element_bytes -= element.memory_usage();
        });
    }

    fn unlink(&mut self, element: &Element) {
        let rank = self.tree.rank(element);
        self.tree.remove(rank..rank + 1, drop);
    }
}

impl Object for Indexed {
    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }

    fn memory_usage(&self) -> usize {
        let structures = self.tree.memory_usage() + self.index.memory_usage();
        size_class(size_of::<Self>()) + structures + self.element_bytes
    }

    fn is_slow_to_free(&self) -> bool {
        self.index.len() > QUICK_TO_FREE
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.tree.free_some(budget) && self.index.free_some(budget)
    }
}
