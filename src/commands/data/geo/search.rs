//! Commands that list or store the members inside an area.

use super::query::{Grammar, Order, Origin, Query};
use super::{reply_distance, reply_point};
use crate::commands::data::key::dump::journal_outcome;
use crate::commands::data::sorted_set::collect;
use crate::commands::data::store;
use crate::commands::prelude::*;
use crate::protocol::spec::{Begin, Find, FlagSet, KeyFlag, Malformed};
use crate::storage::types::SortedSet;
use crate::storage::types::geo::{Match, Point};

macro_rules! syntax {
    ($area:literal, $last:literal) => {
        concat!($area, " [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC]", $last)
    };
}

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("geosearch", AtLeast(7), &[ReadOnly], |ctx, args| search(ctx, args, Grammar::Search)).keys(READS)
        .doc("6.2.0", syntax!("key <FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI>>", ""), "Lists the members inside a circle or a box."),
    Command::new("geosearchstore", AtLeast(8), &[Write, DenyOom], |ctx, args| search(ctx, args, Grammar::SearchStore { is_trusted: ctx.db.is_replaying() }))
        .keys(&[KeySpec::at(1, &[Ow, Update]), KeySpec::at(2, &[Ro, Access])])
        .doc("6.2.0", "destination source <FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI>> [ASC | DESC] [COUNT count [ANY]] [STOREDIST]", "Stores what GEOSEARCH would list."),
    Command::new("georadius", AtLeast(6), &[Write, DenyOom], |ctx, args| search(ctx, args, Grammar::Radius { from: Origin::Coordinates, may_store: true }))
        .keys(&storing_keys(6)).key_finder(find_storing_keys::<6>)
        .doc("3.2.0", syntax!("key longitude latitude radius <M | KM | FT | MI>", " [STORE key | STOREDIST key]"), "Lists or stores the members near a point."),
    Command::new("georadius_ro", AtLeast(6), &[ReadOnly], |ctx, args| search(ctx, args, Grammar::Radius { from: Origin::Coordinates, may_store: false })).keys(READS)
        .doc("3.2.10", syntax!("key longitude latitude radius <M | KM | FT | MI>", ""), "Lists the members near a point."),
    Command::new("georadiusbymember", AtLeast(5), &[Write, DenyOom], |ctx, args| search(ctx, args, Grammar::Radius { from: Origin::Member, may_store: true }))
        .keys(&storing_keys(5)).key_finder(find_storing_keys::<5>)
        .doc("3.2.0", syntax!("key member radius <M | KM | FT | MI>", " [STORE key | STOREDIST key]"), "Lists or stores the members near another."),
    Command::new("georadiusbymember_ro", AtLeast(5), &[ReadOnly], |ctx, args| search(ctx, args, Grammar::Radius { from: Origin::Member, may_store: false })).keys(READS)
        .doc("3.2.10", syntax!("key member radius <M | KM | FT | MI>", ""), "Lists the members near another."),
];

/// `options` is the index of the first option.
const fn storing_keys(options: isize) -> [KeySpec; 3] {
    const fn after(word: &'static str, from: isize) -> KeySpec {
        let one = Find::Range { last: 0, step: 1, limit: 0 };
        KeySpec::new(Begin::Keyword { word, from }, one, &[Ow, Update])
    }
    [READS[0], after("STORE", options), after("STOREDIST", options)]
}

/// The last destination counts, whereas a key specification finds the first.
fn find_storing_keys<const OPTIONS: usize>(
    args: Args,
    found: &mut dyn FnMut(usize, FlagSet<KeyFlag>),
) -> Result<(), Malformed> {
    found(1, READS[0].flags);
    let (mut indexes, mut destination) = (OPTIONS..args.len(), None);
    while let Some(index) = indexes.next() {
        if let b"STORE" | b"STOREDIST" = &*keyword(args.at(index)) {
            destination = indexes.next().or(destination);
        }
    }
    if let Some(index) = destination {
        found(index, FlagSet::<KeyFlag>::of(&[Ow, Update]));
    }
    Ok(())
}

fn search(ctx: &mut Ctx, args: Args, grammar: Grammar) -> CmdResult<Outcome> {
    let (source, event) = match grammar {
        Grammar::SearchStore { .. } => (args.at(2), "geosearchstore"),
        _ => (args.at(1), "georadiusstore"),
    };
    let set = ctx.db.read::<SortedSet>(source)?;
    let query = Query::parse(args, grammar, set)?;
    let found = set.zip(query.area()).into_iter().flat_map(|(set, area)| area.search(set));
    let matches = choose(found, &query);

    let Some(destination) = query.destination else {
        ctx.reply.array(matches.len());
        matches.iter().for_each(|(_, found)| reply_match(ctx.reply, found, &query));
        return Ok(Outcome::Done);
    };
    let score = |it: &Match| if query.stores_distance { it.meters / query.unit } else { it.score };
    let pairs = matches.iter().map(|(_, found)| (found.member, score(found))).collect();
    let (entry, count) = (collect(destination, pairs, ctx.config), matches.len());
    // Unlike the sorted set commands that store, these count a change for each member.
    ctx.db.count_changes(count.saturating_sub(1));
    let outcome = store(ctx, destination, entry, Event::SortedSet(event))?;
    if query.polygon.is_some() {
        journal_outcome(ctx, destination)?;
    }
    Ok(outcome)
}

/// The matches to give, in order. Each has its place in the search, which breaks ties.
fn choose<'a>(found: impl Iterator<Item = Match<'a>>, query: &Query) -> Vec<(usize, Match<'a>)> {
    let count = query.count.unwrap_or(usize::MAX);
    let needed = if query.any { count } else { usize::MAX };
    let mut matches: Vec<_> = found.take(needed).enumerate().collect();
    let implied = (query.count.is_some() && !query.any).then_some(Order::Nearest);
    if let Some(order) = query.order.or(implied) {
        // No distance is negative, so they are in the order of their bits.
        let flip = if order == Order::Farthest { u64::MAX } else { 0 };
        let key = |(place, found): &(usize, Match)| (found.meters.to_bits() ^ flip, *place);
        if count < matches.len() {
            matches.select_nth_unstable_by_key(count, key);
            matches.truncate(count);
        }
        matches.sort_unstable_by_key(key);
    }
    matches
}

fn reply_match(reply: &mut Replies, found: &Match, query: &Query) {
    if query.details() > 0 {
        reply.array(1 + query.details());
    }
    reply.bulk(found.member);
    if query.with_distance {
        reply_distance(reply, found.meters / query.unit);
    }
    if query.with_hash {
        reply.integer(found.score as i64);
    }
    if query.with_coordinates {
        reply_point(reply, Point::of_score(found.score));
    }
}
