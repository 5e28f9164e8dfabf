//! Intersections, unions and differences of sets.

use std::ptr;

use super::reply_members;
use crate::base::hash;
use crate::commands::data;
use crate::commands::prelude::*;
use crate::storage::table::Entry;
use crate::storage::types::{Set, SetLimits, SetMember, Value};

const SOURCES: &[KeySpec] = &[KeySpec::from(1, &[Ro, Access])];
const STORES: &[KeySpec] = &[KeySpec::at(1, &[Ow, Update]), KeySpec::from(2, &[Ro, Access])];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("sinter", AtLeast(2), &[ReadOnly], sinter).keys(SOURCES).tips(UNORDERED)
        .doc("1.0.0", "key [key ...]", "Lists the members that all the sets have."),
    Command::new("sintercard", AtLeast(3), &[ReadOnly], sintercard).keys(&[KeySpec::counted(1, &[Ro, Access])])
        .doc("7.0.0", "numkeys key [key ...] [LIMIT limit]", "Counts the members that all the sets have."),
    Command::new("sunion", AtLeast(2), &[ReadOnly], sunion).keys(SOURCES).tips(UNORDERED)
        .doc("1.0.0", "key [key ...]", "Lists the members that any of the sets has."),
    Command::new("sdiff", AtLeast(2), &[ReadOnly], sdiff).keys(SOURCES).tips(UNORDERED)
        .doc("1.0.0", "key [key ...]", "Lists the members that only the first set has."),
    Command::new("sinterstore", AtLeast(3), &[Write, DenyOom], |ctx, args| store(ctx, args, intersection, "sinterstore")).keys(STORES)
        .doc("1.0.0", "destination key [key ...]", "Makes a set of the members that all the sets have."),
    Command::new("sunionstore", AtLeast(3), &[Write, DenyOom], |ctx, args| store(ctx, args, union, "sunionstore")).keys(STORES)
        .doc("1.0.0", "destination key [key ...]", "Makes a set of the members that any of the sets has."),
    Command::new("sdiffstore", AtLeast(3), &[Write, DenyOom], |ctx, args| store(ctx, args, difference, "sdiffstore")).keys(STORES)
        .doc("1.0.0", "destination key [key ...]", "Makes a set of the members that only the first set has."),
];

/// Makes a set under a key from others, of which the missing ones are `None`.
type Operation = fn(&[u8], &[Option<&Set>], SetLimits) -> Entry;

fn sources<'d>(db: &'d mut Keyspace, keys: Args) -> CmdResult<Vec<Option<&'d Set>>> {
    for key in keys {
        db.read::<Set>(key)?;
    }
    Ok(keys.map(|key| db.peek(key)).collect::<Result<_, _>>()?)
}

/// The sets that exist, each once, from the smallest to the largest.
fn distinct<'s>(sets: &[Option<&'s Set>]) -> Vec<&'s Set> {
    let mut sets: Vec<_> = sets.iter().copied().flatten().collect();
    sets.sort_by_key(|set| (set.len(), ptr::from_ref(*set)));
    sets.dedup_by_key(|set| ptr::from_ref(*set));
    sets
}

fn common<'s>(sets: &[Option<&'s Set>]) -> impl Iterator<Item = SetMember<'s>> {
    let sets = if sets.iter().all(Option::is_some) { distinct(sets) } else { Vec::new() };
    let candidates = sets.first().copied().into_iter().flat_map(Set::iter);
    candidates.filter(move |member| sets[1..].iter().all(|set| set.contains(member)))
}

fn intersection(key: &[u8], sets: &[Option<&Set>], limits: SetLimits) -> Entry {
    match common_numbers(sets) {
        Some(numbers) => Set::of_integers(key, &numbers, limits),
        None => fill(Set::empty(key), common(sets), limits),
    }
}

/// The intersection in ascending order, if every set is stored as integers.
fn common_numbers(sets: &[Option<&Set>]) -> Option<Vec<i64>> {
    let sets = sets.iter().all(Option::is_some).then(|| distinct(sets))?;
    sift_numbers(sets.first()?, &sets[1..], |is_there| is_there)
}

/// The members of `first` that `keeps` takes by whether each of `others` has them, in ascending
/// order. `None` unless every set is stored as integers.
fn sift_numbers(first: &Set, others: &[&Set], keeps: impl Fn(bool) -> bool) -> Option<Vec<i64>> {
    let are_numbers = others.iter().all(|set| set.numbers().is_some());
    let mut numbers = Vec::from_iter(first.numbers().filter(|_| are_numbers)?);
    for other in others {
        let mut has = other.number_finder(numbers.len());
        numbers.retain(|number| keeps(has(*number)));
    }
    Some(numbers)
}

/// The union in ascending order, if every set is stored as integers.
fn all_numbers(sets: &[&Set]) -> Option<Vec<i64>> {
    let runs = sets.iter().map(|set| set.numbers()).collect::<Option<Vec<_>>>()?;
    let mut numbers = Vec::new();
    runs.into_iter().for_each(|run| numbers.extend(run));
    // This sort merges the runs that it finds.
    numbers.sort();
    numbers.dedup();
    Some(numbers)
}

fn union(key: &[u8], sets: &[Option<&Set>], limits: SetLimits) -> Entry {
    let sets = distinct(sets);
    if let Some(numbers) = all_numbers(&sets) {
        return Set::of_integers(key, &numbers, limits);
    }
    let (len, members) = all_members(&sets);
    Set::of_distinct(key, len, members, limits)
}

/// The size of a union and its members, found without building it. `sets` are [`distinct`].
fn all_members<'s>(sets: &[&'s Set]) -> (usize, impl Iterator<Item = SetMember<'s>> + use<'s>) {
    // Only a dictionary is quick to probe.
    let largest = sets.last().copied().filter(|set| set.dictionary().is_some());
    let others = &sets[..sets.len() - usize::from(largest.is_some())];
    let is_new = |member: &SetMember| !largest.is_some_and(|set| set.contains(member));
    let more = others.iter().flat_map(|set| set.iter()).filter(is_new);
    let more = match others {
        [_, .., last] => {
            let mut seen = hash::Map::with_capacity_and_hasher(last.len(), hash::Seeded);
            Vec::from_iter(more.filter(|member| seen.insert(*member, ()).is_none()))
        }
        _ => Vec::from_iter(more),
    };
    let len = more.len() + largest.map_or(0, Set::len);
    (len, more.into_iter().chain(largest.into_iter().flat_map(Set::iter)))
}

fn difference(key: &[u8], sets: &[Option<&Set>], limits: SetLimits) -> Entry {
    let others = distinct(&sets[1..]);
    let is_left = |first: &&Set| !others.iter().any(|other| ptr::eq(*other, *first));
    let Some(first) = sets[0].filter(is_left) else { return Set::empty(key) };
    // Probing every other set for each member is quadratic when they are many and small.
    let (small, large) = others.split_at(others.partition_point(|set| set.len() < first.len() / 2));
    if small.is_empty()
        && let Some(numbers) = sift_numbers(first, large, |is_there| !is_there)
    {
        return Set::of_integers(key, &numbers, limits);
    }
    let is_kept = |member: &SetMember| !large.iter().rev().any(|set| set.contains(member));
    let mut entry = fill(Set::empty(key), first.iter().filter(is_kept), limits);
    let result = Set::view_mut(&mut entry);
    small.iter().flat_map(|set| set.iter()).for_each(|member| _ = result.remove(&member));
    entry
}

fn fill<'s>(
    mut entry: Entry,
    members: impl Iterator<Item = SetMember<'s>>,
    limits: SetLimits,
) -> Entry {
    let set = Set::view_mut(&mut entry);
    members.for_each(|member| _ = set.insert(&member, limits));
    entry
}

fn combine(ctx: &mut Ctx, name: &[u8], keys: Args, operation: Operation) -> CmdResult<Entry> {
    Ok(operation(name, &sources(ctx.db, keys)?, ctx.config.value_limits().set))
}

fn reply_numbers(reply: &mut Replies, numbers: &[i64]) {
    reply.set(numbers.len());
    numbers.iter().for_each(|number| reply.bulk(itoa::Buffer::new().format(*number)));
}

fn sunion(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let sets = distinct(&sources(ctx.db, args.slice(1..))?);
    if let Some(numbers) = all_numbers(&sets) {
        reply_numbers(ctx.reply, &numbers);
    } else {
        let (len, members) = all_members(&sets);
        ctx.reply.set(len);
        members.for_each(|member| ctx.reply.bulk(member));
    }
    Ok(Outcome::Done)
}

fn sdiff(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let result = combine(ctx, b"", args.slice(1..), difference)?;
    reply_members(ctx.reply, Some(Set::view(&result)));
    Ok(Outcome::Done)
}

fn store(
    ctx: &mut Ctx,
    args: Args,
    operation: Operation,
    event: &'static str,
) -> CmdResult<Outcome> {
    let destination = args.at(1);
    let result = combine(ctx, destination, args.slice(2..), operation)?;
    data::store(ctx, destination, result, Event::Set(event))
}

fn sinter(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (sets, start) = (sources(ctx.db, args.slice(1..))?, ctx.reply.position());
    if let Some(numbers) = common_numbers(&sets) {
        reply_numbers(ctx.reply, &numbers);
    } else {
        let count = common(&sets).inspect(|member| ctx.reply.bulk(member)).count();
        ctx.reply.enclose(start, Aggregate::Set, count);
    }
    Ok(Outcome::Done)
}

fn sintercard(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let count = parse_at_least(args.at(1), 1, "ERR numkeys should be greater than 0")?;
    if count > args.len() - 2 {
        return Err(CmdError::Text("ERR Number of keys can't be greater than number of args"));
    }
    let (mut words, mut limit) = (args.slice(2 + count..), 0);
    while let Some(word) = words.next() {
        let (b"LIMIT", Some(number)) = (&*keyword(word), words.next()) else {
            return Err(CmdError::Syntax);
        };
        limit = parse_at_least(number, 0, "ERR LIMIT can't be negative")?;
    }
    let sets = sources(ctx.db, args.slice(2..2 + count))?;
    ctx.reply.count(match limit {
        0 => common_numbers(&sets).map_or_else(|| common(&sets).count(), |numbers| numbers.len()),
        _ => common(&sets).take(limit).count(),
    });
    Ok(Outcome::Done)
}
