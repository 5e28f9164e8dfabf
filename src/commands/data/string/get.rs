//! Commands that read whole strings, some of which then delete the key or change its deadline.

use super::compare::{Comparison, digest_of};
use super::options::{Options, OptionsOf};
use super::reply_string;
use crate::commands::data::deadline::Lifetime;
use crate::commands::data::key::expiry::{clear_deadline, set_deadline};
use crate::commands::data::note_deletion;
use crate::commands::prelude::*;
use crate::protocol::spec::{FlagSet, KeyFlag};
use crate::storage::table::Kind;
use crate::storage::types::{Str, Value};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("get", Exactly(2), &[ReadOnly, Fast], get).keys(READS).brief()
        .doc("1.0.0", "key", "Gives the string at a key."),
    Command::new("mget", AtLeast(2), &[ReadOnly, Fast], mget).brief()
        .keys(&[KeySpec::from(1, &[Ro, Access])]).route(Route::EachKey(Merge::Concatenate))
        .tips(&["request_policy:multi_shard"])
        .doc("1.0.0", "key [key ...]", "Gives the strings at several keys, all from one moment."),
    Command::new("getex", AtLeast(2), &[Write, Fast], getex).keys(READS_AND_UPDATES).brief()
        .doc("6.2.0", "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | PERSIST]",
            "Gives a string, and changes its deadline."),
    Command::new("getdel", Exactly(2), &[Write, Fast], getdel).keys(READS_AND_DELETES).brief()
        .doc("6.2.0", "key", "Gives a string, and deletes it."),
    Command::new("delex", AtLeast(2), &[Write, Fast], delex)
        .keys(&[KeySpec::at(1, &[Rw, Delete, VariableFlags])]).key_flags(delex_key_flags)
        .doc("8.4.0", "key [IFEQ value | IFNE value | IFDEQ digest | IFDNE digest]",
            "Deletes a key if its string passes a test."),
    Command::new("digest", Exactly(2), &[ReadOnly, Fast], digest).keys(READS)
        .doc("8.4.0", "key", "Gives the XXH3 hash of a string, for IFDEQ and IFDNE."),
];

fn get(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    reply_string(ctx.reply, ctx.db.read::<Str>(args.at(1))?);
    Ok(Outcome::Done)
}

fn mget(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let keys = args.slice(1..);
    ctx.reply.array(keys.len());
    for (index, key) in keys.enumerate() {
        ctx.db.look_ahead(keys, 1, index);
        let entry = ctx.db.entry(key, Intent::Read)?;
        reply_string(ctx.reply, entry.filter(|entry| entry.is(Kind::String)).map(Str::view));
    }
    Ok(Outcome::Done)
}

fn getex(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, options) = (args.at(1), Options::parse(args.slice(2..), OptionsOf::Getex)?);
    let string = ctx.db.read::<Str>(key)?;
    reply_string(ctx.reply, string);
    // Clients can see the order of checks: a missing key wins over a malformed time.
    if string.is_some() {
        match options.lifetime(ctx.db.now())? {
            None | Some(Lifetime::Kept) => {}
            Some(Lifetime::Unlimited) => _ = clear_deadline(ctx, key, Intent::Internal)?,
            Some(Lifetime::Until(deadline)) => set_deadline(ctx, key, deadline, Args::default())?,
        }
    }
    Ok(Outcome::Done)
}

fn getdel(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let key = args.at(1);
    let mut place = ctx.db.locate(key, Intent::Read)?;
    reply_string(ctx.reply, place.value::<Str>()?);
    if place.delete() {
        note_deletion(ctx, key);
    }
    Ok(Outcome::Done)
}

fn delex(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    const NOT_A_STRING: &str = "ERR Key should be of string type if conditions are specified";
    const NOT_A_TEST: &str = "ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE";

    if !matches!(args.len(), 2 | 4) {
        return Err(CmdError::Arity);
    }
    let key = args.at(1);
    let intent = if args.len() > 2 { Intent::Read } else { Intent::Write };
    let mut place = ctx.db.locate(key, intent)?;
    let mut allowed = place.exists();
    if allowed && let Some(option) = args.get(2) {
        let string = place.value::<Str>().map_err(|_| CmdError::Text(NOT_A_STRING))?;
        let test = Comparison::of_option(&keyword(option)).ok_or(CmdError::Text(NOT_A_TEST))?;
        allowed = test.passes(string.map(Str::bytes), args.at(3))?;
    }
    if allowed {
        place.delete();
        note_deletion(ctx, key);
    }
    ctx.reply.flag(allowed);
    Ok(Outcome::Done)
}

fn delex_key_flags(args: Args) -> FlagSet<KeyFlag> {
    let tests = args.slice(2..).any(|word| Comparison::of_option(&keyword(word)).is_some());
    FlagSet::<KeyFlag>::of(&[if tests { Rw } else { Rm }, Delete])
}

fn digest(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.bulk_or_null(ctx.db.read::<Str>(args.at(1))?.map(|string| digest_of(string.bytes())));
    Ok(Outcome::Done)
}
