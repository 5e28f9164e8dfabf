//! Commands that discover keys.

use crate::base::glob::Filter;
use crate::base::{ShardId, ShardMap, ShardSet};
use crate::commands::data::scan::{ScanOptions, begin_page, parse_cursor};
use crate::commands::prelude::*;
use crate::engine::keyspace::Query;
use crate::storage::table::{CURSOR_BITS, Entry};
use crate::storage::types;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::server("keys", Exactly(2), &[ReadOnly], keys).alone().carries_session()
        .route(Route::AllShards).traits(Traits::LISTS_KEYS).categories(&[Category::Dangerous])
        .tips(&["request_policy:all_shards", "nondeterministic_output_order"])
        .doc("1.0.0", "pattern", "Lists every key that matches a glob."),
    Command::new("scan", AtLeast(2), &[ReadOnly], scan)
        .route(Route::Chosen(shards_to_scan))
        .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
        .doc("2.8.0", "cursor [MATCH pattern] [COUNT count] [TYPE type]", "Lists the keys, a few in each call."),
    Command::new("randomkey", Exactly(1), &[ReadOnly], randomkey)
        .route(Route::AllShards)
        .tips(&["request_policy:all_shards", "response_policy:special", "nondeterministic_output"])
        .doc("1.0.0", "", "Gives one key, each with the same chance."),
];

fn keys(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let query = Query { filter: Filter::parse(args.at(1))?, horizon: ctx.db.horizon() };
    let (start, allowance) = (ctx.reply.position(), ctx.listing_allowance());
    let (mut spent, mut found) = (0, 0);
    for entry in ctx.db.tables().flat_map(|table| table.iter()) {
        spent += query.effort(entry);
        if spent > allowance {
            break;
        } else if query.wants(entry) {
            ctx.reply.bulk(entry.key());
            found += 1;
        }
    }
    if spent > allowance {
        ctx.reply.truncate(start);
        return ctx.list_in_steps(query);
    }
    ctx.reply.enclose(start, Aggregate::Array, found);
    Ok(Outcome::Done)
}

// JavaScript and Lua clients keep a cursor in a double.
const _: () = assert!((ShardId::LIMIT as u64) << CURSOR_BITS <= 1 << 53);

/// A scan takes the shards one after another. The shard is in the cursor's high bits.
#[derive(Clone, Copy, Default)]
struct Cursor {
    shard: usize,
    within: u64,
}

impl Cursor {
    fn parse(word: &[u8]) -> CmdResult<Self> {
        let number = parse_cursor(word)?;
        Ok(Self { shard: (number >> CURSOR_BITS) as usize, within: number % (1 << CURSOR_BITS) })
    }

    fn number(self) -> u64 {
        (self.shard as u64) << CURSOR_BITS | self.within
    }
}

/// A call at the start of a shard also takes those after it, so that a few keys are listed in one
/// call, as in Redis. Every other call stops only its own shard.
fn shards_to_scan(args: Args, map: ShardMap) -> ShardSet {
    let cursor = Cursor::parse(args.at(1)).unwrap_or_default();
    let wanted = if cursor.within == 0 { map.count() } else { 1 };
    ShardId::all(map.count()).skip(cursor.shard).take(wanted).collect()
}

fn is_wanted_kind(options: &ScanOptions, entry: &Entry) -> bool {
    let name = || types::descriptor(entry).name.as_bytes();
    options.kind.is_none_or(|kind| kind.eq_ignore_ascii_case(name()))
}

fn scan(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let mut cursor = Cursor::parse(args.at(1))?;
    let options = ScanOptions::parse(args.slice(2..), None)?;
    let (now, shards) = (ctx.db.now(), ctx.db.shard_map().count());

    let (mut found, mut expired) = (Vec::new(), Vec::new());
    let (mut visited, mut steps) = (0, options.steps());
    while let Some(table) = ShardId::all(shards).nth(cursor.shard).and_then(|id| ctx.db.table(id)) {
        if table.is_empty() {
            cursor.within = 0;
        } else if visited >= options.count || steps == 0 {
            break;
        } else {
            steps -= 1;
            cursor.within = table.scan(cursor.within, |entry| {
                visited += 1;
                if !options.matches(entry.key()) {
                    return;
                }
                if entry.deadline().is_some_and(|deadline| deadline < now) {
                    expired.push(entry.key().to_vec());
                } else if is_wanted_kind(&options, entry) {
                    found.push(entry.key().to_vec());
                }
            });
        }
        cursor.shard += usize::from(cursor.within == 0);
    }
    for key in expired {
        ctx.db.locate(&key, Intent::Internal)?;
    }

    begin_page(ctx.reply, if cursor.shard < shards { cursor.number() } else { 0 }, found.len());
    found.iter().for_each(|key| ctx.reply.bulk(key));
    Ok(Outcome::Done)
}

/// Where expired keys stay, all of them may have expired. After this many draws, `RANDOMKEY` then
/// gives an expired one, as Redis's does.
const MOST_DRAWS: usize = 100;

/// Whether drawing keys comes to an end.
fn will_find_live_key(db: &Keyspace) -> bool {
    db.removes_expired() || db.tables().any(|table| table.volatile_len() < table.len())
}

fn randomkey(ctx: &mut Ctx, _: Args) -> CmdResult<Outcome> {
    let mut rng = ctx.db.rng();
    let mut draws = 0;
    loop {
        draws += 1;
        let total: usize = ctx.db.tables().map(|table| table.len()).sum();
        let mut lot = rng.usize(..total.max(1));
        let mut has_lot = |len| lot.checked_sub(len).map(|rest| lot = rest).is_none();
        let table = ctx.db.tables().find(|table| has_lot(table.len()));
        let key = table.and_then(|table| Some(table.at(table.random(&mut rng)?).key().to_vec()));
        match key {
            Some(key)
                if !ctx.db.locate(&key, Intent::Internal)?.exists()
                    && (draws < MOST_DRAWS || will_find_live_key(ctx.db)) => {}
            key => {
                ctx.reply.bulk_or_null(key);
                return Ok(Outcome::Done);
            }
        }
    }
}
