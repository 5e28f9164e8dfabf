//! One cache line of a table: nine items, and a byte for each that says enough to skip most.
//! Each of the nine is in a *cell*.

use std::arch::x86_64::{
    __m128i, _mm_cmpeq_epi8, _mm_cvtsi64_si128, _mm_insert_epi16, _mm_movemask_epi8, _mm_set1_epi8,
    _mm_xor_si128,
};

use super::Item;

pub(super) const CELLS: usize = 9;
const ALL_CELLS: u32 = (1 << CELLS) - 1;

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

/// Some of a bucket's cells, as the bits of a number.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cells(u32);

impl Iterator for Cells {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let cell = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(cell)
    }
}

#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Bucket<T> {
    /// A tag per cell, or zero if it is free. The last byte is not used.
    tags: [u8; CELLS + 1],
    items: [Option<T>; CELLS],
}

#[expect(unsafe_code, reason = "intrinsics")]
impl<T> Bucket<T> {
    #[inline(always)]
    fn tag_vector(&self) -> __m128i {
        let [first @ .., ninth, last] = self.tags;
        let (first, rest) = (i64::from_le_bytes(first), u16::from_le_bytes([ninth, last]));
        // SAFETY: every x86-64 has SSE2, and these touch no memory.
        unsafe { _mm_insert_epi16::<4>(_mm_cvtsi64_si128(first), rest.into()) }
    }

    /// Some bits are `flipped` in the vector, so that two buckets can share the work of making it.
    #[inline(always)]
    fn matching(&self, tag: Tag, flipped: u8) -> Cells {
        // SAFETY: as in `tag_vector`.
        let equal = unsafe {
            let wanted = _mm_xor_si128(_mm_set1_epi8(tag.0 as i8), _mm_set1_epi8(flipped as i8));
            _mm_movemask_epi8(_mm_cmpeq_epi8(self.tag_vector(), wanted))
        };
        Cells(equal as u32 & ALL_CELLS)
    }

    /// The cells whose items have their home in another bucket.
    #[inline]
    pub(super) fn away(&self) -> Cells {
        // SAFETY: as in `tag_vector`.
        Cells(unsafe { _mm_movemask_epi8(self.tag_vector()) } as u32)
    }
}

impl<T> Bucket<T> {
    pub(super) fn new() -> Self {
        const { assert!(size_of::<Self>() == 64, "an optional item is six bytes") };
        Self { tags: [0; CELLS + 1], items: [const { None }; CELLS] }
    }

    /// The cells with `tag` here and those with it moved in `away`, each with whether it is here.
    #[inline(always)]
    pub(super) fn matching_with(
        &self,
        away: &Self,
        tag: Tag,
    ) -> impl Iterator<Item = (bool, usize)> {
        let both = Cells(self.matching(tag, 0).0 | away.matching(tag, Tag::AWAY).0 << 16);
        both.map(|bit| (bit < 16, bit % 16))
    }

    #[inline]
    pub(super) fn free_cell(&self) -> Option<usize> {
        self.matching(Tag(0), 0).next()
    }

    #[inline]
    pub(super) fn occupied(&self) -> Cells {
        Cells(self.matching(Tag(0), 0).0 ^ ALL_CELLS)
    }

    /// The cells whose items are in their home bucket.
    pub(super) fn at_home(&self) -> Cells {
        Cells(self.occupied().0 & !self.away().0)
    }

    #[inline]
    pub(super) fn tag(&self, cell: usize) -> Tag {
        Tag(self.tags[cell])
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
    pub(super) fn put(&mut self, cell: usize, tag: Tag, item: T) {
        (self.items[cell], self.tags[cell]) = (Some(item), tag.0);
    }

    #[inline]
    pub(super) fn take(&mut self, cell: usize) -> T {
        self.tags[cell] = 0;
        self.items[cell].take().expect("the cell is occupied")
    }
}

impl<T: Item> Bucket<T> {
    #[inline]
    pub(super) fn with_deadline(&self) -> Cells {
        let bit = |cell: usize| u32::from(self.get(cell).is_some_and(T::has_deadline)) << cell;
        Cells((0..CELLS).map(bit).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::table::Member;

    #[test]
    fn sets_of_cells_agree_with_the_tags() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let tag = Tag::of(rng.u64(..));
            let bytes = [0, tag.0, tag.moved().0, rng.u8(..)];
            let [home, away] = [(); 2].map(|()| {
                let mut bucket = Bucket::<Member>::new();
                bucket.tags[..CELLS].fill_with(|| bytes[rng.usize(..4)]);
                bucket
            });
            let cells = |bucket: &Bucket<Member>, is_wanted: &dyn Fn(Tag) -> bool| {
                Vec::from_iter((0..CELLS).filter(|cell| is_wanted(bucket.tag(*cell))))
            };
            let here = cells(&home, &|it| it == tag).into_iter().map(|cell| (true, cell));
            let moved = cells(&away, &|it| it == tag.moved()).into_iter().map(|cell| (false, cell));
            assert!(home.matching_with(&away, tag).eq(here.chain(moved)));
            assert!(home.occupied().eq(cells(&home, &|it| it != Tag(0))));
            assert!(home.away().eq(cells(&home, &Tag::is_away)));
            assert!(home.at_home().eq(cells(&home, &|it| it != Tag(0) && !it.is_away())));
        }
    }
}
