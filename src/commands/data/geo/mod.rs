//! Commands on places, which are members of a sorted set.

mod query;
mod search;

use super::sorted_set::add::{AddOptions, add};
use crate::commands::prelude::*;
use crate::storage::types::SortedSet;
use crate::storage::types::geo::Point;

pub const FAMILY: &Family = &[COMMANDS, search::COMMANDS];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("geoadd", AtLeast(5), &[Write, DenyOom], geoadd).keys(UPDATES)
        .doc("3.2.0", "key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]", "Puts members on the map, or moves them."),
    Command::new("geopos", AtLeast(2), &[ReadOnly], geopos).keys(READS)
        .doc("3.2.0", "key [member [member ...]]", "Gives the longitude and latitude of members."),
    Command::new("geohash", AtLeast(2), &[ReadOnly], geohash).keys(READS)
        .doc("3.2.0", "key [member [member ...]]", "Gives the standard geohash of members."),
    Command::new("geodist", AtLeast(4), &[ReadOnly], geodist).keys(READS)
        .doc("3.2.0", "key member1 member2 [M | KM | FT | MI]", "Measures how far apart two members are."),
];

fn parse_point(longitude: &[u8], latitude: &[u8]) -> CmdResult<Point> {
    let (longitude, latitude) = (parse_double(longitude)?, parse_double(latitude)?);
    Some(Point { longitude, latitude }).filter(|point| point.is_on_the_map()).ok_or_else(|| {
        CmdError::formatted(format!(
            "ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
        ))
    })
}

/// The meters in a unit.
fn parse_unit(word: &[u8]) -> CmdResult<f64> {
    match &*keyword(word) {
        b"M" => Ok(1.0),
        b"KM" => Ok(1000.0),
        b"FT" => Ok(0.3048),
        b"MI" => Ok(1609.34),
        _ => Err(CmdError::Text("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn locate(set: Option<&SortedSet>, member: &[u8]) -> Option<Point> {
    set?.score(member).map(Point::of_score)
}

fn reply_point(reply: &mut Replies, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// A string with four decimals, in RESP3 too.
fn reply_distance(reply: &mut Replies, distance: f64) {
    let scaled = (distance * 1e4).round_ties_even() as u64;
    let mut text = arrayvec::ArrayString::<24>::new();
    text.push_str(itoa::Buffer::new().format(scaled / 10_000));
    text.push('.');
    text.push_str(&itoa::Buffer::new().format(10_000 + scaled % 10_000)[1..]);
    reply.bulk(text.as_bytes());
}

fn geoadd(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (mut options, mut words) = (AddOptions::default(), args.slice(2..));
    loop {
        match words.get(0).map(keyword).as_deref() {
            Some(b"NX") => options.only_new = true,
            Some(b"XX") => options.only_existing = true,
            Some(b"CH") => options.counts_updates = true,
            _ => break,
        }
        words.next();
    }
    if words.is_empty()
        || !words.len().is_multiple_of(3)
        || options.only_new && options.only_existing
    {
        return Err(CmdError::Syntax);
    }
    let pairs = words.groups().map(|[longitude, latitude, member]| {
        Ok((member, parse_point(longitude, latitude)?.score() as f64))
    });
    let pairs = pairs.collect::<CmdResult<Vec<_>>>()?;
    if add(ctx, args.at(1), &pairs, options)? {
        ctx.db.journal_as(|record| {
            let record = record.word("zadd").words(args.slice(1..args.len() - words.len()));
            pairs.iter().fold(record, |it, (member, score)| it.integer(*score as u64).word(member))
        });
    }
    Ok(Outcome::Done)
}

fn geopos(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    reply_for_each(ctx, args, |reply, point| match point {
        Some(point) => reply_point(reply, point),
        None => reply.null_array(),
    })
}

fn geohash(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    reply_for_each(ctx, args, |reply, point| reply.bulk_or_null(point.map(Point::geohash)))
}

fn reply_for_each(
    ctx: &mut Ctx,
    args: Args,
    write: impl Fn(&mut Replies, Option<Point>),
) -> CmdResult<Outcome> {
    let (set, members) = (ctx.db.read::<SortedSet>(args.at(1))?, args.slice(2..));
    ctx.reply.array(members.len());
    members.for_each(|member| write(ctx.reply, locate(set, member)));
    Ok(Outcome::Done)
}

fn geodist(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    if args.len() > 5 {
        return Err(CmdError::Syntax);
    }
    let [key, from, to] = args.fixed();
    let unit = args.get(4).map_or(Ok(1.0), parse_unit)?;
    let set = ctx.db.read::<SortedSet>(key)?;
    match locate(set, from).zip(locate(set, to)) {
        Some((from, to)) => reply_distance(ctx.reply, from.distance(to) / unit),
        None => ctx.reply.null(),
    }
    Ok(Outcome::Done)
}
