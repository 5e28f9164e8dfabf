//! `MULTI`, `EXEC` and `WATCH`. The planner queues a transaction's commands, and notes their shards.

use std::sync::Arc;

use crate::base::fault::{Fault, injected};
use crate::base::{ShardMap, ShardSet};
use crate::commands::prelude::*;
use crate::engine::keyspace::Watches;
use crate::engine::session::{Session, Transaction, Watching};

const CONTROLLING: &[Flag] = &[NoScript, Loading, Stale, Fast, AllowBusy];
#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::server("multi", Exactly(1), CONTROLLING, multi).traits(Traits::NEVER_QUEUED.union(Traits::BEGINS_TRANSACTION))
        .doc("1.2.0", "", "Starts queueing commands, to run them as one."),
    Command::server("exec", Exactly(1), &[NoScript, Loading, Stale, SkipSlowlog], exec)
        .route(Route::BySession(shards_of_exec)).carries_session()
        .traits(Traits::NEVER_QUEUED.union(Traits::RUNS_TRANSACTION))
        .doc("1.2.0", "", "Runs the queued commands as one, unless a watched key has changed."),
    Command::server("discard", Exactly(1), CONTROLLING, discard).traits(Traits::NEVER_QUEUED)
        .doc("2.0.0", "", "Drops the queued commands, and stops watching keys."),
    Command::server("watch", AtLeast(2), CONTROLLING, watch)
        .keys(&[KeySpec::from(1, &[Ro])]).carries_session().traits(Traits::NEVER_QUEUED)
        .doc("2.2.0", "key [key ...]", "Makes the next EXEC fail if any of the keys changes first."),
    Command::server("unwatch", Exactly(1), CONTROLLING, unwatch)
        .doc("2.2.0", "", "Stops watching keys."),
];

fn shards_of_exec(session: &Session, _: ShardMap) -> ShardSet {
    let transaction = session.transaction.as_ref().filter(|transaction| !transaction.is_spoiled);
    transaction.map_or_else(ShardSet::default, |Transaction { shards, .. }| {
        let mut shards = *shards;
        if let Some(watching) = &session.watching
            && !injected(Fault::ExecIgnoresWatchedShards)
        {
            shards |= watching.shards;
        }
        shards
    })
}

fn multi(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let transaction @ None = &mut ctx.session()?.transaction else {
        return Err(CmdError::Text("ERR MULTI calls can not be nested"));
    };
    *transaction = Some(Transaction::default());
    ctx.ok()
}

fn discard(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.session()?.end_transaction().ok_or(CmdError::Text("ERR DISCARD without MULTI"))?;
    ctx.ok()
}

fn exec(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let ended = ctx.session()?.end_transaction();
    let (transaction, watching) = ended.ok_or(CmdError::Text("ERR EXEC without MULTI"))?;
    if transaction.is_spoiled {
        return Err(CmdError::Text("EXECABORT Transaction discarded because of previous errors."));
    }
    if let Some(Watching { watch, .. }) = watching {
        // Finding that a key has expired is what breaks the watch on it.
        for (db, key) in watch.keys() {
            ctx.db.select(db);
            if is_hidden(ctx, &key)? {
                watches_of(ctx, &key)?.on_found_expired(db, &key, &watch);
            }
        }
        if watch.is_broken() {
            watch.keys().into_iter().for_each(|(_, key)| ctx.await_file_for(&key));
            ctx.reply.null_array();
            return Ok(Outcome::Done);
        }
    }
    let (queue, table) = (transaction.lock(), ctx.server.commands);
    let needs_all_shards = transaction.shards.len() == ctx.db.shard_map().count();
    ctx.run_transaction(ctx.row(), (queue.commands(), needs_all_shards), |command| {
        (table.row(command.row.into()), queue.args(command))
    });
    Ok(Outcome::Done)
}

fn watch(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let map = ctx.db.shard_map();
    let session = ctx.session()?;
    if session.transaction.is_some() {
        return Err(CmdError::Text("ERR WATCH inside MULTI is not allowed"));
    }
    let watching = session.watching.get_or_insert_default();
    watching.shards |= args.slice(1..).map(|key| map.shard_of(key)).collect();
    let (watch, db) = (Arc::clone(&watching.watch), ctx.db.number());
    for key in args.slice(1..) {
        // A key that has already expired is removed first, or its removal would count as a change.
        let add = if is_hidden(ctx, key)? { Watches::add_expired } else { Watches::add };
        add(watches_of(ctx, key)?, db, key, &watch);
    }
    ctx.ok()
}

/// Removes a key that has expired, and says whether it had to stay instead.
fn is_hidden(ctx: &mut ServerCtx, key: &[u8]) -> CmdResult<bool> {
    Ok(!ctx.db.locate(key, Intent::Internal)?.exists() && ctx.db.stored_entry(key)?.is_some())
}

fn watches_of<'c>(ctx: &'c mut ServerCtx, key: &[u8]) -> CmdResult<&'c mut Watches> {
    Ok(&mut ctx.db.observers_of(key).ok_or(CmdError::NotHeld)?.watches)
}

fn unwatch(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.session()?.watching = None;
    ctx.ok()
}
