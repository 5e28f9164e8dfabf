//! A table of keys that counts them by type and size, for `INFO keysizes`, and tells the listings that
//! are walking it which keys come and go.
//!
//! A handler changes a value in place, and does not say when it has finished. So the key that was
//! last opened for an edit is measured again before the table next changes, or is asked.

use std::ops::Deref;
use std::sync::Arc;

use fastrand::Rng;

use super::lister::Lister;
use super::listing::Listing;
use crate::base::{Slot, UnixMillis};
use crate::storage::table::{Entry, KeyTable, Kind, Position};
use crate::storage::types::{self, DESCRIPTORS, Str, Value};

#[derive(Default)]
pub struct Keys {
    table: KeyTable,
    /// With the bin that it is counted in.
    edited: Option<(Position, Bin)>,
    sizes: Sizes,
    listers: Vec<Lister>,
}

/// A type, and the number of bits in a length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Bin(usize);

/// How many keys each bin has.
#[derive(Debug, Clone, Default)]
pub struct Sizes(Vec<usize>);

impl Bin {
    #[inline(always)]
    fn of(entry: &Entry) -> Self {
        let len = match entry.is(Kind::String) {
            true => Str::view(entry).len(),
            false => (types::descriptor(entry).len)(entry),
        };
        let bits = (usize::BITS - len.leading_zeros()) as usize;
        Self(bits * DESCRIPTORS.len() + entry.kind().index())
    }
}

impl Sizes {
    #[inline]
    fn enter(&mut self, Bin(index): Bin, keys: usize) {
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        self.0[index] += keys;
    }

    #[inline]
    fn leave(&mut self, Bin(index): Bin) {
        self.0[index] -= 1;
    }

    #[inline(always)]
    fn shift(&mut self, from: Bin, to: Bin) {
        if from != to {
            self.leave(from);
            self.enter(to, 1);
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(index, keys)| self.enter(Bin(index), *keys));
    }

    /// The least length of each bin that has keys of a type, and how many it has.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (u64, usize)> {
        let bins = self.0.iter().skip(kind.index()).step_by(DESCRIPTORS.len()).zip(0..);
        bins.filter(|(keys, _)| **keys > 0).map(|(keys, bits)| ((1u128 << bits >> 1) as u64, *keys))
    }
}

impl Deref for Keys {
    type Target = KeyTable;

    #[inline(always)]
    fn deref(&self) -> &KeyTable {
        &self.table
    }
}

impl Keys {
    pub(super) fn by_slot() -> Self {
        Self { table: KeyTable::by_slot(), ..Self::default() }
    }

    pub(super) fn into_table(self) -> KeyTable {
        self.table
    }

    pub fn sizes(&self) -> Sizes {
        let mut sizes = self.sizes.clone();
        self.edited.inspect(|(at, bin)| sizes.shift(*bin, Bin::of(self.table.at(*at))));
        sizes
    }

    /// The caller must leave the value's length as it is, and the key and its deadline too.
    #[inline(always)]
    pub fn at_mut(&mut self, position: Position) -> &mut Entry {
        self.table.at_mut(position)
    }

    /// As [`Self::at_mut`], but the length may change.
    #[inline(always)]
    pub fn edit(&mut self, position: Position) -> &mut Entry {
        self.end_edit();
        let entry = self.table.at_mut(position);
        self.edited = Some((position, Bin::of(entry)));
        entry
    }

    #[inline(always)]
    fn end_edit(&mut self) {
        if let Some((position, bin)) = self.edited.take() {
            self.sizes.shift(bin, Bin::of(self.table.at(position)));
        }
    }

    /// Gives a string another value. Most have the length of the last, and then nothing is counted.
    #[inline(always)]
    pub fn overwrite(&mut self, position: Position, value: &[u8]) {
        let string = Str::view_mut(self.table.at_mut(position));
        match string.len() == value.len() {
            true => string.set(value),
            false => self.resize(position, value),
        }
    }

    #[inline(never)]
    fn resize(&mut self, position: Position, value: &[u8]) {
        Str::view_mut(self.edit(position)).set(value);
    }

    #[inline]
    pub fn insert(&mut self, hash: u64, entry: Entry) -> Position {
        self.end_edit();
        self.sizes.enter(Bin::of(&entry), 1);
        if self.is_listed() {
            tell(&mut self.listers, &self.table, entry.key(), [None, Some(entry.deadline())]);
        }
        self.table.insert(hash, entry)
    }

    #[inline]
    pub fn replace(&mut self, position: Position, entry: Entry) -> Entry {
        self.end_edit();
        self.sizes.shift(Bin::of(self.table.at(position)), Bin::of(&entry));
        if self.is_listed() {
            self.before_change(position, Some(entry.deadline()));
        }
        self.table.replace(position, entry)
    }

    #[inline]
    pub fn remove(&mut self, position: Position) -> Entry {
        self.end_edit();
        self.sizes.leave(Bin::of(self.table.at(position)));
        if self.is_listed() {
            self.before_change(position, None);
        }
        self.table.remove(position)
    }

    pub fn remove_expired(
        &mut self,
        now: UnixMillis,
        budget: &mut usize,
        due: &mut Vec<Entry>,
    ) -> bool {
        self.end_edit();
        let earlier = due.len();
        let more_are_due = self.table.remove_expired(now, budget, |entry| {
            self.sizes.leave(Bin::of(&entry));
            due.push(entry);
        });
        if self.is_listed() {
            for entry in &due[earlier..] {
                tell(&mut self.listers, &self.table, entry.key(), [Some(entry.deadline()), None]);
            }
        }
        more_are_due
    }

    #[inline]
    pub fn set_deadline(&mut self, position: Position, deadline: Option<UnixMillis>) {
        if self.is_listed() {
            self.before_change(position, Some(deadline));
        }
        self.table.set_deadline(position, deadline);
    }

    pub fn sample(
        &mut self,
        count: usize,
        needs_deadline: bool,
        rng: &mut Rng,
        drawn: &mut Vec<Position>,
    ) {
        self.table.sample(count, needs_deadline, rng, drawn);
    }

    pub fn find_in(&mut self, slot: Slot, limit: usize) -> Vec<Position> {
        self.table.find_in(slot, limit)
    }

    pub fn compact(
        &mut self,
        cursor: &mut usize,
        budget: &mut usize,
        compact: impl FnMut(&mut Entry, &mut usize),
    ) -> bool {
        self.table.compact(cursor, budget, compact)
    }

    #[inline(always)]
    pub(super) fn is_listed(&self) -> bool {
        !self.listers.is_empty()
    }

    pub(super) fn is_listed_by(&self, listing: &Arc<Listing>) -> bool {
        self.listers.iter().any(|lister| Arc::ptr_eq(&lister.listing, listing))
    }

    pub(super) fn first_listing(&self) -> Option<Arc<Listing>> {
        self.listers.first().map(|lister| Arc::clone(&lister.listing))
    }

    /// The table must have a key, since its order is fixed by its first.
    pub(super) fn attach(&mut self, lister: Lister) {
        self.listers.push(lister);
    }

    /// One step for a listing. Gives its lister back if that was the last.
    pub(super) fn list(&mut self, listing: &Arc<Listing>, effort: usize) -> Option<Lister> {
        let at = self.listers.iter().position(|lister| Arc::ptr_eq(&lister.listing, listing))?;
        let ended = self.listers[at].step(&self.table, effort).then(|| self.listers.remove(at))?;
        self.listers.shrink_to_fit();
        Some(ended)
    }

    #[cold]
    fn before_change(&mut self, position: Position, after: Option<Option<UnixMillis>>) {
        let entry = self.table.at(position);
        tell(&mut self.listers, &self.table, entry.key(), [Some(entry.deadline()), after]);
    }
}

/// See [`Lister::on_change`].
#[cold]
fn tell(
    listers: &mut [Lister],
    table: &KeyTable,
    key: &[u8],
    change: [Option<Option<UnixMillis>>; 2],
) {
    listers.iter_mut().for_each(|lister| lister.on_change(table, key, change));
}
