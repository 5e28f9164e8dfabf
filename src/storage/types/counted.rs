//! The inline value of a small hash, set or sorted set: a two-byte count, and then its packed elements.

use std::ops::Range;

use super::packed::{self, Reader};
use crate::storage::table::{Entry, Kind};

pub(super) const COUNT: usize = size_of::<u16>();
pub(super) const EMPTY: [u8; COUNT] = [0; COUNT];

/// How large a collection may be and stay packed.
#[derive(Debug, Clone, Copy)]
pub struct PackedLimits {
    pub entries: usize,
    pub string_len: usize,
}

impl PackedLimits {
    /// Whether `entry` can take `strings` and then have `len` elements. Whatever the settings,
    /// it must keep room for a deadline after each.
    #[inline]
    pub(super) fn admit(self, entry: &Entry, len: usize, strings: &[&[u8]]) -> bool {
        let more: usize = strings.iter().map(|string| packed::encoded_len(string)).sum();
        len <= self.entries.min(u16::MAX.into())
            && strings.iter().all(|string| string.len() <= self.string_len)
            && entry.bytes().len() + more + len * size_of::<i64>() <= Entry::MAX_INLINE
    }
}

/// A packed collection of `len` elements, which take `size` bytes that `fill` writes. `None` if
/// the format cannot hold them, with room for a deadline after each.
pub(super) fn entry(
    key: &[u8],
    kind: Kind,
    (len, size): (usize, usize),
    fill: impl FnOnce(&mut [u8]),
) -> Option<Entry> {
    let count = u16::try_from(len).ok()?;
    (COUNT + size + len * size_of::<i64>() <= Entry::MAX_INLINE).then(|| {
        let mut entry = Entry::inline(key, kind, &count.to_ne_bytes());
        fill(entry.splice_zeros(COUNT..COUNT, size));
        entry
    })
}

#[inline]
pub(super) fn len(entry: &Entry) -> usize {
    u16::from_ne_bytes(Reader::new(entry.bytes()).fixed()).into()
}

#[inline]
pub(super) fn elements(entry: &Entry) -> &[u8] {
    &entry.bytes()[COUNT..]
}

/// As [`packed::splice`], for a range of the [`elements`], of which there are then `len`.
#[inline]
pub(super) fn splice(
    entry: &mut Entry,
    range: Range<usize>,
    strings: &[&[u8]],
    trailer: &[u8],
    len: usize,
) {
    packed::splice(entry, COUNT + range.start..COUNT + range.end, strings, trailer);
    set_len(entry, len);
}

#[inline]
pub(super) fn set_len(entry: &mut Entry, len: usize) {
    entry.bytes_mut()[..COUNT].copy_from_slice(&(len as u16).to_ne_bytes());
}

/// An iterator over a collection in whichever encoding it has.
pub(super) enum Either<A, B> {
    Inline(A),
    Table(B),
}

impl<A: Iterator, B: Iterator<Item = A::Item>> Iterator for Either<A, B> {
    type Item = A::Item;

    #[inline]
    fn next(&mut self) -> Option<A::Item> {
        match self {
            Self::Inline(inline) => inline.next(),
            Self::Table(table) => table.next(),
        }
    }
}
