//! Acknowledging, deleting and trimming entries.

use super::ids::parse_ids;
use super::trimming::{Trimming, journal_removals};
use super::{find_group, references_named};
use crate::commands::prelude::*;
use crate::storage::types::stream::{Name, References, Removals, Stream};

/// What `XDELEX` and `XACKDEL` say of each ID.
const NOT_FOUND: i64 = -1;
const REMOVED: i64 = 1;
const STILL_NEEDED: i64 = 2;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("xack", AtLeast(4), &[Write, Fast], xack).keys(UPDATES)
        .doc("5.0.0", "key group id [id ...]", "Tells a group that entries have been dealt with."),
    Command::new("xdel", AtLeast(3), &[Write, Fast], xdel).keys(DELETES)
        .doc("5.0.0", "key id [id ...]", "Deletes entries of a stream."),
    Command::new("xdelex", AtLeast(5), &[Write, Fast], |ctx, args| delete(ctx, args, None)).keys(DELETES)
        .doc("8.2.0", "key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
            "Deletes entries, with a choice of what to do about groups that need them."),
    Command::new("xackdel", AtLeast(6), &[Write, Fast], |ctx, args| delete(ctx, args, args.get(2)))
        .keys(&[KeySpec::at(1, &[Rw, Update, Delete])])
        .doc("8.2.0", "key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]", "Acknowledges entries and deletes them."),
    Command::new("xtrim", AtLeast(4), &[Write], xtrim).keys(DELETES).tips(VARIES)
        .doc("5.0.0", "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
            "Deletes the oldest entries of a stream."),
];

fn xack(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let mut count = 0;
    let stream = ctx.db.locate(args.at(1), Intent::Read)?.into_value()?;
    if let Some((_, mut group)) = find_group(stream, args.at(2)) {
        count = parse_ids(args.slice(3..))?.into_iter().filter(|id| group.acknowledge(*id)).count();
    }
    if count > 0 {
        ctx.db.changed_many(count);
    }
    ctx.reply.count(count);
    Ok(Outcome::Done)
}

fn xdel(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, mut count) = (args.at(1), 0);
    if let Some(stream) = ctx.db.write::<Stream>(key)? {
        count = parse_ids(args.slice(2..))?.into_iter().filter(|id| stream.remove(*id)).count();
    }
    if count > 0 {
        ctx.db.changed_by(count, key, Event::Stream("xdel"));
    }
    ctx.reply.count(count);
    Ok(Outcome::Done)
}

fn parse_deletion(mut rest: Args) -> CmdResult<(References, Args)> {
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
    let ids = ids.ok_or(CmdError::Text("ERR IDS option is required"))?;
    Ok((references.unwrap_or(References::Keep), ids))
}

/// `XDELEX`, or with a group `XACKDEL`.
fn delete(ctx: &mut Ctx, args: Args, group: Option<&[u8]>) -> CmdResult<Outcome> {
    let key = args.at(1);
    let mut stream = ctx.db.write::<Stream>(key)?;
    let (references, ids) = parse_deletion(args.slice(2 + usize::from(group.is_some())..))?;
    ctx.reply.array(ids.len());
    let Some(stream) = stream.take_if(|it| group.is_none_or(|name| it.group_mut(name).is_some()))
    else {
        ids.for_each(|_| ctx.reply.integer(NOT_FOUND));
        return Ok(Outcome::Done);
    };
    let (mut removals, mut changes) = (Removals::default(), 0);
    let name = group.map(Name::from);
    for id in parse_ids(ids)? {
        let deleted = removals.deleted.len();
        let group = group.and_then(|name| stream.group_mut(name));
        let acknowledged = group.map(|(_, mut group)| group.acknowledge(id));
        removals.acknowledged.extend(name.clone().zip((acknowledged == Some(true)).then_some(id)));
        ctx.reply.integer(match acknowledged {
            Some(false) => NOT_FOUND,
            _ if !stream.release(id, references, &mut removals) => STILL_NEEDED,
            _ if stream.remove(id) => {
                removals.deleted.push(id);
                REMOVED
            }
            Some(true) => REMOVED,
            None => NOT_FOUND,
        });
        changes += usize::from(acknowledged == Some(true) || removals.deleted.len() > deleted);
    }
    if !removals.deleted.is_empty() {
        ctx.db.changed_by(changes, key, Event::Stream("xdel"));
    } else if !removals.acknowledged.is_empty() {
        ctx.db.changed_many(changes);
    }
    journal_removals(ctx.db, key, removals);
    Ok(Outcome::Done)
}

fn xtrim(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, mut rest, mut trimming) = (args.at(1), args.slice(2..), Trimming::default());
    while let Some(option) = rest.next() {
        if !trimming.accept(&keyword(option), &mut rest)? {
            return Err(CmdError::Syntax);
        }
    }
    trimming.check(true, ctx.db.is_replaying())?;
    let stream = ctx.db.write::<Stream>(key)?;
    let trimmed = stream.map(|stream| trimming.apply(stream, ctx.config)).unwrap_or_default();
    ctx.reply.count(trimmed.count);
    if trimmed.count > 0 {
        ctx.db.changed_by(trimmed.count, key, Event::Stream("xtrim"));
        trimmed.journal(ctx.db, key);
    }
    Ok(Outcome::Done)
}
