//! Commands on the bits of a string.

mod bitfield;

use std::ops::Range;

use crate::commands::data::{delete_instead, string_range};
use crate::commands::prelude::*;
use crate::storage::types::bits::{self, Operator};
use crate::storage::types::{Str, Value};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("getbit", Exactly(3), &[ReadOnly, Fast], getbit).keys(READS).brief()
        .doc("2.2.0", "key offset", "Gives one bit of a string."),
    Command::new("setbit", Exactly(4), &[Write, DenyOom], setbit).keys(READS_AND_UPDATES)
        .doc("2.2.0", "key offset value", "Writes one bit of a string, and gives the bit that was there."),
    Command::new("bitcount", AtLeast(2), &[ReadOnly], bitcount).keys(READS)
        .doc("2.6.0", "key [start end [BYTE | BIT]]", "Counts the ones in a string."),
    Command::new("bitpos", AtLeast(3), &[ReadOnly], bitpos).keys(READS)
        .doc("2.8.7", "key bit [start [end [BYTE | BIT]]]", "Finds the first one or zero in a string."),
    Command::new("bitop", AtLeast(4), &[Write, DenyOom], bitop)
        .keys(&[KeySpec::at(2, &[Ow, Update]), KeySpec::from(3, &[Ro, Access])])
        .doc("2.6.0", "<AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE> destkey key [key ...]", "Stores the result of a Boolean operation on strings."),
    Command::new("bitfield", AtLeast(2), &[Write, DenyOom], bitfield::bitfield)
        .keys(&[KeySpec::at(1, &[Rw, Access, Update, VariableFlags])]).key_flags(bitfield::key_flags)
        .doc("3.2.0", "key [<GET encoding offset | SET encoding offset value | INCRBY encoding offset increment | OVERFLOW <WRAP | SAT | FAIL>> ...]", "Reads, writes and adds to integers of any width inside a string."),
    Command::new("bitfield_ro", AtLeast(2), &[ReadOnly, Fast], bitfield::bitfield_ro).keys(READS)
        .doc("6.0.0", "key [GET encoding offset [GET encoding offset ...]]", "Reads integers of any width inside a string."),
];

/// The bit at which the `word`-th item of `width` bits starts.
fn parse_offset(word: &[u8], width: usize, limit: usize) -> CmdResult<usize> {
    integer::parse(word)
        .and_then(|index| usize::try_from(index.checked_mul(width as i64)?).ok())
        .filter(|bit| bit / 8 < limit)
        .ok_or(CmdError::Text("ERR bit offset is not an integer or out of range"))
}

/// A string that has been padded to `len`, and whether that made it longer.
fn padded<'a>(db: &'a mut Keyspace, key: &[u8], len: usize) -> CmdResult<(&'a mut Str, bool)> {
    let string = db.write_or_create::<Str>(key)?;
    let grows = string.len() < len;
    string.grow_to(len);
    Ok((string, grows))
}

fn getbit(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, offset] = args.fixed();
    let offset = parse_offset(offset, 1, ctx.string_limit())?;
    ctx.reply.flag(ctx.db.read::<Str>(key)?.is_some_and(|it| bits::get(it.bytes(), offset)));
    Ok(Outcome::Done)
}

fn setbit(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, offset, value] = args.fixed();
    let offset = parse_offset(offset, 1, ctx.string_limit())?;
    let new = match value {
        b"0" | b"1" => value == b"1",
        _ => return Err(CmdError::Text("ERR bit is not an integer or out of range")),
    };
    let (string, grew) = padded(ctx.db, key, offset / 8 + 1)?;
    let old = bits::get(string.bytes(), offset);
    if old != new {
        bits::flip(string.edit(offset / 8..offset / 8 + 1), offset % 8);
    }
    if old != new || grew {
        ctx.db.changed(key, Event::String("setbit"));
    }
    ctx.reply.flag(old);
    Ok(Outcome::Done)
}

/// The bits in a unit of `BYTE` or `BIT`.
fn parse_unit(word: Option<&[u8]>) -> CmdResult<usize> {
    match word.map(keyword).as_deref() {
        None | Some(b"BYTE") => Ok(8),
        Some(b"BIT") => Ok(1),
        _ => Err(CmdError::Syntax),
    }
}

/// The bits from unit `start` to unit `end`, where a unit has `unit` bits.
fn bit_range(start: i64, end: i64, unit: usize, bytes: &[u8]) -> Range<usize> {
    let units = string_range(start, end, bytes.len() * 8 / unit);
    units.start * unit..units.end * unit
}

fn bitcount(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (start, end) = match args.len() {
        2 => (0, -1),
        4 | 5 => (parse_int(args.at(2))?, parse_int(args.at(3))?),
        _ => return Err(CmdError::Syntax),
    };
    let unit = parse_unit(args.get(4))?;
    let bytes = ctx.db.read::<Str>(args.at(1))?.map_or(&[][..], Str::bytes);
    let bits = if end < start && start < 0 { 0..0 } else { bit_range(start, end, unit, bytes) };
    ctx.reply.count(bits::count(bytes, bits));
    Ok(Outcome::Done)
}

fn bitpos(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let wanted = match parse_int(args.at(2))? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(CmdError::Text("ERR The bit argument must be 1 or 0.")),
    };
    if args.len() > 6 {
        return Err(CmdError::Syntax);
    }
    let start = args.get(3).map_or(Ok(0), parse_int)?;
    let unit = parse_unit(args.get(5))?;
    let end = args.get(4).map(parse_int).transpose()?;
    let found = match ctx.db.read::<Str>(args.at(1))?.map(Str::bytes) {
        None => (!wanted).then_some(0),
        Some(bytes) => {
            let bits = bit_range(start, end.unwrap_or(-1), unit, bytes);
            // With no end given, the string goes on in zeros.
            let past_end = (!wanted && end.is_none() && !bits.is_empty()).then_some(bits.end);
            bits::find(bytes, bits, wanted).or(past_end)
        }
    };
    ctx.reply.integer(found.map_or(-1, |bit| bit as i64));
    Ok(Outcome::Done)
}

fn parse_operator(word: &[u8], sources: usize) -> CmdResult<Operator> {
    let name = keyword(word);
    let refuse =
        |need| Err(CmdError::joined(&[b"ERR BITOP ", &name, b" must be called with ", need]));
    match &*name {
        b"NOT" if sources > 1 => refuse(b"a single source key."),
        b"DIFF" | b"DIFF1" | b"ANDOR" if sources < 2 => refuse(b"at least two source keys."),
        b"AND" => Ok(Operator::And),
        b"OR" => Ok(Operator::Or),
        b"XOR" => Ok(Operator::Xor),
        b"NOT" => Ok(Operator::Not),
        b"DIFF" => Ok(Operator::FirstOnly),
        b"DIFF1" => Ok(Operator::OthersOnly),
        b"ANDOR" => Ok(Operator::FirstAndOthers),
        b"ONE" => Ok(Operator::One),
        _ => Err(CmdError::Syntax),
    }
}

fn bitop(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (destination, keys) = (args.at(2), args.slice(3..));
    let operator = parse_operator(args.at(1), keys.len())?;
    let mut len = 0;
    for key in keys {
        len = len.max(ctx.db.read::<Str>(key)?.map_or(0, Str::len));
    }
    let sources = keys.map(|key| Ok(ctx.db.peek::<Str>(key)?.map_or(&[][..], Str::bytes)));
    let sources = sources.collect::<CmdResult<Vec<_>>>()?;

    if len > 0 {
        let mut entry = Str::empty(destination);
        let result = Str::view_mut(&mut entry);
        result.grow_to(len);
        bits::combine(operator, sources[0], &sources[1..], result.edit(0..len));
        // Redis 7 lacks the other operators.
        if !matches!(operator, Operator::And | Operator::Or | Operator::Xor | Operator::Not) {
            // A destination that has expired is journalled as deleted, which must come first.
            ctx.db.locate(destination, Intent::Internal)?;
            let value = Str::view(&entry).bytes();
            ctx.db.journal_as(|record| record.word("SET").word(destination).word(value));
        }
        ctx.db.locate(destination, Intent::Write)?.put(entry);
        ctx.db.changed(destination, Event::String("set"));
    } else {
        delete_instead(ctx, destination)?;
    }
    ctx.reply.count(len);
    Ok(Outcome::Done)
}
