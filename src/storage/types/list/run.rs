//! Edits of elements that lie side by side, whether in an entry or in a chunk.

use std::ops::{Add, Range, Sub};

use super::Element;
use super::End;
use super::element::Elements;

/// What a listpack has besides its elements.
pub(super) const LISTPACK_FRAME: usize = 7;
/// The size of a node when the setting limits only its count.
const SIZE_UNDER_COUNT_LIMIT: usize = 8192;

/// How much there is of some elements, as `list-max-listpack-size` measures it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) count: usize,
    pub(super) size: usize,
}

impl Amount {
    #[inline]
    pub(super) fn of(element: Element) -> Self {
        Self { count: 1, size: element.listpack_size() }
    }

    #[inline]
    pub(super) fn of_all(packed: &[u8]) -> Self {
        Elements(packed).map(Self::of).fold(Self::default(), Add::add)
    }
}

impl Add for Amount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, size: self.size + other.size }
    }
}

impl Sub for Amount {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self { count: self.count - other.count, size: self.size - other.size }
    }
}

/// The settings that shape a list.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    /// `list-max-listpack-size`: a count, or if negative a size from 4 to 64 KB.
    pub fill: i32,
    /// `list-compress-depth`: how many chunks at each end stay plain, or 0 for all of them.
    pub compress_depth: u32,
}

impl Limit {
    pub const fn uncompressed(fill: i32) -> Self {
        Self { fill, compress_depth: 0 }
    }

    #[inline]
    pub(super) fn size(self) -> usize {
        if self.fill < 0 { 2048 << self.fill.unsigned_abs().min(5) } else { SIZE_UNDER_COUNT_LIMIT }
    }

    #[inline]
    fn count(self) -> Option<usize> {
        usize::try_from(self.fill).ok().map(|count| count.max(1))
    }

    #[inline]
    pub(super) fn allows(self, amount: Amount) -> bool {
        LISTPACK_FRAME + amount.size <= self.size()
            && self.count().is_none_or(|n| amount.count <= n)
    }

    /// A list goes back inline only well under the limit, so that it does not flap.
    #[inline]
    pub(super) fn allows_twice(self, amount: Amount) -> bool {
        match self.count() {
            Some(count) => amount.count <= count / 2,
            None => LISTPACK_FRAME + amount.size <= self.size() / 2,
        }
    }
}

pub(super) trait Run {
    fn packed(&self) -> &[u8];

    fn amount(&self) -> Amount;

    /// Turns `range` of the packed bytes into `len` bytes, which the caller fills in.
    fn open(&mut self, range: Range<usize>, len: usize, new_amount: Amount) -> &mut [u8];

    /// Where the element at `index` starts, or the last one ends.
    #[inline]
    fn offset(&self, index: usize) -> usize {
        Elements(self.packed()).offset(index, self.amount().count)
    }

    #[inline]
    fn insert(&mut self, index: usize, element: Element) {
        let (offset, amount) = (self.offset(index), self.amount() + Amount::of(element));
        element.pack(self.open(offset..offset, element.packed_size(), amount));
    }

    fn replace(&mut self, index: usize, element: Element) {
        let start = self.offset(index);
        let old = Elements(&self.packed()[start..]).skip_front().unwrap_or_default();
        let amount = self.amount() - Amount::of_all(old) + Amount::of(element);
        element.pack(self.open(start..start + old.len(), element.packed_size(), amount));
    }

    /// Where the `count` elements nearest `end` lie.
    #[inline]
    fn outer_range(&self, end: End, count: usize) -> Range<usize> {
        match end {
            End::Head => 0..self.offset(count),
            End::Tail => self.offset(self.amount().count - count)..self.packed().len(),
        }
    }

    #[inline]
    fn cut(&mut self, end: End, count: usize) {
        let range = self.outer_range(end, count);
        let amount = self.amount() - Amount::of_all(&self.packed()[range.clone()]);
        self.open(range, 0, amount);
    }

    /// Removes up to `most` elements equal to `unwanted`, those nearest `end`. Says how many.
    fn remove_equal(&mut self, unwanted: Element, end: End, most: usize) -> usize {
        let (packed, size) = (self.packed(), unwanted.packed_size());
        let (mut rest, mut starts) = (Elements(packed), Vec::new());
        while starts.len() < most && !rest.0.is_empty() {
            match end {
                End::Head if rest.next() == Some(unwanted) => {
                    starts.push(packed.len() - rest.0.len() - size);
                }
                End::Tail if rest.next_back() == Some(unwanted) => starts.push(rest.0.len()),
                _ => {}
            }
        }
        starts.sort_unstable();
        let (Some(first), Some(last)) = (starts.first(), starts.last()) else { return 0 };
        let between: Vec<_> = starts.windows(2).map(|two| &packed[two[0] + size..two[1]]).collect();
        let (kept, count) = (between.concat(), starts.len());
        let amount = self.amount() - Amount { count, size: count * unwanted.listpack_size() };
        self.open(*first..last + size, kept.len(), amount).copy_from_slice(&kept);
        count
    }
}
