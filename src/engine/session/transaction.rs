//! `MULTI`, `EXEC` and `WATCH`. The planner queues a transaction's commands, and notes their shards.

use std::ops::Range;
use std::sync::Arc;

use super::Session;
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Mutex, lock};
use crate::base::{ShardMap, ShardSet};
use crate::commands::prelude::*;
use crate::engine::context::{Row, Spread};
use crate::engine::keyspace::{Watch, Watches};
use crate::protocol::resp::Span;
use crate::protocol::spec::Flag;
use crate::services::scripting::Demands;

const CONTROLLING: &[Flag] = &[NoScript, Loading, Stale, Fast, AllowBusy];
/// How many commands of a transaction have their first argument prefetched together. It is nearly
/// always a key.
const PREFETCH_GROUP: usize = 16;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("multi", Exactly(1), CONTROLLING, multi)
        .doc("1.2.0", "", "Starts queueing commands, to run them as one."),
    Command::new("exec", Exactly(1), &[NoScript, Loading, Stale, SkipSlowlog], exec)
        .route(Route::BySession(shards_of_exec)).carries_session().quick()
        .doc("1.2.0", "", "Runs the queued commands as one, unless a watched key has changed."),
    Command::new("discard", Exactly(1), CONTROLLING, discard)
        .doc("2.0.0", "", "Drops the queued commands, and stops watching keys."),
    Command::new("watch", AtLeast(2), CONTROLLING, watch)
        .keys(&[KeySpec::from(1, &[Ro])]).carries_session()
        .doc("2.2.0", "key [key ...]", "Makes the next EXEC fail if any of the keys changes first."),
    Command::new("unwatch", Exactly(1), CONTROLLING, unwatch)
        .doc("2.2.0", "", "Stops watching keys."),
];

/// The commands since `MULTI`. A copy is cheap, and stays as it was while the original grows.
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    queue: Arc<Mutex<Queue>>,
    /// How much of the queue is this copy's: commands, words and bytes.
    lens: (usize, usize, usize),
    shards: ShardSet,
    /// In cluster mode.
    pub slots: Spread,
    /// One of the commands names a shard channel.
    pub has_channel: bool,
    /// A command was refused, so `EXEC` will be too.
    pub is_spoiled: bool,
    /// One of the commands needs a round to itself.
    pub is_alone: bool,
    /// One of the commands is refused when memory is full.
    pub may_grow: bool,
    /// One of the commands waits while writes are paused.
    pub may_write: bool,
    /// One of the commands is refused when writes are.
    pub has_write: bool,
    /// One of the commands is refused while the data loads, or is stale.
    pub needs_data: bool,
    pub needs_fresh_data: bool,
    /// One of the commands may change the connection.
    pub changes_session: bool,
}

#[derive(Debug)]
struct Queue {
    /// Each with its words in `spans`.
    commands: Vec<(&'static Row, Range<usize>)>,
    spans: Vec<Span>,
    bytes: Vec<u8>,
}

impl Default for Queue {
    /// With room for a typical transaction, which would otherwise grow each list several times.
    fn default() -> Self {
        let (commands, spans) = (Vec::with_capacity(4), Vec::with_capacity(16));
        Self { commands, spans, bytes: Vec::with_capacity(256) }
    }
}

impl Transaction {
    pub fn command_count(&self) -> usize {
        self.lens.0
    }

    pub fn memory_usage(&self) -> usize {
        let (commands, words, bytes) = self.lens;
        commands * size_of::<(&Row, Range<usize>)>() + words * size_of::<Span>() + bytes
    }

    /// `shards` are those that the command needs.
    pub fn queue(&mut self, row: &'static Row, args: Args, shards: ShardSet, demands: Demands) {
        let Queue { commands, spans, bytes } = &mut *lock(&self.queue);
        // What a stale round queued is still there.
        commands.truncate(self.lens.0);
        spans.truncate(self.lens.1);
        bytes.truncate(self.lens.2);
        spans.extend(args.map(|word| Span::store(word, bytes)));
        commands.push((row, self.lens.1..spans.len()));
        self.lens = (commands.len(), spans.len(), bytes.len());
        self.shards |= shards;
        self.is_alone |= row.alone;
        self.has_channel |= row.flags.has(PubSub) && !row.keys.is_empty();
        self.may_grow |= demands.may_grow;
        self.may_write |= demands.may_write;
        self.has_write |= demands.is_write;
        self.needs_data |= !row.flags.has(Loading);
        self.needs_fresh_data |= !row.flags.has(Stale);
        self.changes_session |= row.carries_session || row.categories.has(Category::Connection);
    }

    pub fn for_each_command(&self, mut visit: impl FnMut(&Row, Args)) {
        let Queue { commands, spans, bytes } = &*lock(&self.queue);
        for (row, words) in &commands[..self.command_count()] {
            visit(row, Args::new(bytes, &spans[words.clone()]));
        }
    }
}

/// The keys that a connection watches, and their shards.
#[derive(Debug, Clone, Default)]
pub struct Watching {
    pub watch: Arc<Watch>,
    shards: ShardSet,
}

impl Row {
    /// Whether it runs at once even after `MULTI`.
    pub fn is_never_queued(&self) -> bool {
        matches!(&*self.full_name, "multi" | "exec" | "discard" | "watch" | "quit" | "reset")
    }
}

impl Ctx<'_> {
    /// For an `EXEC` that is about to run `count` commands.
    pub fn begin_transaction(&mut self, count: usize, needs_all_shards: bool) {
        if needs_all_shards && self.db.shard_map().count() > 1 {
            self.db.shards()[0].key_tally.transactions_on_all_shards += 1;
        }
        self.reply.array(count);
    }
}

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

fn multi(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let transaction @ None = &mut ctx.session()?.transaction else {
        return Err(CmdError::Text("ERR MULTI calls can not be nested"));
    };
    *transaction = Some(Transaction::default());
    ctx.reply.ok();
    Ok(Outcome::Done)
}

fn discard(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    ctx.session()?.end_transaction().ok_or(CmdError::Text("ERR DISCARD without MULTI"))?;
    ctx.reply.ok();
    Ok(Outcome::Done)
}

fn exec(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let ended = ctx.session()?.end_transaction();
    let (transaction, watching) = ended.ok_or(CmdError::Text("ERR EXEC without MULTI"))?;
    if transaction.is_spoiled {
        return Err(CmdError::Text("EXECABORT Transaction discarded because of previous errors."));
    }
    if let Some(Watching { watch, .. }) = watching {
        // Finding that a key has expired is what breaks the watch on it.
        for (db, key) in watch.take_keys() {
            ctx.db.select(db);
            if is_hidden(ctx, &key)? {
                watches_of(ctx, &key)?.on_found_expired(db, &key, &watch);
            }
        }
        if watch.is_broken() {
            ctx.reply.null_array();
            return Ok(Outcome::Done);
        }
    }
    let Queue { commands, spans, bytes } = &*lock(&transaction.queue);
    let needs_all_shards = transaction.shards.len() == ctx.db.shard_map().count();
    ctx.begin_transaction(transaction.command_count(), needs_all_shards);
    let args_of = |words: &Range<usize>| Args::new(bytes, &spans[words.clone()]);
    for group in commands[..transaction.command_count()].chunks(PREFETCH_GROUP) {
        let keyed = group.iter().filter(|(row, _)| !row.keys.is_empty());
        ctx.db.prefetch(keyed.filter_map(|(_, words)| args_of(words).get(1)));
        for (row, words) in group {
            let args = args_of(words);
            if !ctx.restrictions().is_some_and(|user| ctx.refuses_queued(row, args, user)) {
                _ = ctx.call_nested(row, args, None);
            }
        }
    }
    Ok(Outcome::Done)
}

fn watch(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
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
    ctx.reply.ok();
    Ok(Outcome::Done)
}

/// Removes a key that has expired, and says whether it had to stay instead.
fn is_hidden(ctx: &mut Ctx, key: &[u8]) -> Result<bool, CmdError> {
    Ok(!ctx.db.locate(key, Intent::Internal)?.exists() && ctx.db.stored_entry(key)?.is_some())
}

fn watches_of<'c>(ctx: &'c mut Ctx, key: &[u8]) -> Result<&'c mut Watches, CmdError> {
    Ok(&mut ctx.db.observers_of(key).ok_or(CmdError::NotHeld)?.watches)
}

fn unwatch(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    ctx.session()?.watching = None;
    ctx.reply.ok();
    Ok(Outcome::Done)
}
