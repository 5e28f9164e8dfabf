//! Commands on keys of any type.

use super::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("del", AtLeast(2), &[Write], del).quick()
        .keys(&[KeySpec::from(1, &[Rm, Delete])]).route(Route::EachKey(Merge::Sum))
        .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
        .doc("1.0.0", "key [key ...]", "Deletes keys."),
    Command::new("exists", AtLeast(2), &[ReadOnly, Fast], exists)
        .keys(&[KeySpec::from(1, &[Ro])]).route(Route::EachKey(Merge::Sum))
        .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
        .doc("1.0.0", "key [key ...]", "Counts how many of the keys exist."),
    Command::new("dbsize", Exactly(1), &[ReadOnly, Fast], dbsize)
        .route(Route::EachShard(Merge::Sum))
        .tips(&["request_policy:all_shards", "response_policy:agg_sum"])
        .doc("1.0.0", "", "Counts the keys in the database."),
];

/// `DEL key [key ...]`
fn del(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let mut deleted = 0;
    for key in args.slice(1..) {
        if ctx.db.delete(key)? {
            ctx.db.changed(key, Event::Generic("del"));
            deleted += 1;
        }
    }
    ctx.reply.count(deleted);
    Ok(Outcome::Done)
}

/// `EXISTS key [key ...]`
fn exists(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let mut found = 0;
    for key in args.slice(1..) {
        found += usize::from(ctx.db.locate(key, Intent::Inspect)?.exists());
    }
    ctx.reply.count(found);
    Ok(Outcome::Done)
}

/// `DBSIZE`
fn dbsize(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    ctx.reply.count(ctx.db.tables().map(|table| table.len()).sum());
    Ok(Outcome::Done)
}
