//! A set of hash slots.

use std::ops::RangeInclusive;

use super::Slot;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlotSet(Box<[u64; Slot::COUNT / 64]>);

impl Default for SlotSet {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl SlotSet {
    /// The length of its form on the cluster bus, in which slot 0 is the first byte's lowest bit.
    pub const BYTES: usize = Slot::COUNT / 8;

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self(Box::new(std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]))))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.map(u64::to_le_bytes).as_flattened());
    }

    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.0[slot.index() / 64] >> (slot.index() % 64) & 1 != 0
    }

    pub fn set(&mut self, slot: Slot, is_member: bool) {
        let (word, bit) = (&mut self.0[slot.index() / 64], slot.index() % 64);
        *word = *word & !(1 << bit) | u64::from(is_member) << bit;
    }

    pub fn insert_range(&mut self, range: &RangeInclusive<Slot>) {
        let (first, last) = (range.start().index(), range.end().index());
        for at in first / 64..=last / 64 {
            let (below, above) =
                (first.saturating_sub(64 * at), (64 * at + 63).saturating_sub(last));
            self.0[at] |= u64::MAX << below & u64::MAX >> above;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        let words = self.0.iter().enumerate().filter(|(_, word)| **word != 0);
        words.flat_map(|(at, &word)| {
            let without_lowest = |rest: &u64| Some(rest & (rest - 1)).filter(|it| *it != 0);
            let bits = std::iter::successors(Some(word), without_lowest).map(u64::trailing_zeros);
            bits.filter_map(move |bit| Slot::new(at as i64 * 64 + i64::from(bit)))
        })
    }

    pub fn ranges(&self) -> Vec<RangeInclusive<Slot>> {
        let mut ranges = Vec::new();
        self.iter().for_each(|slot| slot.extend_ranges(&mut ranges));
        ranges
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.set(slot, true));
        set
    }
}
