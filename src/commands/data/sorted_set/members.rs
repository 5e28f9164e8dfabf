//! Commands on members that are named, drawn at random or scanned.

use std::fmt::Write;

use arrayvec::ArrayString;

use super::{reply_pair, reply_score};
use crate::base::double;
use crate::commands::data::note_removal;
use crate::commands::data::sample::Sample;
use crate::commands::data::scan::{ScanOptions, begin_page, parse_cursor};
use crate::commands::prelude::*;
use crate::storage::table::Kind;
use crate::storage::types::SortedSet;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("zcard", Exactly(2), &[ReadOnly, Fast], zcard).keys(INSPECTS).brief()
        .doc("1.2.0", "key", "Counts the members of a sorted set."),
    Command::new("zscore", Exactly(3), &[ReadOnly, Fast], zscore).keys(READS).brief().member_at(2)
        .doc("1.2.0", "key member", "Gives the score of a member."),
    Command::new("zmscore", AtLeast(3), &[ReadOnly, Fast], zmscore).keys(READS).member_at(2)
        .doc("6.2.0", "key member [member ...]", "Gives the scores of several members."),
    Command::new("zrank", AtLeast(3), &[ReadOnly, Fast], zrank).keys(READS).member_at(2)
        .doc("2.0.0", "key member [WITHSCORE]", "Counts the members that come before one."),
    Command::new("zrevrank", AtLeast(3), &[ReadOnly, Fast], zrevrank).keys(READS).member_at(2)
        .doc("2.0.0", "key member [WITHSCORE]", "Counts the members that come after one."),
    Command::new("zrem", AtLeast(3), &[Write, Fast], zrem).keys(DELETES).member_at(2)
        .doc("1.2.0", "key member [member ...]", "Removes members from a sorted set."),
    Command::new("zrandmember", AtLeast(2), &[ReadOnly], zrandmember).keys(READS).tips(VARIES)
        .doc("6.2.0", "key [count [WITHSCORES]]", "Draws members at random, with repeats if the count is negative."),
    Command::new("zscan", AtLeast(3), &[ReadOnly], zscan).keys(READS).tips(VARIES)
        .doc("2.8.0", "key cursor [MATCH pattern] [COUNT count]", "Lists members with their scores, a few in each call."),
];

fn zcard(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.db.read::<SortedSet>(args.at(1))?.map_or(0, SortedSet::len));
    Ok(Outcome::Done)
}

fn zscore(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, member] = args.fixed();
    reply_score(ctx.reply, ctx.db.read::<SortedSet>(key)?.and_then(|set| set.score(member)));
    Ok(Outcome::Done)
}

fn zmscore(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (set, members) = (ctx.db.read::<SortedSet>(args.at(1))?, args.slice(2..));
    ctx.reply.array(members.len());
    members.for_each(|member| reply_score(ctx.reply, set.and_then(|set| set.score(member))));
    Ok(Outcome::Done)
}

fn zrank(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    reply_rank(ctx, args, |_, rank| rank)
}

fn zrevrank(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    reply_rank(ctx, args, |set, rank| set.len() - 1 - rank)
}

fn reply_rank(
    ctx: &mut Ctx,
    args: Args,
    orient: impl Fn(&SortedSet, usize) -> usize,
) -> CmdResult<Outcome> {
    let with_score = match args.len() {
        3 => false,
        4 if args.at(3).eq_ignore_ascii_case(b"WITHSCORE") => true,
        4 => return Err(CmdError::Syntax),
        _ => return Err(CmdError::Arity),
    };
    let [key, member] = args.fixed();
    match ctx.db.read::<SortedSet>(key)?.and_then(|set| Some((set, set.rank(member)?))) {
        None if with_score => ctx.reply.null_array(),
        None => ctx.reply.null(),
        Some((set, (rank, score))) if with_score => {
            ctx.reply.array(2);
            ctx.reply.count(orient(set, rank));
            ctx.reply.double(score);
        }
        Some((set, (rank, _))) => ctx.reply.count(orient(set, rank)),
    }
    Ok(Outcome::Done)
}

fn zrem(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (removed, left) = ctx.db.write::<SortedSet>(args.at(1))?.map_or((0, 0), |set| {
        (args.slice(2..).filter(|member| set.remove(member)).count(), set.len())
    });
    if removed > 0 {
        note_removal(ctx, args.at(1), Event::SortedSet("zrem"), removed, left == 0)?;
    }
    ctx.reply.count(removed);
    Ok(Outcome::Done)
}

fn zrandmember(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let sample = args.get(2).map(|_| Sample::parse(args.slice(2..), "WITHSCORES")).transpose()?;
    let mut rng = ctx.db.rng();
    let set = ctx.db.read::<SortedSet>(args.at(1))?;
    let Some(sample) = sample else {
        ctx.reply.bulk_or_null(set.and_then(|set| set.random(&mut rng)).map(|(member, _)| member));
        return Ok(Outcome::Done);
    };
    if let Some(index) = set.and_then(SortedSet::index) {
        sample.reply_from_table(ctx.reply, &mut rng, index, |reply, element| {
            reply_pair(reply, element.pair(), sample.with_values);
        })?;
    } else {
        let pairs: Vec<_> = set.into_iter().flat_map(SortedSet::iter).collect();
        sample.reply_from_slice(ctx.reply, &mut rng, &pairs, |reply, pair| {
            reply_pair(reply, pair, sample.with_values);
        })?;
    }
    Ok(Outcome::Done)
}

fn zscan(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let cursor = parse_cursor(args.at(2))?;
    let Some(set) = ctx.db.read::<SortedSet>(args.at(1))? else {
        begin_page(ctx.reply, 0, 0);
        return Ok(Outcome::Done);
    };
    let options = ScanOptions::parse(args.slice(3..), Some(Kind::SortedSet))?;
    let (cursor, pairs): (_, Vec<_>) = match set.index().map(|index| options.page(index, cursor)) {
        Some((cursor, elements)) => (cursor, elements.iter().map(|it| it.pair()).collect()),
        None => (0, set.iter().filter(|(member, _)| options.matches(member)).collect()),
    };
    begin_page(ctx.reply, cursor, 2 * pairs.len());
    for (member, score) in pairs {
        ctx.reply.bulk(member);
        match set.index() {
            Some(_) => ctx.reply.bulk(seventeen_digits(score).as_bytes()),
            None => ctx.reply.bulk(double::Text::of(score).as_bytes()),
        }
    }
    Ok(Outcome::Done)
}

/// C's `%.17g`, which is how Redis spells the scores of a large set in a scan alone.
fn seventeen_digits(score: f64) -> ArrayString<32> {
    let [mut scientific, mut plain, mut text] = [ArrayString::<32>::new(); 3];
    // By their bits, since -0 keeps its sign.
    if (score as i64 as f64).to_bits() == score.to_bits() && score.abs() < 1e17 {
        text.push_str(itoa::Buffer::new().format(score as i64));
        return text;
    }
    _ = write!(scientific, "{score:.16e}");
    let Some((digits, exponent)) = scientific.split_once('e') else { return scientific };
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let is_plain = (-4..17).contains(&exponent);
    if is_plain {
        _ = write!(plain, "{score:.0$}", (16 - exponent) as usize);
    }
    let digits = if is_plain { &plain } else { digits };
    let has_fraction = digits.contains('.');
    let digits = if has_fraction { digits.trim_end_matches('0') } else { digits };
    text.push_str(digits.trim_end_matches('.'));
    if !is_plain {
        _ = write!(text, "e{exponent:+03}");
    }
    text
}
