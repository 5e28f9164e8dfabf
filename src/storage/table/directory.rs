//! Which segment owns each salted hash: extendible hashing, with segments that split and merge.

use super::Item;
use super::bucket::{Bucket, CELLS};
use super::bucket_array::MAX_BUCKETS;
use super::holder::Holder;
use super::salted_hash::{HashRange, Salt, SaltedHash};
use super::segment::{HashedItem, Segment};
use crate::storage::heap::size_class;

/// Siblings with no more items than this become one segment, with room to spare before it splits.
const MERGE_LIMIT: usize = MAX_BUCKETS * CELLS * 2 / 3;

/// Invariant: unless there are no segments, their ranges cover every salted hash exactly once.
#[derive(Clone)]
pub(super) struct Directory<T: Item> {
    /// The index of the segment for each prefix of `depth` bits.
    pub(super) owners: Vec<u32>,
    depth: u8,
    /// How many segments have the full `depth`. At none, `owners` can halve.
    deepest: u32,
    /// In no order, and without gaps, so that one can be drawn at random.
    pub(super) segments: Vec<T::Holder>,
    pub(super) salt: Salt,
    buckets: usize,
}

impl<T: Item> Default for Directory<T> {
    fn default() -> Self {
        let salt = Salt::default();
        Self { owners: Vec::new(), depth: 0, deepest: 0, segments: Vec::new(), salt, buckets: 0 }
    }
}

impl<T: Item> Directory<T> {
    /// The fewest segments that it may have, with one bucket each.
    pub(super) fn smallest(salt: Salt) -> Self {
        let mut directory = Self { owners: vec![0], salt, ..Self::default() };
        directory.segments.reserve_exact(1 << salt.floor());
        for prefix in 0..1 << salt.floor() {
            let range = HashRange { prefix, depth: salt.floor() };
            directory.cover(Segment::new(), range, Vec::new(), 1);
        }
        directory
    }

    /// Segments that together have room for so many items. `salt` has no bands.
    pub(super) fn expecting(salt: Salt, items: usize) -> Self {
        let depth = items.div_ceil(Segment::<T>::MOST_EXPECTED).next_power_of_two().ilog2() as u8;
        let mut directory = Self { owners: vec![0], salt, ..Self::default() };
        directory.segments.reserve_exact(1 << depth);
        for prefix in 0..1 << depth {
            let segment = Segment::expecting(HashRange { prefix, depth }, items >> depth);
            directory.install(T::Holder::hold(segment));
        }
        directory
    }

    /// The index of the segment that owns `salted`, unless there are no segments.
    #[inline]
    pub(super) fn owner(&self, salted: SaltedHash) -> Option<usize> {
        self.owners.get(salted.prefix(self.depth) as usize).map(|&index| index as usize)
    }

    /// Bytes of heap, without those of the items.
    pub(super) fn memory_usage(&self) -> usize {
        self.buckets * size_of::<Bucket<T>>()
            + size_class(self.owners.capacity() * size_of::<u32>())
            + size_class(self.segments.capacity() * size_of::<Segment<T>>())
    }

    /// Replaces a segment with a larger one, or with two.
    #[cold]
    pub(super) fn grow(&mut self, index: usize) {
        let mut items = Vec::new();
        let old = self.take_out(index, &mut items);
        let (range, buckets) = (old.range, old.buckets().len());
        self.cover(old, range, items, buckets + 1);
    }

    /// Takes back the [`grow`](Self::grow) of `old`, which was at `index` among `count` segments.
    pub(super) fn ungrow(&mut self, index: usize, count: usize, old: T::Holder) {
        for part in self.segments.drain(count - 1..) {
            self.deepest -= u32::from(part.range.depth == self.depth);
            self.buckets -= part.buckets().len();
        }
        self.install(old);
        self.segments.swap(index, count - 1);
        [index, count - 1].into_iter().for_each(|at| self.assign(self.segments[at].range, at));
        while self.deepest == 0 {
            self.halve();
        }
    }

    /// Replaces a segment with a smaller one, which takes in its siblings if they are small too.
    #[cold]
    pub(super) fn shrink(&mut self, index: usize) {
        let mut items = Vec::new();
        let old = self.take_out(index, &mut items);
        let mut range = old.range;
        while range.depth > self.salt.floor()
            && let Some((parent, sibling)) = range.parent_and_sibling()
            && let Some(index) = self.owner(sibling.start())
            && self.segments[index].range == sibling
            && self.segments[index].len() + items.len() <= MERGE_LIMIT
        {
            self.take_out(index, &mut items);
            range = parent;
        }
        self.cover(old, range, items, 1);
        while self.deepest == 0 {
            self.halve();
        }
        if self.segments.len() * 4 <= self.segments.capacity() {
            self.segments.shrink_to(self.segments.len() * 2);
        }
    }

    /// Takes a segment out and moves its items to `items`. Its range is left without an owner.
    fn take_out(&mut self, index: usize, items: &mut Vec<HashedItem<T>>) -> Segment<T> {
        let mut segment = self.segments.swap_remove(index).release();
        if let Some(moved) = self.segments.get(index) {
            self.assign(moved.range, index);
        }
        self.deepest -= u32::from(segment.range.depth == self.depth);
        self.buckets -= segment.buckets().len();
        segment.drain_into(items);
        segment
    }

    /// Covers `range`, which has no owner, with as few segments as will hold `items`.
    /// The first of them reuses the memory of `empty`.
    fn cover(
        &mut self,
        mut empty: Segment<T>,
        range: HashRange,
        mut items: Vec<HashedItem<T>>,
        min_buckets: usize,
    ) {
        if empty.rebuild(range, self.salt, &mut items, min_buckets) {
            return self.install(T::Holder::hold(empty));
        }
        let [low, high] = range.halves();
        let mut high_items = Vec::with_capacity(items.len());
        high_items.extend(items.extract_if(.., |item| high.contains(item.salted(self.salt))));
        self.cover(empty, low, items, 1);
        self.cover(Segment::new(), high, high_items, 1);
    }

    fn install(&mut self, segment: T::Holder) {
        while self.depth < segment.range.depth {
            self.owners = self.owners.iter().flat_map(|&owner| [owner; 2]).collect();
            self.depth += 1;
            self.deepest = 0;
        }
        self.deepest += u32::from(segment.range.depth == self.depth);
        self.buckets += segment.buckets().len();
        self.assign(segment.range, self.segments.len());
        self.segments.push(segment);
    }

    fn halve(&mut self) {
        self.owners = self.owners.iter().step_by(2).copied().collect();
        self.depth -= 1;
        self.deepest = self.segments.iter().filter(|s| s.range.depth == self.depth).count() as u32;
    }

    fn assign(&mut self, range: HashRange, index: usize) {
        let width = 1 << (self.depth - range.depth);
        self.owners[range.prefix as usize * width..][..width].fill(index as u32);
    }
}
