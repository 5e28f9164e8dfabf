//! Commands that change the inside of a list.

use std::iter::once;

use super::{limit, pack_if_small, parse_directed, resolve};
use crate::commands::data::{index_range, note_removal};
use crate::commands::prelude::*;
use crate::storage::types::{End, List};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("linsert", Exactly(5), &[Write, DenyOom], linsert).keys(INSERTS)
        .doc("2.2.0", "key <BEFORE | AFTER> pivot element", "Puts an element beside the first that equals a pivot."),
    Command::new("lset", Exactly(4), &[Write, DenyOom], lset).keys(UPDATES)
        .doc("1.0.0", "key index element", "Replaces the element at an index."),
    Command::new("lrem", Exactly(4), &[Write], lrem).keys(DELETES)
        .doc("1.0.0", "key count element", "Removes some or all occurrences of an element."),
    Command::new("ltrim", Exactly(4), &[Write], ltrim).keys(DELETES)
        .doc("1.0.0", "key start stop", "Keeps only the elements between two indexes."),
];

fn linsert(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, side, pivot, text], limit) = (args.fixed(), limit(ctx));
    let side = match &*keyword(side) {
        b"BEFORE" => End::Head,
        b"AFTER" => End::Tail,
        _ => return Err(CmdError::Syntax),
    };
    let Some(list) = ctx.db.write::<List>(key)? else {
        ctx.reply.count(0);
        return Ok(Outcome::Done);
    };
    list.make_room(once(text), limit);
    let Some(pivot) = list.position(pivot) else {
        ctx.reply.integer(-1);
        return Ok(Outcome::Done);
    };
    list.insert_beside(pivot, side, text);
    ctx.reply.count(list.len());
    ctx.db.changed(key, Event::List("linsert"));
    Ok(Outcome::Done)
}

fn lset(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, index, text], limit) = (args.fixed(), limit(ctx));
    let list = ctx.db.write::<List>(key)?.ok_or(CmdError::NoSuchKey)?;
    let index = parse_int(index)?;
    // As in Redis, even an index out of range can change the encoding.
    list.make_room(once(text), limit);
    list.replace(resolve(index, list.len()).ok_or(CmdError::IndexOutOfRange)?, text);
    list.pack_if_small(limit);
    ctx.db.changed(key, Event::List("lset"));
    ctx.ok()
}

fn lrem(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, count, text], limit) = (args.fixed(), limit(ctx));
    let (end, count) = match parse_int(count) {
        // Redis 7.0 accepts it, and passes it on.
        Ok(i64::MIN) if ctx.db.is_replaying() => (End::Tail, usize::MAX),
        _ => parse_directed(count)?,
    };
    let mut removed = 0;
    if let Some(list) = ctx.db.write::<List>(key)? {
        removed = list.remove_equal(text, end, if count == 0 { usize::MAX } else { count });
        if removed > 0 {
            let emptied = pack_if_small(list, limit);
            note_removal(ctx, key, Event::List("lrem"), removed, emptied)?;
        }
    }
    ctx.reply.count(removed);
    Ok(Outcome::Done)
}

fn ltrim(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, start, stop], limit) = (args.fixed(), limit(ctx));
    let (start, stop) = (parse_int(start)?, parse_int(stop)?);
    if let Some(list) = ctx.db.write::<List>(key)? {
        let len = list.len();
        let kept = index_range(start, stop, len);
        list.cut(End::Head, kept.start);
        list.cut(End::Tail, len - kept.end);
        let emptied = pack_if_small(list, limit);
        note_removal(ctx, key, Event::List("ltrim"), len - kept.len(), emptied)?;
        if kept.len() == len {
            ctx.db.journal_nothing();
        }
    }
    ctx.ok()
}
