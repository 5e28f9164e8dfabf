//! Commands that give a value another key or another database.

use crate::commands::prelude::*;
use crate::engine::keyspace::Place;
use crate::formats::rdb::{self, Payload};
use crate::storage::table::Entry;
use crate::storage::types;

const SAME_OBJECT: CmdError = CmdError::Text("ERR source and destination objects are the same");

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("rename", Exactly(3), &[Write], rename)
        .keys(&[KeySpec::at(1, &[Rw, Access, Delete]), KeySpec::at(2, &[Ow, Update])])
        .doc("1.0.0", "key newkey", "Renames a key, replacing any that has the new name."),
    Command::new("renamenx", Exactly(3), &[Write, Fast], renamenx)
        .keys(&[KeySpec::at(1, &[Rw, Access, Delete]), KeySpec::at(2, &[Ow, Insert])])
        .doc("1.0.0", "key newkey", "Renames a key unless the new name is taken."),
    Command::new("copy", AtLeast(3), &[Write, DenyOom], copy)
        .keys(&[KeySpec::at(1, &[Ro, Access]), KeySpec::at(2, &[Ow, Update])])
        .doc("6.2.0", "source destination [DB db] [REPLACE]", "Copies a value and its deadline to another key."),
    Command::new("move", Exactly(3), &[Write, Fast], move_key).keys(READS_AND_UPDATES)
        .doc("1.0.0", "key db", "Moves a key to another database, unless its name is taken there."),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum IfTaken {
    Replace,
    Refuse,
}

fn rename(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    change_name(ctx, args, IfTaken::Replace)?;
    ctx.ok()
}

fn renamenx(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let renamed = change_name(ctx, args, IfTaken::Refuse)?;
    ctx.reply.flag(renamed);
    Ok(Outcome::Done)
}

fn change_name(ctx: &mut Ctx, args: Args, if_taken: IfTaken) -> CmdResult<bool> {
    let [old, new] = args.fixed();
    ctx.db.entry(old, Intent::Write)?.ok_or(CmdError::NoSuchKey)?;
    if old == new || !may_write(ctx, new, if_taken)? {
        return Ok(false);
    }
    let entry = take(ctx, old)?.renamed(new);
    let mut place = ctx.db.locate(new, Intent::Internal)?;
    let overwriting = vacate(&mut place, &entry);
    place.put_as_it_is(entry);
    ctx.db.changed(old, Event::Generic("rename_from"));
    ctx.db.also_changed(new, Event::Generic("rename_to"));
    overwriting.iter().for_each(|event| ctx.db.announce(new, *event));
    Ok(true)
}

/// Makes way for `entry`, which counts as a new key. Gives the events that follow the command's own.
pub(super) fn vacate(place: &mut Place, entry: &Entry) -> &'static [Event] {
    let events: &[Event] = match place.entry() {
        None => &[],
        Some(old) if old.is(entry.kind()) => &[Event::Overwritten],
        Some(_) => &[Event::Overwritten, Event::TypeChanged],
    };
    place.delete();
    events
}

fn copy(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [source, destination] = args.fixed();
    let (mut db, mut if_taken) = (ctx.db.number(), IfTaken::Refuse);
    let mut words = args.slice(3..);
    while let Some(word) = words.next() {
        match &*keyword(word) {
            b"REPLACE" => if_taken = IfTaken::Replace,
            b"DB" => db = parse_database(words.next().ok_or(CmdError::Syntax)?, ctx.config)?,
            _ => return Err(CmdError::Syntax),
        }
    }
    if source == destination && db == ctx.db.number() {
        return Err(SAME_OBJECT);
    }

    let allowed = ctx.db.locate(source, Intent::Read)?.exists()
        && in_database(ctx, db, |ctx| may_write(ctx, destination, if_taken))?;
    let is_limited = ctx.db.shards()[0].has_memory_limit;
    if allowed && let Some(original) = ctx.db.peek_entry(source)? {
        let rebuilt = is_limited.then(|| rebuild(original, destination, ctx.config)).flatten();
        let entry = rebuilt.unwrap_or_else(|| original.duplicate(destination));
        in_database(ctx, db, |ctx| {
            let mut place = ctx.db.locate(destination, Intent::Internal)?;
            let overwriting = vacate(&mut place, &entry);
            place.put(entry);
            ctx.db.changed(destination, Event::Generic("copy_to"));
            overwriting.iter().for_each(|event| ctx.db.announce(destination, *event));
            Ok::<_, CmdError>(())
        })?;
    }
    ctx.reply.flag(allowed);
    Ok(Outcome::Done)
}

/// A copy of a large collection that shares nothing with it. Removing an element from a shared
/// chunk copies the chunk, and `maxmemory` refuses no removal, so the copy must be paid for now.
fn rebuild(original: &Entry, key: &[u8], config: &Config) -> Option<Entry> {
    if original.is_inline() || !types::descriptor(original).removal_copies_chunks {
        return None;
    }
    let bytes = rdb::dump(original, &rdb::Options { compression: false, ..config.rdb_options() });
    let mut raw = Payload::open_unchecked(&bytes)?.key(key).ok()?;
    raw.deadline = original.deadline();
    rdb::decode(raw, &config.value_limits().never_packing()).ok()?
}

fn move_key(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    refuse_in_cluster(ctx.config, "ERR MOVE is not allowed in cluster mode")?;
    let [key, db] = args.fixed();
    let db = parse_database(db, ctx.config)?;
    if db == ctx.db.number() {
        return Err(SAME_OBJECT);
    }
    let allowed = ctx.db.locate(key, Intent::Write)?.exists()
        && in_database(ctx, db, |ctx| may_write(ctx, key, IfTaken::Refuse))?;
    if allowed {
        let entry = take(ctx, key)?;
        in_database(ctx, db, |ctx| {
            ctx.db.locate(key, Intent::Internal).map(|mut place| _ = place.put_as_it_is(entry))
        })?;
        ctx.db.changed(key, Event::Generic("move_from"));
        in_database(ctx, db, |ctx| ctx.db.also_changed(key, Event::Generic("move_to")));
    }
    ctx.reply.flag(allowed);
    Ok(Outcome::Done)
}

/// Looks the key up even under `Replace`, so that an unreachable key fails before any change.
fn may_write(ctx: &mut Ctx, key: &[u8], if_taken: IfTaken) -> CmdResult<bool> {
    Ok(!ctx.db.locate(key, Intent::Write)?.exists() || if_taken == IfTaken::Replace)
}

fn take(ctx: &mut Ctx, key: &[u8]) -> CmdResult<Entry> {
    ctx.db.locate(key, Intent::Internal)?.take().ok_or(CmdError::NoSuchKey)
}

/// Returns to the caller's database afterwards, which is where the command is journalled.
fn in_database<T>(ctx: &mut Ctx, db: usize, act: impl FnOnce(&mut Ctx) -> T) -> T {
    let home = ctx.db.number();
    ctx.db.select(db);
    let result = act(ctx);
    ctx.db.select(home);
    result
}
