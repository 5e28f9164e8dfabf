//! Writes a stream.

use super::{ENTRY_HEAD, SHARES_NAMES};
use crate::storage::types::prelude::*;
use crate::storage::types::stream::node::Node;
use crate::storage::types::stream::{Group, Id, Producers, Stream};

pub(super) fn tag_of(entry: &Entry, options: &SaveOptions) -> u8 {
    let (stream, usual) = (Stream::view(entry), options.retention);
    let (producers, groups) = (&stream.producers, || stream.groups.iter().map(|(_, group)| group));
    if groups().any(|group| group.unowned().next().is_some()) {
        tag::STREAM_UNOWNED
    } else if producers.added > 0 || !producers.is_empty() || producers.retention() != usual {
        tag::STREAM_PRODUCERS
    } else if groups().any(has_idle_consumer) {
        tag::STREAM_ACTIVITY
    } else {
        tag::STREAM_COUNTERS
    }
}

/// Without the time at which a consumer was last active, a reader takes that at which it was seen.
fn has_idle_consumer(group: &Group) -> bool {
    group.consumers().iter().any(|(_, consumer)| consumer.active_at != Some(consumer.seen_at))
}

pub(super) fn save(entry: &Entry, out: &mut Output, tag: u8) {
    let stream = Stream::view(entry);
    let (log, mut listpack) = (&stream.log, listpack::Builder::default());
    let nodes = || log.nodes().filter_map(|node| Some((node, node.messages().next()?.id)));
    out.count(nodes().count());
    for (node, origin) in nodes() {
        out.count(size_of::<Id>());
        write_raw_id(out, origin);
        pack_node(&mut listpack, node, origin);
        listpack.finish(|bytes| out.string(bytes));
        out.spill_if_long();
    }
    out.count(log.len());
    for id in [log.last_id, log.first_id(), log.max_deleted_id] {
        write_id(out, id);
    }
    out.length(log.entries_added as u64);
    out.count(stream.groups.len());
    for (name, group) in stream.groups.iter() {
        out.string(name);
        write_group(out, group, tag);
    }
    if tag >= tag::STREAM_PRODUCERS {
        write_producers(out, &stream.producers);
    }
}

fn pack_node(listpack: &mut listpack::Builder, node: &Node, origin: Id) {
    for number in [node.len, 0, node.names().count()] {
        listpack.number(number as u64);
    }
    node.names().for_each(|name| listpack.text(name));
    listpack.number(0);
    for message in node.messages() {
        let (shares_names, fields) = (message.shares_names(), message.field_count);
        listpack.number(if shares_names { SHARES_NAMES } else { 0 });
        listpack.number(message.id.ms - origin.ms);
        listpack.number(message.id.seq.wrapping_sub(origin.seq));
        if !shares_names {
            listpack.number(fields as u64);
        }
        message.words().for_each(|word| listpack.text(word));
        listpack.number((ENTRY_HEAD + if shares_names { fields } else { 1 + 2 * fields }) as u64);
    }
}

fn write_group(out: &mut Output, group: &Group, tag: u8) {
    write_id(out, group.last_id);
    out.length(group.entries_read.unwrap_or(-1) as u64);
    out.count(group.pending().len());
    for (id, pending) in group.pending().iter() {
        write_raw_id(out, *id);
        out.millis(pending.delivered_at.0);
        out.length(pending.deliveries as u64);
        out.spill_if_long();
    }
    out.count(group.consumers().len());
    for (name, consumer) in group.consumers().iter() {
        out.string(name);
        out.millis(consumer.seen_at.0);
        if tag >= tag::STREAM_ACTIVITY {
            out.millis(consumer.active_at.map_or(-1, |time| time.0));
        }
        out.count(consumer.pending.len());
        consumer.pending.iter().for_each(|(id, ())| write_raw_id(out, *id));
        out.spill_if_long();
    }
    if tag >= tag::STREAM_UNOWNED {
        out.count(group.unowned().count());
        group.unowned().for_each(|id| write_raw_id(out, id));
    }
}

fn write_producers(out: &mut Output, producers: &Producers) {
    out.length(producers.retention().seconds.into());
    out.length(producers.retention().tokens.into());
    out.count(producers.iter().count());
    for (name, tokens) in producers.iter() {
        out.string(name);
        out.count(tokens.len());
        for (token, id) in tokens {
            out.string(token);
            write_id(out, *id);
        }
        out.spill_if_long();
    }
    out.count(producers.added);
    out.count(producers.duplicates);
}

fn write_id(out: &mut Output, id: Id) {
    out.length(id.ms);
    out.length(id.seq);
}

fn write_raw_id(out: &mut Output, id: Id) {
    out.raw([id.ms, id.seq].map(u64::to_be_bytes).as_flattened());
}
