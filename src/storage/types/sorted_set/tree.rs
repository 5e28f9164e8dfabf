//! The order of a large sorted set: a counted B+ tree of chunks that are copied on write.
//!
//! Invariants: all leaves are at one depth, only the root may be under a third full, and a branch
//! knows the size and the last element of each child. Leaves are not linked, since a link would
//! have to be copied along with its target.

use std::ops::Range;

use arrayvec::ArrayVec;
use triomphe::Arc;

use super::ScoredMember;
use crate::storage::heap::size_class;
use crate::storage::table::Item;
use crate::storage::types::chunks::compact_shared;

/// Each capacity fills a size class: 256 and 1280 bytes.
pub(in crate::storage::types) type Leaf = ArrayVec<ScoredMember, 40>;
type Branch = ArrayVec<Child, 31>;

/// About the square root of a leaf's length.
const STRETCH: usize = 6;

/// A full chunk hands items to a neighbour with this much room instead of splitting. That keeps
/// chunks over 80% full under random insertions, and nearly full under ordered ones.
const WORTH_SHARING: usize = 3;

#[derive(Clone)]
enum Chunk {
    Leaf(Arc<Leaf>),
    Branch(Arc<Branch>),
}

#[derive(Clone)]
struct Child {
    /// That of `last`, so that a search reads an element only to break a tie.
    score: f64,
    len: usize,
    last: ScoredMember,
    chunk: Chunk,
}

#[derive(Clone)]
pub(in crate::storage::types) struct Tree {
    root: Chunk,
}

impl Default for Tree {
    fn default() -> Self {
        Self { root: Chunk::Leaf(Arc::default()) }
    }
}

impl Tree {
    /// How many elements are `before`, which must hold for a first stretch of them only.
    #[inline]
    pub(super) fn partition_point(&self, before: impl Fn(f64, &ScoredMember) -> bool) -> usize {
        let (skipped, leaf) = self.descend(&before);
        skipped + search_leaf(leaf, before)
    }

    /// The rank of an element that is in the tree.
    pub(super) fn rank(&self, element: &ScoredMember) -> usize {
        let (skipped, leaf) = self.descend(&precedes(element));
        skipped
            + leaf.iter().position(|it| it.is(element)).expect("the tree has what the index has")
    }

    #[inline]
    fn descend(&self, before: &impl Fn(f64, &ScoredMember) -> bool) -> (usize, &Leaf) {
        let (mut chunk, mut skipped) = (&self.root, 0);
        loop {
            match chunk {
                Chunk::Leaf(leaf) => return (skipped, leaf),
                Chunk::Branch(children) => {
                    let at = search_branch(children, before);
                    skipped += children[..at].iter().map(|child| child.len).sum::<usize>();
                    chunk = &children[at].chunk;
                }
            }
        }
    }

    /// The first that could have `score`. It is not read.
    #[inline]
    pub(in crate::storage::types) fn leaf_of(&self, score: f64) -> &Leaf {
        self.descend(&|other, _| other < score).1
    }

    /// The elements of `ranks` that share a leaf with the one at `rank`.
    pub(super) fn run_around(&self, rank: usize, ranks: &Range<usize>) -> &[ScoredMember] {
        let (mut chunk, mut offset) = (&self.root, rank);
        loop {
            match chunk {
                Chunk::Branch(children) => chunk = &children[step_to(children, &mut offset)].chunk,
                Chunk::Leaf(leaf) => {
                    let first = rank - offset;
                    let end = leaf.len().min(ranks.end - first);
                    return &leaf[ranks.start.saturating_sub(first)..end];
                }
            }
        }
    }

    pub(super) fn insert(&mut self, element: ScoredMember) {
        if self.root.room() == 0 {
            let old = std::mem::replace(&mut self.root, Chunk::Branch(Arc::default()));
            self.root = Chunk::Branch(Arc::new(Branch::from_iter([Child::of(old)])));
        }
        // Full chunks are relieved on the way down, so a parent always has room for a split.
        let mut chunk = &mut self.root;
        loop {
            match chunk {
                Chunk::Leaf(leaf) => {
                    let at = search_leaf(leaf, precedes(&element));
                    return Arc::make_mut(leaf).insert(at, element);
                }
                Chunk::Branch(children) => {
                    let children = Arc::make_mut(children);
                    let mut at = search_branch(children, &precedes(&element));
                    if children[at].chunk.room() == 0 {
                        make_room_in(children, at);
                        at = search_branch(children, &precedes(&element));
                    }
                    let child = &mut children[at];
                    child.len += 1;
                    if precedes(&element)(child.score, &child.last) {
                        (child.score, child.last) = (element.score(), element.clone());
                    }
                    chunk = &mut child.chunk;
                }
            }
        }
    }

    /// Shows `removed` the elements that leave each leaf.
    pub(super) fn remove(
        &mut self,
        mut ranks: Range<usize>,
        mut removed: impl FnMut(&[ScoredMember]),
    ) {
        while !ranks.is_empty() {
            ranks.end -= self.root.remove_run(ranks.start, ranks.len(), &mut removed);
            if let Chunk::Branch(children) = &self.root
                && let [only] = &children[..]
            {
                self.root = only.chunk.clone();
            }
        }
    }

    /// Removes an element that is in the tree.
    pub(super) fn unlink(&mut self, element: &ScoredMember) {
        let rank = self.rank(element);
        self.remove(rank..rank + 1, |_| {});
    }

    /// Moves the misplaced chunks on the way to the element at `rank`. Returns false if one of
    /// them is shared.
    pub(super) fn compact_path(&mut self, mut rank: usize) -> bool {
        let mut chunk = &mut self.root;
        loop {
            match chunk {
                Chunk::Leaf(leaf) => return compact_shared(leaf).is_some(),
                Chunk::Branch(children) => {
                    let Some(children) = compact_shared(children) else { return false };
                    let at = step_to(children, &mut rank);
                    chunk = &mut children[at].chunk;
                }
            }
        }
    }

    /// Without the elements. It reads only branches, about one for every 800 elements.
    pub(super) fn memory_usage(&self) -> usize {
        self.root.memory_usage()
    }

    /// As `Object::free_some`.
    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        self.root.free_some(budget)
    }
}

/// Tells whether an element, whose score is given, comes before `element`.
#[inline]
pub(super) fn precedes(element: &ScoredMember) -> impl Fn(f64, &ScoredMember) -> bool {
    let (member, score) = element.pair();
    move |other_score, other| other_score < score || other_score == score && other.member() < member
}

#[inline]
fn search_leaf(leaf: &Leaf, before: impl Fn(f64, &ScoredMember) -> bool) -> usize {
    prefetch_pivots(leaf);
    let (skipped, stretch) = prefetch_stretch(leaf, &before);
    skipped + stretch.partition_point(|element| before(element.score(), element))
}

/// A search of a leaf would wait for memory at each probe. So it first loads the last element of each
/// stretch, which is its *pivot*, and then all of one stretch.
#[inline]
pub(in crate::storage::types) fn prefetch_pivots(leaf: &Leaf) {
    leaf.as_chunks::<STRETCH>().0.iter().for_each(|[.., pivot]| pivot.prefetch());
}

/// The stretch in which elements stop being `before`, without its pivot, and how many precede it.
#[inline]
pub(in crate::storage::types) fn prefetch_stretch(
    leaf: &Leaf,
    before: impl Fn(f64, &ScoredMember) -> bool,
) -> (usize, &[ScoredMember]) {
    let stretches = leaf.as_chunks::<STRETCH>().0;
    let start = STRETCH * stretches.partition_point(|[.., pivot]| before(pivot.score(), pivot));
    let stretch = &leaf[start..leaf.len().min(start + STRETCH - 1)];
    stretch.iter().for_each(ScoredMember::prefetch);
    (start, stretch)
}

#[inline]
fn search_branch(children: &Branch, before: &impl Fn(f64, &ScoredMember) -> bool) -> usize {
    children[..children.len() - 1].partition_point(|child| before(child.score, &child.last))
}

/// The child that holds `rank`, which becomes the rank within that child.
#[inline]
fn step_to(children: &Branch, rank: &mut usize) -> usize {
    let holds = |child: &Child| rank.checked_sub(child.len).map(|rest| *rank = rest).is_none();
    children.iter().position(holds).expect("a rank is below the length")
}

/// Makes room in a full child.
fn make_room_in(children: &mut Branch, at: usize) {
    let has_room = |at| children.get(at).is_some_and(|it: &Child| it.chunk.room() >= WORTH_SHARING);
    if at > 0 && has_room(at - 1) {
        return even_out(children, at - 1);
    }
    if !has_room(at + 1) {
        let chunk = match children[at].chunk {
            Chunk::Leaf(_) => Chunk::Leaf(Arc::default()),
            Chunk::Branch(_) => Chunk::Branch(Arc::default()),
        };
        let Child { score, ref last, .. } = children[at];
        let sibling = Child { score, len: 0, last: last.clone(), chunk };
        children.insert(at + 1, sibling);
    }
    even_out(children, at);
}

/// Tops up a thin child from a neighbour, or joins the two.
fn refill(children: &mut Branch, at: usize) {
    let left = at.min(children.len() - 2);
    let [items, more] = [left, left + 1].map(|at| children[at].chunk.items());
    // Short of full, so that one insertion does not undo the work.
    if more + WORTH_SHARING > children[left].chunk.room() {
        return even_out(children, left);
    }
    let mut right = children.remove(left + 1);
    children[left].chunk.share_with(&mut right.chunk, items + more);
    children[left].recount();
}

/// Gives the child at `left` and the next one equal shares of their items.
fn even_out(children: &mut Branch, left: usize) {
    let [left, right, ..] = &mut children[left..] else { unreachable!("it has a neighbour") };
    let half = (left.chunk.items() + right.chunk.items()) / 2;
    left.chunk.share_with(&mut right.chunk, half);
    left.recount();
    right.recount();
}

/// Moves items across the boundary until `left` has `left_len` of them.
fn shift<T, const N: usize>(
    left: &mut ArrayVec<T, N>,
    right: &mut ArrayVec<T, N>,
    left_len: usize,
) {
    if let Some(lacking) = left_len.checked_sub(left.len()) {
        left.extend(right.drain(..lacking));
    } else {
        let spare = left.len() - left_len;
        right.extend(left.drain(left_len..));
        right.rotate_right(spare);
    }
}

impl Child {
    fn of(chunk: Chunk) -> Self {
        let last = chunk.last().clone();
        Self { score: last.score(), len: chunk.len(), last, chunk }
    }

    fn recount(&mut self) {
        self.len = self.chunk.len();
        self.renew_last();
    }

    #[inline]
    fn renew_last(&mut self) {
        let last = self.chunk.last();
        if !last.is(&self.last) {
            (self.score, self.last) = (last.score(), last.clone());
        }
    }
}

impl Chunk {
    /// How many elements or children it holds itself.
    #[inline]
    fn items(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.len(),
            Self::Branch(children) => children.len(),
        }
    }

    #[inline]
    fn room(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.remaining_capacity(),
            Self::Branch(children) => children.remaining_capacity(),
        }
    }

    #[inline]
    fn is_thin(&self) -> bool {
        self.items() * 2 < self.room()
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.len(),
            Self::Branch(children) => children.iter().map(|child| child.len).sum(),
        }
    }

    #[inline]
    fn last(&self) -> &ScoredMember {
        let last = match self {
            Self::Leaf(leaf) => leaf.last(),
            Self::Branch(children) => children.last().map(|child| &child.last),
        };
        last.expect("only the root can be empty")
    }

    fn share_with(&mut self, right: &mut Self, items: usize) {
        match (self, right) {
            (Self::Leaf(a), Self::Leaf(b)) => shift(Arc::make_mut(a), Arc::make_mut(b), items),
            (Self::Branch(a), Self::Branch(b)) => shift(Arc::make_mut(a), Arc::make_mut(b), items),
            _ => unreachable!("all leaves are at one depth"),
        }
    }

    /// Removes up to `most` elements from `rank` on, all from one leaf, and says how many.
    fn remove_run(
        &mut self,
        mut rank: usize,
        most: usize,
        removed: &mut impl FnMut(&[ScoredMember]),
    ) -> usize {
        match self {
            Self::Leaf(leaf) => {
                let count = most.min(leaf.len() - rank);
                removed(&leaf[rank..rank + count]);
                Arc::make_mut(leaf).drain(rank..rank + count);
                count
            }
            Self::Branch(children) => {
                let children = Arc::make_mut(children);
                let at = step_to(children, &mut rank);
                let child = &mut children[at];
                let count = child.chunk.remove_run(rank, most, removed);
                child.len -= count;
                if child.chunk.is_thin() {
                    refill(children, at);
                } else if rank == child.len {
                    child.renew_last();
                }
                count
            }
        }
    }

    fn memory_usage(&self) -> usize {
        let counted = |size| size_class(size_of::<usize>() + size);
        match self {
            Self::Leaf(_) => counted(size_of::<Leaf>()),
            Self::Branch(children) => {
                let below = match children.first().map(|child| &child.chunk) {
                    Some(Self::Leaf(_)) => children.len() * counted(size_of::<Leaf>()),
                    _ => children.iter().map(|child| child.chunk.memory_usage()).sum(),
                };
                counted(size_of::<Branch>()) + below
            }
        }
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        let Self::Branch(children) = self else {
            *budget = budget.saturating_sub(self.items());
            return true;
        };
        // What a copy still shares is the copy's to free.
        let Some(children) = Arc::get_mut(children) else { return true };
        while let Some(child) = children.last_mut() {
            if *budget == 0 || !child.chunk.free_some(budget) {
                return false;
            }
            children.pop();
        }
        true
    }
}

#[cfg(test)]
impl Tree {
    /// Checks the invariants, and returns the depth.
    pub(super) fn audit(&self) -> usize {
        fn depth(chunk: &Chunk) -> usize {
            let Chunk::Branch(children) = chunk else { return 1 };
            let depths = children.iter().map(|Child { score, len, last, chunk }| {
                assert!(!chunk.is_thin() && *len == chunk.len());
                assert!(last.is(chunk.last()) && *score == last.score());
                depth(chunk)
            });
            let depths: Vec<_> = depths.collect();
            assert!(depths.len() > 1 && depths.iter().all(|depth| *depth == depths[0]));
            depths[0] + 1
        }
        depth(&self.root)
    }
}
