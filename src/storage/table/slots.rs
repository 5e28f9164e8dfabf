//! Counting and finding the keys of one hash slot, for a node of a cluster.
//!
//! A table for each slot would cost a cache miss more in every look-up. Instead one table keeps the
//! keys of a slot in one band of salted hashes, which is a 256th of the table.

use super::salted_hash::{HashRange, SaltedHash};
use super::{Item, KeyTable, Position};
use crate::base::Slot;

/// How many keys a search prefetches before it reads them.
const CANDIDATES: usize = 32;

#[derive(Clone, Default)]
pub(super) struct SlotCounts {
    /// By slot. Empty until the first key comes.
    counts: Vec<usize>,
    /// Where the last search found its first key. A slot that is being emptied is searched from
    /// there, or each search would pass all that the earlier ones have.
    last_find: (Slot, u64),
}

impl SlotCounts {
    #[inline(never)]
    pub(super) fn add(&mut self, key: &[u8]) -> Slot {
        let slot = Slot::of(key);
        self.counts.resize(Slot::COUNT, 0);
        self.counts[slot.index()] += 1;
        slot
    }

    #[inline(never)]
    pub(super) fn remove(&mut self, key: &[u8]) {
        self.counts[Slot::of(key).index()] -= 1;
    }

    pub(super) fn memory_usage(&self) -> usize {
        size_of_val(&self.counts[..])
    }
}

impl KeyTable {
    pub fn by_slot() -> Self {
        Self { per_slot: Some(Box::default()), ..Self::default() }
    }

    /// Zero unless the table is grouped by slot.
    pub fn count_in(&self, slot: Slot) -> usize {
        self.per_slot.as_ref().and_then(|it| it.counts.get(slot.index())).copied().unwrap_or(0)
    }

    /// Where the keys of a slot are, up to `limit` of them.
    pub fn find_in(&mut self, slot: Slot, limit: usize) -> Vec<Position> {
        let (band, wanted) = (HashRange::band_of(slot), limit.min(self.count_in(slot)));
        let last_find = self.per_slot.as_ref().map(|it| it.last_find).filter(|(of, _)| *of == slot);
        let mut salted =
            last_find.map_or(band.start(), |(_, cursor)| SaltedHash::from_cursor(cursor));
        let (mut found, mut first, mut candidates) = (Vec::new(), None, Vec::new());
        while found.len() < wanted
            && let Some(index) = self.directory.owner(salted)
        {
            // Most keys of the band are other slots', and reading each would wait for memory.
            let (segment, mut next) = (&self.directory.segments[index], salted);
            loop {
                let home = next;
                next = segment.scan(home, |at| {
                    segment.item(at).prefetch();
                    candidates.push((home, at));
                });
                if candidates.len() >= CANDIDATES || next == segment.range.end() {
                    break;
                }
            }
            for (home, at) in candidates.drain(..) {
                if Slot::of(segment.item(at).key()) == slot {
                    found.push(Position::new(index, at));
                    first.get_or_insert(home.cursor());
                }
            }
            salted = if next == band.end() { band.start() } else { next };
        }
        if let Some((counts, first)) = self.per_slot.as_mut().zip(first) {
            counts.last_find = (slot, first);
        }
        found.truncate(wanted);
        found
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::base::hash;
    use crate::storage::table::{Entry, Kind};

    fn keys_in(table: &mut KeyTable, slot: Slot, limit: usize) -> BTreeSet<Vec<u8>> {
        table.find_in(slot, limit).into_iter().map(|at| table.at(at).key().into()).collect()
    }

    #[test]
    fn a_table_by_slot_agrees_with_a_plain_set_as_it_grows_and_shrinks() {
        let (mut table, mut model) = (KeyTable::by_slot(), BTreeSet::<Vec<u8>>::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for step in 0..60_000 {
            let number = rng.u32(..12_000);
            let tag = if number.is_multiple_of(2) { "{hot}" } else { "" };
            let key = format!("{tag}{number}").into_bytes();
            let adds = rng.u8(..10) < if step < 25_000 { 9 } else { 0 };
            match table.find(hash::of(&key), &key) {
                None if adds => {
                    table.insert(hash::of(&key), Entry::inline(&key, Kind::String, b""));
                    assert!(model.insert(key.clone()));
                }
                Some(at) if !adds => assert!(model.remove(table.remove(at).key())),
                found => assert_eq!(found.is_some(), model.contains(&key)),
            }
            if step % 500 == 0 {
                let slot = Slot::of(&key);
                let expected: BTreeSet<_> =
                    model.iter().filter(|key| Slot::of(key) == slot).cloned().collect();
                assert_eq!(table.count_in(slot), expected.len());
                assert_eq!(
                    keys_in(&mut table, slot, 7).intersection(&expected).count(),
                    expected.len().min(7)
                );
                assert_eq!(keys_in(&mut table, slot, usize::MAX), expected);
                assert_eq!(
                    table.random(&mut rng).map(|at| model.contains(table.at(at).key())),
                    model.first().map(|_| true)
                );
            }
        }
        let (mut scanned, mut cursor) = (BTreeSet::new(), None);
        while cursor != Some(0) {
            cursor = Some(
                table.scan(cursor.unwrap_or(0), |entry| _ = scanned.insert(entry.key().to_vec())),
            );
        }
        assert_eq!(scanned, model);
    }
}
