//! Commands that set and delete fields.

use super::options::{FieldCommand, FieldOptions, Timing, trailing_fields};
use super::{after_removal, remove_fields};
use crate::base::LongDouble;
use crate::commands::data::deadline::{Lifetime, Presence, is_due};
use crate::commands::prelude::*;
use crate::storage::types::{Field, Hash};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("hset", AtLeast(4), &[Write, DenyOom, Fast], hset).keys(UPDATES).member_at(2)
        .doc("2.0.0", "key field value [field value ...]", "Sets fields, and counts the new ones."),
    Command::new("hmset", AtLeast(4), &[Write, DenyOom, Fast], hmset).keys(UPDATES).member_at(2)
        .doc("2.0.0", "key field value [field value ...]", "Sets fields, as HSET does, and answers OK."),
    Command::new("hsetnx", Exactly(4), &[Write, DenyOom, Fast], hsetnx).keys(INSERTS).member_at(2)
        .doc("2.0.0", "key field value", "Sets a field unless the hash has it."),
    Command::new("hsetex", AtLeast(6), &[Write, DenyOom, Fast], hsetex).keys(UPDATES)
        .doc("8.0.0", "key [FNX | FXX] [EX seconds | PX milliseconds | EXAT unix-time-seconds | \
            PXAT unix-time-milliseconds | KEEPTTL] FIELDS numfields field value [field value ...]",
            "Sets fields together with their deadline."),
    Command::new("hincrby", Exactly(4), &[Write, DenyOom, Fast], hincrby).keys(READS_AND_UPDATES).member_at(2)
        .doc("2.0.0", "key field increment", "Adds to an integer in a field, which starts at zero."),
    Command::new("hincrbyfloat", Exactly(4), &[Write, DenyOom, Fast], hincrbyfloat).keys(READS_AND_UPDATES).member_at(2)
        .doc("2.6.0", "key field float", "Adds to a decimal number in a field, which starts at zero."),
    Command::new("hdel", AtLeast(3), &[Write, Fast], hdel).keys(DELETES).member_at(2)
        .doc("2.0.0", "key field [field ...]", "Deletes fields, and counts those that were there."),
    Command::new("hgetdel", AtLeast(5), &[Write, Fast], hgetdel).keys(READS_AND_DELETES)
        .doc("8.0.0", "key FIELDS numfields field [field ...]", "Deletes fields, and gives the values that they had."),
];

fn hset(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let added = assign(ctx, args.at(1), args.slice(2..), Lifetime::Unlimited)?;
    ctx.reply.count(added);
    Ok(Outcome::Done)
}

fn hmset(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    assign(ctx, args.at(1), args.slice(2..), Lifetime::Unlimited)?;
    ctx.ok()
}

/// Says how many of the fields are new.
#[inline]
fn assign(ctx: &mut Ctx, key: &[u8], pairs: Args, lifetime: Lifetime) -> CmdResult<usize> {
    if !pairs.len().is_multiple_of(2) {
        return Err(CmdError::Arity);
    }
    let (hash, limits) = (ctx.db.write_or_create::<Hash>(key)?, ctx.config.value_limits().hash);
    hash.prepare(pairs.len() / 2, limits);
    let mut added = 0;
    for [name, value] in pairs.groups() {
        let deadline = match lifetime {
            Lifetime::Unlimited => None,
            Lifetime::Until(deadline) => Some(deadline),
            Lifetime::Kept => hash.field(name).and_then(|field| field.deadline),
        };
        added += usize::from(hash.set(Field { name, value, deadline }, limits));
    }
    ctx.db.changed_fields(pairs.len() / 2, key, "hset", pairs.step_by(2));
    ctx.db.review_field_deadlines(key)?;
    Ok(added)
}

fn hsetnx(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, name] = args.fixed();
    let is_free = meets(ctx, key, name, Presence::Absent)?;
    if is_free {
        assign(ctx, key, args.slice(2..), Lifetime::Unlimited)?;
    }
    ctx.reply.flag(is_free);
    Ok(Outcome::Done)
}

fn meets(ctx: &mut Ctx, key: &[u8], name: &[u8], wanted: Presence) -> CmdResult<bool> {
    ctx.db.expire_fields(key, [name])?;
    let exists = ctx.db.write::<Hash>(key)?.is_some_and(|hash| hash.field(name).is_some());
    Ok(wanted.holds(exists))
}

fn hsetex(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, timing) = (args.at(1), Timing::of(ctx));
    let FieldOptions { fields, lifetime, presence } =
        FieldOptions::parse(args.slice(2..), FieldCommand::Set, timing)?;
    let names = fields.step_by(2);
    if let Some(wanted) = presence {
        for name in names.clone() {
            if !meets(ctx, key, name, wanted)? {
                ctx.reply.flag(false);
                return Ok(Outcome::Done);
            }
        }
    }
    assign(ctx, key, fields, lifetime.unwrap_or(Lifetime::Unlimited))?;
    match lifetime {
        Some(Lifetime::Until(deadline)) if is_due(deadline, ctx.db.horizon()) => {
            let removed = remove_fields(ctx, key, names.clone())?;
            after_removal(ctx, key, &removed, 0)?;
            ctx.db.journal_as(|record| record.word("HDEL").word(key).words(names));
        }
        Some(Lifetime::Until(_)) => {
            ctx.db.track_field_deadlines(key)?;
            ctx.db.changed_fields(0, key, "hexpire", names.clone());
            journal_fields(ctx, key, fields)?;
        }
        _ => journal_fields(ctx, key, fields)?,
    }
    ctx.reply.flag(true);
    Ok(Outcome::Done)
}

/// Journals fields that have been set, and the deadlines that they now have. `HSETEX` would take
/// one command, but Redis 7 lacks it.
fn journal_fields<'a>(
    ctx: &mut Ctx,
    key: &[u8],
    pairs: impl Iterator<Item = &'a [u8]> + Clone,
) -> CmdResult {
    if !ctx.db.effects.journal_on {
        return Ok(());
    }
    ctx.db.journal_as(|record| record.word("HSET").word(key).words(pairs.clone()));
    let Some(hash) = ctx.db.peek::<Hash>(key)? else { return Ok(()) };
    let timed = pairs.step_by(2).filter_map(|name| Some((hash.field(name)?.deadline?, name)));
    for run in Vec::from_iter(timed).chunk_by(|one, next| one.0 == next.0) {
        ctx.db.journal_as(|record| {
            record.word("HPEXPIREAT").word(key).integer(run[0].0.0).word("FIELDS");
            record.integer(run.len()).words(run.iter().map(|(_, name)| name))
        });
    }
    Ok(())
}

/// Gives a field what `compute` makes of its value. Its deadline stays.
#[inline]
fn update<T: AsRef<[u8]>>(
    ctx: &mut Ctx,
    [key, name]: [&[u8]; 2],
    event: &'static str,
    compute: impl FnOnce(&[u8]) -> CmdResult<T>,
) -> CmdResult<T> {
    ctx.db.expire_fields(key, [name])?;
    // `compute` cannot fail on zero, so no empty hash is left behind.
    let hash = ctx.db.write_or_create::<Hash>(key)?;
    let old = hash.field(name).unwrap_or(Field { name, value: b"0", deadline: None });
    let (value, deadline) = (compute(old.value)?, old.deadline);
    hash.set(Field { name, value: value.as_ref(), deadline }, ctx.config.value_limits().hash);
    ctx.db.changed_fields(1, key, event, [name]);
    Ok(value)
}

fn hincrby(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (increment, mut sum, mut digits) = (parse_int(args.at(3))?, 0, itoa::Buffer::new());
    update(ctx, args.fixed(), "hincrby", |old| {
        let old = integer::parse(old).ok_or(CmdError::Text("ERR hash value is not an integer"))?;
        let overflow = CmdError::Text("ERR increment or decrement would overflow");
        sum = old.checked_add(increment).ok_or(overflow)?;
        Ok(digits.format(sum))
    })?;
    ctx.reply.integer(sum);
    Ok(Outcome::Done)
}

fn hincrbyfloat(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, name, increment] = args.fixed();
    let increment = LongDouble::parse(increment).ok_or(CmdError::NotFloat)?;
    if !increment.is_finite() {
        return Err(CmdError::Text("ERR value is NaN or Infinity"));
    }
    let text = update(ctx, [key, name], "hincrbyfloat", |old| {
        let old = LongDouble::parse(old).ok_or(CmdError::Text("ERR hash value is not a float"))?;
        let sum = Some(old + increment).filter(|sum| sum.is_finite());
        Ok(sum.ok_or(CmdError::Text("ERR increment would produce NaN or Infinity"))?.to_text())
    })?;
    // A peer on another architecture would round the sum differently.
    journal_fields(ctx, key, [name, text.as_ref()].into_iter())?;
    ctx.reply.bulk(text);
    Ok(Outcome::Done)
}

fn hdel(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let removed = remove_fields(ctx, args.at(1), args.slice(2..))?;
    after_removal(ctx, args.at(1), &removed, removed.len())?;
    ctx.reply.count(removed.len());
    Ok(Outcome::Done)
}

fn hgetdel(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.db.write::<Hash>(args.at(1))?;
    take_fields(ctx, args.at(1), trailing_fields(args)?)
}

/// Replies with the values of fields, and deletes them.
pub(super) fn take_fields(ctx: &mut Ctx, key: &[u8], names: Args) -> CmdResult<Outcome> {
    ctx.db.expire_fields(key, names)?;
    let mut hash = ctx.db.locate(key, Intent::Internal)?.into_value::<Hash>()?;
    let mut removed = Vec::new();
    ctx.reply.array(names.len());
    for name in names {
        ctx.reply.bulk_or_null(hash.as_ref().and_then(|hash| Some(hash.field(name)?.value)));
        removed.extend(hash.as_mut().is_some_and(|hash| hash.remove(name)).then_some(name));
    }
    after_removal(ctx, key, &removed, removed.len())?;
    if !removed.is_empty() {
        ctx.db.journal_as(|record| record.word("HDEL").word(key).words(names));
    }
    Ok(Outcome::Done)
}
