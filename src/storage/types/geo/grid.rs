//! The map as grids of 2^level by 2^level cells.
//!
//! A score interleaves the bits of a finest cell's column and row, so that a cell of any level is
//! one range of scores.

use std::ops::Range;

use super::Point;

pub(super) const FINEST: u32 = 26;
/// Where the Web Mercator projection ends.
pub const LATITUDE_LIMIT: f64 = 85.051_128_78;

/// Degrees from `-limit` to `limit`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) limit: f64,
}

impl Axis {
    pub(super) const LONGITUDE: Self = Self { limit: 180.0 };
    const LATITUDE: Self = Self { limit: LATITUDE_LIMIT };

    pub(super) fn index_of(self, degrees: f64, level: u32) -> u32 {
        ((degrees + self.limit) / (2.0 * self.limit) * f64::from(1 << level)) as u32
    }

    fn span(self, index: u32, level: u32) -> Range<f64> {
        let edge =
            |index| f64::from(index) / f64::from(1 << level) * (2.0 * self.limit) - self.limit;
        edge(index)..edge(index.wrapping_add(1))
    }

    fn middle(self, span: Range<f64>) -> f64 {
        ((span.start + span.end) / 2.0).clamp(-self.limit, self.limit)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cell {
    pub(super) column: u32,
    pub(super) row: u32,
    pub(super) level: u32,
}

impl Cell {
    pub(super) fn around(point: Point, level: u32) -> Self {
        let column = Axis::LONGITUDE.index_of(point.longitude, level);
        Self { column, row: Axis::LATITUDE.index_of(point.latitude, level), level }
    }

    pub(super) fn of_bits(bits: u64) -> Self {
        Self { column: gather(bits >> 1), row: gather(bits), level: FINEST }
    }

    pub(super) fn bits(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }

    pub(super) fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST - self.level))) as f64;
        score(self.bits())..score(self.bits() + 1)
    }

    pub(super) fn longitudes(self) -> Range<f64> {
        Axis::LONGITUDE.span(self.column, self.level)
    }

    pub(super) fn latitudes(self) -> Range<f64> {
        Axis::LATITUDE.span(self.row, self.level)
    }

    pub(super) fn centre(self) -> Point {
        let longitude = Axis::LONGITUDE.middle(self.longitudes());
        Point { longitude, latitude: Axis::LATITUDE.middle(self.latitudes()) }
    }

    /// A neighbour. The grid wraps at its edges.
    pub(super) fn moved(self, east: i32, north: i32) -> Self {
        let step = |index: u32, by| match by {
            0 => index,
            _ => index.wrapping_add_signed(by) % (1 << self.level),
        };
        Self { column: step(self.column, east), row: step(self.row, north), ..self }
    }
}

/// The mask at `n` has runs of 2^n ones, with as many zeros between them.
const RUNS: [u64; 6] = {
    let (mut masks, mut n) = ([0; 6], 0);
    while n < masks.len() {
        masks[n] = u64::MAX / ((1 << (1 << n)) + 1);
        n += 1;
    }
    masks
};

/// Moves bit `n` to bit `2n`.
fn spread(index: u32) -> u64 {
    (0..5).rfold(index.into(), |bits: u64, n| (bits | bits << (1 << n)) & RUNS[n])
}

/// Moves bit `2n` to bit `n`.
fn gather(bits: u64) -> u32 {
    (0..5).fold(bits & RUNS[0], |bits, n| (bits | bits >> (1 << n)) & RUNS[n + 1]) as u32
}
