//! `INCREX`: a counter with bounds and a deadline.

use super::counter::{put_float, put_integer, stored_float, stored_integer};
use super::set::journal_assignment;
use crate::base::LongDouble;
use crate::commands::data::deadline::{Lifetime, TimeForm, is_due};
use crate::commands::data::delete_instead;
use crate::commands::prelude::*;
use crate::engine::keyspace::Place;
use crate::storage::table::Entry;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("increx", AtLeast(2), &[Write, DenyOom, Fast], increx).keys(READS_AND_UPDATES)
        .doc("8.8.0", "key [BYFLOAT float | BYINT increment] [SATURATE] [LBOUND lowest] [UBOUND highest] \
            [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | PERSIST] [ENX]",
            "Adds to a number within bounds, and changes its deadline."),
];

fn increx(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let options = Options::parse(args.slice(2..))?;
    match options.increment.unwrap_or(Increment::Integer(1)) {
        Increment::Integer(increment) => count(ctx, args.at(1), increment, &options),
        Increment::Float(increment) => count(ctx, args.at(1), increment, &options),
    }
}

fn count<N: Number>(
    ctx: &mut Ctx,
    key: &[u8],
    increment: N,
    options: &Options,
) -> CmdResult<Outcome> {
    let (least, greatest) = N::limits();
    let lowest = options.lowest.map_or(Ok(least), |word| parse_named::<N>(word, "LBOUND"))?;
    let highest = options.highest.map_or(Ok(greatest), |word| parse_named::<N>(word, "UBOUND"))?;
    if lowest > highest {
        return Err(CmdError::Text("ERR LBOUND can't be greater than UBOUND"));
    }
    let (now, horizon) = (ctx.db.now(), ctx.db.horizon());
    let mut lifetime = options.lifetime(now)?;

    let mut place = ctx.db.locate(key, Intent::Write)?;
    let old = N::stored(&place)?;
    let new = match old.plus(increment) {
        Some(sum) if (lowest..=highest).contains(&sum) => sum,
        _ if !options.saturate => {
            reply_pair(ctx.reply, old, N::ZERO);
            return Ok(Outcome::Done);
        }
        Some(sum) if sum < lowest => lowest,
        None if increment < N::ZERO => lowest,
        _ => highest,
    };
    reply_pair(ctx.reply, new, new.applied_since(old)?);

    if options.only_if_unlimited && place.entry().and_then(Entry::deadline).is_some() {
        lifetime = Lifetime::Kept;
    }
    if matches!(lifetime, Lifetime::Until(deadline) if is_due(deadline, horizon)) {
        delete_instead(ctx, key)?;
        return Ok(Outcome::Done);
    }
    new.put(&mut place, key);
    let (deadline, event) = match (lifetime, place.entry().and_then(Entry::deadline)) {
        (Lifetime::Until(deadline), _) => (Some(deadline), Some("expire")),
        (Lifetime::Unlimited, Some(_)) => (None, Some("persist")),
        (_, unchanged) => (unchanged, None),
    };
    place.set_deadline(deadline);
    ctx.db.changed(key, Event::String(N::EVENT));
    if let Some(event) = event {
        ctx.db.also_changed(key, Event::Generic(event));
    }
    if ctx.db.effects.journal_on {
        journal_assignment(ctx, key, new.text().as_bytes(), lifetime);
    }
    Ok(Outcome::Done)
}

fn reply_pair<N: Number>(reply: &mut Replies, value: N, applied: N) {
    reply.array(2);
    value.reply(reply);
    applied.reply(reply);
}

fn parse_named<N: Number>(word: &[u8], name: &str) -> CmdResult<N> {
    N::parse(word).ok_or_else(|| CmdError::formatted(format!("ERR {name} is not {}", N::KIND)))
}

#[derive(Clone, Copy)]
enum Increment {
    Integer(i64),
    Float(LongDouble),
}

#[derive(Default)]
struct Options<'a> {
    increment: Option<Increment>,
    lowest: Option<&'a [u8]>,
    highest: Option<&'a [u8]>,
    saturate: bool,
    time: Option<(TimeForm, &'a [u8])>,
    persist: bool,
    /// `ENX`
    only_if_unlimited: bool,
}

impl<'a> Options<'a> {
    /// Unlike with `SET`, no option may be repeated.
    fn parse(mut words: Args<'a>) -> CmdResult<Self> {
        let mut options = Self::default();
        while let Some(word) = words.next() {
            let mut argument = || words.next().ok_or(CmdError::Syntax);
            let Self { increment, lowest, highest, saturate, time, persist, only_if_unlimited } =
                &mut options;
            match &*keyword(word) {
                b"BYINT" if increment.is_none() => {
                    *increment = Some(Increment::Integer(parse_named(argument()?, "Increment")?));
                }
                b"BYFLOAT" if increment.is_none() => {
                    let float: LongDouble = parse_named(argument()?, "Increment")?;
                    if !float.is_finite() {
                        return Err(CmdError::Text("ERR BYFLOAT increment cannot be Infinity"));
                    }
                    *increment = Some(Increment::Float(float));
                }
                b"LBOUND" if lowest.is_none() => *lowest = Some(argument()?),
                b"UBOUND" if highest.is_none() => *highest = Some(argument()?),
                b"SATURATE" if !*saturate => *saturate = true,
                b"ENX" if !*only_if_unlimited && !*persist => *only_if_unlimited = true,
                b"PERSIST" if !*only_if_unlimited && !*persist && time.is_none() => *persist = true,
                option if !*persist && time.is_none() => {
                    *time =
                        Some((TimeForm::of_option(option).ok_or(CmdError::Syntax)?, argument()?));
                }
                _ => return Err(CmdError::Syntax),
            }
        }
        Ok(options)
    }

    fn lifetime(&self, now: UnixMillis) -> CmdResult<Lifetime> {
        match self.time {
            Some((form, word)) => form.parse(word, now).map(Lifetime::Until),
            None if self.only_if_unlimited => {
                Err(CmdError::Text("ERR ENX flag requires an expiration"))
            }
            None if self.persist => Ok(Lifetime::Unlimited),
            None => Ok(Lifetime::Kept),
        }
    }
}

/// What the command counts in.
trait Number: Copy + PartialOrd {
    const ZERO: Self;
    /// Completes "is not", in an error.
    const KIND: &str;
    const EVENT: &str;

    fn limits() -> (Self, Self);
    fn parse(word: &[u8]) -> Option<Self>;
    fn stored(place: &Place) -> CmdResult<Self>;
    /// `None` if the sum overflows.
    fn plus(self, increment: Self) -> Option<Self>;
    fn applied_since(self, old: Self) -> CmdResult<Self>;
    fn put(self, place: &mut Place, key: &[u8]);
    fn text(self) -> String;
    fn reply(self, reply: &mut Replies);
}

impl Number for i64 {
    const ZERO: Self = 0;
    const KIND: &str = "an integer or out of range";
    const EVENT: &str = "incrby";

    fn limits() -> (Self, Self) {
        (Self::MIN, Self::MAX)
    }

    fn parse(word: &[u8]) -> Option<Self> {
        integer::parse(word)
    }

    fn stored(place: &Place) -> CmdResult<Self> {
        stored_integer(place)
    }

    fn plus(self, increment: Self) -> Option<Self> {
        self.checked_add(increment)
    }

    fn applied_since(self, old: Self) -> CmdResult<Self> {
        self.checked_sub(old).ok_or(CmdError::Text("ERR applied increment would overflow"))
    }

    fn put(self, place: &mut Place, key: &[u8]) {
        put_integer(place, key, self);
    }

    fn text(self) -> String {
        self.to_string()
    }

    fn reply(self, reply: &mut Replies) {
        reply.integer(self);
    }
}

impl Number for LongDouble {
    const ZERO: Self = Self::ZERO;
    const KIND: &str = "a valid float";
    const EVENT: &str = "incrbyfloat";

    fn limits() -> (Self, Self) {
        (Self::ZERO - Self::largest(), Self::largest())
    }

    fn parse(word: &[u8]) -> Option<Self> {
        Self::parse(word)
    }

    fn stored(place: &Place) -> CmdResult<Self> {
        finite(stored_float(place)?).ok_or(CmdError::Text("ERR value cannot be Infinity"))
    }

    fn plus(self, increment: Self) -> Option<Self> {
        finite(self + increment)
    }

    fn applied_since(self, old: Self) -> CmdResult<Self> {
        finite(self - old).ok_or(CmdError::Text("ERR applied increment would be Infinity"))
    }

    fn put(self, place: &mut Place, key: &[u8]) {
        put_float(place, key, &self.to_text());
    }

    fn text(self) -> String {
        self.to_text()
    }

    fn reply(self, reply: &mut Replies) {
        reply.double_text(self.to_text().as_bytes());
    }
}

fn finite(value: LongDouble) -> Option<LongDouble> {
    value.is_finite().then_some(value)
}
