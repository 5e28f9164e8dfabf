//! `XINFO` and `XPENDING`: reports on a stream and its groups.

use super::ids::{parse_end, parse_start};
use super::{bad_subcommand, no_group, no_key_or_group, reply_message};
use crate::base::UnixMillis;
use crate::commands::prelude::*;
use crate::protocol::resp::{Aggregate, Replies};
use crate::storage::types::stream::{Group, Id, Log, Stream};

const KEY: &[KeySpec] = &[KeySpec::at(2, &[Ro, Access])];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("xpending", AtLeast(3), &[ReadOnly], xpending).keys(READS).tips(VARIES)
        .doc("5.0.0", "key group [[IDLE min-idle-time] start-id end-id count [consumer]]",
            "Sums up or lists what a group has yet to acknowledge."),
    Command::container("xinfo", &[
        Command::new("stream", AtLeast(3), &[ReadOnly], stream).keys(KEY)
            .doc("5.0.0", "key [FULL [COUNT count]]", "Describes a stream."),
        Command::new("groups", Exactly(3), &[ReadOnly], groups).keys(KEY)
            .doc("5.0.0", "key", "Describes each group of a stream."),
        Command::new("consumers", Exactly(4), &[ReadOnly], consumers).keys(KEY).tips(VARIES)
            .doc("5.0.0", "key group", "Describes each consumer of a group."),
        Command::help("5.0.0"),
    ]).doc("5.0.0", "", "Describes streams, groups and consumers."),
];

/// Writes a name in a map, for its value to follow.
fn field<'r>(reply: &'r mut Replies, name: &str) -> &'r mut Replies {
    reply.bulk(name);
    reply
}

fn xpending(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let ([key, name], now, mut rest) = (args.fixed(), ctx.db.now(), args.slice(3..));
    let (mut min_idle, mut range) = (0, None);
    if !matches!(rest.len(), 0 | 3..=6) {
        return Err(CmdError::Syntax);
    }
    if !rest.is_empty() {
        if rest.at(0).eq_ignore_ascii_case(b"IDLE") {
            (min_idle, rest) = (parse_int(rest.at(1))?, rest.slice(2..));
        }
        let most = parse_int(rest.get(2).ok_or(CmdError::Syntax)?)?.max(0) as usize;
        range = Some((parse_start(rest.at(0))?, parse_end(rest.at(1))?, most));
    }
    let group = ctx.db.read::<Stream>(key)?.and_then(|stream| stream.groups.get(name));
    let (group, reply) = (group.ok_or_else(|| no_key_or_group(key, name, ""))?, &mut *ctx.reply);
    let Some((start, end, most)) = range else {
        write_pending_summary(reply, group);
        return Ok(Outcome::Done);
    };
    let (position, mut count) = (reply.position(), 0);
    let in_range = group.pending_from(start, rest.get(3)).take_while(|(id, _)| *id <= end);
    for (id, pending) in in_range.filter(|(_, it)| it.is_idle_for(min_idle, now)).take(most) {
        reply.array(4);
        reply.bulk(id.text());
        reply.bulk(pending.owner.as_deref().unwrap_or_default());
        reply.integer(if pending.owner.is_some() { pending.idle(now) } else { -1 });
        reply.integer(pending.deliveries);
        count += 1;
    }
    reply.enclose(position, Aggregate::Array, count);
    Ok(Outcome::Done)
}

fn write_pending_summary(reply: &mut Replies, group: &Group) {
    let pending = group.pending();
    reply.array(4);
    reply.count(pending.len());
    for edge in [pending.iter().next(), pending.iter().next_back()] {
        reply.bulk_or_null(edge.map(|(id, _)| id.text()));
    }
    if pending.is_empty() {
        return reply.null_array();
    }
    let owners = || group.consumers().iter().filter(|(_, it)| !it.pending.is_empty());
    reply.array(owners().count());
    for (name, consumer) in owners() {
        reply.array(2);
        reply.bulk(name);
        reply.bulk_integer(consumer.pending.len());
    }
}

fn consumers(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let ([_, key, name], now, reply) = (args.fixed(), ctx.db.now(), &mut *ctx.reply);
    let stream = ctx.db.read::<Stream>(key)?.ok_or(CmdError::NoSuchKey)?;
    let consumers = stream.groups.get(name).ok_or_else(|| no_group(key, name))?.consumers();
    let since = |then: UnixMillis| (now.0 - then.0).max(0);
    reply.array(consumers.len());
    for (name, consumer) in consumers.iter() {
        reply.map(4);
        field(reply, "name").bulk(name);
        field(reply, "pending").count(consumer.pending.len());
        field(reply, "idle").integer(since(consumer.seen_at));
        field(reply, "inactive").integer(consumer.active_at.map_or(-1, since));
    }
    Ok(Outcome::Done)
}

fn groups(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (stream, reply) =
        (ctx.db.read::<Stream>(args.at(2))?.ok_or(CmdError::NoSuchKey)?, &mut *ctx.reply);
    reply.array(stream.groups.len());
    for (name, group) in stream.groups.iter() {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending().len());
        write_progress(reply, group, &stream.log);
    }
    Ok(Outcome::Done)
}

fn write_progress(reply: &mut Replies, group: &Group, log: &Log) {
    field(reply, "last-delivered-id").bulk(group.last_id.text());
    for (name, count) in [("entries-read", group.entries_read), ("lag", group.lag(log))] {
        match count {
            Some(count) => field(reply, name).integer(count),
            None => field(reply, name).null(),
        }
    }
}

fn stream(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (now, reply) = (ctx.db.now(), &mut *ctx.reply);
    let stream = ctx.db.read::<Stream>(args.at(2))?.ok_or(CmdError::NoSuchKey)?;
    let is = |index, word: &[u8]| args.at(index).eq_ignore_ascii_case(word);
    let most = match args.len() {
        3 => None,
        4 if is(3, b"FULL") => Some(10),
        6 if is(3, b"FULL") && is(4, b"COUNT") => Some(match parse_int(args.at(5))? {
            ..0 => 10,
            0 => usize::MAX,
            count => count as usize,
        }),
        _ => return Err(bad_subcommand(args, "XINFO")),
    };
    let (log, producers) = (&stream.log, &stream.producers);
    reply.map(if most.is_some() { 15 } else { 16 });
    field(reply, "length").count(log.len());
    field(reply, "radix-tree-keys").count(log.node_count());
    field(reply, "radix-tree-nodes").count(log.node_count() + 1);
    field(reply, "last-generated-id").bulk(log.last_id.text());
    field(reply, "max-deleted-entry-id").bulk(log.max_deleted_id.text());
    field(reply, "entries-added").integer(log.entries_added);
    field(reply, "recorded-first-entry-id").bulk(log.first_id().text());
    field(reply, "idmp-duration").integer(producers.retention().seconds.into());
    field(reply, "idmp-maxsize").integer(producers.retention().tokens.into());
    let (names, tokens) = producers.tracked(now);
    field(reply, "pids-tracked").count(names);
    field(reply, "iids-tracked").count(tokens);
    field(reply, "iids-added").count(producers.added);
    field(reply, "iids-duplicates").count(producers.duplicates);
    if let Some(most) = most {
        field(reply, "entries").array(log.len().min(most));
        log.iter_from(Id::MIN).take(most).for_each(|message| reply_message(reply, message));
        field(reply, "groups").array(stream.groups.len());
        stream.groups.iter().for_each(|(name, group)| write_group(reply, name, group, log, most));
    } else {
        field(reply, "groups").count(stream.groups.len());
        for (name, message) in [("first-entry", log.first()), ("last-entry", log.last())] {
            match message {
                Some(message) => reply_message(field(reply, name), message),
                None => field(reply, name).null(),
            }
        }
    }
    Ok(Outcome::Done)
}

fn write_group(reply: &mut Replies, name: &[u8], group: &Group, log: &Log, most: usize) {
    let write_pending = |reply: &mut Replies, owner: Option<&[u8]>, len: usize| {
        field(reply, "pending").array(len.min(most));
        for (id, pending) in group.pending_from(Id::MIN, owner).take(most) {
            reply.array(if owner.is_some() { 3 } else { 4 });
            reply.bulk(id.text());
            if owner.is_none() {
                reply.bulk(pending.owner.as_deref().unwrap_or_default());
            }
            reply.integer(pending.delivered_at.0);
            reply.integer(pending.deliveries);
        }
    };
    reply.map(8);
    field(reply, "name").bulk(name);
    write_progress(reply, group, log);
    field(reply, "pel-count").count(group.pending().len());
    field(reply, "nacked-count")
        .count(group.oldest_pending().take_while(|(_, it)| it.owner.is_none()).count());
    write_pending(reply, None, group.pending().len());
    field(reply, "consumers").array(group.consumers().len());
    for (name, consumer) in group.consumers().iter() {
        reply.map(5);
        field(reply, "name").bulk(name);
        field(reply, "seen-time").integer(consumer.seen_at.0);
        field(reply, "active-time").integer(consumer.active_at.map_or(-1, |at| at.0));
        field(reply, "pel-count").count(consumer.pending.len());
        write_pending(reply, Some(name), consumer.pending.len());
    }
}
