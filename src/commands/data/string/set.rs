//! Commands that store whole strings.

use std::sync::Arc;

use super::options::{Options, OptionsOf};
use super::reply_string;
use crate::commands::data::deadline::{Lifetime, Presence, TimeForm, is_due};
use crate::commands::data::delete_instead;
use crate::commands::prelude::*;
use crate::engine::keyspace::Place;
use crate::protocol::spec::{Begin, Find, FlagSet, KeyFlag};
use crate::storage::table::{Entry, Kind};
use crate::storage::types::Str;

const ON_EACH_SHARD: &[&str] = &["request_policy:multi_shard", "response_policy:all_succeeded"];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("set", AtLeast(3), &[Write, DenyOom], set).brief()
        .keys(&[KeySpec::at(1, &[Rw, Access, Update, VariableFlags])]).key_flags(set_key_flags)
        .doc("1.0.0", "key value [NX | XX | IFEQ value | IFNE value | IFDEQ digest | IFDNE digest] [GET] \
            [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]",
            "Stores a string, whatever the key held."),
    Command::new("setnx", Exactly(3), &[Write, DenyOom, Fast], setnx).brief()
        .keys(&[KeySpec::at(1, &[Ow, Insert])])
        .doc("1.0.0", "key value", "Stores a string unless the key is taken."),
    Command::new("setex", Exactly(4), &[Write, DenyOom], |ctx, args| set_for(ctx, args, TimeForm::Seconds)).brief()
        .keys(OVERWRITES)
        .doc("2.0.0", "key seconds value", "Stores a string for some seconds."),
    Command::new("psetex", Exactly(4), &[Write, DenyOom], |ctx, args| set_for(ctx, args, TimeForm::Millis)).brief()
        .keys(OVERWRITES)
        .doc("2.6.0", "key milliseconds value", "Stores a string for some milliseconds."),
    Command::new("getset", Exactly(3), &[Write, DenyOom, Fast], getset).keys(READS_AND_UPDATES).brief()
        .doc("1.0.0", "key value", "Stores a string, and gives the one that it replaces."),
    Command::new("mset", AtLeast(3), &[Write, DenyOom], mset).brief()
        .keys(&[KeySpec::range(1, -1, 2, &[Ow, Update])]).route(Route::EachKey(Merge::First))
        .tips(ON_EACH_SHARD)
        .doc("1.0.1", "key value [key value ...]", "Stores several strings at one moment."),
    Command::new("msetnx", AtLeast(3), &[Write, DenyOom], msetnx)
        .keys(&[KeySpec::range(1, -1, 2, &[Ow, Insert])])
        .doc("1.0.1", "key value [key value ...]", "Stores several strings, or none if any key is taken."),
    Command::new("msetex", AtLeast(4), &[Write, DenyOom], msetex)
        .keys(&[KeySpec::new(Begin::Index(1), Find::Counted { step: 2 }, &[Ow, Update])])
        .tips(ON_EACH_SHARD)
        .doc("8.4.0", "numkeys key value [key value ...] [NX | XX] \
            [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]",
            "Stores several strings at one moment, with one deadline."),
];

fn set(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    if args.len() > 3 {
        return set_with_options(ctx, args);
    }
    let [key, value] = args.fixed();
    store(ctx, key, value)?;
    ctx.ok()
}

#[inline(never)]
fn set_with_options(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let request = ctx.db.request;
    let [key, value] = args.fixed();
    let options = Options::parse(args.slice(3..), OptionsOf::Set)?;
    let (now, horizon) = (ctx.db.now(), ctx.db.horizon());
    let lifetime = options.lifetime(now)?.unwrap_or(Lifetime::Unlimited);

    let mut place = ctx.db.locate(key, if options.get { Intent::Read } else { Intent::Write })?;
    if options.get {
        reply_string(ctx.reply, place.value::<Str>()?);
    }
    let mut allowed = options.presence.is_none_or(|presence| presence.holds(place.exists()));
    if allowed && let Some(test) = options.test {
        allowed = test.passes(place.value::<Str>()?.map(Str::bytes), options.operand)?;
    }
    match (options.get, allowed) {
        (false, true) => ctx.reply.ok(),
        (false, false) => ctx.reply.null(),
        (true, _) => {}
    }

    match lifetime {
        _ if !allowed => {}
        Lifetime::Until(deadline) if is_due(deadline, horizon) => delete_instead(ctx, key)?,
        _ => {
            assign(&mut place, key, (value, request), lifetime);
            assigned(ctx, key, value, lifetime);
        }
    }
    Ok(Outcome::Done)
}

/// As in Redis, the flags follow from the words alone, even if the command is malformed.
fn set_key_flags(args: Args) -> FlagSet<KeyFlag> {
    let has = |name: &&str| args.slice(3..).any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let compares = ["IFEQ", "IFNE", "IFDEQ", "IFDNE"].iter().any(has);
    FlagSet::<KeyFlag>::of(match (has(&"GET"), compares) {
        (true, _) => &[Rw, Access, Update],
        (false, true) => &[Rw, Update],
        (false, false) => &[Ow, Update],
    })
}

fn setnx(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, value] = args.fixed();
    let mut place = ctx.db.locate(key, Intent::Write)?;
    ctx.reply.flag(!place.exists());
    if !place.exists() {
        place.put(Str::entry(key, value, None));
        ctx.db.changed(key, Event::String("set"));
    }
    Ok(Outcome::Done)
}

/// `SETEX` and `PSETEX`.
fn set_for(ctx: &mut Ctx, args: Args, form: TimeForm) -> CmdResult<Outcome> {
    let request = ctx.db.request;
    let [key, time, value] = args.fixed();
    let lifetime = Lifetime::Until(form.parse(time, ctx.db.now())?);
    assign(&mut ctx.db.locate(key, Intent::Write)?, key, (value, request), lifetime);
    assigned(ctx, key, value, lifetime);
    ctx.ok()
}

fn getset(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let request = ctx.db.request;
    let [key, value] = args.fixed();
    let mut place = ctx.db.locate(key, Intent::Read)?;
    reply_string(ctx.reply, place.value::<Str>()?);
    assign(&mut place, key, (value, request), Lifetime::Unlimited);
    assigned(ctx, key, value, Lifetime::Unlimited);
    Ok(Outcome::Done)
}

fn mset(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let pairs = whole_pairs(args)?;
    for (index, [key, value]) in pairs.groups().enumerate() {
        ctx.db.look_ahead(pairs, 2, index);
        store(ctx, key, value)?;
    }
    ctx.ok()
}

fn msetnx(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let pairs = whole_pairs(args)?;
    let allowed = all_keys_are(ctx, pairs, Presence::Absent)?;
    if allowed {
        pairs.groups().try_for_each(|[key, value]| store(ctx, key, value))?;
    }
    ctx.reply.flag(allowed);
    Ok(Outcome::Done)
}

fn msetex(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let request = ctx.db.request;
    let count = integer::parse(args.at(1)).filter(|count| (1..=i32::MAX.into()).contains(count));
    let end = 2 + 2 * count.ok_or(CmdError::Text("ERR invalid numkeys value"))? as usize;
    if end > args.len() {
        return Err(CmdError::Text("ERR wrong number of key-value pairs"));
    }
    let (pairs, options) =
        (args.slice(2..end), Options::parse(args.slice(end..), OptionsOf::Msetex)?);
    let lifetime = options.lifetime(ctx.db.now())?.unwrap_or(Lifetime::Unlimited);

    let allowed = options.presence.map_or(Ok(true), |wanted| all_keys_are(ctx, pairs, wanted))?;
    if allowed {
        for [key, value] in pairs.groups() {
            assign(&mut ctx.db.locate(key, Intent::Write)?, key, (value, request), lifetime);
            // The other way round from `SET`.
            if matches!(lifetime, Lifetime::Until(_)) {
                ctx.db.also_changed(key, Event::Generic("expire"));
            }
            ctx.db.changed(key, Event::String("set"));
        }
        // Redis 7 lacks `MSETEX`.
        match lifetime {
            Lifetime::Unlimited => ctx.db.journal_as(|record| record.word("MSET").words(pairs)),
            _ => pairs
                .groups()
                .for_each(|[key, value]| journal_assignment(ctx, key, value, lifetime)),
        }
    }
    ctx.reply.flag(allowed);
    Ok(Outcome::Done)
}

#[inline]
fn whole_pairs(args: Args) -> CmdResult<Args> {
    if args.len().is_multiple_of(2) { Err(CmdError::Arity) } else { Ok(args.slice(1..)) }
}

fn all_keys_are(ctx: &mut Ctx, pairs: Args, presence: Presence) -> CmdResult<bool> {
    for (index, [key, _]) in pairs.groups().enumerate() {
        ctx.db.look_ahead(pairs, 2, index);
        if !presence.holds(ctx.db.locate(key, Intent::Write)?.exists()) {
            return Ok(false);
        }
    }
    Ok(true)
}

#[inline(always)]
fn store(ctx: &mut Ctx, key: &[u8], value: &[u8]) -> CmdResult {
    let request = ctx.db.request;
    assign(&mut ctx.db.locate(key, Intent::Write)?, key, (value, request), Lifetime::Unlimited);
    ctx.db.changed(key, Event::String("set"));
    Ok(())
}

/// Reuses the entry where it can, which spares an allocation. `request` is the keyspace's.
#[inline(always)]
fn assign(
    place: &mut Place,
    key: &[u8],
    (value, request): (&[u8], Option<&Arc<Vec<u8>>>),
    lifetime: Lifetime,
) {
    let deadline = match lifetime {
        Lifetime::Unlimited => None,
        Lifetime::Kept => place.entry().and_then(Entry::deadline),
        Lifetime::Until(deadline) => Some(deadline),
    };
    match place.entry() {
        _ if value.len() >= Str::SHARED_LEN => {
            _ = place.put(Str::long_entry(key, value, request, deadline))
        }
        // A long old value is freed in later steps.
        Some(entry)
            if entry.is(Kind::String) && entry.is_inline() && entry.deadline() == deadline =>
        {
            place.overwrite(value);
            place.note_overwritten(key);
        }
        _ => _ = place.put(Str::entry(key, value, deadline)),
    }
}

/// Follows [`assign`]. The journal gets the outcome, free of conditions and of relative times.
fn assigned(ctx: &mut Ctx, key: &[u8], value: &[u8], lifetime: Lifetime) {
    ctx.db.changed(key, Event::String("set"));
    if let Lifetime::Until(_) = lifetime {
        ctx.db.also_changed(key, Event::Generic("expire"));
    }
    journal_assignment(ctx, key, value, lifetime);
}

pub(super) fn journal_assignment(ctx: &mut Ctx, key: &[u8], value: &[u8], lifetime: Lifetime) {
    ctx.db.journal_as(|record| {
        record.word("SET").word(key).word(value);
        match lifetime {
            Lifetime::Unlimited => record,
            Lifetime::Kept => record.word("KEEPTTL"),
            Lifetime::Until(UnixMillis(deadline)) => record.word("PXAT").integer(deadline),
        }
    });
}
