//! Commands that add members and change scores.

use super::reply_score;
use crate::commands::prelude::*;
use crate::storage::types::sorted_set::Pair;
use crate::storage::types::{SortedSet, Value};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("zadd", AtLeast(4), &[Write, DenyOom, Fast], zadd).keys(UPDATES)
        .scored_member_at(3, ScoreWord::Sets)
        .doc("1.2.0", "key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]", "Gives scores to members of a sorted set, and adds those that are new."),
    Command::new("zincrby", Exactly(4), &[Write, DenyOom, Fast], zincrby).keys(READS_AND_UPDATES)
        .scored_member_at(3, ScoreWord::Adds)
        .doc("1.2.0", "key increment member", "Adds to the score of a member."),
];

#[derive(Clone, Copy, Default)]
pub(in crate::commands) struct AddOptions {
    pub only_new: bool,
    pub only_existing: bool,
    pub counts_updates: bool,
    only_greater: bool,
    only_less: bool,
    pub increments: bool,
}

impl AddOptions {
    /// Returns the words after the options.
    #[inline]
    fn read<'a>(&mut self, mut words: Args<'a>) -> Args<'a> {
        // No option starts with a digit, and most scores do.
        while let Some(word) = words.get(0).filter(|word| !matches!(word, [b'0'..=b'9', ..])) {
            *match &*keyword(word) {
                b"NX" => &mut self.only_new,
                b"XX" => &mut self.only_existing,
                b"CH" => &mut self.counts_updates,
                b"GT" => &mut self.only_greater,
                b"LT" => &mut self.only_less,
                b"INCR" => &mut self.increments,
                _ => break,
            } = true;
            words.next();
        }
        words
    }

    fn check(self, pairs: usize) -> CmdResult {
        let conditions = [self.only_new, self.only_greater, self.only_less];
        Err(CmdError::Text(if self.only_new && self.only_existing {
            "ERR XX and NX options at the same time are not compatible"
        } else if conditions.into_iter().filter(|&given| given).count() > 1 {
            "ERR GT, LT, and/or NX options at the same time are not compatible"
        } else if self.increments && pairs > 1 {
            "ERR INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        }))
    }

    /// The score that a member ends with, unless a condition fails. A sum may be NaN.
    #[inline]
    fn outcome(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let fails =
            self.only_new || self.only_greater && new <= old || self.only_less && new >= old;
        (!fails).then_some(new)
    }
}

fn zadd(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    parse_and_add(ctx, args, AddOptions::default())
}

/// Redis looks for options here too, so `ZINCRBY key NX member` is a syntax error.
fn zincrby(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    parse_and_add(ctx, args, AddOptions { increments: true, ..AddOptions::default() })
}

fn parse_and_add(ctx: &mut Ctx, args: Args, mut options: AddOptions) -> CmdResult<Outcome> {
    let words = options.read(args.slice(2..));
    if words.is_empty() || !words.len().is_multiple_of(2) {
        return Err(CmdError::Syntax);
    }
    options.check(words.len() / 2)?;
    if words.len() == 2 {
        add(ctx, args.at(1), &[(words.at(1), parse_double(words.at(0))?)], options)?;
    } else {
        let pairs = words.groups().map(|[score, member]| Ok((member, parse_double(score)?)));
        add(ctx, args.at(1), &pairs.collect::<CmdResult<Vec<_>>>()?, options)?;
    }
    Ok(Outcome::Done)
}

/// Acts and replies as `ZADD`, and says whether anything changed. `pairs` is not empty.
pub(in crate::commands) fn add(
    ctx: &mut Ctx,
    key: &[u8],
    pairs: &[Pair],
    options: AddOptions,
) -> CmdResult<bool> {
    let limits = ctx.config.value_limits().sorted_set;
    let mut place = ctx.db.locate(key, Intent::Write)?;
    if !place.exists() && !options.only_existing {
        place.put(SortedSet::empty(key));
    }
    let (mut added, mut updated, mut last) = (0, 0, None);
    if let Some(set) = place.into_value::<SortedSet>()? {
        set.prepare(pairs.len(), limits);
        for &(member, given) in pairs {
            set.update(member, limits, |old| {
                last = options.outcome(old, given);
                let new = last.filter(|new| !new.is_nan())?;
                added += usize::from(old.is_none());
                updated += usize::from(old.is_some_and(|old| old != new));
                Some(new)
            });
        }
    }
    if last.is_some_and(f64::is_nan) {
        return Err(CmdError::Text("ERR resulting score is not a number (NaN)"));
    }
    if options.increments {
        reply_score(ctx.reply, last);
    } else {
        ctx.reply.count(if options.counts_updates { added + updated } else { added });
    }
    if added + updated > 0 {
        let event = if options.increments { "zincr" } else { "zadd" };
        ctx.db.changed_by(added + updated, key, Event::SortedSet(event));
    }
    Ok(added + updated > 0)
}
