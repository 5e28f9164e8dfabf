//! `SORT` and `SORT_RO`.

use std::cmp::Ordering;
use std::ops::Range;

use crate::base::{ShardMap, ShardSet, Slot, collation, double, slot_of_pattern};
use crate::commands::prelude::*;
use crate::protocol::spec::{Begin, Find, FlagSet, KeyFlag, Malformed};
use crate::storage::table::{Entry, Kind};
use crate::storage::types::{End, Hash, List, Set, SortedSet, Str, Value, packed};

const SOURCE: KeySpec = KeySpec::at(1, &[Ro, Access]);
const PATTERNS: KeySpec = KeySpec::new(Begin::Unknown, Find::Unknown, &[Ro, Access]);
const DESTINATION: KeySpec = KeySpec::new(Begin::Unknown, Find::Unknown, &[Ow, Update]);
const CATEGORIES: &[Category] =
    &[Category::Set, Category::SortedSet, Category::List, Category::Dangerous];

/// Each `GET` multiplies the work and the result, so their product with the elements is limited.
const MOST_VALUES: usize = 100_000_000;
const MOST_RESULT_BYTES: usize = 4 << 30;
const TOO_LARGE: CmdError = CmdError::Text("ERR the result of SORT is too large");
const BY_DENIED: CmdError =
    CmdError::Text("ERR BY option of SORT denied due to insufficient ACL permissions.");
const GET_DENIED: CmdError =
    CmdError::Text("ERR GET option of SORT denied due to insufficient ACL permissions.");

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::server("sort", AtLeast(2), &[Write, DenyOom], |ctx, args| sort(ctx, args, true))
        .keys(&[SOURCE, PATTERNS, DESTINATION]).key_finder(find_keys)
        .route(Route::Chosen(shards)).only_categories(CATEGORIES)
        .doc("1.0.0", "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA] \
            [STORE destination]", "Sorts the elements of a list, set or sorted set, and gives or stores them."),
    Command::server("sort_ro", AtLeast(2), &[ReadOnly], |ctx, args| sort(ctx, args, false))
        .keys(&[SOURCE, PATTERNS]).key_finder(find_source)
        .route(Route::Chosen(shards)).only_categories(CATEGORIES)
        .doc("7.0.0", "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA]",
            "Does SORT without STORE."),
];

#[derive(Default)]
struct Options<'a> {
    descending: bool,
    alphabetic: bool,
    unsorted: bool,
    /// From a primary or a file. Redis 7 takes an empty score as 0, and skips leading space.
    is_lenient: bool,
    offset: usize,
    count: Option<usize>,
    by: Option<&'a [u8]>,
    gets: Vec<&'a [u8]>,
    /// The index of the destination.
    store: Option<usize>,
}

impl<'a> Options<'a> {
    /// At a mistake, the options before it stay set.
    fn read(&mut self, args: Args<'a>, may_store: bool, may_look_up: bool) -> CmdResult {
        let mut rest = args.slice(2..);
        while let Some(option) = rest.next() {
            match &*keyword(option) {
                b"ASC" => self.descending = false,
                b"DESC" => self.descending = true,
                b"ALPHA" => self.alphabetic = true,
                b"LIMIT" if let Some((offset, count)) = rest.next().zip(rest.next()) => {
                    self.offset = parse_int(offset)?.max(0) as usize;
                    self.count = parse_int(count)?.try_into().ok();
                }
                b"STORE" if may_store && rest.next().is_some() => {
                    self.store = Some(args.len() - rest.len() - 1)
                }
                b"BY" if !may_look_up && rest.get(0).is_some_and(|by| by.contains(&b'*')) => {
                    return Err(BY_DENIED);
                }
                b"GET" if !may_look_up && !rest.is_empty() => return Err(GET_DENIED),
                b"BY" if let Some(pattern) = rest.next() => {
                    self.by = Some(pattern);
                    self.unsorted |= !pattern.contains(&b'*');
                }
                b"GET" if let Some(pattern) = rest.next() => self.gets.push(pattern),
                _ => return Err(CmdError::Syntax),
            }
        }
        Ok(())
    }

    fn check_slots(&self, slot: Slot) -> CmdResult {
        let by =
            self.by.iter().filter(|pattern| pattern.contains(&b'*')).map(|pattern| ("BY", pattern));
        let gets =
            self.gets.iter().filter(|pattern| **pattern != b"#").map(|pattern| ("GET", pattern));
        match by.chain(gets).find(|(_, pattern)| slot_of_pattern(pattern) != Some(slot)) {
            None => Ok(()),
            Some((option, _)) => Err(CmdError::formatted(format!(
                "ERR {option} option of SORT denied in Cluster mode when keys formed by the pattern may be in different slots."
            ))),
        }
    }

    /// The places that `LIMIT` asks for, among `len` elements.
    fn page(&self, len: usize) -> Range<usize> {
        let start = self.offset.min(len);
        start..start + self.count.unwrap_or(len).min(len - start)
    }

    fn directed(&self, order: Ordering) -> Ordering {
        if self.descending { order.reverse() } else { order }
    }

    fn for_planning(args: Args<'a>) -> Self {
        let mut options = Self::default();
        _ = options.read(args, true, true);
        options
    }
}

fn find_source(_: Args, found: &mut dyn FnMut(usize, FlagSet<KeyFlag>)) -> Result<(), Malformed> {
    found(1, SOURCE.flags);
    Ok(())
}

fn find_keys(args: Args, found: &mut dyn FnMut(usize, FlagSet<KeyFlag>)) -> Result<(), Malformed> {
    find_source(args, found)?;
    Options::for_planning(args).store.inspect(|index| found(*index, DESTINATION.flags));
    Ok(())
}

fn shards(args: Args, map: ShardMap) -> ShardSet {
    let options = Options::for_planning(args);
    if options.by.iter().chain(&options.gets).any(|pattern| pattern.contains(&b'*')) {
        return map.all();
    }
    [1].into_iter().chain(options.store).map(|index| map.shard_of(args.at(index))).collect()
}

/// The string, or after `->` the field of a hash, at the key that has `element` for its `*`.
fn look_up<'a>(
    db: &'a mut Keyspace,
    pattern: &[u8],
    element: &'a [u8],
    key: &mut Vec<u8>,
) -> CmdResult<Option<&'a [u8]>> {
    let Some(star) = memchr::memchr(b'*', pattern) else {
        return Ok((pattern == b"#").then_some(element));
    };
    let (suffix, now) = (&pattern[star + 1..], db.now());
    let arrow = suffix.windows(2).position(|two| two == b"->").filter(|at| at + 2 < suffix.len());
    key.clear();
    for piece in [&pattern[..star], element, &suffix[..arrow.unwrap_or(suffix.len())]] {
        key.extend_from_slice(piece);
    }
    Ok(db.entry(key, Intent::Read)?.and_then(|entry| match (entry.kind(), arrow) {
        (Kind::String, None) => Some(Str::view(entry).bytes()),
        (Kind::Hash, Some(at)) => Hash::view(entry).get(&suffix[at + 2..], now),
        _ => None,
    }))
}

fn len_of(entry: &Entry) -> CmdResult<usize> {
    match entry.kind() {
        Kind::List => Ok(List::view(entry).len()),
        Kind::Set => Ok(Set::view(entry).len()),
        Kind::SortedSet => Ok(SortedSet::view(entry).len()),
        _ => Err(CmdError::WrongType),
    }
}

/// Packs the elements at `places` of a collection's own order, counted from one end. A set has
/// no ends.
fn elements_at(entry: &Entry, from: End, places: Range<usize>) -> Vec<u8> {
    let (mut all, mut digits) = (Vec::new(), itoa::Buffer::new());
    let mut add = |element: &[u8]| packed::push(&mut all, element);
    match (entry.kind(), from) {
        (Kind::List, _) => List::view(entry).walk(from, places, |it| add(it.text(&mut digits))),
        (Kind::Set, _) => {
            let members = Set::view(entry).iter().skip(places.start).take(places.len());
            members.for_each(|member| add(member.as_ref()));
        }
        (_, End::Head) => SortedSet::view(entry).range(places).for_each(|(member, _)| add(member)),
        (_, End::Tail) => {
            let set = SortedSet::view(entry);
            let ranks = set.len() - places.end..set.len() - places.start;
            set.range(ranks).rev().for_each(|(member, _)| add(member));
        }
    }
    all
}

fn score(mut text: &[u8], is_lenient: bool) -> CmdResult<f64> {
    const NOT_NUMERIC: &str = "ERR One or more scores can't be converted into double";
    if is_lenient {
        text = if text.is_empty() { b"0" } else { text.trim_ascii_start() };
    }
    // Adding zero makes -0 equal to 0.
    double::parse(text).map(|score| score + 0.0).ok_or(CmdError::Text(NOT_NUMERIC))
}

/// Puts in order only the items that belong on `page`, and gives them.
fn sort_page<T>(items: &mut [T], page: Range<usize>, compare: impl Fn(&T, &T) -> Ordering) -> &[T] {
    if page.is_empty() {
        return &[];
    }
    if page.end < items.len() {
        items.select_nth_unstable_by(page.end, &compare);
    }
    if page.start > 0 {
        items[..page.end].select_nth_unstable_by(page.start, &compare);
    }
    items[page.clone()].sort_unstable_by(&compare);
    &items[page]
}

/// The page of the sorted `elements`. Unless `ties_by_bytes`, equal weights under `ALPHA` leave
/// their elements in the order that they had.
fn sorted_page<'a>(
    db: &mut Keyspace,
    mut elements: Vec<&'a [u8]>,
    options: &Options,
    ties_by_bytes: bool,
) -> CmdResult<Vec<&'a [u8]>> {
    let (by, mut key, page) =
        (options.by.unwrap_or(b"#"), Vec::new(), options.page(elements.len()));
    // What is stored must be the same on a replica, whatever its locale.
    let collates = options.store.is_none() && !collation::is_bytewise();
    if options.unsorted || options.alphabetic && options.by.is_none() && !collates {
        Ok(sort_page(&mut elements, page, |a, b| options.directed(a.cmp(b))).to_vec())
    } else if options.alphabetic {
        let (mut weighted, mut size) = (Vec::with_capacity(elements.len()), 0);
        for (place, element) in elements.iter().enumerate() {
            let weight = look_up(db, by, element, &mut key)?;
            count_bytes(&mut size, weight)?;
            let weight =
                weight.map(|it| if collates { collation::sort_key(it) } else { it.into() });
            weighted.push((weight, place));
        }
        let tie =
            |a: usize, b| if ties_by_bytes { elements[a].cmp(elements[b]) } else { a.cmp(&b) };
        let page = sort_page(&mut weighted, page, |a, b| {
            options.directed(a.0.cmp(&b.0)).then_with(|| tie(a.1, b.1))
        });
        Ok(page.iter().map(|(_, place)| elements[*place]).collect())
    } else {
        let mut scored = Vec::with_capacity(elements.len());
        for element in elements {
            let weight = look_up(db, by, element, &mut key)?;
            scored.push((weight.map_or(Ok(0.0), |it| score(it, options.is_lenient))?, element));
        }
        let page = sort_page(&mut scored, page, |a, b| {
            options.directed(a.0.total_cmp(&b.0).then_with(|| a.1.cmp(b.1)))
        });
        Ok(page.iter().map(|(_, element)| *element).collect())
    }
}

fn count_bytes(total: &mut usize, value: Option<&[u8]>) -> CmdResult {
    *total += value.map_or(0, <[u8]>::len);
    if *total > MOST_RESULT_BYTES { Err(TOO_LARGE) } else { Ok(()) }
}

/// Its patterns name keys that admission has not seen, so it needs to know its caller.
fn sort(ctx: &mut ServerCtx, args: Args, may_store: bool) -> CmdResult<Outcome> {
    let (may_look_up, is_in_script) = (ctx.may_read_every_key(args), ctx.is_in_script);
    let ctx = &mut ctx.data();
    let mut options = Options { is_lenient: ctx.db.is_replaying(), ..Options::default() };
    options.read(args, may_store, may_look_up)?;
    if ctx.config.cluster_enabled {
        options.check_slots(Slot::of(args.at(1)))?;
    }
    let source = ctx.db.entry(args.at(1), Intent::Read)?;
    let len = source.map_or(Ok(0), len_of)?;
    // A set's own order would not be the same where the journal is replayed, or a script is run again.
    let hides_own_order = source.is_some_and(|entry| entry.is(Kind::Set))
        && (options.store.is_some() || is_in_script);
    let sorts = !options.unsorted || hides_own_order;
    let (from, places) = match (sorts, options.descending) {
        (true, _) => (End::Head, 0..len),
        (false, false) => (End::Head, options.page(len)),
        (false, true) => (End::Tail, options.page(len)),
    };
    let packed = source.map(|entry| elements_at(entry, from, places)).unwrap_or_default();
    let mut elements: Vec<_> = packed::Reader::new(&packed).collect();
    if sorts {
        elements = sorted_page(ctx.db, elements, &options, hides_own_order)?;
    }
    let gets = if options.gets.is_empty() { &[&b"#"[..]][..] } else { &options.gets };
    let count = elements.len().saturating_mul(gets.len());
    if gets.len() > 1 && count > MOST_VALUES {
        return Err(TOO_LARGE);
    }

    let destination = options.store.map(|at| args.at(at));
    let limit = ctx.config.list_limit();
    let (mut stored, mut key, mut size) = (destination.map(List::empty), Vec::new(), 0);
    match stored {
        Some(_) => ctx.reply.count(count),
        None => ctx.reply.array(count),
    }
    let wanted = elements.iter().flat_map(|element| gets.iter().map(move |get| (element, get)));
    for (element, pattern) in wanted {
        let value = look_up(ctx.db, pattern, element, &mut key)?;
        count_bytes(&mut size, value)?;
        match &mut stored {
            Some(list) => {
                List::view_mut(list).push(End::Tail, [value.unwrap_or_default()].into_iter(), limit)
            }
            None => ctx.reply.bulk_or_null(value),
        }
    }
    if let Some((key, list)) = destination.zip(stored) {
        if count > 0 {
            ctx.db.locate(key, Intent::Write)?.put(list);
            ctx.db.changed_by(count, key, Event::List("sortstore"));
        } else if ctx.db.delete(key)? {
            ctx.db.changed(key, Event::Generic("del"));
        }
    }
    Ok(Outcome::Done)
}
