//! Commands on keys of any type.

pub(in crate::commands) mod dump;
pub(in crate::commands) mod expiry;
mod object;
mod rename;
mod scan;

use crate::commands::prelude::*;
use crate::storage::types;

pub const FAMILY: &Family = &[
    COMMANDS,
    dump::COMMANDS,
    expiry::COMMANDS,
    object::COMMANDS,
    rename::COMMANDS,
    scan::COMMANDS,
];

const SUMMED: &[&str] = &["request_policy:multi_shard", "response_policy:agg_sum"];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("del", AtLeast(2), &[Write], del)
        .keys(&[KeySpec::from(1, &[Rm, Delete])]).route(Route::EachKey(Merge::Sum)).tips(SUMMED)
        .doc("1.0.0", "key [key ...]", "Deletes keys."),
    Command::new("unlink", AtLeast(2), &[Write, Fast], del)
        .keys(&[KeySpec::from(1, &[Rm, Delete])]).route(Route::EachKey(Merge::Sum)).tips(SUMMED)
        .doc("4.0.0", "key [key ...]", "The same as DEL, which also frees large values in the background."),
    Command::new("exists", AtLeast(2), &[ReadOnly, Fast], |ctx, args| count_keys(ctx, args, Intent::Inspect)).brief()
        .keys(&[KeySpec::from(1, &[Ro])]).route(Route::EachKey(Merge::Sum)).tips(SUMMED)
        .doc("1.0.0", "key [key ...]", "Counts how many of the keys exist."),
    Command::new("touch", AtLeast(2), &[ReadOnly, Fast], |ctx, args| count_keys(ctx, args, Intent::Touch)).brief()
        .keys(&[KeySpec::from(1, &[Ro])]).route(Route::EachKey(Merge::Sum)).tips(SUMMED)
        .doc("3.2.1", "key [key ...]", "Marks keys as just used, and counts those that exist."),
    Command::new("type", Exactly(2), &[ReadOnly, Fast], type_of).keys(INSPECTS).brief()
        .doc("1.0.0", "key", "Names the type of a key's value."),
];

fn del(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (keys, mut deleted) = (args.slice(1..), 0);
    for (index, key) in keys.enumerate() {
        ctx.db.look_ahead(keys, 1, index);
        if ctx.db.delete(key)? {
            ctx.db.changed(key, Event::Generic("del"));
            deleted += 1;
        }
    }
    ctx.reply.count(deleted);
    Ok(Outcome::Done)
}

#[inline]
fn count_keys(ctx: &mut Ctx, args: Args, intent: Intent) -> CmdResult<Outcome> {
    let (keys, mut found) = (args.slice(1..), 0);
    for (index, key) in keys.enumerate() {
        ctx.db.look_ahead(keys, 1, index);
        found += usize::from(ctx.db.locate(key, intent)?.exists());
    }
    ctx.reply.count(found);
    Ok(Outcome::Done)
}

fn type_of(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let entry = ctx.db.entry(args.at(1), Intent::Inspect)?;
    ctx.reply.status(entry.map_or("none", |entry| types::descriptor(entry).name));
    Ok(Outcome::Done)
}
