//! Changes to a table that can be taken back cell by cell, so that it is walked in its old order.
//!
//! While a checkpoint is open no segment shrinks. That waits until the changes are kept.

use super::bucket::Tag;
use super::expiry::Deadlines;
use super::object::Tie;
use super::salted_hash::SaltedHash;
use super::segment::CellIndex;
use super::{Item, Position, Table, Undo};
use crate::base::{UnixMillis, hash};

/// Every change to the table must be given the same one. The table is not grouped by slot.
pub type TableUndo<T> = Undo<Totals, Step<T>>;

pub struct Totals {
    len: usize,
    deadlines: Deadlines,
}

pub struct Step<T: Item>(Change<T>);

enum Change<T: Item> {
    Filled(Position),
    Replaced(Position, T),
    /// With the start of its segment's range, which still finds the segment after others merge.
    Emptied(Position, T, SaltedHash),
    /// An item went to its other bucket.
    Moved(Position, CellIndex),
    /// The segment at `index`, one of `count`, was replaced.
    Grew {
        index: usize,
        count: usize,
        old: T::Holder,
    },
}

/// What a rollback has just done to the items of a table.
pub enum Undone<'a, T> {
    TakenOut(&'a T),
    PutBack(&'a T),
}

fn holding<T: Item + Clone>(item: &T, change: impl FnOnce(T) -> Change<T>) -> (Step<T>, usize) {
    (Step(change(item.clone())), item.memory_usage())
}

impl<T: Item<Holder: Clone> + Clone> Table<T> {
    pub fn open_checkpoint(&self, tie: Tie, undo: &mut TableUndo<T>) {
        undo.open(tie, Totals { len: self.len, deadlines: self.deadlines.clone() });
    }

    /// As [`insert`](Self::insert).
    #[inline]
    pub fn insert_with(&mut self, hash: u64, item: T, undo: &mut TableUndo<T>) {
        match undo.is_open() {
            false => _ = self.insert(hash, item),
            true => self.insert_and_note(hash, item, undo),
        }
    }

    #[cold]
    fn insert_and_note(&mut self, hash: u64, mut item: T, undo: &mut TableUndo<T>) {
        let deadline = item.deadline();
        let position = loop {
            let Some((index, salted)) = self.locate(hash, Default::default) else {
                break self.insert(hash, item);
            };
            let mut moved =
                |from, to| undo.note(|| Step(Change::Moved(Position::new(index, to), from)));
            let segment = &mut self.directory.segments[index];
            match segment.insert_moving(salted, Tag::of(hash), item, &mut moved) {
                Ok(at) => {
                    self.len += 1;
                    self.deadlines.add(deadline);
                    break Position::new(index, at);
                }
                Err(refused) => item = refused,
            }
            let (old, count) = (segment.clone(), self.directory.segments.len());
            let bytes = old.len() * item.memory_usage().min(size_of::<T>() * 8);
            undo.note_holding(|| (Step(Change::Grew { index, count, old }), bytes));
            self.directory.grow(index);
        };
        undo.note(|| Step(Change::Filled(position)));
    }

    /// As [`update`](Self::update).
    #[inline]
    pub fn update_with<R>(
        &mut self,
        position: Position,
        undo: &mut TableUndo<T>,
        change: impl FnOnce(&mut T) -> R,
    ) -> R {
        undo.note_holding(|| holding(self.at(position), |old| Change::Replaced(position, old)));
        self.update(position, change)
    }

    /// As [`remove`](Self::remove).
    #[inline]
    pub fn remove_with(&mut self, position: Position, undo: &mut TableUndo<T>) -> T {
        if undo.is_open() { self.remove_and_note(position, undo) } else { self.remove(position) }
    }

    #[cold]
    fn remove_and_note(&mut self, position: Position, undo: &mut TableUndo<T>) -> T {
        let segment = self.segment_mut(position);
        let (item, start) = (segment.remove(position.cell()), segment.range.start());
        self.len -= 1;
        self.deadlines.remove(item.deadline());
        undo.note_holding(|| holding(&item, |old| Change::Emptied(position, old, start)));
        item
    }

    /// As [`remove_expired`](Self::remove_expired).
    pub fn remove_expired_with(
        &mut self,
        now: UnixMillis,
        budget: &mut usize,
        undo: &mut TableUndo<T>,
        mut expired: impl FnMut(T),
    ) -> bool {
        self.sweep(now, budget, !undo.is_open(), |position, start, item| {
            undo.note_holding(|| holding(&item, |old| Change::Emptied(position, old, start)));
            expired(item);
        })
    }

    pub fn keep_changes(&mut self, undo: &mut TableUndo<T>) {
        for Step(change) in undo.close().into_iter().flat_map(|(_, steps)| steps) {
            if let Change::Emptied(_, _, start) = change
                && let Some(index) = self.directory.owner(start)
            {
                self.shrink_if_sparse(index);
            }
        }
    }

    pub fn undo_changes(&mut self, undo: &mut TableUndo<T>, mut tell: impl FnMut(Undone<T>)) {
        let Some((totals, steps)) = undo.close() else { return };
        for Step(change) in steps {
            match change {
                Change::Filled(position) => {
                    tell(Undone::TakenOut(&self.segment_mut(position).remove(position.cell())));
                }
                Change::Replaced(position, old) => {
                    tell(Undone::TakenOut(&self.segment_mut(position).remove(position.cell())));
                    self.put_back(position, old);
                    tell(Undone::PutBack(self.at(position)));
                }
                Change::Emptied(position, old, _) => {
                    self.put_back(position, old);
                    tell(Undone::PutBack(self.at(position)));
                }
                Change::Moved(to, from) => self.segment_mut(to).shift(to.cell(), from),
                Change::Grew { index, count, old } => self.directory.ungrow(index, count, old),
            }
        }
        (self.len, self.deadlines) = (totals.len, totals.deadlines);
    }

    fn put_back(&mut self, position: Position, item: T) {
        let hash = hash::of(item.key());
        let salted = self.directory.salt.salted::<T>(hash, Default::default);
        self.segment_mut(position).put_back(position.cell(), salted, Tag::of(hash), item);
    }
}
