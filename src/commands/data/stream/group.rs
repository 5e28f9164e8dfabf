//! `XGROUP`: making and removing groups and consumers.

use super::ids::{parse_bound, parse_id};
use super::{bad_subcommand, existing_or_new, find_group, no_group};
use crate::commands::prelude::*;
use crate::storage::types::stream::{Group, GroupMut, Id, Log, Stream};

const INSERTS_IN_GROUPS: &[KeySpec] = &[KeySpec::at(2, &[Rw, Insert])];
const DELETES_IN_GROUPS: &[KeySpec] = &[KeySpec::at(2, &[Rw, Delete])];
const NO_KEY: CmdError = CmdError::Text(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to \
     use the MKSTREAM option to create an empty stream automatically.",
);

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::container("xgroup", &[
        Command::new("create", AtLeast(5), &[Write, DenyOom], create).keys(INSERTS_IN_GROUPS)
            .doc("5.0.0", "key group <id | $> [MKSTREAM] [ENTRIESREAD count]", "Starts a group that reads on from an ID."),
        Command::new("setid", AtLeast(5), &[Write], setid).keys(&[KeySpec::at(2, &[Rw, Update])])
            .doc("5.0.0", "key group <id | $> [ENTRIESREAD count]", "Moves a group to another place in its stream."),
        Command::new("destroy", Exactly(4), &[Write], destroy).keys(DELETES_IN_GROUPS)
            .doc("5.0.0", "key group", "Removes a group with all that it has pending."),
        Command::new("createconsumer", Exactly(5), &[Write, DenyOom], createconsumer).keys(INSERTS_IN_GROUPS)
            .doc("6.2.0", "key group consumer", "Adds a consumer before it has read anything."),
        Command::new("delconsumer", Exactly(5), &[Write], delconsumer).keys(DELETES_IN_GROUPS)
            .doc("5.0.0", "key group consumer", "Removes a consumer with all that it has pending."),
        Command::help("5.0.0"),
    ]).doc("5.0.0", "", "Manages the consumer groups of a stream."),
];

/// Whether there is `MKSTREAM`, and the value of `ENTRIESREAD`.
fn parse_options(args: Args, may_create: bool) -> CmdResult<(bool, Option<i64>)> {
    let (mut creates, mut read, mut rest) = (false, None, args.slice(5..));
    while let Some(option) = rest.next() {
        match &*keyword(option) {
            b"MKSTREAM" if may_create => creates = true,
            b"ENTRIESREAD" if let Some(value) = rest.next() => match parse_int(value)? {
                ..-1 => {
                    return Err(CmdError::Text("ERR value for ENTRIESREAD must be positive or -1"));
                }
                count => read = (count >= 0).then_some(count),
            },
            _ => return Err(bad_subcommand(args, "XGROUP")),
        }
    }
    Ok((creates, read))
}

fn named_group<'a>(db: &'a mut Keyspace, args: Args) -> CmdResult<(&'a Log, GroupMut<'a>)> {
    let [_, key, name] = args.fixed();
    find_group(Some(db.write(key)?.ok_or(NO_KEY)?), name).ok_or_else(|| no_group(key, name))
}

/// A group's last ID, and how many entries it has read.
fn position(id: Option<Id>, read: Option<i64>, log: &Log) -> (Id, Option<i64>) {
    (id.unwrap_or(log.last_id), read.map(|read| read.min(log.entries_added)))
}

fn create(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([_, key, name, id], (creates, read)) = (args.fixed(), parse_options(args, true)?);
    let place = ctx.db.locate(key, Intent::Write)?;
    if place.value::<Stream>()?.is_none() && !creates {
        return Err(NO_KEY);
    }
    if args.len() > 8 {
        return Err(bad_subcommand(args, "XGROUP"));
    }
    let id = (id != b"$").then(|| parse_id(id)).transpose()?;
    let stream = existing_or_new(place, key, ctx.config)?;
    if stream.groups().get(name).is_some() {
        return Err(CmdError::Text("BUSYGROUP Consumer Group name already exists"));
    }
    let (last_id, read) = position(id, read, stream.log());
    stream.add_group(name.into(), Group::starting_at(last_id, read));
    ctx.db.changed(key, Event::Stream("xgroup-create"));
    ctx.ok()
}

fn setid(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([_, key, _, id], (_, read)) = (args.fixed(), parse_options(args, false)?);
    let (log, mut group) = named_group(ctx.db, args)?;
    if args.len() > 7 {
        return Err(bad_subcommand(args, "XGROUP"));
    }
    let (last_id, read) =
        position((id != b"$").then(|| parse_bound(id, 0)).transpose()?, read, log);
    group.set_position(last_id, read);
    ctx.db.changed(key, Event::Stream("xgroup-setid"));
    ctx.ok()
}

fn destroy(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [_, key, name] = args.fixed();
    let existed = ctx.db.write::<Stream>(key)?.ok_or(NO_KEY)?.remove_group(name);
    if existed {
        ctx.db.changed(key, Event::Stream("xgroup-destroy"));
    }
    ctx.reply.flag(existed);
    Ok(Outcome::Done)
}

fn createconsumer(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([_, key, _, consumer], now) = (args.fixed(), ctx.db.now());
    let (_, mut group) = named_group(ctx.db, args)?;
    let is_new = group.consumers().get(consumer).is_none();
    if is_new {
        group.touch_consumer(consumer, now);
        ctx.db.changed(key, Event::Stream("xgroup-createconsumer"));
    }
    ctx.reply.flag(is_new);
    Ok(Outcome::Done)
}

fn delconsumer(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let pending = named_group(ctx.db, args)?.1.remove_consumer(args.at(4));
    if pending.is_some() {
        ctx.db.changed(args.at(2), Event::Stream("xgroup-delconsumer"));
    }
    ctx.reply.count(pending.unwrap_or(0));
    Ok(Outcome::Done)
}
