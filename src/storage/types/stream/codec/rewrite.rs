//! Writes the commands that build a stream.

use std::collections::BTreeSet;

use crate::storage::types::prelude::*;
use crate::storage::types::stream::{Group, Id, Log, Retention, Stream};

pub(super) fn rewrite(entry: &Entry, out: &mut CommandWriter, options: &SaveOptions) {
    let stream = Stream::view(entry);
    let (log, producers) = (&stream.log, &stream.producers);
    // Only an entry that exists can be claimed or recorded, so those that are gone but still
    // referred to get stand-ins for a while.
    let pending = stream.groups.iter().flat_map(|(_, group)| group.pending().iter());
    let recorded = producers.iter().flat_map(|(_, tokens)| tokens).map(|(_, id)| *id);
    let can_exist = |id: &Id| Id::MIN < *id && *id <= log.last_id;
    let referred = pending.map(|(id, _)| *id).chain(recorded).filter(can_exist);
    let gone: BTreeSet<Id> = referred.filter(|&id| log.get(id).is_none()).collect();

    write_entries(out, log, &gone);
    for (name, group) in stream.groups.iter() {
        write_group(out, name, group);
    }
    if producers.retention() != options.retention {
        let Retention { seconds, tokens } = producers.retention();
        let [seconds, tokens] = [seconds, tokens].map(|it| it.to_string().into_bytes());
        out.command("XCFGSET", &[b"IDMP-DURATION", &seconds, b"IDMP-MAXSIZE", &tokens]);
    }
    for (name, tokens) in producers.iter() {
        for (token, id) in tokens.iter().filter(|(_, id)| can_exist(id)) {
            out.command("XIDMPRECORD", &[name, token, id.text().as_ref()]);
        }
    }
    // A trim, unlike a deletion, leaves the highest deleted ID alone.
    let first = log.first().map_or(Id::MAX, |message| message.id);
    out.batches("XDEL", gone.range(first..), |id, words| words.push(id.text().as_ref()));
    if gone.range(..first).next().is_some() {
        out.command("XTRIM", &[b"MINID", first.text().as_ref()]);
    }
}

fn write_entries(out: &mut CommandWriter, log: &Log, gone: &BTreeSet<Id>) {
    let mut stand_ins = gone.iter().peekable();
    for message in log.iter_from(Id::MIN).map(Some).chain([None]) {
        while let Some(id) = stand_ins.next_if(|&&id| message.is_none_or(|it| id < it.id)) {
            out.command("XADD", &[id.text().as_ref(), b"x", b"y"]);
        }
        if let Some(message) = message {
            out.begin("XADD", 1 + 2 * message.field_count);
            out.word(message.id.text().as_ref());
            message.fields().flatten().for_each(|word| out.word(word));
        }
    }
    let len = log.len() + gone.len();
    if len == 0 {
        out.command("XADD", &[b"MAXLEN", b"0", b"0-1", b"x", b"y"]);
    }
    let added = log.entries_added.max(len as i64).to_string().into_bytes();
    let [last, deleted] = [log.last_id, log.max_deleted_id.min(log.last_id)].map(Id::text);
    let words = [last.as_ref(), b"ENTRIESADDED", &added, b"MAXDELETEDID", deleted.as_ref()];
    out.command("XSETID", &words);
}

fn write_group(out: &mut CommandWriter, name: &[u8], group: &Group) {
    let read = group.entries_read.unwrap_or(-1).to_string().into_bytes();
    out.command("XGROUP CREATE", &[name, group.last_id.text().as_ref(), b"ENTRIESREAD", &read]);
    for (consumer, _) in group.consumers().iter().filter(|(_, it)| it.pending.is_empty()) {
        out.command("XGROUP CREATECONSUMER", &[name, consumer]);
    }
    for (id, pending) in group.oldest_pending() {
        let numbers = [pending.delivered_at.0, pending.deliveries];
        let ([time, count], id) = (numbers.map(|it| it.to_string().into_bytes()), id.text());
        let (id, retries) = (id.as_ref(), b"RETRYCOUNT");
        match &pending.owner {
            Some(owner) => out.command(
                "XCLAIM",
                &[name, owner, b"0", id, b"TIME", &time, retries, &count, b"JUSTID", b"FORCE"],
            ),
            None => {
                out.command("XNACK", &[name, b"FAIL", b"IDS", b"1", id, retries, &count, b"FORCE"]);
            }
        }
    }
}
