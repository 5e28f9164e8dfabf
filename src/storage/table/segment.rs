//! A small cuckoo hash table, which is only ever resized as a whole.
//!
//! An item is in its home bucket, which its salted hash gives, or in one other a little further on,
//! which its tag gives. So a look-up reads two buckets at most, a removal leaves no trace, and an
//! item can move between its buckets without its key being read.

use std::hint;

use super::Item;
use super::bucket::{Bucket, CELLS, Tag};
use super::bucket_array::{BucketArray, MAX_BUCKETS};
use super::salted_hash::{HashRange, Salt, SaltedHash};
use crate::base::cache::Lines;
use crate::base::{Slot, UnixMillis, hash};

/// The bound where there are no deadlines. No time is later.
pub(super) const NEVER: UnixMillis = UnixMillis(i64::MAX);
/// How far an item's other bucket can be from its home.
const REACH: usize = 16;
/// In percent of the cells: the most that a new segment is filled, and when it has to grow.
const BUILT_LOAD: usize = 85;
const FULL_LOAD: usize = 95;

/// Which cell of which bucket of a segment an item is in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct CellIndex {
    bucket: u16,
    cell: u16,
}

impl CellIndex {
    pub(super) const NOWHERE: Self = Self { bucket: u16::MAX, cell: 0 };

    #[inline]
    pub(super) fn new(bucket: usize, cell: usize) -> Self {
        Self { bucket: bucket as u16, cell: cell as u16 }
    }

    /// Only the lowest 24 bits are used.
    #[inline]
    pub(super) fn bits(self) -> u32 {
        u32::from(self.cell) << 16 | u32::from(self.bucket)
    }

    #[inline]
    pub(super) fn from_bits(bits: u32) -> Self {
        Self { bucket: bits as u16, cell: (bits >> 16 & 0xff) as u16 }
    }
}

/// The items with `tag` in either bucket. Which one has a key is a coin toss to the branch
/// predictor, so both are matched and nothing branches on the answer.
#[inline(always)]
fn matches<'a, T>(
    home: (usize, &'a Bucket<T>),
    away: (usize, &'a Bucket<T>),
    tag: Tag,
) -> impl Iterator<Item = (CellIndex, &'a T)> {
    home.1.matching_with(away.1, tag).map(move |(is_home, cell)| {
        let (index, bucket) = hint::select_unpredictable(is_home, home, away);
        (CellIndex::new(index, cell), bucket.item(cell))
    })
}

/// Compares keys of common lengths by their two ends, without a call to `memcmp`.
#[inline(always)]
pub(super) fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            8..16 => ends::<8>(a, b),
            16..=32 => ends::<16>(a, b),
            _ => a == b,
        }
}

fn buckets_for(items: usize) -> usize {
    (items * 100).div_ceil(CELLS * BUILT_LOAD)
}

fn sparse_quarter(items: usize) -> u8 {
    (items * 5 / 8 / 4) as u8
}

/// An item that is between segments.
pub(super) struct HashedItem<T> {
    item: T,
    hash: u64,
}

impl<T: Item> HashedItem<T> {
    pub(super) fn salted(&self, salt: Salt) -> SaltedHash {
        salt.salted::<T>(self.hash, || Slot::of(self.item.key()))
    }
}

#[repr(align(64))]
pub struct Segment<T> {
    buckets: BucketArray<T>,
    /// No item here has an earlier deadline.
    pub(super) earliest: UnixMillis,
    pub(super) range: HashRange,
    len: u16,
    /// A quarter of the length at which a rebuild is worth its cost. It follows from the length
    /// at the last rebuild and not from the load, since items that bunch up need spare buckets.
    sparse_quarter: u8,
}

impl<T: Item + Clone> Clone for Segment<T> {
    fn clone(&self) -> Self {
        Self { buckets: self.buckets.clone(), ..*self }
    }
}

impl<T: Item> Segment<T> {
    /// A segment without buckets, to be [rebuilt](Self::rebuild) before use.
    pub(super) fn new() -> Self {
        const { assert!(size_of::<Self>() == 64, "a look-up reads one line of a segment") };
        let buckets = BucketArray::new();
        Self { buckets, earliest: NEVER, range: HashRange::WHOLE, len: 0, sparse_quarter: 0 }
    }

    /// The most items that a new segment is made for.
    pub(super) const MOST_EXPECTED: usize = MAX_BUCKETS * CELLS * BUILT_LOAD / 100;

    /// An empty segment, as [`Self::rebuild`] would size it for that many items.
    pub(super) fn expecting(range: HashRange, items: usize) -> Self {
        let mut segment = Self::new();
        segment.buckets.resize(BucketArray::<T>::fitting_len(buckets_for(items).max(1)));
        (segment.range, segment.sparse_quarter) = (range, sparse_quarter(items));
        segment
    }

    /// Makes an empty segment the smallest, of at least `min_buckets`, that holds all of `items`.
    /// If none does, it returns false and `items` keeps them.
    pub(super) fn rebuild(
        &mut self,
        range: HashRange,
        salt: Salt,
        items: &mut Vec<HashedItem<T>>,
        min_buckets: usize,
    ) -> bool {
        let mut buckets = buckets_for(items.len()).max(min_buckets);
        self.range = range;
        loop {
            buckets = BucketArray::<T>::fitting_len(buckets);
            if buckets > MAX_BUCKETS {
                return false;
            }
            self.buckets.resize(buckets);
            if self.fill(salt, items) {
                self.sparse_quarter = sparse_quarter(self.len());
                return true;
            }
            self.drain_into(items);
            buckets += 1;
        }
    }

    fn fill(&mut self, salt: Salt, items: &mut Vec<HashedItem<T>>) -> bool {
        while let Some(hashed) = items.pop() {
            let (salted, HashedItem { item, hash }) = (hashed.salted(salt), hashed);
            if let Err(item) = self.insert(salted, Tag::of(hash), item) {
                items.push(HashedItem { item, hash });
                return false;
            }
        }
        true
    }

    /// Empties the segment, and hashes each key again.
    pub(super) fn drain_into(&mut self, items: &mut Vec<HashedItem<T>>) {
        items.reserve(self.len());
        for index in 0..self.buckets.len() {
            self.buckets.prefetch_ahead_of(index);
            let bucket = &mut self.buckets[index];
            for cell in bucket.occupied() {
                let item = bucket.take(cell);
                items.push(HashedItem { hash: hash::of(item.key()), item });
            }
        }
        (self.len, self.earliest) = (0, NEVER);
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub(super) fn buckets(&self) -> &BucketArray<T> {
        &self.buckets
    }

    /// Whether so many items have left that the segment should be built anew.
    #[inline]
    pub(super) fn is_sparse(&self) -> bool {
        self.len() <= usize::from(self.sparse_quarter) * 4
    }

    #[inline]
    pub(super) fn item(&self, at: CellIndex) -> &T {
        self.buckets[usize::from(at.bucket)].item(at.cell.into())
    }

    #[inline]
    pub(super) fn item_mut(&mut self, at: CellIndex) -> &mut T {
        self.buckets[usize::from(at.bucket)].item_mut(at.cell.into())
    }

    #[inline]
    pub(super) fn find(&self, salted: SaltedHash, tag: Tag, key: &[u8]) -> Option<CellIndex> {
        self.candidates(salted, tag).find(|(_, item)| same(item.key(), key)).map(|(at, _)| at)
    }

    #[inline]
    pub(super) fn get(&self, at: CellIndex) -> Option<&T> {
        self.buckets.get(at.bucket.into())?.get(at.cell.into())
    }

    /// The indexes of an item's two buckets, and their lines.
    #[inline(always)]
    pub(super) fn probe(&self, salted: SaltedHash, tag: Tag) -> ([u16; 2], Lines) {
        let home = self.home(salted);
        let away = self.other_bucket(home, tag);
        ([home as u16, away as u16], Lines::new(&self.buckets[home], &self.buckets[away]))
    }

    /// The first item with `tag` in two probed buckets. It starts loading any others.
    #[inline(always)]
    pub(super) fn guess(&self, [home, away]: [u16; 2], tag: Tag) -> Option<(CellIndex, &T)> {
        let bucket = |index: u16| Some((usize::from(index), self.buckets.get(index.into())?));
        let mut candidates = matches(bucket(home)?, bucket(away)?, tag);
        let first = candidates.next()?;
        candidates.for_each(|(_, item)| item.prefetch());
        Some(first)
    }

    #[inline]
    fn candidates(&self, salted: SaltedHash, tag: Tag) -> impl Iterator<Item = (CellIndex, &T)> {
        let home = self.home(salted);
        let [home, away] = [home, self.other_bucket(home, tag)].map(|at| (at, &self.buckets[at]));
        matches(home, away, tag)
    }

    /// Gives the item back if the segment has to grow first.
    #[inline]
    pub(super) fn insert(&mut self, salted: SaltedHash, tag: Tag, item: T) -> Result<CellIndex, T> {
        self.insert_moving(salted, tag, item, &mut |_, _| {})
    }

    /// As [`insert`](Self::insert). `moved` is told from where to where each other item goes.
    #[inline]
    pub(super) fn insert_moving(
        &mut self,
        salted: SaltedHash,
        tag: Tag,
        item: T,
        moved: &mut impl FnMut(CellIndex, CellIndex),
    ) -> Result<CellIndex, T> {
        let home = self.home(salted);
        let (index, cell, tag) = match self.buckets[home].free_cell() {
            Some(cell) => (home, cell, tag),
            None => match self.make_room(home, tag, moved) {
                Some(room) => room,
                None => return Err(item),
            },
        };
        self.put(index, cell, tag, item);
        Ok(CellIndex::new(index, cell))
    }

    /// Puts an item into the free cell that it was removed from.
    pub(super) fn put_back(&mut self, at: CellIndex, salted: SaltedHash, tag: Tag, item: T) {
        let tag = if usize::from(at.bucket) == self.home(salted) { tag } else { tag.moved() };
        self.put(at.bucket.into(), at.cell.into(), tag, item);
    }

    #[inline(always)]
    fn put(&mut self, index: usize, cell: usize, tag: Tag, item: T) {
        self.note_deadline(item.deadline());
        self.buckets[index].put(cell, tag, item);
        self.len += 1;
    }

    /// A bucket, a free cell and the tag to put there, for an item whose home is full.
    fn make_room(
        &mut self,
        home: usize,
        tag: Tag,
        moved: &mut impl FnMut(CellIndex, CellIndex),
    ) -> Option<(usize, usize, Tag)> {
        let away = self.other_bucket(home, tag);
        if let Some(cell) = self.buckets[away].free_cell() {
            return Some((away, cell, tag.moved()));
        }
        if self.len() * 100 >= self.buckets.len() * CELLS * FULL_LOAD {
            return None;
        }
        let choices = [1, 2].map(|moves| [(home, tag, moves), (away, tag.moved(), moves)]);
        let mut choices = choices.into_iter().flatten();
        choices
            .find_map(|(index, tag, moves)| Some((index, self.vacate(index, moves, moved)?, tag)))
    }

    /// Frees a cell of a bucket by a chain of at most `moves` items that go to their other bucket.
    fn vacate(
        &mut self,
        index: usize,
        moves: u8,
        moved: &mut impl FnMut(CellIndex, CellIndex),
    ) -> Option<usize> {
        let free = self.buckets[index].free_cell();
        if free.is_some() || moves == 0 {
            return free;
        }
        (0..CELLS).find(|&cell| {
            let target = self.other_bucket(index, self.buckets[index].tag(cell));
            let Some(free) = self.vacate(target, moves - 1, moved) else { return false };
            let (from, to) = (CellIndex::new(index, cell), CellIndex::new(target, free));
            self.shift(from, to);
            moved(from, to);
            true
        })
    }

    /// Moves an item to a free cell of its other bucket.
    #[inline]
    pub(super) fn shift(&mut self, from: CellIndex, to: CellIndex) {
        let bucket = &mut self.buckets[usize::from(from.bucket)];
        let (tag, item) = (bucket.tag(from.cell.into()), bucket.take(from.cell.into()));
        self.buckets[usize::from(to.bucket)].put(to.cell.into(), tag.moved(), item);
    }

    #[inline]
    pub(super) fn remove(&mut self, at: CellIndex) -> T {
        self.len -= 1;
        self.buckets[usize::from(at.bucket)].take(at.cell.into())
    }

    /// Records that an item now has `deadline`.
    #[inline]
    pub(super) fn note_deadline(&mut self, deadline: Option<UnixMillis>) {
        self.earliest = self.earliest.min(deadline.unwrap_or(NEVER));
    }

    /// Hands over the items whose deadline is before `now`, and makes `earliest` exact. Returns
    /// how many items it had to read.
    pub(super) fn remove_expired(
        &mut self,
        now: UnixMillis,
        mut take: impl FnMut(CellIndex, T),
    ) -> usize {
        const AHEAD: usize = 4;
        let mut read = 0;
        self.earliest = NEVER;
        for ahead in 0..self.buckets.len() + AHEAD {
            if let Some(bucket) = self.buckets.get(ahead) {
                bucket.with_deadline().for_each(|cell| bucket.item(cell).prefetch());
            }
            let Some(index) = ahead.checked_sub(AHEAD) else { continue };
            for cell in self.buckets[index].with_deadline() {
                let at = CellIndex::new(index, cell);
                match self.item(at).deadline().unwrap_or(NEVER) {
                    deadline if deadline < now => take(at, self.remove(at)),
                    deadline => self.earliest = self.earliest.min(deadline),
                }
                read += 1;
            }
        }
        read
    }

    /// Visits the items whose home is that of `salted`, and returns where the next home starts.
    pub(super) fn scan(&self, salted: SaltedHash, mut visit: impl FnMut(CellIndex)) -> SaltedHash {
        let (home, count) = (self.home(salted), self.buckets.len());
        self.buckets[home].at_home().for_each(|cell| visit(CellIndex::new(home, cell)));
        for index in (home + 1..count).chain(0..home).take(REACH) {
            let bucket = &self.buckets[index];
            for cell in bucket.away() {
                if self.other_bucket(index, bucket.tag(cell)) == home {
                    visit(CellIndex::new(index, cell));
                }
            }
        }
        self.range.start_of_part(home + 1, count)
    }

    /// Drops items for as long as `budget` lasts, and returns true once there are none.
    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        for index in 0..self.buckets.len() {
            self.buckets.prefetch_ahead_of(index);
            for cell in self.buckets[index].occupied() {
                let at = CellIndex::new(index, cell);
                if *budget == 0 || !self.item_mut(at).free_some(budget) {
                    return false;
                }
                *budget = budget.saturating_sub(1);
                self.remove(at);
            }
        }
        true
    }

    /// Moves its buckets if they are misplaced, and calls `compact` on each item.
    pub(super) fn compact(&mut self, mut compact: impl FnMut(&mut T)) {
        self.buckets.compact();
        for index in 0..self.buckets.len() {
            self.buckets.prefetch_ahead_of(index);
            let bucket = &mut self.buckets[index];
            bucket.occupied().for_each(|cell| compact(bucket.item_mut(cell)));
        }
    }

    #[inline]
    fn home(&self, salted: SaltedHash) -> usize {
        self.range.part_of(salted, self.buckets.len())
    }

    /// The other bucket of an item that has `tag` in bucket `index`.
    #[inline]
    fn other_bucket(&self, index: usize, tag: Tag) -> usize {
        let count = self.buckets.len();
        let distance = 1 + tag.scaled(REACH.min(count - 1));
        let other = if tag.is_away() { index + count - distance } else { index + distance };
        hint::select_unpredictable(other >= count, other.wrapping_sub(count), other)
    }
}
