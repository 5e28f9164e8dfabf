//! A large sorted set's part of a [`Lookahead`](crate::storage::types::Lookahead).

use super::ScoredMember;
use super::indexed::Indexed;
use super::tree::{Leaf, Tree};
use crate::base::cache::{LINE, prefetch};
use crate::storage::table::{Item, Table};

/// How a command changes its member's score.
#[derive(Debug, Clone, Copy)]
pub enum Rescoring {
    None,
    Sets(f64),
    Adds(f64),
}

pub struct Lookahead<'a> {
    pub index: &'a Table<ScoredMember>,
    tree: &'a Tree,
    rescoring: Rescoring,
    element: Option<&'a ScoredMember>,
    /// Where its new score belongs.
    destination: Option<&'a Leaf>,
}

impl<'a> Lookahead<'a> {
    #[inline]
    pub(super) fn new(set: &'a Indexed, rescoring: Rescoring) -> Self {
        Self { index: set.index(), tree: set.tree(), rescoring, element: None, destination: None }
    }

    #[inline]
    pub fn ask_for(&mut self, element: Option<&'a ScoredMember>) {
        self.element = element.inspect(|element| element.prefetch());
    }

    #[inline]
    pub fn ask_for_leaf(&mut self) {
        let leaf = self.tree.leaf_of(match self.rescoring {
            Rescoring::None => return,
            Rescoring::Sets(score) => score,
            Rescoring::Adds(more) => self.element.map_or(0.0, ScoredMember::score) + more,
        });
        let start = std::ptr::from_ref(leaf).cast::<u8>();
        (0..size_of::<Leaf>()).step_by(LINE).for_each(|at| prefetch(start.wrapping_add(at)));
        self.destination = Some(leaf);
    }

    #[inline]
    pub fn ask_for_neighbours(&self) {
        self.destination.inspect(|leaf| leaf.iter().for_each(ScoredMember::prefetch));
    }
}
