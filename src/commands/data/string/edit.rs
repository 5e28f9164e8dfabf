//! Commands on a part of a string.

use crate::commands::data::string_range;
use crate::commands::prelude::*;
use crate::storage::types::Str;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("strlen", Exactly(2), &[ReadOnly, Fast], strlen).keys(INSPECTS).brief()
        .doc("2.2.0", "key", "Counts the bytes of a string."),
    Command::new("append", Exactly(3), &[Write, DenyOom, Fast], append).keys(INSERTS)
        .doc("2.0.0", "key value", "Adds bytes to the end of a string."),
    Command::new("getrange", Exactly(4), &[ReadOnly], getrange).keys(READS)
        .doc("2.4.0", "key start end", "Gives the bytes of a string between two offsets."),
    Command::new("substr", Exactly(4), &[ReadOnly], getrange).keys(READS)
        .doc("1.0.0", "key start end", "An older name for GETRANGE."),
    Command::new("setrange", Exactly(4), &[Write, DenyOom], setrange).keys(UPDATES)
        .doc("2.2.0", "key offset value", "Writes bytes into a string, with zeros to fill any gap."),
];

fn strlen(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.db.read::<Str>(args.at(1))?.map_or(0, Str::len));
    Ok(Outcome::Done)
}

fn append(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, more], limit) = (args.fixed(), ctx.string_limit());
    let mut place = ctx.db.locate(key, Intent::Write)?;
    if let Some(string) = place.value_mut::<Str>()? {
        ctx.reply.count(checked_len(string.len() + more.len(), limit)?);
        string.append(more);
    } else {
        ctx.reply.count(more.len());
        place.put(Str::entry(key, more, None));
    }
    ctx.db.changed(key, Event::String("append"));
    Ok(Outcome::Done)
}

fn getrange(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, start, end] = args.fixed();
    let (start, end) = (parse_int(start)?, parse_int(end)?);
    let Some(string) = ctx.db.read::<Str>(key)? else {
        ctx.reply.bulk("");
        return Ok(Outcome::Done);
    };
    let range =
        if end < start && start < 0 { 0..0 } else { string_range(start, end, string.len()) };
    match string.shared().filter(|_| range.len() >= Str::SHARED_LEN) {
        Some(shared) => ctx.reply.shared(shared.slice(range)),
        None => ctx.reply.bulk(&string.bytes()[range]),
    }
    Ok(Outcome::Done)
}

fn setrange(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, offset, patch], limit) = (args.fixed(), ctx.string_limit());
    let offset = usize::try_from(parse_int(offset)?)
        .map_err(|_| CmdError::Text("ERR offset is out of range"))?;
    let mut place = ctx.db.locate(key, Intent::Write)?;
    let len = place.value::<Str>()?.map_or(0, Str::len);
    if patch.is_empty() {
        ctx.reply.count(len);
        return Ok(Outcome::Done);
    }
    let end = checked_len(offset + patch.len(), limit)?;

    if !place.exists() {
        place.put(Str::entry(key, b"", None));
    }
    let string = place.into_value::<Str>()?.expect("the key exists or has just been put");
    string.grow_to(end);
    string.edit(offset..end).copy_from_slice(patch);
    ctx.db.changed(key, Event::String("setrange"));
    ctx.reply.count(len.max(end));
    Ok(Outcome::Done)
}

fn checked_len(len: usize, limit: usize) -> CmdResult<usize> {
    const TOO_LONG: &str = "ERR string exceeds maximum allowed size (proto-max-bulk-len)";
    if len <= limit { Ok(len) } else { Err(CmdError::Text(TOO_LONG)) }
}
