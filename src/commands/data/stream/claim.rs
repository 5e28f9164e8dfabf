//! Moving pending entries between consumers.

use super::delivery::{DeliveredBy, Delivery};
use super::ids::{parse_id, parse_ids, parse_start};
use super::trimming::syntax;
use super::{find_group, no_key_or_group, reply_message};
use crate::commands::prelude::*;
use crate::storage::types::stream::{GroupMut, Id, Log, Message};

/// How many pending entries `XAUTOCLAIM` looks at for each one that it may claim.
const LOOKS_PER_CLAIM: usize = 10;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("xclaim", AtLeast(6), &[Write, Fast], xclaim).keys(UPDATES).tips(VARIES)
        .doc("5.0.0", "key group consumer min-idle-time id [id ...] [IDLE milliseconds] [TIME unix-time-milliseconds] \
            [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]", "Gives the named pending entries to a consumer."),
    Command::new("xautoclaim", AtLeast(6), &[Write, Fast], xautoclaim).keys(DELETES).tips(VARIES)
        .doc("6.2.0", "key group consumer min-idle-time start-id [COUNT count] [JUSTID]",
            "Finds idle pending entries and gives them to a consumer."),
    Command::new("xnack", AtLeast(7), &[Write, Fast], xnack).keys(UPDATES)
        .doc("8.8.0", "key group <SILENT | FAIL | FATAL> IDS numids id [id ...] [RETRYCOUNT count] [FORCE]",
            "Hands pending entries back, for any consumer to claim at once."),
];

fn named_group<'a>(
    db: &'a mut Keyspace,
    args: Args,
    intent: Intent,
) -> CmdResult<(&'a Log, GroupMut<'a>)> {
    let [key, name] = args.fixed();
    find_group(db.locate(key, intent)?.into_value()?, name)
        .ok_or_else(|| no_key_or_group(key, name, ""))
}

fn parse_value(word: &[u8], what: &str, command: &str) -> CmdResult<i64> {
    parse_int(word)
        .map_err(|_| CmdError::formatted(format!("ERR Invalid {what} argument for {command}")))
}

fn unrecognized(command: &str, option: &[u8]) -> CmdError {
    CmdError::joined(&[b"ERR Unrecognized ", command.as_bytes(), b" option '", option, b"'"])
}

fn reply_claimed(reply: &mut Replies, message: Message, just_id: bool) {
    if just_id { reply.bulk(message.id.text()) } else { reply_message(reply, message) }
}

fn xclaim(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, name, consumer, min_idle], now) = (args.fixed(), ctx.db.now());
    let (log, group) = named_group(ctx.db, args, Intent::Read)?;
    let number = |word, what| parse_value(word, what, "XCLAIM");
    let min_idle = number(min_idle, "min-idle-time")?;
    let ids: Vec<_> = args.slice(5..).map_while(|word| parse_id(word).ok()).collect();
    let (mut force, mut just_id, mut time, mut retries, mut last_id) =
        (false, false, -1, -1, Id::MIN);
    let mut rest = args.slice(5 + ids.len()..);
    while let Some(option) = rest.next() {
        match &*keyword(option) {
            b"FORCE" => force = true,
            b"JUSTID" => just_id = true,
            b"IDLE" if let Some(idle) = rest.next() => {
                time = now.0.saturating_sub(number(idle, "IDLE option")?)
            }
            b"TIME" if let Some(value) = rest.next() => time = number(value, "TIME option")?,
            b"RETRYCOUNT" if let Some(value) = rest.next() => {
                retries = number(value, "RETRYCOUNT option")?
            }
            b"LASTID" if let Some(value) = rest.next() => last_id = parse_id(value)?,
            _ => return Err(unrecognized("XCLAIM", option)),
        }
    }
    let time = if (0..now.0).contains(&time) { UnixMillis(time) } else { now };

    let (mut delivery, start, mut count) =
        (Delivery::begin(group, consumer, now), ctx.reply.position(), 0);
    delivery.group.set_position(last_id.max(delivery.group.last_id), delivery.group.entries_read);
    for id in ids {
        let Some(message) = log.get(id) else {
            delivery.discard(id);
            continue;
        };
        let before = match delivery.group.pending().get(&id) {
            Some(pending) if pending.is_idle_for(min_idle, now) => pending.deliveries,
            None if force => 1,
            _ => continue,
        };
        let counted = before.saturating_add((!just_id).into());
        delivery.assign(id, time, if retries < 0 { counted } else { retries });
        reply_claimed(ctx.reply, message, just_id);
        count += 1;
    }
    ctx.reply.enclose(start, Aggregate::Array, count);
    delivery.finish(DeliveredBy::Claim)(ctx.db, key, name);
    Ok(Outcome::Done)
}

fn xautoclaim(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    const BAD_COUNT: CmdError = CmdError::Text("ERR COUNT must be > 0");
    let ([key, name, consumer, min_idle, start], now) = (args.fixed(), ctx.db.now());
    let (min_idle, start) =
        (parse_value(min_idle, "min-idle-time", "XAUTOCLAIM")?, parse_start(start)?);
    let (mut most, mut just_id, mut rest) = (100, false, args.slice(6..));
    while let Some(option) = rest.next() {
        match &*keyword(option) {
            b"JUSTID" => just_id = true,
            b"COUNT" if let Some(count) = rest.next() => {
                most = parse_int_in(count, 1..=i64::MAX / 16).or(Err(BAD_COUNT))? as usize
            }
            _ => return Err(CmdError::Syntax),
        }
    }
    let (log, group) = named_group(ctx.db, args, Intent::Read)?;

    let (mut claimed, mut deleted, mut next) = (Vec::new(), Vec::new(), Id::MIN);
    for (looks, (id, pending)) in group.pending_from(start, None).enumerate() {
        if looks == most * LOOKS_PER_CLAIM || claimed.len() + deleted.len() == most {
            next = id;
            break;
        }
        match log.get(id) {
            None => deleted.push(id),
            Some(message) if pending.is_idle_for(min_idle, now) => {
                claimed.push((message, pending.deliveries))
            }
            Some(_) => {}
        }
    }
    let mut delivery = Delivery::begin(group, consumer, now);
    ctx.reply.array(3);
    ctx.reply.bulk(next.text());
    ctx.reply.array(claimed.len());
    for (message, before) in claimed {
        delivery.assign(message.id, now, before.saturating_add((!just_id).into()));
        reply_claimed(ctx.reply, message, just_id);
    }
    ctx.reply.array(deleted.len());
    for id in deleted {
        delivery.discard(id);
        ctx.reply.bulk(id.text());
    }
    delivery.finish(DeliveredBy::Claim)(ctx.db, key, name);
    Ok(Outcome::Done)
}

fn xnack(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (log, mut group) = named_group(ctx.db, args, Intent::Write)?;
    let recount: fn(i64) -> i64 = match &*keyword(args.at(3)) {
        b"SILENT" => |deliveries| (deliveries - 1).max(0),
        b"FAIL" => |deliveries| deliveries,
        b"FATAL" => |_| i64::MAX,
        _ => return Err(CmdError::Text("ERR mode must be SILENT, FAIL, or FATAL")),
    };
    let (mut ids, mut retries, mut force, mut rest) = (None, None, false, args.slice(4..));
    while let Some(option) = rest.next() {
        match &*keyword(option) {
            b"FORCE" => force = true,
            b"RETRYCOUNT" if let Some(value) = rest.next() => match parse_int(value)? {
                ..0 => return Err(CmdError::Text("ERR Invalid RETRYCOUNT value, must be >= 0")),
                count => retries = Some(count),
            },
            b"IDS" if let Some(count) = rest.next() => {
                let invalid = CmdError::Text("ERR numids must be a positive integer");
                let count = parse_int_in(count, 1..=i32::MAX.into()).or(Err(invalid))? as usize;
                if count > rest.len() {
                    return Err(CmdError::Text("ERR number of IDs doesn't match numids"));
                }
                (ids, rest) = (Some(rest.slice(..count)), rest.slice(count..));
            }
            _ => return Err(unrecognized("XNACK", option)),
        }
    }
    let mut count = 0;
    for id in parse_ids(ids.ok_or_else(|| syntax("expected IDS keyword"))?)? {
        let before = group.pending().get(&id).map(|pending| pending.deliveries);
        if before.is_some() || force && log.get(id).is_some() {
            group.assign(id, None, UnixMillis(0), retries.unwrap_or(recount(before.unwrap_or(0))));
            count += 1;
        }
    }
    if count > 0 {
        ctx.db.changed_many(count);
    }
    ctx.reply.count(count);
    Ok(Outcome::Done)
}
