//! Commands on the members of one set. How a set is stored is up to `types::Set`.

mod algebra;

use super::note_removal;
use super::sample::Sample;
use super::scan::{ScanOptions, begin_page, parse_cursor};
use crate::commands::prelude::*;
use crate::storage::table::Kind;
use crate::storage::types::packed::{self, Reader};
use crate::storage::types::{PREFETCH_WIDTH, Set};

pub const FAMILY: &Family = &[COMMANDS, algebra::COMMANDS];

/// As in Redis, the members of one `SREM` that stands for an `SPOP`.
const JOURNALLED_AT_ONCE: usize = 1024;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("sadd", AtLeast(3), &[Write, DenyOom, Fast], sadd).keys(INSERTS).member_at(2)
        .doc("1.0.0", "key member [member ...]", "Adds members to a set, and counts the new ones."),
    Command::new("srem", AtLeast(3), &[Write, Fast], srem).keys(DELETES).member_at(2)
        .doc("1.0.0", "key member [member ...]", "Takes members out of a set, and counts those that were there."),
    Command::new("smove", Exactly(4), &[Write, Fast], smove)
        .keys(&[KeySpec::at(1, &[Rw, Access, Delete]), KeySpec::at(2, &[Rw, Insert])])
        .doc("1.0.0", "source destination member", "Takes a member out of one set and puts it in another."),
    Command::new("spop", AtLeast(2), &[Write, Fast], spop).keys(READS_AND_DELETES).tips(VARIES)
        .doc("1.0.0", "key [count]", "Takes members out of a set by chance."),
    Command::new("scard", Exactly(2), &[ReadOnly, Fast], scard).keys(INSPECTS).brief()
        .doc("1.0.0", "key", "Counts a set's members."),
    Command::new("sismember", Exactly(3), &[ReadOnly, Fast], sismember).keys(INSPECTS).brief().member_at(2)
        .doc("1.0.0", "key member", "Says whether a set has a member."),
    Command::new("smismember", AtLeast(3), &[ReadOnly, Fast], smismember).keys(READS).member_at(2)
        .doc("6.2.0", "key member [member ...]", "Says of each member whether a set has it."),
    Command::new("smembers", Exactly(2), &[ReadOnly], smembers).keys(READS).tips(UNORDERED)
        .doc("1.0.0", "key", "Lists a whole set."),
    Command::new("srandmember", AtLeast(2), &[ReadOnly], srandmember).keys(READS).tips(VARIES)
        .doc("1.0.0", "key [count]", "Picks members by chance. A negative count allows repeats."),
    Command::new("sscan", AtLeast(3), &[ReadOnly], sscan).keys(READS).tips(VARIES)
        .doc("2.8.0", "key cursor [MATCH pattern] [COUNT count]", "Lists a set, a few members in each call."),
];

/// Before the look-up of `members[index]`: overlaps the cache misses of the next few.
#[inline]
fn look_ahead(set: &Set, members: Args, index: usize) {
    if members.len() > 1
        && index.is_multiple_of(PREFETCH_WIDTH)
        && let Some(dictionary) = set.dictionary()
    {
        dictionary.prefetch(members.slice(index..));
    }
}

fn sadd(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, members, limits) = (args.at(1), args.slice(2..), ctx.config.value_limits().set);
    let set = ctx.db.write_or_create::<Set>(key)?;
    set.prepare(members.at(0), members.len(), limits);
    let mut added = 0;
    for (index, member) in members.enumerate() {
        look_ahead(set, members, index);
        added += usize::from(set.insert(member, limits));
    }
    if added > 0 {
        ctx.db.changed_by(added, key, Event::Set("sadd"));
    }
    ctx.reply.count(added);
    Ok(Outcome::Done)
}

fn srem(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let removed = remove(ctx, args.at(1), args.slice(2..))?;
    ctx.reply.count(removed);
    Ok(Outcome::Done)
}

fn remove(ctx: &mut Ctx, key: &[u8], members: Args) -> CmdResult<usize> {
    let Some(set) = ctx.db.write::<Set>(key)? else { return Ok(0) };
    let mut removed = 0;
    for (index, member) in members.enumerate() {
        look_ahead(set, members, index);
        removed += usize::from(set.remove(member));
    }
    let emptied = set.is_empty();
    if removed > 0 {
        note_removal(ctx, key, Event::Set("srem"), removed, emptied)?;
    }
    Ok(removed)
}

fn smove(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [source, destination, member] = args.fixed();
    let found = ctx.db.write::<Set>(source)?.map(|set| set.contains(member));
    // A missing source wins over a destination of the wrong type.
    if found.is_some() {
        ctx.db.write::<Set>(destination)?;
    }
    if found == Some(true) && source != destination {
        remove(ctx, source, args.slice(3..))?;
        let limits = ctx.config.value_limits().set;
        if ctx.db.write_or_create::<Set>(destination)?.insert(member, limits) {
            ctx.db.changed(destination, Event::Set("sadd"));
        }
    }
    ctx.reply.flag(found == Some(true));
    Ok(Outcome::Done)
}

fn spop(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let key = args.at(1);

    let count = match args.len() {
        2 => None,
        3 => Some(parse_count(args.at(2))?),
        _ => return Err(CmdError::Syntax),
    };
    let (mut rng, journal_on) = (ctx.db.rng(), ctx.db.effects.journal_on);
    let limits = ctx.config.value_limits().set;
    let Some(set) = ctx.db.write::<Set>(key)?.filter(|_| count != Some(0)) else {
        match count {
            Some(_) => ctx.reply.set(0),
            None => ctx.reply.null(),
        }
        return Ok(Outcome::Done);
    };
    let taken = count.unwrap_or(1).min(set.len());
    let emptied = taken == set.len();
    if emptied && count.is_some() {
        reply_members(ctx.reply, Some(set));
        ctx.db.journal_as(|record| record.word("DEL").word(key));
    } else {
        count.inspect(|&count| ctx.reply.set(count));
        let mut popped = Vec::new();
        set.pop(taken, &mut rng, |member| {
            ctx.reply.bulk(member);
            if journal_on {
                packed::push(&mut popped, member);
            }
        });
        // Redis builds a new set when so few are left.
        if count.is_some() && set.len() * 5 <= taken {
            set.shrink(limits.packed);
        }
        let mut members = Reader::new(&popped).peekable();
        ctx.db.journal_nothing();
        while members.peek().is_some() {
            let batch = members.by_ref().take(JOURNALLED_AT_ONCE);
            ctx.db.journal_as(|record| record.word("SREM").word(key).words(batch));
        }
    }
    note_removal(ctx, key, Event::Set("spop"), taken, emptied)?;
    Ok(Outcome::Done)
}

fn scard(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.db.read::<Set>(args.at(1))?.map_or(0, Set::len));
    Ok(Outcome::Done)
}

fn sismember(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.flag(ctx.db.read::<Set>(args.at(1))?.is_some_and(|set| set.contains(args.at(2))));
    Ok(Outcome::Done)
}

fn smismember(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (set, members) = (ctx.db.read::<Set>(args.at(1))?, args.slice(2..));
    ctx.reply.array(members.len());
    for (index, member) in members.enumerate() {
        set.inspect(|set| look_ahead(set, members, index));
        ctx.reply.flag(set.is_some_and(|set| set.contains(member)));
    }
    Ok(Outcome::Done)
}

fn smembers(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    reply_members(ctx.reply, ctx.db.read(args.at(1))?);
    Ok(Outcome::Done)
}

fn reply_members(reply: &mut Replies, set: Option<&Set>) {
    reply.set(set.map_or(0, Set::len));
    set.into_iter().flat_map(Set::iter).for_each(|member| reply.bulk(member));
}

fn srandmember(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let sample = match args.len() {
        2 => None,
        3 => Some(Sample::parse(args.slice(2..), "")?),
        _ => return Err(CmdError::Syntax),
    };
    let (reply, rng) = (&mut *ctx.reply, &mut ctx.db.rng());
    let set = ctx.db.read::<Set>(args.at(1))?;
    match (sample, set.and_then(Set::dictionary)) {
        (None, _) => reply.bulk_or_null(set.and_then(|set| set.random(rng))),
        (Some(sample), Some(large)) => {
            sample.reply_from_table(reply, rng, large, |reply, one| reply.bulk(one.key()))?;
        }
        (Some(sample), None) => {
            let members: Vec<_> = set.into_iter().flat_map(Set::iter).collect();
            sample.reply_from_slice(reply, rng, &members, Replies::bulk)?;
        }
    }
    Ok(Outcome::Done)
}

fn sscan(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let cursor = parse_cursor(args.at(2))?;
    let Some(set) = ctx.db.read::<Set>(args.at(1))? else {
        begin_page(ctx.reply, 0, 0);
        return Ok(Outcome::Done);
    };
    let options = ScanOptions::parse(args.slice(3..), Some(Kind::Set))?;
    if let Some(dictionary) = set.dictionary() {
        let (next, members) = options.page(dictionary, cursor);
        begin_page(ctx.reply, next, members.len());
        members.iter().for_each(|member| ctx.reply.bulk(member.key()));
    } else {
        let members: Vec<_> = set.iter().filter(|member| options.matches(member)).collect();
        begin_page(ctx.reply, 0, members.len());
        members.iter().for_each(|member| ctx.reply.bulk(member));
    }
    Ok(Outcome::Done)
}
