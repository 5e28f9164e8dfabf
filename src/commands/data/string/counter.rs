//! Commands that treat a string as a number.

use super::set::journal_assignment;
use crate::base::LongDouble;
use crate::commands::data::deadline::Lifetime;
use crate::commands::prelude::*;
use crate::engine::keyspace::Place;
use crate::storage::types::{Str, Value};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("incr", Exactly(2), &[Write, DenyOom, Fast], |ctx, args| add(ctx, args.at(1), 1)).keys(READS_AND_UPDATES).brief()
        .doc("1.0.0", "key", "Adds one to an integer, which starts at zero."),
    Command::new("decr", Exactly(2), &[Write, DenyOom, Fast], |ctx, args| add(ctx, args.at(1), -1)).keys(READS_AND_UPDATES).brief()
        .doc("1.0.0", "key", "Takes one from an integer, which starts at zero."),
    Command::new("incrby", Exactly(3), &[Write, DenyOom, Fast], incrby).keys(READS_AND_UPDATES).brief()
        .doc("1.0.0", "key increment", "Adds to an integer, which starts at zero."),
    Command::new("decrby", Exactly(3), &[Write, DenyOom, Fast], decrby).keys(READS_AND_UPDATES).brief()
        .doc("1.0.0", "key decrement", "Takes from an integer, which starts at zero."),
    Command::new("incrbyfloat", Exactly(3), &[Write, DenyOom, Fast], incrbyfloat).keys(READS_AND_UPDATES)
        .doc("2.6.0", "key float", "Adds to a decimal number, which starts at zero."),
];

fn incrby(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    add(ctx, args.at(1), parse_int(args.at(2))?)
}

fn decrby(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let increment = parse_int(args.at(2))?.checked_neg();
    add(ctx, args.at(1), increment.ok_or(CmdError::Text("ERR decrement would overflow"))?)
}

#[inline]
fn add(ctx: &mut Ctx, key: &[u8], increment: i64) -> CmdResult<Outcome> {
    let mut place = ctx.db.locate(key, Intent::Write)?;
    let sum = stored_integer(&place)?.checked_add(increment);
    let sum = sum.ok_or(CmdError::Text("ERR increment or decrement would overflow"))?;
    put_integer(&mut place, key, sum);
    ctx.db.changed(key, Event::String("incrby"));
    ctx.reply.integer(sum);
    Ok(Outcome::Done)
}

fn incrbyfloat(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, increment] = args.fixed();
    let mut place = ctx.db.locate(key, Intent::Write)?;
    let sum = stored_float(&place)? + LongDouble::parse(increment).ok_or(CmdError::NotFloat)?;
    if !sum.is_finite() {
        return Err(CmdError::Text("ERR increment would produce NaN or Infinity"));
    }
    let text = sum.to_text();
    put_float(&mut place, key, &text);
    ctx.db.changed(key, Event::String("incrbyfloat"));
    // A peer on another architecture would round the sum differently.
    journal_assignment(ctx, key, text.as_bytes(), Lifetime::Kept);
    ctx.reply.bulk(text);
    Ok(Outcome::Done)
}

#[inline]
pub(super) fn stored_integer(place: &Place) -> CmdResult<i64> {
    place.value::<Str>()?.map_or(Ok(0), |string| parse_int(string.bytes()))
}

pub(super) fn stored_float(place: &Place) -> CmdResult<LongDouble> {
    let Some(string) = place.value::<Str>()? else { return Ok(LongDouble::ZERO) };
    LongDouble::parse(string.bytes()).ok_or(CmdError::NotFloat)
}

/// `place` holds a string or nothing.
#[inline]
pub(super) fn put_integer(place: &mut Place, key: &[u8], value: i64) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(value).as_bytes();
    match place.exists() {
        true => place.overwrite(digits),
        false => _ = place.put(Str::entry(key, digits, None)),
    }
}

/// `place` holds a string or nothing.
pub(super) fn put_float(place: &mut Place, key: &[u8], text: &str) {
    match place.entry_mut() {
        Some(entry) => Str::view_mut(entry).set_text(text.as_bytes()),
        None => Str::view_mut(place.put(Str::empty(key))).set_text(text.as_bytes()),
    }
}
