//! Rows in the form of `COMMAND INFO`.

use crate::commands::prelude::*;
use crate::protocol::resp::Fields;
use crate::protocol::spec::{Begin, Find, KeyFlag, KeySpec};

/// A name that has no row gets a null.
pub fn write<H>(reply: &mut Replies, rows: &[Option<&Row<H>>]) {
    reply.array(rows.len());
    for row in rows {
        match row {
            _ if reply.is_over_limit() => break,
            Some(row) => write_row(reply, row),
            None => reply.null(),
        }
    }
}

fn write_row<H>(reply: &mut Replies, row: &Row<H>) {
    reply.array(10);
    reply.bulk(&row.full_name);
    reply.integer(row.arity.signed());
    write_statuses(reply, row.flags.iter().map(Flag::name));
    key_range(row.keys).into_iter().for_each(|number| reply.integer(number));
    write_statuses(reply, row.categories.iter().map(|category| format!("@{}", category.name())));
    reply.set(row.tips.len());
    row.tips.iter().for_each(|tip| reply.bulk(tip));
    reply.set(row.keys.len());
    row.keys.iter().for_each(|spec| write_key_spec(reply, spec));
    // Redis sends subcommands as an array, and the lack of them as a set.
    match row.subcommands.len() {
        0 => reply.set(0),
        count => reply.array(count),
    }
    row.subcommands.iter().for_each(|subcommand| write_row(reply, subcommand));
}

pub(super) fn write_statuses(reply: &mut Replies, names: impl Iterator<Item: AsRef<[u8]>> + Clone) {
    reply.set(names.clone().count());
    names.for_each(|name| reply.status(name));
}

/// First key, last key and step, for clients older than key specifications. They cover the keys at
/// fixed places, as far as those are adjacent.
fn key_range(specs: &[KeySpec]) -> [i64; 3] {
    let ranges = specs.iter().filter_map(|spec| match (spec.begin, spec.find) {
        (Begin::Index(first), Find::Range { last, step, .. }) => {
            let (first, last) = (first as i64, last as i64);
            Some([first, if last < 0 { last } else { first + last }, step as i64])
        }
        _ => None,
    });
    let join = |range @ [first, last, step]: [i64; 3],
                [next_first, next_last, next_step]: [i64; 3]| {
        let adjacent = step == 1 && next_step == 1 && next_first == last + 1;
        if adjacent { [first, next_last, 1] } else { range }
    };
    ranges.reduce(join).unwrap_or_default()
}

fn write_key_spec(reply: &mut Replies, spec: &KeySpec) {
    reply.map(3);
    write_statuses(reply.field("flags"), spec.flags.iter().map(KeyFlag::name));
    match spec.begin {
        Begin::Index(index) => {
            write_method(reply, "begin_search", "index", |map| map.field("index").count(index))
        }
        Begin::Keyword { word, from } => write_method(reply, "begin_search", "keyword", |map| {
            map.field("keyword").bulk(word);
            map.field("startfrom").integer(from as i64);
        }),
        Begin::Unknown => write_method(reply, "begin_search", "unknown", |_| {}),
    }
    match spec.find {
        Find::Range { last, step, limit } => write_method(reply, "find_keys", "range", |map| {
            map.field("lastkey").integer(last as i64);
            map.field("keystep").count(step);
            map.field("limit").count(limit);
        }),
        Find::Counted { step } => write_method(reply, "find_keys", "keynum", |map| {
            map.field("keynumidx").count(0);
            map.field("firstkey").count(1);
            map.field("keystep").count(step);
        }),
        Find::Unknown => write_method(reply, "find_keys", "unknown", |_| {}),
    }
}

fn write_method(reply: &mut Replies, name: &str, kind: &str, spec: impl FnOnce(&mut Fields)) {
    reply.field(name).map(2);
    reply.field("type").bulk(kind);
    reply.field("spec").fields(spec);
}
