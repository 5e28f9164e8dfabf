//! Reads lists, sets, sorted sets and hashes, in every encoding that they have had.
//!
//! Each function gives `None` for a collection with nothing in it.

use std::iter;

use super::{Cause, Dialect, RawKey};
use crate::base::{UnixMillis, double, integer};
use crate::storage::codec::error::ensure;
use crate::storage::codec::input::{Input, Source, Text};
use crate::storage::codec::tags::{node, tag};
use crate::storage::codec::{listpack, old_encodings};
use crate::storage::table::Entry;
use crate::storage::types::sorted_set::{self, SortedSet};
use crate::storage::types::{Element, End, Field, Hash, List, ListLimit, PackedLimits};
use crate::storage::types::{PREFETCH_WIDTH, Set, SetLimits, Value};

/// Redis keeps the deadline of a field in 48 bits.
const LAST_FIELD_DEADLINE: i64 = (1 << 48) - 1;

type Loaded = Result<Option<Entry>, Cause>;

/// The elements in one string of a value.
fn unpack(tag: u8, bytes: &[u8]) -> Result<Vec<Element<'_>>, Cause> {
    match tag {
        tag::HASH_ZIPMAP => old_encodings::zipmap(bytes),
        tag::LIST_ZIPLIST..=tag::LIST_ZIPLISTS => old_encodings::ziplist(bytes),
        _ => listpack::parse(bytes),
    }
}

fn groups<'e, 'a, const N: usize>(all: &'e [Element<'a>]) -> Result<&'e [[Element<'a>; N]], Cause> {
    let (groups, rest) = all.as_chunks();
    ensure(rest.is_empty(), "a field or member lacks its value").map(|()| groups)
}

/// Reads a count, and then gives that many items.
fn counted<'i, 'a, T>(
    input: &'i mut Input<'a>,
    mut item: impl FnMut(&mut Input<'a>) -> Result<T, Cause>,
) -> Result<impl ExactSizeIterator<Item = Result<T, Cause>>, Cause> {
    let count = input.length()? as usize;
    ensure(count <= input.0.len(), "a collection is shorter than its count")?;
    Ok((0..count).map(move |_| item(input)))
}

/// As `collect`, which would not use the count.
fn gather<T>(items: impl ExactSizeIterator<Item = Result<T, Cause>>) -> Result<Vec<T>, Cause> {
    let mut all = Vec::with_capacity(items.len());
    for item in items {
        all.push(item?);
    }
    Ok(all)
}

/// Shows `first` to `take`, and then `rest` in groups whose cache misses can overlap.
fn in_groups<T>(
    first: Vec<T>,
    mut rest: impl ExactSizeIterator<Item = Result<T, Cause>>,
    mut take: impl FnMut(&[T]) -> Result<(), Cause>,
) -> Result<(), Cause> {
    take(&first)?;
    while rest.len() > 0 {
        take(&gather(rest.by_ref().take(PREFETCH_WIDTH))?)?;
    }
    Ok(())
}

pub(super) fn list(key: RawKey, input: &mut Input, limit: ListLimit) -> Loaded {
    let mut entry = List::empty(key.name);
    let list = List::view_mut(&mut entry);
    let nodes = if key.tag == tag::LIST_ZIPLIST { 1 } else { input.length()? };
    for _ in 0..nodes {
        let form = match key.tag {
            tag::LIST => node::ELEMENT,
            tag::LIST_LISTPACKS => input.length()?,
            _ => node::LISTPACK,
        };
        let bytes = input.string()?;
        match form {
            node::ELEMENT => list.push(End::Tail, iter::once(&*bytes), limit),
            node::LISTPACK => list.extend(&mut unpack(key.tag, &bytes)?, limit),
            _ => return Err(Cause::Corrupt("a list has an unknown kind of node")),
        }
    }
    Ok((!list.is_empty()).then_some(entry))
}

pub(super) fn set(key: RawKey, input: &mut Input, limits: SetLimits) -> Loaded {
    if key.tag == tag::SET {
        return build_set(key, counted(input, Input::string)?, limits);
    }
    let bytes = input.string()?;
    let members = if key.tag == tag::SET_LISTPACK {
        listpack::parse(&bytes)?
    } else {
        let integers = intset(&bytes)?;
        if let Some(entry) = Set::integers_entry(key.name, &integers, limits) {
            return Ok(Some(entry));
        }
        integers.into_iter().map(Element::Integer).collect()
    };
    build_set(key, members.into_iter().map(|member| Ok(member.into())), limits)
}

/// `width (4) | count (4) | ascending integers`
fn intset(bytes: &[u8]) -> Result<Vec<i64>, Cause> {
    let mut input = Input(bytes);
    let width = u64::from(u32::from_le_bytes(input.array()?));
    let count = u32::from_le_bytes(input.array()?);
    let fits = matches!(width, 2 | 4 | 8) && width * u64::from(count) == input.0.len() as u64;
    ensure(fits && count > 0, "an intset does not match its header")?;
    let integers = gather((0..count).map(|_| input.signed(width)))?;
    ensure(integers.is_sorted_by(|a, b| a < b), "an intset is out of order")?;
    Ok(integers)
}

fn build_set<'a>(
    key: RawKey,
    mut members: impl ExactSizeIterator<Item = Result<Text<'a>, Cause>>,
    limits: SetLimits,
) -> Loaded {
    let mut small = Vec::new();
    if members.len() <= limits.integers.max(limits.packed.entries) {
        small = gather(&mut members)?;
        if small.is_empty() {
            return Ok(None);
        }
        let integers: Option<Vec<_>> = small.iter().map(|text| integer::parse(text)).collect();
        let entry = integers.filter(|_| key.tag == tag::SET).and_then(|mut integers| {
            integers.sort_unstable();
            Set::integers_entry(key.name, &integers, limits)
        });
        let texts = small.iter().map(|member| &**member);
        if let Some(entry) = entry.or_else(|| Set::packed_entry(key.name, texts, limits.packed)) {
            return Ok(Some(entry));
        }
    }
    let mut entry = Set::empty(key.name);
    let set = Set::view_mut(&mut entry);
    set.prepare(b"", usize::MAX, limits);
    in_groups(small, members, |group| {
        set.dictionary().inspect(|table| table.prefetch(group.iter().map(|member| &**member)));
        ensure(group.iter().all(|member| set.insert(member, limits)), "a set has a member twice")
    })?;
    Ok(Some(entry))
}

pub(super) fn sorted_set(key: RawKey, input: &mut Input, limits: sorted_set::Limits) -> Loaded {
    let parse = |text: &[u8]| {
        // Rust's parser takes the subnormal scores that old versions printed.
        let plain = || str::from_utf8(text).ok()?.parse().ok();
        double::parse(text).or_else(plain).unwrap_or(f64::NAN)
    };
    let bytes;
    let mut pairs = if let tag::SORTED_SET | tag::SORTED_SET_TEXT = key.tag {
        gather(counted(input, |input| {
            let member = input.string()?;
            if key.tag == tag::SORTED_SET {
                return Ok((member, f64::from_le_bytes(input.array()?)));
            }
            let score = match input.byte()? {
                253 => f64::NAN,
                254 => f64::INFINITY,
                255 => f64::NEG_INFINITY,
                len => parse(input.take(len.into())?),
            };
            Ok((member, score))
        })?)?
    } else {
        bytes = input.string()?;
        let elements = unpack(key.tag, &bytes)?;
        let pairs = groups(&elements)?.iter().map(|&[member, score]| match score {
            Element::Integer(score) => (member.into(), score as f64),
            Element::Text(score) => (member.into(), parse(score)),
        });
        pairs.collect()
    };
    ensure(pairs.iter().all(|(_, score)| !score.is_nan()), "a score is not a number")?;
    // Adding zero makes -0 and 0 a tie. Files have the pairs in order or reversed, which is quick.
    pairs.sort_unstable_by(|a, b| (a.1 + 0.0).total_cmp(&(b.1 + 0.0)).then_with(|| a.0.cmp(&b.0)));
    let ascending = pairs.iter().map(|(member, score)| (&**member, *score));
    let entry = SortedSet::checked_entry(key.name, ascending, limits);
    let entry = entry.ok_or(Cause::Corrupt("a sorted set has a member twice"))?;
    Ok((!pairs.is_empty()).then_some(entry))
}

type RawField<'a> = (Text<'a>, Text<'a>, Option<UnixMillis>);

fn field<'f>((name, value, deadline): &'f RawField) -> Field<'f> {
    Field { name, value, deadline: *deadline }
}

/// Zero stands for none, and any other `time` counts from `origin`.
fn field_deadline(origin: i64, time: i64) -> Result<Option<UnixMillis>, Cause> {
    let deadline = origin.saturating_add(time);
    let is_valid = time == 0 || time > 0 && (0..=LAST_FIELD_DEADLINE).contains(&deadline);
    ensure(is_valid, "the deadline of a field is out of range")?;
    Ok((time != 0).then_some(UnixMillis(deadline)))
}

pub(super) fn hash(key: RawKey, input: &mut Input, limits: PackedLimits) -> Loaded {
    let has_earliest = matches!(key.tag, tag::TIMED_HASH | tag::TIMED_HASH_LISTPACK);
    let origin = if has_earliest { input.millis()?.saturating_sub(1) } else { 0 };
    match key.tag {
        tag::HASH => {
            let fields = counted(input, |input| Ok((input.string()?, input.string()?, None)))?;
            build_hash(key, fields, limits)
        }
        tag::TIMED_HASH_ABSOLUTE if key.dialect == Dialect::Valkey => {
            let fields = counted(input, |input| {
                let (name, value, time) = (input.string()?, input.string()?, input.millis()?);
                ensure(time >= -1, "the deadline of a field is out of range")?;
                Ok((name, value, (time >= 0).then(|| UnixMillis(time.min(LAST_FIELD_DEADLINE)))))
            })?;
            build_hash(key, fields, limits)
        }
        tag::TIMED_HASH_ABSOLUTE | tag::TIMED_HASH => {
            let fields = counted(input, |input| {
                let deadline = field_deadline(origin, input.length()? as i64)?;
                Ok((input.string()?, input.string()?, deadline))
            })?;
            build_hash(key, fields, limits)
        }
        tag::DRAFT_TIMED_HASH_LISTPACK | tag::TIMED_HASH_LISTPACK => {
            let bytes = input.string()?;
            let elements = listpack::parse(&bytes)?;
            let fields = groups(&elements)?.iter().map(|&[name, value, time]| match time {
                Element::Integer(time) => Ok((name.into(), value.into(), field_deadline(0, time)?)),
                Element::Text(_) => Err(Cause::Corrupt("the deadline of a field is not a number")),
            });
            build_hash(key, fields, limits)
        }
        _ => {
            let bytes = input.string()?;
            let elements = unpack(key.tag, &bytes)?;
            let pairs = groups(&elements)?.iter();
            build_hash(
                key,
                pairs.map(|&[name, value]| Ok((name.into(), value.into(), None))),
                limits,
            )
        }
    }
}

fn build_hash<'a>(
    key: RawKey,
    mut fields: impl ExactSizeIterator<Item = Result<RawField<'a>, Cause>>,
    limits: PackedLimits,
) -> Loaded {
    let mut small = Vec::new();
    if fields.len() <= limits.entries {
        small = gather(&mut fields)?;
        if small.is_empty() {
            return Ok(None);
        }
        if let Some(entry) = Hash::packed_entry(key.name, small.iter().map(field), limits) {
            return Ok(Some(entry));
        }
    }
    let mut entry = Hash::empty(key.name);
    let hash = Hash::view_mut(&mut entry);
    hash.prepare(usize::MAX, limits);
    in_groups(small, fields, |group| {
        hash.dictionary().inspect(|table| table.prefetch(group.iter().map(|(name, ..)| &**name)));
        ensure(group.iter().all(|raw| hash.set(field(raw), limits)), "a hash has a field twice")
    })?;
    Ok(Some(entry))
}
