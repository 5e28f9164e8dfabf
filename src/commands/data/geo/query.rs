//! The arguments of `GEOSEARCH`, `GEORADIUS` and their variants.

use super::{locate, parse_point, parse_unit};
use crate::base::double;
use crate::commands::prelude::*;
use crate::storage::types::SortedSet;
use crate::storage::types::geo::{Area, Point, Polygon, Shape};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grammar {
    /// `GEORADIUS`, whose centre and radius come first.
    Radius {
        from: Origin,
        may_store: bool,
    },
    Search,
    SearchStore {
        /// The command comes from a primary or a file, and so may have Valkey's `BYPOLYGON`.
        is_trusted: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Member,
    Coordinates,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Nearest,
    Farthest,
}

#[derive(Default)]
pub(super) struct Query<'a> {
    origin: Option<Origin>,
    centre: Point,
    shape: Option<Shape<'a>>,
    pub(super) polygon: Option<Polygon>,
    /// In meters.
    pub(super) unit: f64,
    pub(super) order: Option<Order>,
    pub(super) count: Option<usize>,
    /// Any `count` matches will do, so the search can stop early.
    pub(super) any: bool,
    pub(super) with_distance: bool,
    pub(super) with_hash: bool,
    pub(super) with_coordinates: bool,
    pub(super) destination: Option<&'a [u8]>,
    pub(super) stores_distance: bool,
}

impl<'a> Query<'a> {
    /// A member is looked up in `set` as soon as it is read, since its error comes in that order.
    pub(super) fn parse(
        args: Args<'a>,
        grammar: Grammar,
        set: Option<&SortedSet>,
    ) -> CmdResult<Self> {
        let (mut query, mut words) = (Self::default(), args.slice(2..));
        match grammar {
            Grammar::Search => {}
            Grammar::SearchStore { .. } => {
                (query.destination, words) = (args.get(1), args.slice(3..))
            }
            // With no key, Redis does not even read the radius.
            Grammar::Radius { from: Origin::Member, .. } if set.is_none() => {
                words = args.slice(5..)
            }
            Grammar::Radius { from, .. } => {
                query.read_centre(&mut words, from, set)?;
                query.read_circle(&mut words)?;
            }
        }
        while let Some(word) = words.next() {
            query.read_option(&keyword(word), &mut words, grammar, set)?;
        }
        query.check(args.at(0), grammar)?;
        Ok(query)
    }

    pub(super) fn area(&self) -> Option<Area<'_>> {
        let shape = self.polygon.as_ref().map(Shape::Polygon).or(self.shape)?;
        Some(Area { centre: self.centre, shape })
    }

    /// How many facts a reply gives about each member, besides its name.
    pub(super) fn details(&self) -> usize {
        [self.with_distance, self.with_hash, self.with_coordinates].map(usize::from).iter().sum()
    }

    fn read_option(
        &mut self,
        option: &[u8],
        words: &mut Args<'a>,
        grammar: Grammar,
        set: Option<&SortedSet>,
    ) -> CmdResult {
        match (option, words.len(), grammar) {
            (b"WITHDIST", ..) => self.with_distance = true,
            (b"WITHHASH", ..) => self.with_hash = true,
            (b"WITHCOORD", ..) => self.with_coordinates = true,
            (b"ANY", ..) => self.any = true,
            (b"ASC", ..) => self.order = Some(Order::Nearest),
            (b"DESC", ..) => self.order = Some(Order::Farthest),
            (b"COUNT", 1.., _) => match parse_int(take::<1>(words)[0])? {
                count @ 1.. => self.count = Some(count as usize),
                _ => return Err(CmdError::Text("ERR COUNT must be > 0")),
            },
            (b"STORE" | b"STOREDIST", 1.., Grammar::Radius { may_store: true, .. }) => {
                (self.destination, self.stores_distance) = (words.next(), option == b"STOREDIST");
            }
            (b"STOREDIST", _, Grammar::SearchStore { .. }) => self.stores_distance = true,
            (_, _, Grammar::Radius { .. }) => return Err(CmdError::Syntax),
            (b"FROMMEMBER", 1.., _) if self.origin != Some(Origin::Coordinates) => {
                self.read_centre(words, Origin::Member, set)?;
            }
            (b"FROMLONLAT", 2.., _) if self.origin != Some(Origin::Member) => {
                self.read_centre(words, Origin::Coordinates, set)?;
            }
            (b"BYRADIUS", 2.., _) if !matches!(self.shape, Some(Shape::Box { .. })) => {
                self.read_circle(words)?;
            }
            (b"BYBOX", 3.., _) if !matches!(self.shape, Some(Shape::Circle { .. })) => {
                self.read_box(words)?;
            }
            (b"BYPOLYGON", 1.., Grammar::SearchStore { is_trusted: true }) => {
                self.read_polygon(words)?;
            }
            _ => return Err(CmdError::Syntax),
        }
        Ok(())
    }

    fn read_polygon(&mut self, words: &mut Args) -> CmdResult {
        let count = usize::try_from(parse_int(take::<1>(words)[0])?).ok();
        let count = count.filter(|count| (3..=words.len() / 2).contains(count));
        let corners = (0..count.ok_or(CmdError::Syntax)?).map(|_| {
            let [longitude, latitude] = take(words);
            parse_point(longitude, latitude)
        });
        let polygon = Polygon(corners.collect::<Result<_, _>>()?);
        (self.origin, self.centre, self.unit) = (Some(Origin::Coordinates), polygon.centre(), 1.0);
        self.polygon = Some(polygon);
        Ok(())
    }

    fn read_centre(
        &mut self,
        words: &mut Args,
        origin: Origin,
        set: Option<&SortedSet>,
    ) -> CmdResult {
        self.origin = Some(origin);
        if origin == Origin::Coordinates {
            let [longitude, latitude] = take(words);
            self.centre = parse_point(longitude, latitude)?;
        } else if let ([member], Some(_)) = (take(words), set) {
            let missing = CmdError::Text("ERR could not decode requested zset member");
            self.centre = locate(set, member).ok_or(missing)?;
        }
        Ok(())
    }

    fn read_circle(&mut self, words: &mut Args) -> CmdResult {
        let [radius, unit] = take(words);
        let radius = double::parse(radius).ok_or(CmdError::Text("ERR need numeric radius"))?;
        if radius < 0.0 {
            return Err(CmdError::Text("ERR radius cannot be negative"));
        }
        self.unit = parse_unit(unit)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit });
        Ok(())
    }

    fn read_box(&mut self, words: &mut Args) -> CmdResult {
        let [width, height, unit] = take(words);
        let width = double::parse(width).ok_or(CmdError::Text("ERR need numeric width"))?;
        let height = double::parse(height).ok_or(CmdError::Text("ERR need numeric height"))?;
        if width < 0.0 || height < 0.0 {
            return Err(CmdError::Text("ERR height or width cannot be negative"));
        }
        self.unit = parse_unit(unit)?;
        self.shape = Some(Shape::Box { width: width * self.unit, height: height * self.unit });
        Ok(())
    }

    fn check(&self, command: &[u8], grammar: Grammar) -> CmdResult {
        let is_search = !matches!(grammar, Grammar::Radius { .. });
        let lacks = |options: &[u8]| {
            CmdError::joined(&[b"ERR exactly one of ", options, b" can be specified for ", command])
        };
        if self.destination.is_some() && self.details() > 0 {
            let storing = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            Err(CmdError::formatted(format!(
                "ERR {storing} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )))
        } else if is_search && self.origin.is_none() {
            Err(lacks(b"FROMMEMBER or FROMLONLAT"))
        } else if is_search && self.area().is_none() {
            Err(lacks(b"BYRADIUS and BYBOX"))
        } else if self.any && self.count.is_none() {
            Err(CmdError::Text("ERR the ANY argument requires COUNT argument"))
        } else {
            Ok(())
        }
    }
}

/// The next `N` words, which the caller knows to be there.
fn take<'a, const N: usize>(words: &mut Args<'a>) -> [&'a [u8]; N] {
    std::array::from_fn(|_| words.next().unwrap_or_default())
}
