//! Rows in the form of `COMMAND DOCS`, from which `redis-cli` makes its hints.

use super::info::write_statuses;
use super::syntax::{self, Argument, Shape};
use crate::engine::context::Row;
use crate::protocol::BuiltInModule;
use crate::protocol::resp::{Fields, Replies};

type KeySpecIndexes = dyn Iterator<Item = usize>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Without releases and arguments, as a sentinel answers.
    Brief,
    Full,
}

/// Names that have no row are left out.
pub fn write<H>(reply: &mut Replies, rows: &[Option<&Row<H>>], detail: Detail) {
    reply.map(rows.iter().flatten().count());
    for row in rows.iter().flatten() {
        if reply.is_over_limit() {
            break;
        }
        reply.field(&row.full_name).fields(|map| write_row(map, row, detail));
    }
}

fn write_row<H>(map: &mut Fields, row: &Row<H>, detail: Detail) {
    map.field("summary").bulk(row.summary);
    if detail == Detail::Full {
        map.field("since").bulk(row.since);
    }
    match BuiltInModule::of_group(row.group) {
        Some(module) => {
            map.field("group").bulk("module");
            map.field("module").bulk(module.name);
        }
        None => map.field("group").bulk(row.group.name()),
    }
    if detail == Detail::Full {
        // Keys take the specifications in turn, and any further keys share the last.
        let last_spec = row.keys.len().checked_sub(1);
        let mut key_specs = (0..).map_while(move |nth| Some(last_spec?.min(nth)));
        write_arguments(map, &syntax::parse(row.syntax), &mut key_specs);
    }
    if !row.subcommands.is_empty() {
        write(map.field("subcommands"), &Vec::from_iter(row.subcommands.iter().map(Some)), detail);
    }
}

fn write_arguments(map: &mut Fields, arguments: &[Argument], key_specs: &mut KeySpecIndexes) {
    if !arguments.is_empty() {
        let reply = map.field("arguments");
        reply.array(arguments.len());
        arguments.iter().for_each(|one| reply.fields(|map| write_argument(map, one, key_specs)));
    }
}

fn write_argument(map: &mut Fields, argument: &Argument, key_specs: &mut KeySpecIndexes) {
    let name = argument.name();
    let is_key = argument.shape == Shape::Value(&name) && names_a_key(&name);
    let key_spec = if is_key { key_specs.next() } else { None };
    map.field("name").bulk(&name);
    map.field("type").bulk(match argument.shape {
        Shape::Value(_) if key_spec.is_some() => "key",
        Shape::Value(name) => value_type(name),
        Shape::Token => "pure-token",
        Shape::Block(_) => "block",
        Shape::OneOf(_) => "oneof",
    });
    if argument.parts().is_empty() {
        map.field("display_text").bulk(&name);
    }
    if let Some(index) = key_spec {
        map.field("key_spec_index").count(index);
    }
    if let Some(token) = argument.token {
        map.field("token").bulk(token);
    }
    let flags = [
        ("optional", argument.optional),
        ("multiple", argument.multiple),
        ("multiple_token", argument.multiple_token),
    ];
    let flags = flags.iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag);
    if flags.clone().next().is_some() {
        write_statuses(map.field("flags"), flags);
    }
    write_arguments(map, argument.parts(), key_specs);
}

/// A row's syntax gives an argument's type by its name, less any number at its end.
fn stem(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit())
}

fn names_a_key(name: &str) -> bool {
    stem(name).ends_with("key") || matches!(name, "source" | "destination")
}

fn value_type(name: &str) -> &'static str {
    match stem(name) {
        "count" | "cursor" | "db" | "decrement" | "end" | "increment" | "index" | "length"
        | "milliseconds" | "numkeys" | "offset" | "seconds" | "start" | "stop" => "integer",
        "float" | "score" => "double",
        "pattern" => "pattern",
        "unix-time-seconds" | "unix-time-milliseconds" => "unix-time",
        _ => "string",
    }
}
