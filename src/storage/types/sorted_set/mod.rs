//! Sorted sets: distinct members, ordered by score and then by their bytes. No score is NaN.
//!
//! A stretch of the order is named by its ranks, which both encodings can find, walk and remove.

pub(super) mod codec;
mod indexed;
mod iter;
mod scored_member;
mod small;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::{Deref, Range};

use fastrand::Rng;
use indexed::Indexed;
pub use iter::Iter;
use ref_cast::RefCast;
pub use scored_member::ScoredMember;
use small::Pairs;
pub(super) use tree::{Leaf, Tree, prefetch_pivots, prefetch_stretch};

use super::{PackedLimits, Value, counted, packed};
use crate::storage::table::{Entry, Kind, Table};

/// A member and its score.
pub type Pair<'a> = (&'a [u8], f64);

/// Puts pairs in the order of a sorted set.
pub fn sort(pairs: &mut [(impl Deref<Target = [u8]>, f64)]) {
    // Adding zero makes -0 and 0 a tie.
    pairs.sort_unstable_by(|a, b| (a.1 + 0.0).total_cmp(&(b.1 + 0.0)).then_with(|| a.0.cmp(&b.0)));
}

/// How a command changes its member's score.
#[derive(Debug, Clone, Copy)]
pub enum Rescoring {
    None,
    Sets(f64),
    Adds(f64),
}

/// A place in the order, between two neighbours.
#[derive(Debug, Clone, Copy)]
pub enum Boundary<'a> {
    Start,
    End,
    BeforeScore(f64),
    AfterScore(f64),
    /// Boundaries by member are meaningful only where all scores are equal.
    BeforeMember(&'a [u8]),
    AfterMember(&'a [u8]),
}

impl Boundary<'_> {
    /// `member` is called only if it is needed, since it may have to wait for memory.
    #[inline]
    fn follows<'m>(self, score: f64, member: impl FnOnce() -> &'m [u8]) -> bool {
        match self {
            Self::Start => false,
            Self::End => true,
            Self::BeforeScore(bound) => score < bound,
            Self::AfterScore(bound) => score <= bound,
            Self::BeforeMember(bound) => member() < bound,
            Self::AfterMember(bound) => member() <= bound,
        }
    }
}

#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct SortedSet(Entry);

impl Value for SortedSet {
    const KIND: Kind = Kind::SortedSet;

    fn empty(key: &[u8]) -> Entry {
        Entry::inline(key, Self::KIND, &counted::EMPTY)
    }
}

impl SortedSet {
    /// A sorted set of `pairs`, which are distinct and in ascending order.
    pub fn entry<'a>(
        key: &[u8],
        pairs: impl ExactSizeIterator<Item = Pair<'a>>,
        limits: PackedLimits,
    ) -> Entry {
        let mut set = Self(Self::empty(key));
        if pairs.len() > limits.entries {
            set.0.set_object(Box::new(Indexed::expecting(pairs.len())));
        }
        for (member, score) in pairs {
            if set.0.is_inline() && set.can_pack(member, limits) {
                small::push(&mut set.0, (member, score));
            } else {
                set.make_indexed().update(member, |_| Some(score));
            }
        }
        set.0
    }

    /// As [`entry`](Self::entry), but `None` if a member is there twice.
    fn checked_entry<'a>(
        key: &[u8],
        pairs: impl ExactSizeIterator<Item = Pair<'a>> + Clone,
        limits: PackedLimits,
    ) -> Option<Entry> {
        let (len, members) = (pairs.len(), pairs.clone().map(|(member, _)| member));
        let is_small = len <= limits.entries
            && members.clone().all(|member| member.len() <= limits.string_len)
            && packed::are_distinct(members);
        is_small.then(|| small::entry(key, pairs.clone())).flatten().or_else(|| {
            // A large set takes a member only once, and so comes out too short.
            let entry = Self::entry(key, pairs, PackedLimits { entries: 0, ..limits });
            (Self::view(&entry).len() == len).then_some(entry)
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.index().map_or_else(|| counted::len(&self.0), Table::len)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match self.indexed() {
            Some(set) => set.get(member).map(ScoredMember::score),
            None => small::find(&self.0, member).map(|found| found.score),
        }
    }

    /// How many members come before this one, and its score.
    #[inline]
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match self.indexed() {
            Some(set) => set.get(member).map(|element| (set.tree().rank(element), element.score())),
            None => small::find(&self.0, member).map(|found| (found.rank, found.score)),
        }
    }

    /// The ranks from one boundary to another, or none if the two are the wrong way round.
    pub fn ranks_between(&self, from: Boundary, to: Boundary) -> Range<usize> {
        let [start, end] = [from, to].map(|boundary| match self.indexed() {
            Some(set) => {
                set.tree().partition_point(|score, it| boundary.follows(score, || it.member()))
            }
            None => {
                Pairs::of(&self.0).take_while(|&(it, score)| boundary.follows(score, || it)).count()
            }
        });
        start..end.max(start)
    }

    /// Every pair, in ascending order.
    pub fn iter(&self) -> Iter<'_> {
        self.range(0..self.len())
    }

    /// The pairs at `ranks`, all of which must exist.
    pub fn range(&self, ranks: Range<usize>) -> Iter<'_> {
        match self.indexed() {
            Some(set) => Iter::tree(set.tree(), ranks),
            None => Iter::packed(Pairs::of(&self.0), ranks),
        }
    }

    /// Any pair, each with the same chance.
    pub fn random(&self, rng: &mut Rng) -> Option<Pair<'_>> {
        match self.index() {
            Some(index) => Some(index.at(index.random(rng)?).pair()),
            None => Pairs::of(&self.0).skipping(rng.usize(..self.len().max(1))).next(),
        }
    }

    /// The hash table of a large set, to scan or to draw from.
    #[inline]
    pub fn index(&self) -> Option<&Table<ScoredMember>> {
        self.indexed().map(Indexed::index)
    }

    /// The two parts of a large set.
    #[inline]
    pub(super) fn index_and_tree(&self) -> Option<(&Table<ScoredMember>, &Tree)> {
        self.indexed().map(|set| (set.index(), set.tree()))
    }

    /// Leaves the packed encoding at once if `additions` alone would outgrow it.
    #[inline]
    pub fn prepare(&mut self, additions: usize, limits: PackedLimits) {
        if additions > limits.entries {
            self.make_indexed();
        }
    }

    /// Shows `decide` the member's score, if it has one, and stores any score that it returns.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        limits: PackedLimits,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        if let Some(set) = self.indexed_mut() {
            return set.update(member, decide);
        }
        let found = small::find(&self.0, member);
        let old = found.as_ref().map(|found| found.score);
        let Some(score) = decide(old).filter(|&new| Some(new) != old) else { return };
        let stays_packed = match found {
            Some(found) => {
                small::remove(&mut self.0, found);
                small::has_room(&self.0, member)
            }
            None => self.can_pack(member, limits),
        };
        if stays_packed {
            small::insert(&mut self.0, member, score);
        } else {
            self.make_indexed().update(member, |_| Some(score));
        }
    }

    /// Whether the member was there.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self.indexed_mut() {
            Some(set) => set.remove(member),
            None => small::find(&self.0, member).map(|it| small::remove(&mut self.0, it)).is_some(),
        }
    }

    /// Removes the pairs at `ranks`, all of which must exist.
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        match self.indexed_mut() {
            Some(set) => set.remove_ranks(ranks),
            None => small::remove_ranks(&mut self.0, ranks),
        }
    }

    fn encoding(&self) -> &'static str {
        if self.0.is_inline() { "listpack" } else { "skiplist" }
    }

    fn can_pack(&self, member: &[u8], limits: PackedLimits) -> bool {
        let is_within = self.len() < limits.entries && member.len() <= limits.string_len;
        is_within && small::has_room(&self.0, member)
    }

    fn make_indexed(&mut self) -> &mut Indexed {
        if self.0.is_inline() {
            let mut set = Box::<Indexed>::default();
            Pairs::of(&self.0).for_each(|(member, score)| set.update(member, |_| Some(score)));
            self.0.set_object(set);
        }
        self.indexed_mut().expect("a sorted set that is not inline is indexed")
    }

    #[inline]
    fn indexed(&self) -> Option<&Indexed> {
        self.0.as_object()
    }

    #[inline]
    fn indexed_mut(&mut self) -> Option<&mut Indexed> {
        self.0.as_object_mut()
    }
}
