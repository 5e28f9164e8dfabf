//! String commands: arguments and replies. How a string is stored is up to `types::Str`.

use super::prelude::*;
use crate::resp::Replies;
use crate::table::Kind;
use crate::types::{Str, Value};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("get", Exactly(2), &[ReadOnly, Fast], get)
        .keys(&[KeySpec::at(1, &[Ro, Access])])
        .doc("1.0.0", "key", "Gives the string at a key."),
    Command::new("set", AtLeast(3), &[Write, DenyOom], set).quick()
        .keys(&[KeySpec::at(1, &[Rw, Access, Update, VariableFlags])])
        .doc("1.0.0", "key value", "Stores a string, whatever the key held."),
    Command::new("mget", AtLeast(2), &[ReadOnly, Fast], mget)
        .keys(&[KeySpec::from(1, &[Ro, Access])]).route(Route::EachKey(Merge::Concatenate))
        .tips(&["request_policy:multi_shard"])
        .doc("1.0.0", "key [key ...]", "Gives the strings at several keys, all from one moment."),
    Command::new("mset", AtLeast(3), &[Write, DenyOom], mset).quick()
        .keys(&[KeySpec::range(1, -1, 2, &[Ow, Update])]).route(Route::EachKey(Merge::First))
        .tips(&["request_policy:multi_shard", "response_policy:all_succeeded"])
        .doc("1.0.1", "key value [key value ...]", "Stores several strings at one moment."),
];

/// `GET key`
fn get(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    reply_string(ctx.reply, ctx.db.read::<Str>(args.at(1))?);
    Ok(Outcome::Done)
}

/// `SET key value`
fn set(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let [key, value] = args.fixed();
    if args.len() > 3 {
        return Err(CmdError::Syntax);
    }
    store(ctx, key, value)?;
    ctx.reply.ok();
    Ok(Outcome::Done)
}

/// `MGET key [key ...]`
fn mget(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let keys = args.slice(1..);
    ctx.reply.array(keys.len());
    let mut prefetched = 1;
    for (index, key) in keys.enumerate() {
        if index == prefetched {
            prefetched += ctx.db.prefetch(keys.slice(index..));
        }
        let entry = ctx.db.entry(key, Intent::Read)?;
        reply_string(ctx.reply, entry.filter(|entry| entry.kind() == Kind::String).map(Str::view));
    }
    Ok(Outcome::Done)
}

/// `MSET key value [key value ...]`
fn mset(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    if args.len().is_multiple_of(2) {
        return Err(CmdError::Arity);
    }
    for [key, value] in args.slice(1..).groups() {
        store(ctx, key, value)?;
    }
    ctx.reply.ok();
    Ok(Outcome::Done)
}

#[inline(always)]
fn store(ctx: &mut Ctx, key: &[u8], value: &[u8]) -> Result<(), CmdError> {
    let mut place = ctx.db.locate(key, Intent::Write)?;
    match place.entry_mut() {
        Some(entry) if entry.kind() == Kind::String && entry.deadline().is_none() => {
            Str::view_mut(entry).set(value);
        }
        _ => _ = place.put(Str::entry(key, value, None)),
    }
    ctx.db.changed(key, Event::String("set"));
    Ok(())
}

#[inline(always)]
fn reply_string(reply: &mut Replies, string: Option<&Str>) {
    match string.map(|string| (string, string.shared())) {
        Some((_, Some(shared))) => reply.shared(shared),
        Some((string, None)) => reply.bulk(string.bytes()),
        None => reply.null(),
    }
}
