//! An area with straight edges in longitude and latitude, as in Valkey's `BYPOLYGON`.

use super::search::Extent;
use super::{Point, RADIANS_PER_DEGREE, radians};

#[derive(Debug, Clone)]
pub struct Polygon(pub Vec<Point>);

impl Polygon {
    /// Where the mean of its corners on the sphere points to. Distances are measured from there.
    pub fn centre(&self) -> Point {
        let [x, y, z] = self.0.iter().fold([0.0; 3], |[x, y, z], corner| {
            let (east, north) = (radians(corner.longitude), radians(corner.latitude));
            [x + north.cos() * east.cos(), y + north.cos() * east.sin(), z + north.sin()]
        });
        Point {
            longitude: y.atan2(x) / RADIANS_PER_DEGREE,
            latitude: z.atan2((x * x + y * y).sqrt()) / RADIANS_PER_DEGREE,
        }
    }

    /// By whether a line from the point to the east crosses an odd number of edges.
    pub(super) fn contains(&self, point: Point) -> bool {
        let previous = self.0.last().into_iter().chain(&self.0);
        let crossed = self.0.iter().zip(previous).filter(|(from, to)| {
            let (run, rise) = (to.longitude - from.longitude, to.latitude - from.latitude);
            (from.latitude > point.latitude) != (to.latitude > point.latitude)
                && point.longitude < run * (point.latitude - from.latitude) / rise + from.longitude
        });
        crossed.count() % 2 == 1
    }

    pub(super) fn extent(&self) -> Extent {
        let ends = |of: fn(&Point) -> f64| {
            let values = self.0.iter().map(of);
            (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max))
        };
        let ((west, east), (south, north)) = (ends(|it| it.longitude), ends(|it| it.latitude));
        Extent { west, east, south, north }
    }

    /// In meters, from `centre` to the farthest corner of its extent.
    pub(super) fn reach(&self, centre: Point) -> f64 {
        let Extent { west, east, south, north } = self.extent();
        let corners = [(west, south), (west, north), (east, south), (east, north)];
        let distance = |(longitude, latitude)| centre.distance(Point { longitude, latitude });
        corners.into_iter().map(distance).fold(0.0, f64::max)
    }
}
