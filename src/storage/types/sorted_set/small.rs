//! A small sorted set, inside its entry.
//!
//! ```text
//! count (2) | member | score | member | score | ...
//! ```
//!
//! Both are packed strings. A score is its big-endian bytes less trailing zeros, which leaves none
//! of 0 and two of a small integer.

use std::ops::Range;

use super::Pair;
use crate::storage::table::{Entry, Kind};
use crate::storage::types::counted::{self, COUNT, len, set_len};
use crate::storage::types::packed::{self, Reader};

const LONGEST_SCORE: usize = 1 + size_of::<f64>();

/// The pairs in ascending order.
#[derive(Clone)]
pub struct Pairs<'a>(Reader<'a>);

impl<'a> Pairs<'a> {
    #[inline]
    pub(super) fn of(entry: &'a Entry) -> Self {
        Self(Reader::new(counted::elements(entry)))
    }

    #[inline]
    fn next_undecoded(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        self.0.next().zip(self.0.next())
    }

    #[inline]
    pub(super) fn skipping(mut self, count: usize) -> Self {
        (0..count).for_each(|_| _ = self.next_undecoded());
        self
    }

    /// Where the next pair starts.
    #[inline]
    fn offset(&self, entry: &Entry) -> usize {
        entry.bytes().len() - self.0.rest().len()
    }
}

impl<'a> Iterator for Pairs<'a> {
    type Item = Pair<'a>;

    #[inline]
    fn next(&mut self) -> Option<Pair<'a>> {
        self.next_undecoded().map(|(member, score)| (member, decode(score)))
    }
}

#[inline]
fn decode(score: &[u8]) -> f64 {
    let bits = score.iter().rfold(0, |bits, &byte| bits >> 8 | u64::from(byte) << 56);
    f64::from_bits(bits)
}

pub(super) struct Found {
    pub(super) rank: usize,
    pub(super) score: f64,
    bytes: Range<usize>,
}

/// Whether the format can hold one more member, whatever the configured limits say.
pub(super) fn has_room(entry: &Entry, member: &[u8]) -> bool {
    let size = entry.bytes().len() + packed::encoded_len(member) + LONGEST_SCORE;
    len(entry) < u16::MAX.into() && size <= Entry::MAX_INLINE
}

#[inline]
pub(super) fn find(entry: &Entry, member: &[u8]) -> Option<Found> {
    let (mut pairs, mut rank) = (Pairs::of(entry), 0);
    loop {
        let start = pairs.offset(entry);
        let (candidate, score) = pairs.next_undecoded()?;
        if packed::same(candidate, member) {
            return Some(Found { rank, score: decode(score), bytes: start..pairs.offset(entry) });
        }
        rank += 1;
    }
}

/// Adds a member that is not there.
pub(super) fn insert(entry: &mut Entry, member: &[u8], score: f64) {
    let mut pairs = Pairs::of(entry);
    let mut at = COUNT;
    while pairs.next().is_some_and(|(other, its_score)| (its_score, other) < (score, member)) {
        at = pairs.offset(entry);
    }
    splice(entry, at, (member, score));
}

/// Adds a pair that comes after all the others.
pub(super) fn push(entry: &mut Entry, pair: Pair) {
    splice(entry, entry.bytes().len(), pair);
}

/// All of `pairs` in one go, if the format can hold them. They are distinct and ascend.
pub(super) fn entry<'a>(
    key: &[u8],
    pairs: impl ExactSizeIterator<Item = Pair<'a>> + Clone,
) -> Option<Entry> {
    let size = |(member, score)| packed::encoded_len(member) + 1 + encode(score).1;
    let extent = (pairs.len(), pairs.clone().map(size).sum());
    counted::entry(key, Kind::SortedSet, extent, |mut space| {
        for (member, score) in pairs {
            let (score, len) = encode(score);
            space = packed::write(packed::write(space, member), &score[..len]);
        }
    })
}

/// The bytes of a score, and how many of them are stored.
#[inline]
fn encode(score: f64) -> ([u8; 8], usize) {
    // Adding zero drops the sign of -0, as a listpack does.
    let bits = (score + 0.0).to_bits();
    (bits.to_be_bytes(), 8 - bits.trailing_zeros() as usize / 8)
}

fn splice(entry: &mut Entry, at: usize, (member, score): Pair) {
    let (score, score_len) = encode(score);
    packed::splice(entry, at..at, &[member, &score[..score_len]], &[]);
    set_len(entry, len(entry) + 1);
}

pub(super) fn remove(entry: &mut Entry, found: Found) {
    entry.splice(found.bytes, &[]);
    set_len(entry, len(entry) - 1);
}

pub(super) fn remove_ranks(entry: &mut Entry, ranks: Range<usize>) {
    let from = Pairs::of(entry).skipping(ranks.start);
    let bytes = from.offset(entry)..from.skipping(ranks.len()).offset(entry);
    entry.splice(bytes, &[]);
    set_len(entry, len(entry) - ranks.len());
}
