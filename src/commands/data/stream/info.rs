//! `XINFO` and `XPENDING`: reports on a stream and its groups.

use super::ids::{parse_end, parse_start};
use super::{bad_subcommand, no_group, no_key_or_group, reply_message};
use crate::commands::prelude::*;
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

fn xpending(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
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
    let group = ctx.db.read::<Stream>(key)?.and_then(|stream| stream.groups().get(name));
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

fn consumers(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([_, key, name], now, reply) = (args.fixed(), ctx.db.now(), &mut *ctx.reply);
    let stream = ctx.db.read::<Stream>(key)?.ok_or(CmdError::NoSuchKey)?;
    let consumers = stream.groups().get(name).ok_or_else(|| no_group(key, name))?.consumers();
    let since = |then: UnixMillis| (now.0 - then.0).max(0);
    reply.array(consumers.len());
    for (name, consumer) in consumers.iter() {
        reply.map(4);
        reply.field("name").bulk(name);
        reply.field("pending").count(consumer.pending.len());
        reply.field("idle").integer(since(consumer.seen_at));
        reply.field("inactive").integer(consumer.active_at.map_or(-1, since));
    }
    Ok(Outcome::Done)
}

fn groups(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let stream = ctx.db.read::<Stream>(args.at(2))?.ok_or(CmdError::NoSuchKey)?;
    let reply = &mut *ctx.reply;
    reply.array(stream.groups().len());
    for (name, group) in stream.groups().iter() {
        reply.map(6);
        reply.field("name").bulk(name);
        reply.field("consumers").count(group.consumers().len());
        reply.field("pending").count(group.pending().len());
        write_progress(reply, group, stream.log());
    }
    Ok(Outcome::Done)
}

fn write_progress(reply: &mut Replies, group: &Group, log: &Log) {
    reply.field("last-delivered-id").bulk(group.last_id.text());
    for (name, count) in [("entries-read", group.entries_read), ("lag", group.lag(log))] {
        match count {
            Some(count) => reply.field(name).integer(count),
            None => reply.field(name).null(),
        }
    }
}

fn stream(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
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
    let (log, producers) = (stream.log(), stream.producers());
    reply.map(if most.is_some() { 15 } else { 16 });
    reply.field("length").count(log.len());
    reply.field("radix-tree-keys").count(log.node_count());
    reply.field("radix-tree-nodes").count(log.node_count() + 1);
    reply.field("last-generated-id").bulk(log.last_id.text());
    reply.field("max-deleted-entry-id").bulk(log.max_deleted_id.text());
    reply.field("entries-added").integer(log.entries_added);
    reply.field("recorded-first-entry-id").bulk(log.first_id().text());
    reply.field("idmp-duration").integer(producers.retention().seconds.into());
    reply.field("idmp-maxsize").integer(producers.retention().tokens.into());
    let (names, tokens) = producers.tracked(now);
    reply.field("pids-tracked").count(names);
    reply.field("iids-tracked").count(tokens);
    reply.field("iids-added").count(producers.added);
    reply.field("iids-duplicates").count(producers.duplicates);
    if let Some(most) = most {
        reply.field("entries").array(log.len().min(most));
        log.iter_from(Id::MIN).take(most).for_each(|message| reply_message(reply, message));
        reply.field("groups").array(stream.groups().len());
        stream.groups().iter().for_each(|(name, group)| write_group(reply, name, group, log, most));
    } else {
        reply.field("groups").count(stream.groups().len());
        for (name, message) in [("first-entry", log.first()), ("last-entry", log.last())] {
            match message {
                Some(message) => reply_message(reply.field(name), message),
                None => reply.field(name).null(),
            }
        }
    }
    Ok(Outcome::Done)
}

fn write_group(reply: &mut Replies, name: &[u8], group: &Group, log: &Log, most: usize) {
    let write_pending = |reply: &mut Replies, owner: Option<&[u8]>, len: usize| {
        reply.field("pending").array(len.min(most));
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
    reply.field("name").bulk(name);
    write_progress(reply, group, log);
    reply.field("pel-count").count(group.pending().len());
    reply.field("nacked-count").count(group.unowned().count());
    write_pending(reply, None, group.pending().len());
    reply.field("consumers").array(group.consumers().len());
    for (name, consumer) in group.consumers().iter() {
        reply.map(5);
        reply.field("name").bulk(name);
        reply.field("seen-time").integer(consumer.seen_at.0);
        reply.field("active-time").integer(consumer.active_at.map_or(-1, |at| at.0));
        reply.field("pel-count").count(consumer.pending.len());
        write_pending(reply, Some(name), consumer.pending.len());
    }
}
