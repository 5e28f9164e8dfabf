//! Commands that read fields.

use crate::commands::data::sample::Sample;
use crate::commands::data::scan::{ScanOptions, begin_page, parse_cursor};
use crate::commands::prelude::*;
use crate::storage::table::Kind;
use crate::storage::types::{Field, Hash};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("hget", Exactly(3), &[ReadOnly, Fast], hget).keys(READS).brief().member_at(2)
        .doc("2.0.0", "key field", "Gives a field's value."),
    Command::new("hmget", AtLeast(3), &[ReadOnly, Fast], hmget).keys(READS).brief().member_at(2)
        .doc("2.0.0", "key field [field ...]", "Gives the value of each field."),
    Command::new("hexists", Exactly(3), &[ReadOnly, Fast], hexists).keys(INSPECTS).brief().member_at(2)
        .doc("2.0.0", "key field", "Says whether a hash has a field."),
    Command::new("hstrlen", Exactly(3), &[ReadOnly, Fast], hstrlen).keys(INSPECTS).brief().member_at(2)
        .doc("3.2.0", "key field", "Counts the bytes of a field's value."),
    Command::new("hlen", Exactly(2), &[ReadOnly, Fast], hlen).keys(INSPECTS)
        .doc("2.0.0", "key", "Counts a hash's fields."),
    Command::new("hgetall", Exactly(2), &[ReadOnly], hgetall).keys(READS).tips(UNORDERED)
        .doc("2.0.0", "key", "Lists every field with its value."),
    Command::new("hkeys", Exactly(2), &[ReadOnly], hkeys).keys(READS).tips(UNORDERED)
        .doc("2.0.0", "key", "Lists the name of every field."),
    Command::new("hvals", Exactly(2), &[ReadOnly], hvals).keys(READS).tips(UNORDERED)
        .doc("2.0.0", "key", "Lists the value of every field."),
    Command::new("hrandfield", AtLeast(2), &[ReadOnly], hrandfield).keys(READS).tips(VARIES)
        .doc("6.2.0", "key [count [WITHVALUES]]", "Picks fields by chance. A negative count allows repeats."),
    Command::new("hscan", AtLeast(3), &[ReadOnly], hscan).keys(READS).tips(VARIES)
        .doc("2.8.0", "key cursor [MATCH pattern] [COUNT count] [NOVALUES]", "Lists a hash, a few fields in each call."),
];

#[inline]
fn value<'d>(db: &'d mut Keyspace, args: Args) -> CmdResult<Option<&'d [u8]>> {
    let [key, name] = args.fixed();
    db.expire_fields(key, [name])?;
    let now = db.now();
    Ok(db.read::<Hash>(key)?.and_then(|hash| hash.get(name, now)))
}

fn hget(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.bulk_or_null(value(ctx.db, args)?);
    Ok(Outcome::Done)
}

fn hexists(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.flag(value(ctx.db, args)?.is_some());
    Ok(Outcome::Done)
}

fn hstrlen(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.count(value(ctx.db, args)?.map_or(0, <[u8]>::len));
    Ok(Outcome::Done)
}

fn hmget(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, names, now) = (args.at(1), args.slice(2..), ctx.db.now());
    ctx.db.expire_fields(key, names)?;
    let hash = ctx.db.read::<Hash>(key)?;
    hash.and_then(Hash::dictionary).inspect(|large| large.prefetch(names));
    ctx.reply.array(names.len());
    names.for_each(|name| ctx.reply.bulk_or_null(hash.and_then(|hash| hash.get(name, now))));
    Ok(Outcome::Done)
}

fn hlen(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.db.read::<Hash>(args.at(1))?.map_or(0, Hash::len));
    Ok(Outcome::Done)
}

fn hgetall(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    list(ctx, args.at(1), Aggregate::Map, |reply, field| reply_field(reply, field, true))
}

fn hkeys(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    list(ctx, args.at(1), Aggregate::Array, |reply, field| reply.bulk(field.name))
}

fn hvals(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    list(ctx, args.at(1), Aggregate::Array, |reply, field| reply.bulk(field.value))
}

#[inline]
fn list(
    ctx: &mut Ctx,
    key: &[u8],
    aggregate: Aggregate,
    write: impl Fn(&mut Replies, Field),
) -> CmdResult<Outcome> {
    let now = ctx.db.now();
    let Some(hash) = ctx.db.read::<Hash>(key)? else {
        ctx.reply.open(aggregate, 0);
        return Ok(Outcome::Done);
    };
    let live = || hash.iter().filter(|field| !field.has_expired(now));
    let all_live = hash.earliest_deadline().is_none_or(|earliest| earliest >= now);
    ctx.reply.open(aggregate, if all_live { hash.len() } else { live().count() });
    live().for_each(|field| write(ctx.reply, field));
    Ok(Outcome::Done)
}

#[inline]
fn reply_field(reply: &mut Replies, field: Field, with_value: bool) {
    reply.bulk(field.name);
    if with_value {
        reply.bulk(field.value);
    }
}

fn hrandfield(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let sample =
        (args.len() > 2).then(|| Sample::parse(args.slice(2..), "WITHVALUES")).transpose()?;
    ctx.db.expire_all_fields(args.at(1))?;
    let (reply, rng) = (&mut *ctx.reply, &mut ctx.db.rng());
    let hash = ctx.db.read::<Hash>(args.at(1))?;
    let with_values = sample.is_some_and(|sample| sample.with_values);
    let write = |reply: &mut Replies, field| reply_field(reply, field, with_values);
    match (sample, hash.and_then(Hash::dictionary)) {
        (None, Some(large)) => reply.bulk_or_null(large.random(rng).map(|member| member.key())),
        (None, None) => {
            let field = hash.and_then(|hash| hash.iter().nth(rng.usize(..hash.len())));
            reply.bulk_or_null(field.map(|field| field.name));
        }
        (Some(sample), Some(large)) => {
            sample.reply_from_table(reply, rng, large, |reply, one| write(reply, one.into()))?;
        }
        (Some(sample), None) => {
            let fields: Vec<_> = hash.into_iter().flat_map(Hash::iter).collect();
            sample.reply_from_slice(reply, rng, &fields, write)?;
        }
    }
    Ok(Outcome::Done)
}

fn hscan(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (cursor, now) = (parse_cursor(args.at(2))?, ctx.db.now());
    let Some(hash) = ctx.db.read::<Hash>(args.at(1))? else {
        begin_page(ctx.reply, 0, 0);
        return Ok(Outcome::Done);
    };
    let options = ScanOptions::parse(args.slice(3..), Some(Kind::Hash))?;
    let (next, mut fields): (_, Vec<_>) =
        match hash.dictionary().map(|large| options.page(large, cursor)) {
            Some((next, members)) => (next, members.into_iter().map(Field::from).collect()),
            None => (0, hash.iter().filter(|field| options.matches(field.name)).collect()),
        };
    fields.retain(|field| !field.has_expired(now));
    begin_page(ctx.reply, next, fields.len() * (1 + usize::from(options.with_values)));
    fields.into_iter().for_each(|field| reply_field(ctx.reply, field, options.with_values));
    Ok(Outcome::Done)
}
