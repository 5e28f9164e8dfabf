//! A large sorted set: a tree for the order and a hash table for look-ups, over the same elements.

use std::ops::Range;

use super::ScoredMember;
use super::tree::{Tree, precedes};
use crate::base::hash;
use crate::storage::heap::size_class;
use crate::storage::table::{Item, Object, Table, TableUndo, Tie, Undone};
use crate::storage::types::dictionary::QUICK_TO_FREE;

/// Moving an element takes about as long as looking at this many.
const MOVE_COST: usize = 4;
const INDEX_CURSORS: usize = usize::MAX / 2;

#[derive(Clone, Default)]
pub(super) struct Indexed {
    tree: Tree,
    index: Table<ScoredMember>,
    /// The heap that the elements take.
    element_bytes: usize,
    /// The tree needs no notes of its own, since its order follows from the elements.
    undo: TableUndo<ScoredMember>,
}

impl Indexed {
    pub(super) fn expecting(members: usize) -> Self {
        Self { index: Table::expecting(members), ..Self::default() }
    }

    #[inline]
    pub(super) fn tree(&self) -> &Tree {
        &self.tree
    }

    #[inline]
    pub(super) fn index(&self) -> &Table<ScoredMember> {
        &self.index
    }

    #[inline]
    pub(super) fn get(&self, member: &[u8]) -> Option<&ScoredMember> {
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
        let element = ScoredMember::new(member, score);
        if let Some(position) = position {
            let replace = |old: &mut _| std::mem::replace(old, element.clone());
            let old = self.index.update_with(position, &mut self.undo, replace);
            self.tree.unlink(&old);
        } else {
            self.element_bytes += element.memory_usage();
            self.index.insert_with(hash, element.clone(), &mut self.undo);
        }
        self.tree.insert(element);
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let Some(position) = self.index.find(hash::of(member), member) else { return false };
        let element = self.index.remove_with(position, &mut self.undo);
        self.element_bytes -= element.memory_usage();
        self.tree.unlink(&element);
        true
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>) {
        if ranks.len() > self.index.len() / 2 && !self.undo.is_open() {
            return self.remove_most(ranks);
        }
        self.tree.remove(ranks, |run| {
            if run.len() > 1 {
                run.iter().for_each(ScoredMember::prefetch);
                run.iter().for_each(|it| self.index.prefetch_bucket(hash::of(it.member()), b""));
            }
            for element in run {
                let position = self.index.find(hash::of(element.member()), element.member());
                let position = position.expect("the index has what the tree has");
                self.index.remove_with(position, &mut self.undo);
                self.element_bytes -= element.memory_usage();
            }
        });
    }

    /// Passes over the index once, instead of looking each element up.
    fn remove_most(&mut self, ranks: Range<usize>) {
        let [first, last] =
            [ranks.start, ranks.end - 1].map(|at| &self.tree.run_around(at, &(at..at + 1))[0]);
        self.index.remove_where(|it| {
            let score = it.score();
            !precedes(first)(score, it) && (it.is(last) || precedes(last)(score, it))
        });
        self.tree.remove(ranks, |run| {
            self.element_bytes -= run.iter().map(Item::memory_usage).sum::<usize>();
        });
    }

    /// Compacts the leaf that has `rank`, and counts the leaf's elements from that rank on.
    fn compact_leaf(&mut self, rank: usize, budget: &mut usize) -> usize {
        let is_own = self.tree.compact_path(rank);
        let run = self.tree.run_around(rank, &(rank..self.index.len()));
        run.iter().for_each(ScoredMember::prefetch);
        let misplaced = run.iter().filter(|element| is_own && element.is_misplaced());
        let (len, misplaced) = (run.len(), Vec::from_iter(misplaced.cloned()));
        *budget = budget.saturating_sub(len + MOVE_COST * misplaced.len());
        for old in misplaced {
            let (member, score) = old.pair();
            let new = ScoredMember::new(member, score);
            let position = self.index.find(hash::of(member), member);
            self.index.replace(position.expect("the index has what the tree has"), new.clone());
            self.tree.unlink(&old);
            self.tree.insert(new);
        }
        len
    }
}

impl Object for Indexed {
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

    /// The cursor counts ranks, and then from `INDEX_CURSORS` on the segments of the index.
    fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        while *cursor < self.index.len() {
            if *budget == 0 {
                return false;
            }
            *cursor += self.compact_leaf(*cursor, budget);
        }
        let mut segment = cursor.saturating_sub(INDEX_CURSORS);
        let is_done = self.index.compact(&mut segment, budget, |_, _| {});
        *cursor = INDEX_CURSORS + segment;
        is_done
    }

    fn open_checkpoint(&mut self, tie: Tie) -> bool {
        self.index.open_checkpoint(tie, &mut self.undo);
        true
    }

    fn tie(&self) -> Option<&Tie> {
        self.undo.tie()
    }

    fn keep_changes(&mut self) {
        self.index.keep_changes(&mut self.undo);
    }

    fn undo_changes(&mut self) {
        self.index.undo_changes(&mut self.undo, |undone| match undone {
            Undone::TakenOut(element) => {
                self.element_bytes -= element.memory_usage();
                self.tree.unlink(element);
            }
            Undone::PutBack(element) => {
                self.element_bytes += element.memory_usage();
                self.tree.insert(element.clone());
            }
        });
    }
}
