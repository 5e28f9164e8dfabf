//! Commands that set and read the deadline of a key.

use crate::commands::data::deadline::{Condition, TimeForm, is_due};
use crate::commands::data::delete_instead;
use crate::commands::prelude::*;
use crate::storage::table::Entry;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("expire", AtLeast(3), &[Write, Fast], |ctx, args| expire(ctx, args, TimeForm::Seconds)).keys(UPDATES).brief()
        .doc("1.0.0", "key seconds [NX | XX | GT | LT]", "Lets a key live for some seconds."),
    Command::new("pexpire", AtLeast(3), &[Write, Fast], |ctx, args| expire(ctx, args, TimeForm::Millis)).keys(UPDATES).brief()
        .doc("2.6.0", "key milliseconds [NX | XX | GT | LT]", "Lets a key live for some milliseconds."),
    Command::new("expireat", AtLeast(3), &[Write, Fast], |ctx, args| expire(ctx, args, TimeForm::UnixSeconds)).keys(UPDATES).brief()
        .doc("1.2.0", "key unix-time-seconds [NX | XX | GT | LT]", "Lets a key live until a Unix time in seconds."),
    Command::new("pexpireat", AtLeast(3), &[Write, Fast], |ctx, args| expire(ctx, args, TimeForm::UnixMillis)).keys(UPDATES).brief()
        .doc("2.6.0", "key unix-time-milliseconds [NX | XX | GT | LT]", "Lets a key live until a Unix time in milliseconds."),
    Command::new("persist", Exactly(2), &[Write, Fast], persist).keys(UPDATES).brief()
        .doc("2.2.0", "key", "Takes away a key's deadline."),
    Command::new("ttl", Exactly(2), &[ReadOnly, Fast], |ctx, args| ttl(ctx, args, TimeForm::Seconds)).keys(READS).brief()
        .tips(VARIES)
        .doc("1.0.0", "key", "Gives the seconds that a key has left."),
    Command::new("pttl", Exactly(2), &[ReadOnly, Fast], |ctx, args| ttl(ctx, args, TimeForm::Millis)).keys(READS).brief()
        .tips(VARIES)
        .doc("2.6.0", "key", "Gives the milliseconds that a key has left."),
    Command::new("expiretime", Exactly(2), &[ReadOnly, Fast], |ctx, args| ttl(ctx, args, TimeForm::UnixSeconds)).keys(READS)
        .doc("7.0.0", "key", "Gives a key's deadline as a Unix time in seconds."),
    Command::new("pexpiretime", Exactly(2), &[ReadOnly, Fast], |ctx, args| ttl(ctx, args, TimeForm::UnixMillis)).keys(READS)
        .doc("7.0.0", "key", "Gives a key's deadline as a Unix time in milliseconds."),
];

fn expire(ctx: &mut Ctx, args: Args, form: TimeForm) -> CmdResult<Outcome> {
    let [key, time] = args.fixed();
    let condition = parse_condition(args.slice(3..))?;
    let deadline = form.deadline(parse_int(time)?, ctx.db.now())?;
    let entry = ctx.db.entry(key, Intent::Write)?;
    let allowed = entry.is_some_and(|entry| condition.allows(entry.deadline(), deadline));
    if allowed {
        set_deadline(ctx, key, deadline, args.slice(3..))?;
    }
    ctx.reply.flag(allowed);
    Ok(Outcome::Done)
}

fn persist(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let cleared = clear_deadline(ctx, args.at(1), Intent::Write)?;
    ctx.reply.flag(cleared);
    Ok(Outcome::Done)
}

fn ttl(ctx: &mut Ctx, args: Args, form: TimeForm) -> CmdResult<Outcome> {
    ctx.reply.integer(match ctx.db.entry(args.at(1), Intent::Inspect)?.map(Entry::deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => form.express(deadline, ctx.db.now()),
    });
    Ok(Outcome::Done)
}

/// Gives an existing key a deadline, which is journalled as an absolute time with `conditions`.
pub(in crate::commands) fn set_deadline(
    ctx: &mut Ctx,
    key: &[u8],
    deadline: UnixMillis,
    conditions: Args,
) -> CmdResult {
    if is_due(deadline, ctx.db.horizon()) {
        return delete_instead(ctx, key);
    }
    ctx.db.locate(key, Intent::Internal)?.set_deadline(Some(deadline));
    ctx.db.changed(key, Event::Generic("expire"));
    ctx.db.journal_as(|record| {
        record.word("PEXPIREAT").word(key).integer(deadline.0).words(conditions)
    });
    Ok(())
}

/// Whether the key had a deadline.
pub(in crate::commands) fn clear_deadline(
    ctx: &mut Ctx,
    key: &[u8],
    intent: Intent,
) -> CmdResult<bool> {
    let mut place = ctx.db.locate(key, intent)?;
    let had_deadline = place.entry().and_then(Entry::deadline).is_some();
    if had_deadline {
        place.set_deadline(None);
        ctx.db.changed(key, Event::Generic("persist"));
        ctx.db.journal_as(|record| record.word("PERSIST").word(key));
    }
    Ok(had_deadline)
}

fn parse_condition(mut words: Args) -> CmdResult<Condition> {
    let mut condition = Condition::default();
    if let Some(word) = words.find(|word| !condition.accept(&keyword(word))) {
        // Redis echoes the word as a C string.
        let word = &word[..memchr::memchr(0, word).unwrap_or(word.len())];
        return Err(CmdError::joined(&[b"ERR Unsupported option ", word]));
    }
    Err(CmdError::Text(match condition {
        Condition { nx: true, .. } if condition.count() > 1 => {
            "ERR NX and XX, GT or LT options at the same time are not compatible"
        }
        Condition { gt: true, lt: true, .. } => {
            "ERR GT and LT options at the same time are not compatible"
        }
        _ => return Ok(condition),
    }))
}
