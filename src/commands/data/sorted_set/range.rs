//! Commands that list, count, copy or remove a stretch of the order.

use std::ops::Range;

use super::bounds::{Bounds, By};
use super::reply_pairs;
use crate::commands::data::{note_removal, store};
use crate::commands::prelude::*;
use crate::storage::table::Entry;
use crate::storage::types::sorted_set::Pair;
use crate::storage::types::{PackedLimits, SortedSet, Value};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("zrange", AtLeast(4), &[ReadOnly], |ctx, args| list(ctx, args, None)).keys(READS)
        .doc("1.2.0", "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]", "Lists the members between two ranks, scores or names."),
    Command::new("zrevrange", AtLeast(4), &[ReadOnly], |ctx, args| list(ctx, args, Some((By::Rank, Order::Descending)))).keys(READS)
        .doc("1.2.0", "key start stop [WITHSCORES]", "Lists the members between two ranks, counted from the highest."),
    Command::new("zrangebyscore", AtLeast(4), &[ReadOnly], |ctx, args| list(ctx, args, Some((By::Score, Order::Ascending)))).keys(READS)
        .doc("1.0.5", "key min max [WITHSCORES] [LIMIT offset count]", "Lists the members between two scores."),
    Command::new("zrevrangebyscore", AtLeast(4), &[ReadOnly], |ctx, args| list(ctx, args, Some((By::Score, Order::Descending)))).keys(READS)
        .doc("2.2.0", "key max min [WITHSCORES] [LIMIT offset count]", "Lists the members between two scores, highest first."),
    Command::new("zrangebylex", AtLeast(4), &[ReadOnly], |ctx, args| list(ctx, args, Some((By::Member, Order::Ascending)))).keys(READS)
        .doc("2.8.9", "key min max [LIMIT offset count]", "Lists the members between two names."),
    Command::new("zrevrangebylex", AtLeast(4), &[ReadOnly], |ctx, args| list(ctx, args, Some((By::Member, Order::Descending)))).keys(READS)
        .doc("2.8.9", "key max min [LIMIT offset count]", "Lists the members between two names, last first."),
    Command::new("zrangestore", AtLeast(5), &[Write, DenyOom], zrangestore)
        .keys(&[KeySpec::at(1, &[Ow, Update]), KeySpec::at(2, &[Ro, Access])])
        .doc("6.2.0", "dst src min max [BYSCORE | BYLEX] [REV] [LIMIT offset count]", "Stores what ZRANGE would list."),
    Command::new("zcount", Exactly(4), &[ReadOnly, Fast], |ctx, args| count(ctx, args, By::Score)).keys(READS)
        .doc("2.0.0", "key min max", "Counts the members between two scores."),
    Command::new("zlexcount", Exactly(4), &[ReadOnly, Fast], |ctx, args| count(ctx, args, By::Member)).keys(READS)
        .doc("2.8.9", "key min max", "Counts the members between two names."),
    Command::new("zremrangebyrank", Exactly(4), &[Write], |ctx, args| remove(ctx, args, By::Rank)).keys(DELETES)
        .doc("2.0.0", "key start stop", "Removes the members between two ranks."),
    Command::new("zremrangebyscore", Exactly(4), &[Write], |ctx, args| remove(ctx, args, By::Score)).keys(DELETES)
        .doc("1.2.0", "key min max", "Removes the members between two scores."),
    Command::new("zremrangebylex", Exactly(4), &[Write], |ctx, args| remove(ctx, args, By::Member)).keys(DELETES)
        .doc("2.8.9", "key min max", "Removes the members between two names."),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Ascending,
    Descending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Reply,
    Key,
}

struct Query<'a> {
    bounds: Bounds<'a>,
    order: Order,
    offset: i64,
    /// No limit if it is negative.
    count: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `words` start with the two bounds. `fixed` is what an older command's name says.
    fn parse(words: Args<'a>, fixed: Option<(By, Order)>, target: Target) -> CmdResult<Self> {
        let (mut by, mut order) = fixed.unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        let mut options = words.slice(2..);
        while let Some(word) = options.next() {
            match &*keyword(word) {
                b"WITHSCORES" if target == Target::Reply => with_scores = true,
                b"LIMIT" if options.len() >= 2 => {
                    (offset, count) = (parse_int(options.at(0))?, parse_int(options.at(1))?);
                    options = options.slice(2..);
                }
                b"REV" if order.is_none() => order = Some(Order::Descending),
                b"BYSCORE" if by.is_none() => by = Some(By::Score),
                b"BYLEX" if by.is_none() => by = Some(By::Member),
                _ => return Err(CmdError::Syntax),
            }
        }
        let (by, order) = (by.unwrap_or(By::Rank), order.unwrap_or(Order::Ascending));
        if by == By::Rank && count != -1 {
            return Err(CmdError::Text(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        if by == By::Member && with_scores {
            return Err(CmdError::Text(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        let min = usize::from(by != By::Rank && order == Order::Descending);
        let bounds = Bounds::parse(by, words.at(min), words.at(1 - min))?;
        Ok(Self { bounds, order, offset, count, with_scores })
    }

    fn ranks_in(&self, set: &SortedSet) -> Range<usize> {
        let ranks = self.bounds.ranks_in(set);
        if let Bounds::Ranks(..) = self.bounds {
            return match self.order {
                Order::Ascending => ranks,
                Order::Descending => set.len() - ranks.end..set.len() - ranks.start,
            };
        }
        // A negative offset skips everything, just as a negative count takes everything.
        let skipped = ranks.len().min(self.offset as usize);
        let taken = (ranks.len() - skipped).min(self.count as usize);
        match self.order {
            Order::Ascending => ranks.start + skipped..ranks.start + skipped + taken,
            Order::Descending => ranks.end - skipped - taken..ranks.end - skipped,
        }
    }

    /// Redis adds pairs in the query's order to a packed set, until that has to convert. Those
    /// that were packed lose the sign of -0.
    fn copy(&self, set: &SortedSet, key: &[u8], mut limits: PackedLimits) -> Entry {
        let ranks = self.ranks_in(set);
        let len = ranks.len();
        let is_foreseen = matches!(self.bounds, Bounds::Ranks(..)) && len > limits.entries;
        let room = if is_foreseen { 0 } else { limits.entries };
        let fits = |(member, _): &Pair| member.len() <= limits.string_len;
        let pairs = set.range(ranks.clone());
        let packed = match self.order {
            Order::Ascending => 0..pairs.take(room).take_while(fits).count(),
            Order::Descending => len - pairs.rev().take(room).take_while(fits).count()..len,
        };
        if packed.len() < len {
            limits.entries = 0;
        }
        let pairs = set.range(ranks).enumerate().map(|(at, (member, score))| {
            (member, if packed.contains(&at) { score + 0.0 } else { score })
        });
        SortedSet::entry(key, pairs, limits)
    }
}

fn list(ctx: &mut Ctx, args: Args, fixed: Option<(By, Order)>) -> CmdResult<Outcome> {
    let query = Query::parse(args.slice(2..), fixed, Target::Reply)?;
    let pairs = ctx.db.read::<SortedSet>(args.at(1))?.map(|set| set.range(query.ranks_in(set)));
    match (pairs, query.order) {
        (None, _) => ctx.reply.array(0),
        (Some(pairs), Order::Ascending) => reply_pairs(ctx.reply, pairs, query.with_scores),
        (Some(pairs), Order::Descending) => reply_pairs(ctx.reply, pairs.rev(), query.with_scores),
    }
    Ok(Outcome::Done)
}

fn zrangestore(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [destination, source] = args.fixed();
    let query = Query::parse(args.slice(3..), None, Target::Key)?;
    let entry = match ctx.db.read::<SortedSet>(source)? {
        Some(set) => query.copy(set, destination, ctx.config.value_limits().sorted_set),
        None => SortedSet::empty(destination),
    };
    store(ctx, destination, entry, Event::SortedSet("zrangestore"))
}

fn count(ctx: &mut Ctx, args: Args, by: By) -> CmdResult<Outcome> {
    let [key, min, max] = args.fixed();
    let bounds = Bounds::parse(by, min, max)?;
    ctx.reply.count(ctx.db.read::<SortedSet>(key)?.map_or(0, |set| bounds.ranks_in(set).len()));
    Ok(Outcome::Done)
}

fn remove(ctx: &mut Ctx, args: Args, by: By) -> CmdResult<Outcome> {
    let [key, min, max] = args.fixed();
    let bounds = Bounds::parse(by, min, max)?;
    let set = ctx.db.write::<SortedSet>(key)?;
    let ranks = set.as_ref().map_or(0..0, |set| bounds.ranks_in(set));
    ctx.reply.count(ranks.len());
    if let Some(set) = set.filter(|_| !ranks.is_empty()) {
        let (removed, left) = (ranks.len(), set.len() - ranks.len());
        // A set that loses everything is deleted whole, and so freed in slices.
        if left > 0 {
            set.remove_ranks(ranks);
        }
        let event = match by {
            By::Rank => "zremrangebyrank",
            By::Score => "zremrangebyscore",
            By::Member => "zremrangebylex",
        };
        note_removal(ctx, key, Event::SortedSet(event), removed, left == 0)?;
    }
    Ok(Outcome::Done)
}
