//! One cache line of a table: seven items, and a word that says enough about them to skip most.
//! Each of the seven is in a *cell*.

use std::arch::x86_64::{
    _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set_epi64x, _mm_set1_epi8, _mm_xor_si128,
};

pub(super) const CELLS: usize = 7;

const EACH_BYTE: u64 = u64::MAX / 0xff;
const LOW_BITS: u64 = EACH_BYTE * 0x7f;
/// The top bit of each cell's byte.
const CELL_BITS: u64 = (EACH_BYTE * 0x80) >> 8;

/// Seven bits of an item's hash, not all zero, and a bit that is set while the item is away from
/// its home bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Tag(u8);

impl Tag {
    const AWAY: u8 = 0x80;

    /// The tag of an item at home.
    #[inline]
    pub(super) fn of(hash: u64) -> Self {
        Self((hash as u8 & !Self::AWAY).max(1))
    }

    #[inline]
    pub(super) fn is_away(self) -> bool {
        self.0 & Self::AWAY != 0
    }

    /// The tag of the same item in its other bucket.
    #[inline]
    pub(super) fn moved(self) -> Self {
        Self(self.0 ^ Self::AWAY)
    }

    /// The hash bits as a number below `bound`, or 0 if that is 0.
    #[inline]
    pub(super) fn scaled(self, bound: usize) -> usize {
        (usize::from(self.0 & !Self::AWAY) * bound) >> 7
    }
}

/// Some of a bucket's cells, as the top bits of a word's bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cells(u64);

impl Iterator for Cells {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let cell = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8)?;
        self.0 &= self.0 - 1;
        Some(cell)
    }
}

/// An item with what a bucket records about it, so that moving it does not touch its memory.
pub(super) struct TaggedItem<T> {
    pub(super) item: T,
    pub(super) tag: Tag,
    pub(super) has_deadline: bool,
}

#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Bucket<T> {
    /// A tag per cell, or zero if it is free. The last byte has a bit per item with a deadline.
    control: u64,
    items: [Option<T>; CELLS],
}

impl<T> Bucket<T> {
    pub(super) fn new() -> Self {
        const { assert!(size_of::<Self>() == 64, "an optional item is one word") };
        Self { control: 0, items: [const { None }; CELLS] }
    }

    #[inline]
    pub(super) fn matching(&self, tag: Tag) -> Cells {
        let difference = self.control ^ (EACH_BYTE * u64::from(tag.0));
        // The sum carries into the top bit of each byte that has a lower bit set.
        Cells(!(((difference & LOW_BITS) + LOW_BITS) | difference) & CELL_BITS)
    }

    /// The cells with `tag` here and those with it moved in `away`, each with whether it is here.
    #[inline(always)]
    #[expect(unsafe_code, reason = "intrinsics")]
    pub(super) fn matching_with(
        &self,
        away: &Self,
        tag: Tag,
    ) -> impl Iterator<Item = (bool, usize)> {
        const MOVED: i64 = (EACH_BYTE * Tag::AWAY as u64) as i64;
        // SAFETY: every x86-64 has SSE2, and these touch no memory.
        let equal = unsafe {
            let controls = _mm_set_epi64x(away.control as i64, self.control as i64);
            let tags = _mm_xor_si128(_mm_set1_epi8(tag.0 as i8), _mm_set_epi64x(MOVED, 0));
            _mm_movemask_epi8(_mm_cmpeq_epi8(controls, tags))
        };
        // The last byte of each word is no tag.
        let mut bits = equal as u32 & 0x7f7f;
        std::iter::from_fn(move || {
            let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some((bit < 8, bit % 8))
        })
    }

    #[inline]
    pub(super) fn free_cell(&self) -> Option<usize> {
        self.matching(Tag(0)).next()
    }

    #[inline]
    pub(super) fn occupied(&self) -> Cells {
        Cells(!self.matching(Tag(0)).0 & CELL_BITS)
    }

    /// The cells whose items are in their home bucket.
    pub(super) fn at_home(&self) -> Cells {
        Cells(self.occupied().0 & !self.control)
    }

    /// The cells whose items have their home in another bucket.
    pub(super) fn away(&self) -> Cells {
        Cells(self.control & CELL_BITS)
    }

    pub(super) fn with_deadline(&self) -> Cells {
        // Copies the last byte to every byte, and keeps bit n of byte n.
        let spread = ((self.control >> (8 * CELLS)) * EACH_BYTE) & 0x0040_2010_0804_0201;
        Cells((spread + LOW_BITS) & CELL_BITS)
    }

    #[inline]
    pub(super) fn set_has_deadline(&mut self, cell: usize, has_deadline: bool) {
        let shift = 8 * CELLS + cell;
        self.control = self.control & !(1 << shift) | u64::from(has_deadline) << shift;
    }

    #[inline]
    pub(super) fn tag(&self, cell: usize) -> Tag {
        Tag((self.control >> (8 * cell)) as u8)
    }

    #[inline]
    pub(super) fn get(&self, cell: usize) -> Option<&T> {
        self.items[cell].as_ref()
    }

    #[inline]
    pub(super) fn item(&self, cell: usize) -> &T {
        self.get(cell).expect("the cell is occupied")
    }

    #[inline]
    pub(super) fn item_mut(&mut self, cell: usize) -> &mut T {
        self.items[cell].as_mut().expect("the cell is occupied")
    }

    #[inline]
    pub(super) fn items(&self) -> impl Iterator<Item = &T> {
        self.items.iter().flatten()
    }

    /// Fills `cell`, which must be free.
    #[inline]
    pub(super) fn put(&mut self, cell: usize, tagged: TaggedItem<T>) {
        self.items[cell] = Some(tagged.item);
        self.control |= u64::from(tagged.tag.0) << (8 * cell);
        self.set_has_deadline(cell, tagged.has_deadline);
    }

    #[inline]
    pub(super) fn take(&mut self, cell: usize) -> TaggedItem<T> {
        let item = self.items[cell].take().expect("the cell is occupied");
        let has_deadline = (self.control >> (8 * CELLS + cell)) & 1 != 0;
        let tagged = TaggedItem { item, tag: self.tag(cell), has_deadline };
        self.control &= !(0xff << (8 * cell));
        self.set_has_deadline(cell, false);
        tagged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_buckets_match_together_as_each_does_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let tag = Tag::of(rng.u64(..));
            let bytes = [0, tag.0, tag.moved().0, rng.u8(..)];
            let [home, away] = [(); 2].map(|()| Bucket::<Box<u8>> {
                control: u64::from_le_bytes([(); 8].map(|()| bytes[rng.usize(..4)])),
                ..Bucket::new()
            });
            let here = home.matching(tag).map(|cell| (true, cell));
            let apart = here.chain(away.matching(tag.moved()).map(|cell| (false, cell)));
            assert_eq!(Vec::from_iter(home.matching_with(&away, tag)), Vec::from_iter(apart));
        }
    }
}
