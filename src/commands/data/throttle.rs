//! `CL.THROTTLE`, redis-cell's rate limiter.
//!
//! Its key is a string: the Unix time, in nanoseconds, at which the allowance is whole again.

use crate::commands::prelude::*;
use crate::storage::types::Str;

const MILLISECOND: i128 = 1_000_000;
const SECOND: i128 = 1000 * MILLISECOND;
const OUT_OF_RANGE: &[u8] = b"Time is out of range";

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::server("cl.throttle", AtLeast(2), &[Write, DenyOom, Module, Fast], throttle).keys(READS_AND_UPDATES).categories(&[Category::Fast])
        .doc("0.1.0", "key max_burst count period [quantity]", "Takes from an allowance that refills at a steady rate."),
];

fn failure(text: &[u8]) -> CmdError {
    CmdError::joined(&[b"Cell error: Store error: ", text])
}

/// Products of two such numbers do not overflow.
fn number(word: &[u8]) -> CmdResult<i128> {
    let number = str::from_utf8(word).ok().and_then(|text| text.parse::<i64>().ok());
    number.map(i128::from).ok_or_else(|| failure(&[b"Couldn't parse as integer: ", word].concat()))
}

/// Rounds up, but drops a remainder under a millisecond.
fn seconds(span: i128) -> i128 {
    (span + SECOND - MILLISECOND) / SECOND
}

/// Unlike other data handlers it reads the clock.
fn throttle(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    if !(5..=6).contains(&args.len()) {
        return Err(failure(
            b"Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]",
        ));
    }
    let [key, burst, count, period] = args.fixed();
    let (limit, count, period) = (number(burst)? + 1, number(count)?, number(period)?);
    let quantity = args.get(5).map_or(Ok(1), number)?;
    let interval = (period * SECOND).checked_div(count).filter(|&interval| interval > 0);
    let interval = interval.ok_or_else(|| failure(b"Zero rates are not supported"))?;
    i64::try_from(interval).map_err(|_| failure(OUT_OF_RANGE))?;

    // The round's whole milliseconds would grant at most one burst in each.
    let now = ctx.host.unix_nanos().max(i128::from(ctx.db.now().0) * MILLISECOND);
    let mut place = ctx.db.locate(key, Intent::Write)?;
    let stored =
        place.value::<Str>()?.map(|time| integer::parse(time.bytes()).ok_or(CmdError::NotInteger));
    let stored = stored.transpose()?;
    if stored.is_none() && quantity < 0 {
        return Err(failure(OUT_OF_RANGE));
    }
    let debt = stored.map_or(0, |time| (i128::from(time) - now).max(0));
    let (wanted, tolerance) = ((debt + quantity * interval).max(0), limit * interval);
    let is_refused = wanted > tolerance;
    if !is_refused && quantity != 0 {
        let time = i64::try_from(now + wanted).map_err(|_| failure(OUT_OF_RANGE))?;
        let deadline = UnixMillis(((now + wanted + MILLISECOND - 1) / MILLISECOND) as i64);
        place.put(Str::entry(key, itoa::Buffer::new().format(time).as_bytes(), Some(deadline)));
        ctx.db.changed(key, Event::String("set"));
        ctx.db.journal_as(|record| {
            record.word("SET").word(key).integer(time).word("PXAT").integer(deadline.0)
        });
    }

    let debt = if is_refused { debt } else { wanted };
    let retry_after =
        if is_refused && quantity <= limit { seconds(wanted - tolerance) } else { -1 };
    let remaining = ((tolerance - debt) / interval).max(0);
    ctx.reply.array(5);
    for figure in [is_refused.into(), limit, remaining, retry_after, seconds(debt)] {
        ctx.reply.integer(figure.try_into().unwrap_or(i64::MAX));
    }
    Ok(Outcome::Done)
}
