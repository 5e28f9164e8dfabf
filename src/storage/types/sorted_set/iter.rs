//! Walks a stretch of ranks, from either end.

use std::iter::Take;
use std::ops::Range;
use std::{slice, vec};

use super::small::Pairs;
use super::tree::Tree;
use super::{Pair, ScoredMember};
use crate::storage::table::Item;

pub struct Iter<'a> {
    source: Source<'a>,
    len: usize,
}

enum Source<'a> {
    Packed(Take<Pairs<'a>>),
    /// Packed pairs can only be read forwards, so going backwards lists them first.
    Listed(vec::IntoIter<Pair<'a>>),
    Tree(Walk<'a>),
}

struct Walk<'a> {
    tree: &'a Tree,
    front: slice::Iter<'a, ScoredMember>,
    /// The ranks between `front` and `back`.
    unread: Range<usize>,
    back: slice::Iter<'a, ScoredMember>,
}

impl<'a> Iter<'a> {
    pub(super) fn packed(pairs: Pairs<'a>, ranks: Range<usize>) -> Self {
        let len = ranks.len();
        Self { source: Source::Packed(pairs.skipping(ranks.start).take(len)), len }
    }

    pub(super) fn tree(tree: &'a Tree, unread: Range<usize>) -> Self {
        let len = unread.len();
        Self { source: Source::Tree(Walk { tree, front: [].iter(), unread, back: [].iter() }), len }
    }
}

impl<'a> Walk<'a> {
    fn load(&self, rank: usize) -> slice::Iter<'a, ScoredMember> {
        let run = self.tree.run_around(rank, &self.unread);
        run.iter().for_each(ScoredMember::prefetch);
        run.iter()
    }

    #[inline]
    fn next(&mut self) -> Option<&'a ScoredMember> {
        if self.front.len() == 0 && !self.unread.is_empty() {
            self.front = self.load(self.unread.start);
            self.unread.start += self.front.len();
        }
        self.front.next().or_else(|| self.back.next())
    }

    #[inline]
    fn next_back(&mut self) -> Option<&'a ScoredMember> {
        if self.back.len() == 0 && !self.unread.is_empty() {
            self.back = self.load(self.unread.end - 1);
            self.unread.end -= self.back.len();
        }
        self.back.next_back().or_else(|| self.front.next_back())
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Pair<'a>;

    #[inline]
    fn next(&mut self) -> Option<Pair<'a>> {
        self.len = self.len.checked_sub(1)?;
        match &mut self.source {
            Source::Packed(pairs) => pairs.next(),
            Source::Listed(pairs) => pairs.next(),
            Source::Tree(walk) => walk.next().map(ScoredMember::pair),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl DoubleEndedIterator for Iter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        match &mut self.source {
            Source::Packed(pairs) if self.len == 0 => pairs.next(),
            Source::Packed(pairs) => {
                let mut listed = Vec::with_capacity(self.len + 1);
                listed.extend(pairs);
                let last = listed.pop();
                self.source = Source::Listed(listed.into_iter());
                last
            }
            Source::Listed(pairs) => pairs.next_back(),
            Source::Tree(walk) => walk.next_back().map(ScoredMember::pair),
        }
    }
}

impl ExactSizeIterator for Iter<'_> {}
