//! The order of items in a table, which no growth or shrinkage changes.
//!
//! An item's place is its hash, scrambled by the table's salt. A segment owns a range of places,
//! and divides it evenly among its buckets. A scan cursor is simply a place.

use std::cell::Cell;

use crate::base::hash;

/// The most leading bits of a place that choose a segment.
pub(super) const MAX_DEPTH: u8 = 28;
/// How many of the following bits choose a bucket.
const FRACTION_BITS: u32 = 16;
/// Scan cursors are below two to this power.
pub const CURSOR_BITS: u32 = MAX_DEPTH as u32 + FRACTION_BITS;

/// Gives each table an order of its own. Otherwise a table that is filled by walking another
/// would get all its first items in a few buckets.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Salt(u64);

impl Salt {
    /// Counts per thread, so that a test with a seed can be replayed.
    pub(super) fn fresh(first_hash: u64) -> Self {
        thread_local!(static ISSUED: Cell<u64> = const { Cell::new(0) });
        let serial = ISSUED.replace(ISSUED.get() + 1);
        Self(hash::of([first_hash, serial].map(u64::to_le_bytes).as_flattened()) | 1)
    }

    #[inline]
    pub(super) fn place(self, hash: u64) -> Place {
        Place(hash.wrapping_mul(self.0))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place(u64);

impl Place {
    pub(super) const FIRST: Self = Self(0);

    /// Bits above `CURSOR_BITS` are ignored, so whatever a client sends is a place.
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

/// All the places that start with the `depth` bits of `prefix`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed)] // Keeps a segment's descriptor in one cache line.
pub(super) struct Span {
    pub(super) prefix: u32,
    pub(super) depth: u8,
}

impl Span {
    pub(super) const WHOLE: Self = Self { prefix: 0, depth: 0 };

    pub(super) fn contains(self, place: Place) -> bool {
        place.prefix(self.depth) == self.prefix
    }

    pub(super) fn halves(self) -> [Self; 2] {
        assert!(self.depth < MAX_DEPTH, "a keyed hash spreads items over the places");
        [0, 1].map(|bit| Self { prefix: self.prefix << 1 | bit, depth: self.depth + 1 })
    }

    /// The span that this is a half of, and its other half.
    pub(super) fn parent_and_sibling(self) -> Option<(Self, Self)> {
        let parent = Self { prefix: self.prefix >> 1, depth: self.depth.checked_sub(1)? };
        Some((parent, Self { prefix: self.prefix ^ 1, ..self }))
    }

    pub(super) fn start(self) -> Place {
        self.start_of_part(0, 1)
    }

    /// The first place after the span, which for the last span is [`Place::FIRST`].
    pub(super) fn end(self) -> Place {
        self.start_of_part(1, 1)
    }

    /// Which of `parts` equal parts of the span `place` is in.
    #[inline]
    pub(super) fn part_of(self, place: Place, parts: usize) -> usize {
        let fraction = place.0 << self.depth >> (u64::BITS - FRACTION_BITS);
        (fraction as usize * parts) >> FRACTION_BITS
    }

    /// The first place for which [`part_of`](Self::part_of) gives `part`.
    pub(super) fn start_of_part(self, part: usize, parts: usize) -> Place {
        let fraction = (part << FRACTION_BITS).div_ceil(parts) as u64;
        let leading = (u64::from(self.prefix) << FRACTION_BITS) + fraction;
        Place(leading << (u64::BITS - FRACTION_BITS - u32::from(self.depth)))
    }
}
