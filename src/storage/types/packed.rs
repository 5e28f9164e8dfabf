//! Byte strings laid end to end, each after its length, as small collections hold them.
//!
//! A length takes seven bits a byte, lowest first, with the top bit set while more follow. These
//! bytes are only ever written here, so a malformed run is a broken invariant.

use std::ops::Range;

use crate::base::hash;
use crate::storage::table::Entry;

const MORE: u8 = 0x80;
/// Up to this many strings, comparing each pair is quicker than sorting.
const FEW: usize = 16;

/// Walks a run of strings from its front.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// The bytes not yet read. The offset of the next string is the whole length less theirs.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Reads a field of fixed size that the caller put between strings.
    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.rest.split_first_chunk().expect("a packed field is whole");
        self.rest = rest;
        *field
    }

    #[cold]
    fn long_length(&mut self, first: u8) -> usize {
        usize::from(first & !MORE) | (read_varint(&mut self.rest) as usize) << 7
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let first = *self.rest.split_off_first()?;
        let len = if first < MORE { first.into() } else { self.long_length(first) };
        let (string, rest) = self.rest.split_at(len);
        self.rest = rest;
        Some(string)
    }
}

/// Equality for a search, in which nearly every candidate fails. Names tend to share their start,
/// so the last byte rules most out without a call to `memcmp`.
#[inline]
pub fn same(candidate: &[u8], wanted: &[u8]) -> bool {
    candidate.len() == wanted.len() && candidate.last() == wanted.last() && candidate == wanted
}

/// Whether no two of `strings` are equal.
pub fn are_distinct<'a>(mut strings: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> bool {
    if strings.len() > FEW {
        let mut hashed: Vec<_> = strings.map(|string| (hash::of(string), string)).collect();
        hashed.sort_unstable();
        return hashed.is_sorted_by(|a, b| a != b);
    }
    while let Some(string) = strings.next() {
        if strings.clone().any(|later| same(later, string)) {
            return false;
        }
    }
    true
}

/// Where `wanted` lies in `bytes`, with its length.
#[inline]
pub fn find(bytes: &[u8], wanted: &[u8]) -> Option<Range<usize>> {
    let mut reader = Reader::new(bytes);
    reader.find(|string| same(string, wanted))?;
    let end = bytes.len() - reader.rest().len();
    Some(end - encoded_len(wanted)..end)
}

/// How many bytes `string` takes, with its length.
#[inline]
pub fn encoded_len(string: &[u8]) -> usize {
    (string.len() | 1).ilog2() as usize / 7 + 1 + string.len()
}

/// Writes `string` at the front of `out`, and returns what is left of `out`.
#[inline]
pub fn write<'o>(out: &'o mut [u8], string: &[u8]) -> &'o mut [u8] {
    let (mut len, mut at) = (string.len(), 0);
    while len >= MORE.into() {
        out[at] = len as u8 | MORE;
        (len, at) = (len >> 7, at + 1);
    }
    out[at] = len as u8;
    let (front, rest) = out[at + 1..].split_at_mut(string.len());
    front.copy_from_slice(string);
    rest
}

#[inline]
pub fn push(bytes: &mut Vec<u8>, string: &[u8]) {
    let start = bytes.len();
    bytes.resize(start + encoded_len(string), 0);
    write(&mut bytes[start..], string);
}

/// Replaces `range` of an inline value with `strings` and then the bytes of `trailer` as they are.
#[inline]
pub fn splice(entry: &mut Entry, range: Range<usize>, strings: &[&[u8]], trailer: &[u8]) {
    let len: usize = strings.iter().map(|string| encoded_len(string)).sum();
    let gap = entry.splice_zeros(range, len + trailer.len());
    strings.iter().fold(gap, |gap, string| write(gap, string)).copy_from_slice(trailer);
}

/// A number in the encoding of a length.
#[inline]
pub(super) fn push_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
pub(super) fn read_varint(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_on_both_sides_of_each_width_are_read_back_and_found() {
        let strings = [0, 1, 127, 128, 16_383, 16_384, 2_097_152].map(|len| vec![len as u8; len]);
        let mut bytes = Vec::new();
        for string in &strings {
            let start = bytes.len();
            assert_eq!(find(&bytes, string), None);
            push(&mut bytes, string);
            assert_eq!(find(&bytes, string), Some(start..bytes.len()));
        }
        assert!(Reader::new(&bytes).eq(strings.iter().map(Vec::as_slice)));
    }
}
