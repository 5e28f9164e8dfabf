//! Places on the Earth as scores of a sorted set.
//!
//! Clients see coordinates and distances to the last digit, so each formula rounds as Redis's does.

mod grid;
mod polygon;
mod search;

pub use grid::LATITUDE_LIMIT;
use grid::{Axis, Cell, FINEST};
pub use polygon::Polygon;
pub use search::{Area, Match, Shape};

const EARTH_RADIUS_METERS: f64 = 6_372_797.560_856;
const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;

/// In degrees.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// The centre of the cell that a score names. Any score names some place.
    pub fn of_score(score: f64) -> Self {
        // As C converts a double to an unsigned integer on x86-64.
        let bits = match score {
            ..0.0 => score as i64 as u64,
            ..18_446_744_073_709_551_616.0 => score as u64,
            _ => 0,
        };
        Cell::of_bits(bits).centre()
    }

    pub fn is_on_the_map(self) -> bool {
        self.longitude.abs() <= Axis::LONGITUDE.limit && self.latitude.abs() <= LATITUDE_LIMIT
    }

    pub fn score(self) -> u64 {
        Cell::around(self, FINEST).bits()
    }

    /// The standard geohash, whose latitudes reach the poles. Scores hold too few bits for the
    /// last character, which is always `0`.
    pub fn geohash(self) -> [u8; 11] {
        const DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";

        let row = Axis { limit: 90.0 }.index_of(self.latitude, FINEST);
        let bits = Cell { row, ..Cell::around(self, FINEST) }.bits();
        std::array::from_fn(|at| {
            if at < 10 { DIGITS[(bits >> (47 - 5 * at)) as usize % 32] } else { b'0' }
        })
    }

    /// In meters, by the haversine formula.
    pub fn distance(self, to: Self) -> f64 {
        let half_sine = |from, to| ((radians(to) - radians(from)) / 2.0).sin();
        let across = half_sine(self.longitude, to.longitude);
        if across == 0.0 {
            return self.distance_north_or_south(to);
        }
        let along = half_sine(self.latitude, to.latitude);
        let narrowing = radians(self.latitude).cos() * radians(to.latitude).cos();
        2.0 * EARTH_RADIUS_METERS * (along * along + narrowing * across * across).sqrt().asin()
    }

    fn distance_north_or_south(self, to: Self) -> f64 {
        EARTH_RADIUS_METERS * (radians(to.latitude) - radians(self.latitude)).abs()
    }
}

fn radians(degrees: f64) -> f64 {
    degrees * RADIANS_PER_DEGREE
}
