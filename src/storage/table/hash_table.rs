//! The hash table behind the keyspace and every large collection.

use std::mem;
use std::num::NonZeroU64;

use fastrand::Rng;

use super::Item;
use super::bucket::{CELLS, Tag};
use super::bucket_array::MAX_BUCKETS;
use super::directory::Directory;
use super::expiry::Deadlines;
use super::holder::Holder;
use super::salted_hash::{Salt, SaltedHash};
use super::segment::{CellIndex, Segment, same};
use super::slots::SlotCounts;
use crate::base::Slot;
use crate::base::cache::{Lines, prefetch};

/// Where an item is. It is valid until the next insertion or removal.
///
/// It is one word that is never zero, so that an optional one travels in a register too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position(NonZeroU64);

impl Position {
    const MARK: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

    /// A guess that is never right.
    #[inline]
    pub fn nowhere() -> Self {
        Self::new(0, CellIndex::NOWHERE)
    }

    #[inline]
    pub(super) fn new(segment: usize, at: CellIndex) -> Self {
        Self(Self::MARK | u64::from(at.bits()) << 32 | u64::from(segment as u32))
    }

    #[inline]
    pub(super) fn segment(self) -> usize {
        self.0.get() as u32 as usize
    }

    #[inline]
    pub(super) fn cell(self) -> CellIndex {
        CellIndex::from_bits((self.0.get() >> 32) as u32)
    }
}

impl Default for Position {
    #[inline]
    fn default() -> Self {
        Self::new(0, CellIndex::default())
    }
}

/// The two buckets that had room for a hash at some time. Only a hint once the table has changed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Probe {
    segment: u32,
    buckets: [u16; 2],
}

/// A set of items with distinct keys. No operation resizes more than 1,440 of them.
///
/// Every `hash` argument must be `base::hash::of` the key.
pub struct Table<T: Item> {
    pub(super) directory: Directory<T>,
    pub(super) deadlines: Deadlines,
    pub(super) len: usize,
    /// Only if it is grouped by slot.
    pub(super) per_slot: Option<Box<SlotCounts>>,
}

impl<T: Item<Holder: Clone> + Clone> Clone for Table<T> {
    /// Shares the segments, at the cost of one reference count each.
    fn clone(&self) -> Self {
        let (directory, deadlines) = (self.directory.clone(), self.deadlines.clone());
        Self { directory, deadlines, len: self.len, per_slot: self.per_slot.clone() }
    }
}

impl<T: Item> Default for Table<T> {
    /// Allocates nothing.
    fn default() -> Self {
        Self {
            directory: Directory::default(),
            deadlines: Deadlines::default(),
            len: 0,
            per_slot: None,
        }
    }
}

impl<T: Item> Table<T> {
    /// For a caller that is about to insert so many items, which then need not be moved as it grows.
    pub fn expecting(items: usize) -> Self {
        /// The count may be a damaged file's.
        const MOST: usize = 1 << 22;
        let salt = Salt::fresh(items as u64, false);
        Self { directory: Directory::expecting(salt, items.min(MOST)), ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Starts loading what [`Self::probe`] reads, for a caller that can look that far ahead.
    #[inline(always)]
    pub fn prefetch_segment(&self, hash: u64, slot: impl FnOnce() -> Slot) {
        if let Some((index, _)) = self.locate(hash, slot) {
            prefetch(self.directory.segments.as_ptr().wrapping_add(index));
        }
    }

    /// The first stage of a batched look-up: the buckets for `hash`, to be prefetched. The slot
    /// matters only if the table is grouped by slot.
    #[inline(always)]
    pub fn probe(&self, hash: u64, slot: impl FnOnce() -> Slot) -> (Probe, Lines) {
        let Some((index, salted)) = self.locate(hash, slot) else { return Default::default() };
        let (buckets, lines) = self.directory.segments[index].probe(salted, Tag::of(hash));
        (Probe { segment: index as u32, buckets }, lines)
    }

    /// The second stage: the item that most likely has `hash`, to be prefetched, and where it is.
    #[inline(always)]
    pub fn guess(&self, probe: Probe, hash: u64) -> (Position, Option<&T>) {
        let Some(segment) = self.directory.segments.get(probe.segment as usize) else {
            return Default::default();
        };
        let (at, item) = segment.guess(probe.buckets, Tag::of(hash)).unzip();
        (Position::new(probe.segment as usize, at.unwrap_or(CellIndex::NOWHERE)), item)
    }

    /// Whether `key` is at a position, which may be out of date or from another table.
    #[inline(always)]
    pub fn is_at(&self, guess: Position, key: &[u8]) -> bool {
        let segment = self.directory.segments.get(guess.segment());
        segment
            .and_then(|segment| segment.get(guess.cell()))
            .is_some_and(|item| same(item.key(), key))
    }

    /// The first stage, for a caller that keeps nothing between the stages and then calls `find`.
    #[inline]
    pub fn prefetch_bucket(&self, hash: u64, key: &[u8]) {
        self.probe(hash, || Slot::of(key)).1.prefetch();
    }

    /// The second stage, for such a caller.
    #[inline]
    pub fn prefetch_entry(&self, hash: u64, key: &[u8]) {
        self.guess(self.probe(hash, || Slot::of(key)).0, hash).1.inspect(|item| item.prefetch());
    }

    #[inline]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<Position> {
        let (index, salted) = self.locate(hash, || slot_of(key))?;
        let at = self.directory.segments[index].find(salted, Tag::of(hash), key)?;
        Some(Position::new(index, at))
    }

    #[inline]
    pub fn at(&self, position: Position) -> &T {
        self.directory.segments[position.segment()].item(position.cell())
    }

    /// What is at a position that may be out of date.
    pub fn get(&self, position: Position) -> Option<&T> {
        self.directory.segments.get(position.segment())?.get(position.cell())
    }

    /// The caller must leave the item's key and deadline as they are.
    #[inline(always)]
    pub fn at_mut(&mut self, position: Position) -> &mut T {
        self.segment_mut(position).item_mut(position.cell())
    }

    /// Adds an item whose key is not in the table.
    #[inline]
    pub fn insert(&mut self, hash: u64, mut item: T) -> Position {
        debug_assert!(self.find(hash, item.key()).is_none(), "keys are distinct");
        self.len += 1;
        self.deadlines.add(item.deadline());
        let slot = self.per_slot.as_mut().filter(|_| T::HAS_SLOT).map(|it| it.add(item.key()));
        loop {
            let Some((index, salted)) = self.locate(hash, || slot.unwrap_or_default()) else {
                self.directory = Directory::smallest(Salt::fresh(hash, slot.is_some()));
                continue;
            };
            match self.directory.segments[index].insert(salted, Tag::of(hash), item) {
                Ok(at) => return Position::new(index, at),
                Err(refused) => item = refused,
            }
            self.directory.grow(index);
        }
    }

    /// Replaces the item that has the key of `item`. Positions stay valid.
    #[inline]
    pub fn replace(&mut self, position: Position, item: T) -> T {
        debug_assert!(self.at(position).key() == item.key(), "a replacement has the same key");
        self.update(position, |old| mem::replace(old, item))
    }

    /// Lets `change` alter an item, its deadline included, but not its key. Positions stay valid.
    #[inline]
    pub fn update<R>(&mut self, position: Position, change: impl FnOnce(&mut T) -> R) -> R {
        let item = self.at_mut(position);
        let before = item.deadline();
        let result = change(item);
        let after = item.deadline();
        if before != after {
            self.deadlines.remove(before);
            self.deadlines.add(after);
            self.segment_mut(position).note_deadline(after);
        }
        result
    }

    #[inline]
    pub fn remove(&mut self, position: Position) -> T {
        let item = self.segment_mut(position).remove(position.cell());
        self.len -= 1;
        self.deadlines.remove(item.deadline());
        self.per_slot.iter_mut().filter(|_| T::HAS_SLOT).for_each(|it| it.remove(item.key()));
        self.shrink_if_sparse(position.segment());
        item
    }

    /// Drops the items that `goes` picks, in one pass. Where most go, that is quicker than removing each,
    /// since segments shrink only at the end.
    pub fn remove_where(&mut self, mut goes: impl FnMut(&T) -> bool) {
        let mut starts = Vec::with_capacity(self.directory.segments.len());
        for segment in &mut self.directory.segments {
            starts.push(segment.range.start());
            for bucket in 0..segment.buckets().len() {
                segment.buckets().prefetch_ahead_of(bucket);
                for cell in segment.buckets()[bucket].occupied() {
                    let at = CellIndex::new(bucket, cell);
                    if goes(segment.item(at)) {
                        let item = segment.remove(at);
                        self.len -= 1;
                        self.deadlines.remove(item.deadline());
                        self.per_slot.iter_mut().for_each(|it| it.remove(item.key()));
                    }
                }
            }
        }
        // Shrinking moves segments, so they are found again by their ranges.
        for start in starts {
            if let Some(index) = self.directory.owner(start) {
                self.shrink_if_sparse(index);
            }
        }
    }

    /// Any item, each with the same chance.
    pub fn random(&self, rng: &mut Rng) -> Option<Position> {
        if self.is_empty() {
            return None;
        }
        let segments = &self.directory.segments;
        // Only bands can leave so many segments nearly empty, and drawing would seldom hit.
        if segments.len() > 1 && self.len < segments.len() * MAX_BUCKETS / 16 {
            return self.nth(rng.usize(..self.len));
        }
        // Drawing as if all segments had the largest size gives every cell the same chance.
        let buckets = if let [only] = &segments[..] { only.buckets().len() } else { MAX_BUCKETS };
        loop {
            let (index, cell) = (rng.usize(..segments.len()), rng.usize(..buckets * CELLS));
            let (bucket, cell) = (cell / CELLS, cell % CELLS);
            if segments[index].buckets().get(bucket).is_some_and(|b| b.get(cell).is_some()) {
                return Some(Position::new(index, CellIndex::new(bucket, cell)));
            }
        }
    }

    fn nth(&self, mut rest: usize) -> Option<Position> {
        let mut segments = self.directory.segments.iter().enumerate();
        let (index, segment) = segments
            .find(|(_, it)| rest.checked_sub(it.len()).map(|less| rest = less).is_none())?;
        let buckets = segment.buckets();
        let mut cells = (0..buckets.len())
            .flat_map(|at| buckets[at].occupied().map(move |cell| CellIndex::new(at, cell)));
        cells.nth(rest).map(|at| Position::new(index, at))
    }

    /// Visits about eight items, and returns the cursor for the next call. A scan starts and ends
    /// with 0, and visits each item that is present throughout: once, unless the table is resized.
    pub fn scan(&self, cursor: u64, mut visit: impl FnMut(&T)) -> u64 {
        self.scan_positions(cursor, |position| self.at(position).prefetch());
        self.scan_positions(cursor, |position| visit(self.at(position)))
    }

    /// As [`scan`](Self::scan), for a caller that goes on to change what it was shown.
    pub fn scan_positions(&self, cursor: u64, mut visit: impl FnMut(Position)) -> u64 {
        let mut salted = SaltedHash::from_cursor(cursor);
        while let Some(index) = self.directory.owner(salted) {
            let segment = &self.directory.segments[index];
            if segment.len() > 0 {
                return segment.scan(salted, |at| visit(Position::new(index, at))).cursor();
            }
            salted = segment.range.end();
            if salted == SaltedHash::FIRST {
                break;
            }
        }
        0
    }

    /// Every item, in no particular order, with the next ones being prefetched.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.directory.segments.iter().flat_map(|segment| {
            (0..segment.buckets().len()).flat_map(|index| {
                segment.buckets().prefetch_ahead_of(index);
                segment.buckets()[index].items()
            })
        })
    }

    /// Frees about one item per unit taken from `budget`, and returns true once none is left.
    /// Until then the table is fit only for more calls, or a drop.
    pub fn free_some(&mut self, budget: &mut usize) -> bool {
        while let Some(segment) = self.directory.segments.last_mut() {
            let before = segment.len();
            let emptied = segment.free_some(budget);
            self.len -= before - segment.len();
            if !emptied {
                return false;
            }
            self.directory.segments.pop();
        }
        *self = Self::default();
        true
    }

    /// Bytes of heap that the table itself takes, without its items. It costs no walk.
    pub fn memory_usage(&self) -> usize {
        self.directory.memory_usage() + self.per_slot.as_ref().map_or(0, |it| it.memory_usage())
    }

    #[inline]
    pub(super) fn shrink_if_sparse(&mut self, index: usize) {
        let (segment, floor) = (&self.directory.segments[index], self.directory.salt.floor());
        // The last bucket stays, or one key that comes and goes would allocate a table each time.
        if segment.is_sparse() && (segment.range.depth > floor || segment.buckets().len() > 1) {
            self.directory.shrink(index);
        }
    }

    #[inline(always)]
    pub(super) fn locate(
        &self,
        hash: u64,
        slot: impl FnOnce() -> Slot,
    ) -> Option<(usize, SaltedHash)> {
        let salted = self.directory.salt.salted::<T>(hash, slot);
        Some((self.directory.owner(salted)?, salted))
    }

    #[inline]
    pub(super) fn segment_mut(&mut self, position: Position) -> &mut Segment<T> {
        &mut self.directory.segments[position.segment()]
    }
}

/// Out of line, since only a node of a cluster needs it.
#[inline(never)]
fn slot_of(key: &[u8]) -> Slot {
    Slot::of(key)
}
