//! Acknowledging, deleting and trimming entries.

use super::ids::parse_ids;
use super::trimming::Trimming;
use super::{DELETED, UPDATED, VARIES, find_group, references_named};
use crate::command::prelude::*;
use crate::types::stream::{References, Stream};

/// What `XDELEX` and `XACKDEL` say of each ID.
const NOT_FOUND: i64 = -1;
const REMOVED: i64 = 1;
const STILL_NEEDED: i64 = 2;

#[rustfmt::skip]
pub(in crate::command) const COMMANDS: &[Command] = &[
    Command::new("xack", AtLeast(4), &[Write, Fast], xack).keys(UPDATED)
        .doc("5.0.0", "key group id [id ...]", "Tells a group that entries have been dealt with."),
    Command::new("xdel", AtLeast(3), &[Write, Fast], xdel).keys(DELETED)
        .doc("5.0.0", "key id [id ...]", "Deletes entries of a stream."),
    Command::new("xdelex", AtLeast(5), &[Write, Fast], |ctx, args| delete(ctx, args, None)).keys(DELETED)
        .doc("8.2.0", "key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
            "Deletes entries, with a choice of what to do about groups that need them."),
    Command::new("xackdel", AtLeast(6), &[Write, Fast], |ctx, args| delete(ctx, args, args.get(2)))
        .keys(&[KeySpec::at(1, &[Rw, Update, Delete])])
        .doc("8.2.0", "key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]", "Acknowledges entries and deletes them."),
    Command::new("xtrim", AtLeast(4), &[Write], xtrim).keys(DELETED).tips(VARIES)
        .doc("5.0.0", "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
            "Deletes the oldest entries of a stream."),
];

fn xack(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let mut count = 0;
    if let Some((_, group)) =
        find_group(ctx.db.locate(args.at(1), Intent::Read)?.into_value()?, args.at(2))
    {
        count = parse_ids(args.slice(3..))?.into_iter().filter(|id| group.acknowledge(*id)).count();
    }
    if count > 0 {
        ctx.db.changed_many(count);
    }
    ctx.reply.count(count);
    Ok(Outcome::Done)
}

fn xdel(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (key, mut count) = (args.at(1), 0);
    if let Some(stream) = ctx.db.write::<Stream>(key)? {
        count = parse_ids(args.slice(2..))?.into_iter().filter(|id| stream.log.remove(*id)).count();
    }
    if count > 0 {
        ctx.db.changed_by(count, key, Event::Stream("xdel"));
    }
    ctx.reply.count(count);
    Ok(Outcome::Done)
}

fn parse_deletion(mut rest: Args) -> Result<(References, Args), CmdError> {
    let (mut references, mut ids) = (None, None);
    while let Some(option) = rest.next() {
        match &*keyword(option) {
            b"IDS" if let Some(count) = rest.next() => {
                let count =
                    parse_at_least(count, 1, "ERR Number of IDs must be a positive integer")?;
                if count > rest.len() {
                    return Err(CmdError::Text(
                        "ERR The `numids` parameter must match the number of arguments",
                    ));
                }
                (ids, rest) = (Some(rest.slice(..count)), rest.slice(count..));
            }
            option if references.is_none() => {
                references = Some(references_named(option).ok_or(CmdError::Syntax)?)
            }
            _ => return Err(CmdError::Syntax),
        }
    }
    Ok((
        references.unwrap_or(References::Keep),
        ids.ok_or(CmdError::Text("ERR IDS option is required"))?,
    ))
}

/// `XDELEX`, or with a group `XACKDEL`.
fn delete(ctx: &mut Ctx, args: Args, group: Option<&[u8]>) -> Result<Outcome, CmdError> {
    let key = args.at(1);
    let stream = ctx.db.write::<Stream>(key)?;
    let (references, ids) = parse_deletion(args.slice(2 + usize::from(group.is_some())..))?;
    ctx.reply.array(ids.len());
    let Some(stream) = stream.filter(|it| group.is_none_or(|name| it.groups.get(name).is_some()))
    else {
        ids.for_each(|_| ctx.reply.integer(NOT_FOUND));
        return Ok(Outcome::Done);
    };
    let (len, mut changes, mut has_released) = (stream.log.len(), 0, false);
    for id in parse_ids(ids)? {
        let group = group.and_then(|name| stream.groups.get_mut(name));
        let acknowledged = group.map(|group| group.acknowledge(id));
        has_released |= acknowledged
            .unwrap_or_else(|| references == References::Delete && stream.is_pending(id));
        let len_before = stream.log.len();
        ctx.reply.integer(match acknowledged {
            Some(false) => NOT_FOUND,
            _ if !stream.release(id, references) => STILL_NEEDED,
            _ if stream.log.remove(id) || acknowledged.is_some() => REMOVED,
            _ => NOT_FOUND,
        });
        changes += usize::from(acknowledged == Some(true) || stream.log.len() < len_before);
    }
    if stream.log.len() < len {
        ctx.db.changed_by(changes, key, Event::Stream("xdel"));
    } else if has_released {
        ctx.db.changed_many(changes);
    }
    Ok(Outcome::Done)
}

fn xtrim(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (key, mut rest, mut trimming) = (args.at(1), args.slice(2..), Trimming::default());
    while let Some(option) = rest.next() {
        if !trimming.accept(&keyword(option), &mut rest)? {
            return Err(CmdError::Syntax);
        }
    }
    trimming.check(true, ctx.caller.is_trusted)?;
    let stream = ctx.db.write::<Stream>(key)?;
    let (trimmed, len) = stream.map_or((0, 0), |it| (trimming.apply(it, ctx.config), it.log.len()));
    if trimmed > 0 {
        ctx.db.changed_by(trimmed, key, Event::Stream("xtrim"));
        ctx.db.journal_as(|record| trimming.journal(record.word("XTRIM").word(key), len));
    }
    ctx.reply.count(trimmed);
    Ok(Outcome::Done)
}
