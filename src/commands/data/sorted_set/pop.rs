//! Commands that take members from either end, and those that wait for one.

use super::reply_pair;
use crate::commands::data::multi_pop::MultiPop;
use crate::commands::data::note_removal;
use crate::commands::prelude::*;
use crate::storage::table::Kind;
use crate::storage::types::SortedSet;

const BEFORE_TIMEOUT: &[KeySpec] = &[KeySpec::range(1, -2, 1, &[Rw, Access, Delete])];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("zpopmin", AtLeast(2), &[Write, Fast], |ctx, args| zpop(ctx, args, End::Min)).keys(READS_AND_DELETES)
        .doc("5.0.0", "key [count]", "Takes out the members with the lowest scores."),
    Command::new("zpopmax", AtLeast(2), &[Write, Fast], |ctx, args| zpop(ctx, args, End::Max)).keys(READS_AND_DELETES)
        .doc("5.0.0", "key [count]", "Takes out the members with the highest scores."),
    Command::new("bzpopmin", AtLeast(3), &[Write, Blocking, Fast], |ctx, args| bzpop(ctx, args, End::Min)).keys(BEFORE_TIMEOUT)
        .doc("5.0.0", "key [key ...] timeout", "Takes the lowest member of the first sorted set that exists, or waits for one."),
    Command::new("bzpopmax", AtLeast(3), &[Write, Blocking, Fast], |ctx, args| bzpop(ctx, args, End::Max)).keys(BEFORE_TIMEOUT)
        .doc("5.0.0", "key [key ...] timeout", "Takes the highest member of the first sorted set that exists, or waits for one."),
    Command::new("zmpop", AtLeast(4), &[Write], zmpop)
        .keys(&[KeySpec::counted(1, &[Rw, Access, Delete])])
        .doc("7.0.0", "numkeys key [key ...] <MIN | MAX> [COUNT count]", "Takes members from one end of the first sorted set that exists."),
    Command::new("bzmpop", AtLeast(5), &[Write, Blocking], bzmpop)
        .keys(&[KeySpec::counted(2, &[Rw, Access, Delete])])
        .doc("7.0.0", "timeout numkeys key [key ...] <MIN | MAX> [COUNT count]", "As ZMPOP, but waits for a sorted set to exist."),
];

#[derive(Clone, Copy)]
enum End {
    Min,
    Max,
}

impl End {
    fn parse(word: &[u8]) -> CmdResult<Self> {
        match &*keyword(word) {
            b"MIN" => Ok(Self::Min),
            b"MAX" => Ok(Self::Max),
            _ => Err(CmdError::Syntax),
        }
    }

    /// The command that pops from this end, and its event.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Min => ("ZPOPMIN", "zpopmin"),
            Self::Max => ("ZPOPMAX", "zpopmax"),
        }
    }
}

/// The shape of a reply.
#[derive(Clone, Copy)]
enum Layout {
    One,
    Several,
    KeyAndOne,
    KeyAndSeveral,
}

impl Layout {
    fn open(self, reply: &mut Replies, key: &[u8], count: usize) {
        match self {
            Self::One => reply.array(2),
            Self::Several => reply.open(Aggregate::Pairs, count),
            Self::KeyAndOne => {
                reply.array(3);
                reply.bulk(key);
            }
            Self::KeyAndSeveral => {
                reply.array(2);
                reply.bulk(key);
                reply.array(count);
            }
        }
    }

    fn begin_pair(self, reply: &mut Replies) {
        match self {
            Self::One | Self::KeyAndOne => {}
            Self::Several => reply.pair(),
            Self::KeyAndSeveral => reply.array(2),
        }
    }
}

/// Pops from the first of `keys` that exists and replies, or returns false if none does.
fn pop(ctx: &mut Ctx, keys: Args, end: End, most: usize, layout: Layout) -> CmdResult<bool> {
    for key in keys {
        let Some(set) = ctx.db.write::<SortedSet>(key)? else { continue };
        let count = most.min(set.len());
        let left = set.len() - count;
        layout.open(ctx.reply, key, count);
        if count == 0 {
            return Ok(true);
        }
        let write = |pair| {
            layout.begin_pair(ctx.reply);
            reply_pair(ctx.reply, pair, true);
        };
        let ranks = if let End::Min = end { 0..count } else { left..set.len() };
        match end {
            End::Min => set.range(ranks.clone()).for_each(write),
            End::Max => set.range(ranks.clone()).rev().for_each(write),
        }
        if left > 0 {
            set.remove_ranks(ranks);
        }
        let (command, event) = end.names();
        note_removal(ctx, key, Event::SortedSet(event), count, left == 0)?;
        match layout {
            Layout::One | Layout::Several => {}
            Layout::KeyAndOne => ctx.db.journal_as(|record| record.word(command).word(key)),
            Layout::KeyAndSeveral => {
                ctx.db.journal_as(|it| it.word(command).word(key).integer(count))
            }
        }
        return Ok(true);
    }
    Ok(false)
}

fn zpop(ctx: &mut Ctx, args: Args, end: End) -> CmdResult<Outcome> {
    let (count, layout) = match args.len() {
        2 => (1, Layout::One),
        3 => (parse_count(args.at(2))?, Layout::Several),
        _ => return Err(CmdError::Syntax),
    };
    if !pop(ctx, args.slice(1..2), end, count, layout)? {
        ctx.reply.array(0);
    }
    Ok(Outcome::Done)
}

fn bzpop(ctx: &mut Ctx, args: Args, end: End) -> CmdResult<Outcome> {
    let keys = 1..args.len() - 1;
    let timeout = parse_timeout_seconds(args.at(keys.end), ctx.db.now())?;
    if pop(ctx, args.slice(keys.clone()), end, 1, Layout::KeyAndOne)? {
        return Ok(Outcome::Done);
    }
    Ok(Outcome::Blocked(Wait::new(Kind::SortedSet, keys, timeout)))
}

fn zmpop(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let MultiPop { keys, end, count } = MultiPop::parse(args.slice(1..), End::parse)?;
    if !pop(ctx, keys, end, count, Layout::KeyAndSeveral)? {
        ctx.reply.null_array();
    }
    Ok(Outcome::Done)
}

fn bzmpop(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let MultiPop { keys, end, count } = MultiPop::parse(args.slice(2..), End::parse)?;
    let timeout = parse_timeout_seconds(args.at(1), ctx.db.now())?;
    if pop(ctx, keys, end, count, Layout::KeyAndSeveral)? {
        return Ok(Outcome::Done);
    }
    Ok(Outcome::Blocked(Wait::new(Kind::SortedSet, 3..3 + keys.len(), timeout)))
}
