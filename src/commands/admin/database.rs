//! Commands on a database as a whole.

use crate::base::sync::Ordering;
use crate::commands::prelude::*;
use crate::engine::keyspace::Shard;
use crate::services::persistence;

const DANGEROUS: &[Category] = &[Category::Keyspace, Category::Dangerous];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("dbsize", Exactly(1), &[ReadOnly, Fast], dbsize)
        .route(Route::EachShard(Merge::Sum)).categories(&[Category::Keyspace])
        .tips(&["request_policy:all_shards", "response_policy:agg_sum"])
        .doc("1.0.0", "", "Counts the keys in the database."),
    Command::all_shards("flushdb", AtLeast(1), &[Write], flushdb)
        .categories(DANGEROUS).tips(ON_ALL_SHARDS)
        .doc("1.0.0", "[ASYNC | SYNC]", "Deletes every key in the database."),
    Command::all_shards("flushall", AtLeast(1), &[Write], flushall)
        .categories(DANGEROUS).tips(ON_ALL_SHARDS)
        .doc("1.0.0", "[ASYNC | SYNC]", "Deletes every key in every database."),
    Command::all_shards("swapdb", Exactly(3), &[Write, Fast], swapdb)
        .categories(DANGEROUS)
        .doc("4.0.0", "index1 index2", "Exchanges the keys of two databases."),
];

fn dbsize(ctx: &mut Ctx, _: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.db.tables().map(|table| table.len()).sum());
    Ok(Outcome::Done)
}

fn flushdb(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let db = ctx.db.number();
    flush(ctx, args, |shard| shard.flush(db))
}

fn flushall(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    flush(ctx, args, Shard::flush_all)?;
    persistence::save_emptiness(ctx);
    Ok(Outcome::Done)
}

/// In either mode the keys are gone at once, and later steps free their memory. `SYNC` makes the
/// router hold the reply until then.
fn flush(
    ctx: &mut AllShards,
    args: Args,
    empty: impl Fn(&mut Shard) -> usize,
) -> CmdResult<Outcome> {
    let is_async = match args.get(1).map(keyword).as_deref() {
        None => ctx.config.lazyfree_lazy_user_flush,
        Some(b"SYNC") if args.len() == 2 => false,
        Some(b"ASYNC") if args.len() == 2 => true,
        Some(_) => return Err(CmdError::Syntax),
    };
    // As Redis counts them, even the keys that were few enough to be freed at once.
    let counts_as_lazy = is_async || !ctx.is_nested;
    let mut deleted = 0;
    for shard in ctx.db.shards() {
        let (pending, keys) = (shard.garbage_len(), empty(shard));
        let freed = (pending + keys).saturating_sub(shard.garbage_len());
        shard.key_tally.freed_lazily += if counts_as_lazy { freed as u64 } else { 0 };
        deleted += keys;
    }
    if !is_async
        && ctx.db.shards().iter().any(|shard| shard.is_flushing())
        && let Some(info) = ctx.server.clients.get(ctx.caller.recipient.id)
    {
        info.has_flushed.store(true, Ordering::Relaxed);
    }
    ctx.db.changed_many(deleted);
    ctx.db.announce_flush();
    ctx.ok()
}

fn swapdb(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    refuse_in_cluster(ctx.config, "ERR SWAPDB is not allowed in cluster mode")?;
    let [first, second] = args.fixed();
    let is_number = |word| integer::parse(word).is_some_and(|number| i32::try_from(number).is_ok());
    if !is_number(first) {
        return Err(CmdError::Text("ERR invalid first DB index"));
    }
    if !is_number(second) {
        return Err(CmdError::Text("ERR invalid second DB index"));
    }
    let (first, second) = (parse_database(first, ctx.config)?, parse_database(second, ctx.config)?);
    ctx.db.shards().iter_mut().for_each(|shard| shard.swap_databases(first, second));
    ctx.db.changed_many(1);
    ctx.ok()
}
