//! Reads a stream, and checks all that its commands rely on.

use super::{DELETED, ENTRY_HEAD, SHARES_NAMES};
use crate::base::UnixMillis;
use crate::storage::types::prelude::*;
use crate::storage::types::stream::node::Node;
use crate::storage::types::stream::{Group, Id, Log, Name, Producers, Retention, Stream};

const MALFORMED_NODE: &str = "a node of a stream is malformed";

pub(super) fn load(key: StoredKey, input: &mut Input, limits: &ValueLimits) -> Loaded {
    let (mut entry, tag) = (Stream::empty(key.name), key.tag);
    let stream = &mut **Stream::view_mut(&mut entry);
    input.each(|input| {
        let origin = input.string()?;
        ensure(origin.len() == size_of::<Id>(), "the ID of a stream's node has the wrong size")?;
        read_node(&mut stream.log, raw_id(&mut Input(&origin))?, &input.string()?)
    })?;
    read_counters(&mut stream.log, input, tag)?;
    input.each(|input| {
        let name = Name::from(&*input.string()?);
        let group = read_group(&stream.log, input, tag)?;
        ensure(stream.groups.get(&name).is_none(), "a stream has a group twice")?;
        stream.add_group(name, group);
        Ok(())
    })?;
    stream.producers.set_retention(limits.retention);
    if tag >= tag::STREAM_PRODUCERS {
        read_producers(&mut stream.producers, input)?;
    }
    Ok(Some(entry))
}

/// The elements of a node that have not been read.
struct Elements<'e, 'a>(&'e [Element<'a>]);

impl<'a> Elements<'_, 'a> {
    fn number(&mut self) -> Result<u64, Cause> {
        match self.0.split_off_first() {
            Some(Element::Integer(number)) => Ok(*number as u64),
            _ => Err(Cause::Corrupt(MALFORMED_NODE)),
        }
    }

    /// Puts the next `count` in place of `texts`.
    fn texts(&mut self, count: u64, texts: &mut Vec<Text<'a>>) -> Result<(), Cause> {
        let elements = self.0.split_off(..count as usize).ok_or(Cause::Corrupt(MALFORMED_NODE))?;
        texts.clear();
        texts.extend(elements.iter().map(|&element| Text::from(element)));
        ensure(count > 0, "an entry of a stream has no field")
    }
}

/// The node keeps its bounds and its names, so that trims and memory come out as they were.
fn read_node(log: &mut Log, origin: Id, bytes: &[u8]) -> Result<(), Cause> {
    let all = listpack::parse(bytes)?;
    let (mut rest, mut names, mut words) = (Elements(&all), Vec::new(), Vec::new());
    let (live, deleted, name_count) = (rest.number()?, rest.number()?, rest.number()?);
    rest.texts(name_count, &mut names)?;
    ensure(rest.number()? == 0, MALFORMED_NODE)?;

    let (mut node, mut last_id, mut tombstones) = (None, log.last_id, 0);
    while !rest.0.is_empty() {
        let (flags, ms, seq) = (rest.number()?, rest.number()?, rest.number()?);
        let id = Id { ms: origin.ms.wrapping_add(ms), seq: origin.seq.wrapping_add(seq) };
        let shares_names = flags & SHARES_NAMES != 0;
        let count = if shares_names { name_count } else { rest.number()?.saturating_mul(2) };
        rest.texts(count, &mut words)?;
        let size = ENTRY_HEAD + usize::from(!shares_names) + words.len();
        ensure(rest.number()? == size as u64, MALFORMED_NODE)?;
        if flags & DELETED != 0 {
            tombstones += 1;
            continue;
        }
        ensure(id > last_id, "the entries of a stream are out of order")?;
        last_id = id;
        let node = node.get_or_insert_with(|| Node::new(id, names.iter().map(|name| &**name)));
        node.push_words(id, shares_names, words.iter().map(|word| &**word));
    }
    let counts = (node.as_ref().map_or(0, |node| node.len) as u64, tombstones as u64);
    ensure(counts == (live, deleted), "a node of a stream has the wrong count")?;
    if let Some(node) = node {
        log.push_node(node, tombstones);
    }
    Ok(())
}

fn read_counters(log: &mut Log, input: &mut Input, tag: u8) -> Result<(), Cause> {
    ensure(input.length()? == log.len() as u64, "a stream has the wrong length")?;
    let last_id = id(input)?;
    ensure(last_id >= log.last_id, "a stream has an entry beyond its last ID")?;
    log.last_id = last_id;
    if tag >= tag::STREAM_COUNTERS {
        // The first ID follows from the entries.
        id(input)?;
        (log.max_deleted_id, log.entries_added) = (id(input)?, counter(input)?);
        ensure(log.entries_added >= log.len() as i64, "a stream has more entries than were added")?;
    }
    Ok(())
}

struct Delivery {
    id: Id,
    time: UnixMillis,
    count: i64,
    is_placed: bool,
    owner: Option<Name>,
}

/// Reads the ID of a pending entry that no consumer has listed yet.
fn place<'d>(deliveries: &'d mut [Delivery], input: &mut Input) -> Result<&'d mut Delivery, Cause> {
    let at = deliveries.binary_search_by_key(&raw_id(input)?, |delivery| delivery.id);
    let at = at.or(Err(Cause::Corrupt("a consumer has an entry that is not pending")))?;
    let delivery = &mut deliveries[at];
    ensure(!delivery.is_placed, "a pending entry has two owners")?;
    delivery.is_placed = true;
    Ok(delivery)
}

fn read_group(log: &Log, input: &mut Input, tag: u8) -> Result<Group, Cause> {
    let mut group = Group::default();
    group.last_id = id(input)?;
    group.entries_read = match tag {
        tag::STREAM => log.count_up_to(group.last_id),
        _ => Some(input.length()? as i64).filter(|&read| read >= 0),
    };
    let mut deliveries = Vec::new();
    input.each(|input| {
        let (id, time) = (raw_id(input)?, time(input)?);
        // Redis's count is unsigned, and can step past the largest that it accepts.
        let count = input.length()?.try_into().unwrap_or(i64::MAX);
        deliveries.push(Delivery { id, time, count, is_placed: false, owner: None });
        Ok(())
    })?;
    // An ID that is there twice can be placed only once.
    deliveries.sort_unstable_by_key(|delivery| delivery.id);
    input.each(|input| {
        let (name, seen_at) = (input.string()?, time(input)?);
        let (name, is_new) = group.touch_consumer(&name, seen_at);
        ensure(is_new, "a group has a consumer twice")?;
        let active_at = if tag >= tag::STREAM_ACTIVITY { input.millis()? } else { seen_at.0 };
        if active_at >= 0 {
            group.note_activity(&name, UnixMillis(active_at));
        }
        input.each(|input| place(&mut deliveries, input).map(|it| it.owner = Some(name.clone())))
    })?;
    if tag >= tag::STREAM_UNOWNED {
        input.each(|input| {
            place(&mut deliveries, input).map(|it| _ = group.assign(it.id, None, it.time, it.count))
        })?;
    }
    ensure(deliveries.iter().all(|it| it.is_placed), "a pending entry has no owner")?;
    for delivery in deliveries.iter().filter(|it| it.owner.is_some()) {
        group.assign(delivery.id, delivery.owner.as_ref(), delivery.time, delivery.count);
    }
    Ok(group)
}

fn read_producers(producers: &mut Producers, input: &mut Input) -> Result<(), Cause> {
    let (seconds, tokens) = (input.length()?, input.length()?);
    let is_in_range = (1..=86_400).contains(&seconds) && (1..=10_000).contains(&tokens);
    ensure(is_in_range, "a stream's IDMP settings are out of range")?;
    producers.set_retention(Retention { seconds: seconds as u32, tokens: tokens as u32 });
    input.each(|input| {
        let name = input.string()?;
        let mut tokens = Vec::new();
        input.each(|input| {
            tokens.push((Name::from(&*input.string()?), id(input)?));
            Ok(())
        })?;
        ensure(producers.restore(&name, tokens), "a stream has a producer or a token twice")
    })?;
    (producers.added, producers.duplicates) = (counter(input)? as usize, counter(input)? as usize);
    Ok(())
}

fn counter(input: &mut Input) -> Result<i64, Cause> {
    input.length()?.try_into().or(Err(Cause::Corrupt("a counter of a stream is out of range")))
}

/// Never negative, so that its distance from now cannot overflow.
fn time(input: &mut Input) -> Result<UnixMillis, Cause> {
    Ok(UnixMillis(input.millis()?.max(0)))
}

fn id(input: &mut Input) -> Result<Id, Cause> {
    Ok(Id { ms: input.length()?, seq: input.length()? })
}

fn raw_id(input: &mut Input) -> Result<Id, Cause> {
    Ok(Id { ms: u64::from_be_bytes(input.array()?), seq: u64::from_be_bytes(input.array()?) })
}
