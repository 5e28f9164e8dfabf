//! Rows in the form of `COMMAND DOCS`, from which `redis-cli` makes its hints.

use super::info::write_statuses;
use super::syntax::{self, Argument, Shape};
use crate::engine::context::Row;
use crate::protocol::resp::Replies;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Without releases and arguments, as a sentinel answers.
    Brief,
    Full,
}

pub fn write<'a, H: 'static>(
    reply: &mut Replies,
    rows: impl Iterator<Item = &'a Row<H>> + Clone,
    detail: Detail,
) {
    reply.map(rows.clone().count());
    for row in rows {
        if reply.is_over_limit() {
            break;
        }
        reply.bulk(&row.full_name);
        write_row(reply, row, detail);
    }
}

fn write_row<H>(reply: &mut Replies, row: &Row<H>, detail: Detail) {
    let is_full = detail == Detail::Full;
    let arguments = syntax::parse(if is_full { row.syntax } else { "" });
    let extras = [is_full, !arguments.is_empty(), !row.subcommands.is_empty()];
    reply.map(2 + extras.iter().filter(|present| **present).count());
    write_field(reply, "summary", row.summary);
    if is_full {
        write_field(reply, "since", row.since);
    }
    write_field(reply, "group", row.group.name());
    if !arguments.is_empty() {
        // Keys take the specifications in turn, and any further keys share the last.
        let last_spec = row.keys.len().checked_sub(1);
        let mut key_specs = (0..).map_while(|nth| Some(last_spec?.min(nth)));
        write_arguments(reply, &arguments, &mut key_specs);
    }
    if !row.subcommands.is_empty() {
        reply.bulk("subcommands");
        write(reply, row.subcommands.iter(), detail);
    }
}

fn write_arguments(
    reply: &mut Replies,
    arguments: &[Argument],
    key_specs: &mut impl Iterator<Item = usize>,
) {
    reply.field("arguments").array(arguments.len());
    for argument in arguments {
        let name = argument.name();
        let key_spec = (argument.shape == Shape::Value(&name) && names_a_key(&name))
            .then(|| key_specs.next())
            .flatten();
        let flags = [
            ("optional", argument.optional),
            ("multiple", argument.multiple),
            ("multiple_token", argument.multiple_token),
        ];
        let flags = flags.iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag);
        let has_flags = flags.clone().next().is_some();
        let extras = [key_spec.is_some(), argument.token.is_some(), has_flags];

        reply.map(3 + extras.iter().filter(|present| **present).count());
        write_field(reply, "name", &name);
        let kind = match argument.shape {
            Shape::Value(_) if key_spec.is_some() => "key",
            Shape::Value(name) => value_type(name),
            Shape::Token => "pure-token",
            Shape::Block(_) => "block",
            Shape::OneOf(_) => "oneof",
        };
        write_field(reply, "type", kind);
        if argument.parts().is_empty() {
            write_field(reply, "display_text", &name);
        }
        if let Some(index) = key_spec {
            reply.field("key_spec_index").count(index);
        }
        if let Some(token) = argument.token {
            write_field(reply, "token", token);
        }
        if has_flags {
            reply.bulk("flags");
            write_statuses(reply, flags);
        }
        if !argument.parts().is_empty() {
            write_arguments(reply, argument.parts(), key_specs);
        }
    }
}

fn write_field(reply: &mut Replies, name: &str, text: &str) {
    reply.bulk(name);
    reply.bulk(text);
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
