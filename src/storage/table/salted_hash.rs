//! The order of items in a table, which no growth or shrinkage changes.
//!
//! A salted hash is an item's hash, scrambled by the table's salt. A segment owns a range of them,
//! and divides the range evenly among its buckets. A scan cursor is simply a salted hash.
//!
//! In a table that is grouped by slot, a salted hash starts with the slot's low bits. The keys of a
//! slot are then all in one *band*, which no segment reaches out of.

use std::cell::Cell;

use super::Item;
use crate::base::{Slot, hash};

/// The most leading bits of a salted hash that choose a segment.
const MAX_DEPTH: u8 = 28;
/// How many of the following bits choose a bucket.
const FRACTION_BITS: u32 = 16;
const BAND_BITS: u8 = 8;
/// Scan cursors are below two to this power.
pub const CURSOR_BITS: u32 = MAX_DEPTH as u32 + FRACTION_BITS;

/// Gives each table an order of its own. Otherwise a table that is filled by walking another
/// would get all its first items in a few buckets.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Salt {
    factor: u64,
    has_bands: bool,
}

impl Salt {
    /// Counts per thread, so that a test with a seed can be replayed.
    pub(super) fn fresh(first_hash: u64, has_bands: bool) -> Self {
        thread_local!(static ISSUED: Cell<u64> = const { Cell::new(0) });
        let serial = ISSUED.replace(ISSUED.get() + 1);
        Self {
            factor: hash::of([first_hash, serial].map(u64::to_le_bytes).as_flattened()) | 1,
            has_bands,
        }
    }

    #[inline(always)]
    pub(super) fn salted<T: Item>(self, hash: u64, slot: impl FnOnce() -> Slot) -> SaltedHash {
        let scrambled = hash.wrapping_mul(self.factor);
        if T::HAS_SLOT && self.has_bands {
            return SaltedHash(HashRange::band_of(slot()).start().0 | scrambled >> BAND_BITS);
        }
        SaltedHash(scrambled)
    }

    /// The least depth of a segment.
    #[inline]
    pub(super) fn floor(self) -> u8 {
        if self.has_bands { BAND_BITS } else { 0 }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct SaltedHash(u64);

impl SaltedHash {
    pub(super) const FIRST: Self = Self(0);

    /// Bits above `CURSOR_BITS` are ignored, so whatever a client sends is a salted hash.
    pub(super) fn from_cursor(cursor: u64) -> Self {
        Self(cursor << (u64::BITS - CURSOR_BITS))
    }

    pub(super) fn cursor(self) -> u64 {
        self.0 >> (u64::BITS - CURSOR_BITS)
    }

    /// The first `depth` bits.
    #[inline]
    pub(super) fn prefix(self, depth: u8) -> u32 {
        (self.0 >> 32 >> (32 - depth)) as u32
    }
}

/// All the salted hashes that start with the `depth` bits of `prefix`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed)] // Keeps a `Segment` in one cache line.
pub(super) struct HashRange {
    pub(super) prefix: u32,
    pub(super) depth: u8,
}

impl HashRange {
    pub(super) const WHOLE: Self = Self { prefix: 0, depth: 0 };

    #[inline]
    pub(super) fn band_of(slot: Slot) -> Self {
        Self { prefix: slot.index() as u32 % (1 << BAND_BITS), depth: BAND_BITS }
    }

    pub(super) fn contains(self, salted: SaltedHash) -> bool {
        salted.prefix(self.depth) == self.prefix
    }

    pub(super) fn halves(self) -> [Self; 2] {
        assert!(self.depth < MAX_DEPTH, "a keyed hash spreads items over the ranges");
        [0, 1].map(|bit| Self { prefix: self.prefix << 1 | bit, depth: self.depth + 1 })
    }

    /// The range that this is a half of, and its other half.
    pub(super) fn parent_and_sibling(self) -> Option<(Self, Self)> {
        let parent = Self { prefix: self.prefix >> 1, depth: self.depth.checked_sub(1)? };
        Some((parent, Self { prefix: self.prefix ^ 1, ..self }))
    }

    #[inline]
    pub(super) fn start(self) -> SaltedHash {
        self.start_of_part(0, 1)
    }

    /// The first salted hash after the range, which for the last range is [`SaltedHash::FIRST`].
    pub(super) fn end(self) -> SaltedHash {
        self.start_of_part(1, 1)
    }

    /// Which of `parts` equal parts of the range `salted` is in.
    #[inline]
    pub(super) fn part_of(self, salted: SaltedHash, parts: usize) -> usize {
        let fraction = salted.0 << self.depth >> (u64::BITS - FRACTION_BITS);
        (fraction as usize * parts) >> FRACTION_BITS
    }

    /// The first salted hash for which [`part_of`](Self::part_of) gives `part`.
    #[inline]
    pub(super) fn start_of_part(self, part: usize, parts: usize) -> SaltedHash {
        let fraction = (part << FRACTION_BITS).div_ceil(parts) as u64;
        let leading = (u64::from(self.prefix) << FRACTION_BITS) + fraction;
        SaltedHash(leading << (u64::BITS - FRACTION_BITS - u32::from(self.depth)))
    }
}
