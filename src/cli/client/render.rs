//! The forms in which `redis-cli` prints a reply.

use super::reply::{Reply, Shape};
use crate::base::words;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Format {
    #[default]
    Raw,
    Typed,
    Csv,
    Json,
}

/// For scripts: no types and no quotes, with nested replies made flat.
pub(super) fn raw(reply: &Reply, separator: &[u8]) -> Vec<u8> {
    let joined = |items: &[Reply], between: &[u8]| {
        Vec::from_iter(items.iter().map(|item| raw(item, separator))).join(between)
    };
    match reply {
        Reply::Text(text) | Reply::Bulk(text) | Reply::Number(_, text) => text.clone(),
        Reply::Error(text) => [&text[..], b"\n"].concat(),
        Reply::Boolean(truth) => format!("({truth})").into(),
        Reply::Null => Vec::new(),
        Reply::Many(Shape::Map, items) => {
            Vec::from_iter(items.chunks(2).map(|pair| joined(pair, b" "))).join(separator)
        }
        Reply::Many(_, items) => joined(items, separator),
    }
}

/// One flat line, with strings quoted as in a configuration file.
pub(super) fn csv(reply: &Reply) -> Vec<u8> {
    match reply {
        Reply::Text(text) | Reply::Bulk(text) => words::quote(text).into(),
        Reply::Error(text) => format!("ERROR,{}", words::quote(text)).into(),
        Reply::Number(_, digits) => digits.clone(),
        Reply::Boolean(truth) => truth.to_string().into(),
        Reply::Null => "NULL".into(),
        Reply::Many(_, items) => Vec::from_iter(items.iter().map(csv)).join(&b','),
    }
}

/// As with Redis's client, an error or a string that is not UTF-8 makes it invalid JSON.
pub(super) fn json(reply: &Reply) -> Vec<u8> {
    let list =
        |items: Vec<Vec<u8>>, [open, close]: [&[u8]; 2]| [open, &items.join(&b','), close].concat();
    let member = |[name, value]: &[Reply; 2]| {
        let name = match name {
            Reply::Text(_) | Reply::Bulk(_) => json(name),
            _ => json_string(&json(name)),
        };
        [name, json(value)].join(&b':')
    };
    match reply {
        Reply::Text(text) | Reply::Bulk(text) => json_string(text),
        Reply::Error(text) => [b"error:".into(), json_string(text)].concat(),
        Reply::Number(..) | Reply::Boolean(_) => csv(reply),
        Reply::Null => "null".into(),
        Reply::Many(Shape::Map, items) => {
            list(items.as_chunks().0.iter().map(member).collect(), [b"{", b"}"])
        }
        Reply::Many(_, items) => list(items.iter().map(json).collect(), [b"[", b"]"]),
    }
}

fn json_string(bytes: &[u8]) -> Vec<u8> {
    let mut text = vec![b'"'];
    for chunk in bytes.utf8_chunks() {
        let quoted = serde_json::Value::from(chunk.valid()).to_string();
        text.extend(&quoted.as_bytes()[1..quoted.len() - 1]);
        text.extend(chunk.invalid());
    }
    text.push(b'"');
    text
}

/// For people. Lines after the first are indented by `margin`, and the last has no end.
pub(super) fn typed(reply: &Reply, margin: usize) -> Vec<u8> {
    match reply {
        Reply::Text(text) => text.clone(),
        Reply::Bulk(bytes) => words::quote(bytes).into(),
        Reply::Error(text) => [b"(error) ", &text[..]].concat(),
        Reply::Number(kind, digits) => [format!("({kind}) ").as_bytes(), digits].concat(),
        Reply::Boolean(truth) => format!("({truth})").into(),
        Reply::Null => "(nil)".into(),
        Reply::Many(shape, items) => numbered(*shape, items, margin),
    }
}

fn numbered(shape: Shape, items: &[Reply], margin: usize) -> Vec<u8> {
    let (noun, mark, entry_len) = match shape {
        Shape::Array => ("array", ')', 1),
        Shape::Push => ("push", ')', 1),
        Shape::Set => ("set", '~', 1),
        Shape::Map => ("hash", '#', 2),
    };
    if items.is_empty() {
        return format!("(empty {noun})").into();
    }
    let width = (items.len() / entry_len).to_string().len();
    let (inner, new_line) = (margin + width + 2, |margin| format!("\n{:margin$}", ""));
    let entries = items.chunks(entry_len).zip(1_usize..).map(|(entry, number)| {
        let mut text = [format!("{number:width$}{mark} ").into(), typed(&entry[0], inner)].concat();
        if let [_, value] = entry {
            text.extend(b" => ");
            if has_several_lines(value) {
                text.extend(new_line(inner).bytes());
            }
            text.extend(typed(value, inner));
        }
        text
    });
    Vec::from_iter(entries).join(new_line(margin).as_bytes())
}

fn has_several_lines(reply: &Reply) -> bool {
    let Reply::Many(shape, items) = reply else { return false };
    match (shape, &items[..]) {
        (_, []) => false,
        (_, [only]) | (Shape::Map, [_, only]) => has_several_lines(only),
        _ => true,
    }
}
