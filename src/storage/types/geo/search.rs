//! Finds the members inside a circle, a box or a polygon.
//!
//! It reads the cell of the centre and those around it. Their size and order are Redis's, since an
//! unsorted reply shows both.

use super::grid::{Cell, FINEST};
use super::{EARTH_RADIUS_METERS, Point, Polygon, RADIANS_PER_DEGREE, radians};
use crate::storage::types::SortedSet;
use crate::storage::types::sorted_set::Boundary;

const HALF_EQUATOR_METERS: f64 = 20_037_726.37;
/// Steps east and north.
const NEIGHBOURHOOD: [(i32, i32); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

/// In meters.
#[derive(Debug, Clone, Copy)]
pub enum Shape<'s> {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
    Polygon(&'s Polygon),
}

#[derive(Debug, Clone, Copy)]
pub struct Area<'s> {
    pub centre: Point,
    pub shape: Shape<'s>,
}

#[derive(Debug, Clone, Copy)]
pub struct Match<'a> {
    pub member: &'a [u8],
    pub score: f64,
    /// From the centre.
    pub meters: f64,
}

/// The edges of an area, in degrees.
pub(super) struct Extent {
    pub west: f64,
    pub east: f64,
    pub south: f64,
    pub north: f64,
}

impl Area<'_> {
    pub fn search(self, set: &SortedSet) -> impl Iterator<Item = Match<'_>> {
        let candidates = self.cells().into_iter().map(Cell::scores).flat_map(|scores| {
            let [from, to] = [scores.start, scores.end].map(Boundary::BeforeScore);
            set.range(set.ranks_between(from, to))
        });
        candidates.filter_map(move |(member, score)| {
            Some(Match { member, score, meters: self.distance_if_inside(Point::of_score(score))? })
        })
    }

    fn distance_if_inside(self, point: Point) -> Option<f64> {
        match self.shape {
            Shape::Circle { radius } => {
                Some(self.centre.distance(point)).filter(|it| *it <= radius)
            }
            Shape::Box { width, height } => {
                let abreast = Point { longitude: self.centre.longitude, ..point };
                let is_inside = point.distance_north_or_south(self.centre) <= height / 2.0
                    && point.distance(abreast) <= width / 2.0;
                is_inside.then(|| self.centre.distance(point))
            }
            Shape::Polygon(polygon) => polygon.contains(point).then(|| self.centre.distance(point)),
        }
    }

    fn cells(self) -> Vec<Cell> {
        let extent = self.extent();
        let mut home = Cell::around(self.centre, self.level());
        let falls_short = home.moved(0, 1).latitudes().end < extent.north
            || home.moved(0, -1).latitudes().start > extent.south
            || home.moved(1, 0).longitudes().end < extent.east
            || home.moved(-1, 0).longitudes().start > extent.west;
        if falls_short && home.level > 1 {
            home = Cell::around(self.centre, home.level - 1);
        }
        let (longitudes, latitudes) = (home.longitudes(), home.latitudes());
        let is_beyond = |&(east, north): &(i32, i32)| {
            north < 0 && latitudes.start < extent.south
                || north > 0 && latitudes.end > extent.north
                || east < 0 && longitudes.start < extent.west
                || east > 0 && longitudes.end > extent.east
        };
        let steps = NEIGHBOURHOOD.into_iter().filter(|step| home.level == 1 || !is_beyond(step));
        let mut cells: Vec<_> = steps.map(|(east, north)| home.moved(east, north)).collect();
        // On the coarsest grid, opposite neighbours are one cell.
        cells.dedup();
        cells
    }

    /// A grid whose cells are about as large as the area.
    fn level(self) -> u32 {
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => (width * width + height * height).sqrt() / 2.0,
            Shape::Polygon(polygon) => polygon.reach(self.centre),
        };
        if reach == 0.0 {
            return FINEST;
        }
        let doublings = std::iter::successors(Some(reach), |reach| Some(reach * 2.0));
        let doublings = doublings.take_while(|reach| *reach < HALF_EQUATOR_METERS).count();
        // Cells narrow towards the poles.
        let narrowing = [66.0, 80.0].into_iter().filter(|it| self.centre.latitude.abs() > *it);
        (doublings.saturating_sub(1 + narrowing.count()) as u32).clamp(1, FINEST)
    }

    fn extent(self) -> Extent {
        let (across, along) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0),
            Shape::Polygon(polygon) => return polygon.extent(),
        };
        let Point { longitude, latitude } = self.centre;
        let rise = along / EARTH_RADIUS_METERS / RADIANS_PER_DEGREE;
        let (south, north) = (latitude - rise, latitude + rise);
        let poleward = if latitude < 0.0 { south } else { north };
        let sweep = across / EARTH_RADIUS_METERS / radians(poleward).cos() / RADIANS_PER_DEGREE;
        Extent { west: longitude - sweep, east: longitude + sweep, south, north }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::types::PackedLimits;
    use crate::storage::types::Value;

    #[test]
    fn a_search_finds_what_checking_every_member_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let limits = PackedLimits { entries: 128, string_len: 64 };
        let mut total = 0;
        for _ in 0..200 {
            let degrees = 10_f64.powi(rng.i32(-4..=1));
            let mut within = |limit: f64| (rng.f64() * 2.0 - 1.0) * limit;
            let centre = Point { longitude: within(180.0), latitude: within(60.0) };
            let mut entry = SortedSet::empty(b"key");
            let set = SortedSet::view_mut(&mut entry);
            for name in 0..(150.0 + within(100.0)) as u8 {
                let longitude = (centre.longitude + within(degrees) + 540.0) % 360.0 - 180.0;
                let point = Point { longitude, latitude: centre.latitude + within(degrees) };
                assert!(point.distance(Point::of_score(point.score() as f64)) < 0.5);
                set.update(&[name], limits, |_| Some(point.score() as f64));
            }
            let [width, height] = [(); 2].map(|()| rng.f64() * degrees * 100_000.0);
            for shape in [Shape::Circle { radius: width }, Shape::Box { width, height }] {
                let area = Area { centre, shape };
                let mut found: Vec<_> = area.search(set).map(|it| (it.member, it.score)).collect();
                found.sort_by_key(|&(member, score)| (score as u64, member));
                let is_inside = |score| area.distance_if_inside(Point::of_score(score)).is_some();
                assert_eq!(found, set.iter().filter(|pair| is_inside(pair.1)).collect::<Vec<_>>());
                total += found.len();
            }
        }
        assert!(total > 5000, "{total}");
    }
}
