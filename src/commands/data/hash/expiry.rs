//! Commands on the deadlines of fields.

use super::after_removal;
use super::options::{
    FieldCommand, FieldOptions, Timing, parse_condition_and_fields, parse_deadline, trailing_fields,
};
use super::write::take_fields;
use crate::commands::data::deadline::{Lifetime, TimeForm, is_due};
use crate::commands::prelude::*;
use crate::storage::types::Hash;

const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const UNCHANGED: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

const FIELDS: &str = "key FIELDS numfields field [field ...]";

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("hexpire", AtLeast(6), &[Write, Fast], |ctx, args| hexpire(ctx, args, TimeForm::Seconds)).keys(UPDATES)
        .doc("7.4.0", "key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Lets fields live for some seconds."),
    Command::new("hpexpire", AtLeast(6), &[Write, Fast], |ctx, args| hexpire(ctx, args, TimeForm::Millis)).keys(UPDATES)
        .doc("7.4.0", "key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Lets fields live for some milliseconds."),
    Command::new("hexpireat", AtLeast(6), &[Write, Fast], |ctx, args| hexpire(ctx, args, TimeForm::UnixSeconds)).keys(UPDATES)
        .doc("7.4.0", "key unix-time-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Gives fields a deadline in Unix seconds."),
    Command::new("hpexpireat", AtLeast(6), &[Write, Fast], |ctx, args| hexpire(ctx, args, TimeForm::UnixMillis)).keys(UPDATES)
        .doc("7.4.0", "key unix-time-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Gives fields a deadline in Unix milliseconds."),
    Command::new("httl", AtLeast(5), &[ReadOnly, Fast], |ctx, args| httl(ctx, args, TimeForm::Seconds)).keys(READS).tips(VARIES)
        .doc("7.4.0", FIELDS, "Gives the seconds that each field has left."),
    Command::new("hpttl", AtLeast(5), &[ReadOnly, Fast], |ctx, args| httl(ctx, args, TimeForm::Millis)).keys(READS).tips(VARIES)
        .doc("7.4.0", FIELDS, "Gives the milliseconds that each field has left."),
    Command::new("hexpiretime", AtLeast(5), &[ReadOnly, Fast], |ctx, args| httl(ctx, args, TimeForm::UnixSeconds)).keys(READS)
        .doc("7.4.0", FIELDS, "Gives each field's deadline in Unix seconds."),
    Command::new("hpexpiretime", AtLeast(5), &[ReadOnly, Fast], |ctx, args| httl(ctx, args, TimeForm::UnixMillis)).keys(READS)
        .doc("7.4.0", FIELDS, "Gives each field's deadline in Unix milliseconds."),
    Command::new("hpersist", AtLeast(5), &[Write, Fast], hpersist).keys(UPDATES)
        .doc("7.4.0", FIELDS, "Takes the deadlines off fields."),
    Command::new("hgetex", AtLeast(5), &[Write, Fast], hgetex).keys(READS_AND_UPDATES)
        .doc("8.0.0", "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | PERSIST] \
            FIELDS numfields field [field ...]", "Gives the values of fields, and changes their deadline."),
];

fn hexpire(ctx: &mut Ctx, args: Args, form: TimeForm) -> CmdResult<Outcome> {
    let (key, timing, horizon) = (args.at(1), Timing::of(ctx), ctx.db.horizon());
    let mut hash = ctx.db.write::<Hash>(key)?;
    let deadline = parse_deadline(args.at(2), form, timing)?;
    let (condition, names) = parse_condition_and_fields(args.slice(3..))?;
    hash.iter_mut().for_each(|hash| hash.prepare_for_deadlines());

    let mut changed = Vec::new();
    ctx.reply.array(names.len());
    for name in names {
        let found = hash.as_deref_mut().and_then(|hash| Some((hash.field(name)?.deadline, hash)));
        ctx.reply.integer(match found {
            None => NO_FIELD,
            Some((current, _)) if !condition.allows(current, deadline) => UNCHANGED,
            Some((_, hash)) if is_due(deadline, horizon) => {
                hash.remove(name);
                changed.push(name);
                DELETED
            }
            Some((_, hash)) => {
                hash.set_deadline(name, Some(deadline));
                changed.push(name);
                CHANGED
            }
        });
    }
    if !is_due(deadline, horizon) {
        announce(ctx, key, Some(deadline), &changed, changed.len())?;
    } else if !changed.is_empty() {
        after_removal(ctx, key, &changed, changed.len())?;
        ctx.db.journal_as(|record| record.word("HDEL").word(key).words(changed));
    }
    Ok(Outcome::Done)
}

/// What follows when the fields `changed` have been given `deadline`.
fn announce(
    ctx: &mut Ctx,
    key: &[u8],
    deadline: Option<UnixMillis>,
    changed: &[&[u8]],
    changes: usize,
) -> CmdResult {
    if changed.is_empty() {
        return Ok(());
    }
    let event = if deadline.is_some() { "hexpire" } else { "hpersist" };
    ctx.db.changed_fields(changes, key, event, changed.iter().copied());
    ctx.db.journal_as(|record| {
        match deadline {
            Some(deadline) => record.word("HPEXPIREAT").word(key).integer(deadline.0),
            None => record.word("HPERSIST").word(key),
        };
        record.word("FIELDS").integer(changed.len()).words(changed)
    });
    Ok(ctx.db.track_field_deadlines(key)?)
}

fn httl(ctx: &mut Ctx, args: Args, form: TimeForm) -> CmdResult<Outcome> {
    let now = ctx.db.now();
    let hash = ctx.db.read::<Hash>(args.at(1))?;
    let names = trailing_fields(args)?;
    ctx.reply.array(names.len());
    for name in names {
        ctx.reply.integer(match hash.and_then(|hash| Some(hash.field(name)?.deadline)) {
            Some(None) => NO_DEADLINE,
            Some(Some(deadline)) if !is_due(deadline, now) => {
                form.express_rounding_up(deadline, now)
            }
            _ => NO_FIELD,
        });
    }
    Ok(Outcome::Done)
}

fn hpersist(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, now) = (args.at(1), ctx.db.horizon());
    let mut hash = ctx.db.write::<Hash>(key)?;
    let (names, mut changed) = (trailing_fields(args)?, Vec::new());
    ctx.reply.array(names.len());
    for name in names {
        let found = hash.as_deref_mut().and_then(|hash| Some((hash.field(name)?.deadline, hash)));
        ctx.reply.integer(match found {
            Some((None, _)) => NO_DEADLINE,
            Some((Some(deadline), hash)) if deadline >= now => {
                hash.set_deadline(name, None);
                changed.push(name);
                CHANGED
            }
            _ => NO_FIELD,
        });
    }
    // Redis counts one change here, however many fields there are.
    announce(ctx, key, None, &changed, 1)?;
    Ok(Outcome::Done)
}

fn hgetex(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, timing, horizon) = (args.at(1), Timing::of(ctx), ctx.db.horizon());
    let hash = ctx.db.write::<Hash>(key)?;
    let FieldOptions { fields: names, lifetime, .. } =
        FieldOptions::parse(args.slice(2..), FieldCommand::Get, timing)?;
    hash.into_iter().filter(|_| lifetime.is_some()).for_each(Hash::prepare_for_deadlines);
    let deadline = match lifetime {
        Some(Lifetime::Until(deadline)) if is_due(deadline, horizon) => {
            return take_fields(ctx, key, names);
        }
        Some(Lifetime::Until(deadline)) => Some(deadline),
        _ => None,
    };

    ctx.db.expire_fields(key, names)?;
    let mut hash = ctx.db.locate(key, Intent::Internal)?.into_value::<Hash>()?;
    let mut changed = Vec::new();
    ctx.reply.array(names.len());
    for name in names {
        let field = hash.as_ref().and_then(|hash| hash.field(name));
        ctx.reply.bulk_or_null(field.map(|field| field.value));
        if lifetime.is_some()
            && field.is_some_and(|field| field.deadline.or(deadline).is_some())
            && let Some(hash) = &mut hash
        {
            hash.set_deadline(name, deadline);
            changed.push(name);
        }
    }
    announce(ctx, key, deadline, &changed, changed.len())?;
    Ok(Outcome::Done)
}
