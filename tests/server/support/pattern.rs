//! What a transcript expects of a reply.
//!
//! | Pattern | Matches |
//! | --- | --- |
//! | `OK`, `+"two words"` | a status |
//! | `-ERR no such key` | an error, to the end of the line. Inside brackets, write `-"ERR …"` |
//! | `-ERR unknown ...` | an error that starts so |
//! | `7`, `90..=100` | an integer, or one in a range |
//! | `"a\x00b"`, `"ab"*3` | a bulk string |
//! | `~"*role:master*"` | a status, bulk or verbatim string, where `*` stands for anything |
//! | `nil`, `nil-array`, `null` | RESP2's two nulls, and RESP3's |
//! | `true`, `double"1.5"`, `big"12"`, `verbatim"txt:a"` | RESP3's other scalars |
//! | `[1, "a"]`, `push[…]` | an array or a push, in order |
//! | `unordered[…]`, `set[…]` | an array or a set, in any order |
//! | `{"a": 1}`, `pairs{"a": 1}` | a map, or its flat RESP2 array, in any order |
//! | `*` | anything but an error |
//!
//! `...` as the last thing inside brackets or braces allows further elements.

use std::ops::RangeInclusive;

use super::{Scanner, Value};

pub enum Pattern {
    Any,
    Exactly(Value),
    Between(RangeInclusive<i64>),
    ErrorStarting(Vec<u8>),
    Wildcard(Vec<u8>),
    /// The elements of a map are its pairs, each an array of two.
    Collection {
        kind: Kind,
        elements: Vec<Pattern>,
        open_ended: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Kind {
    Array,
    Push,
    Unordered,
    Set,
    Map,
    Pairs,
}

impl Pattern {
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        if let Some(error) = text.strip_prefix('-').filter(|e| e.starts_with(char::is_alphabetic)) {
            return match error.strip_suffix("...") {
                Some(start) => Self::ErrorStarting(start.trim_end().into()),
                None => Self::Exactly(Value::Error(error.into())),
            };
        }
        let mut scanner = Scanner::new(text);
        let pattern = Self::scan(&mut scanner);
        assert!(scanner.rest().is_empty(), "unexpected `{}` in `{text}`", scanner.rest());
        pattern
    }

    fn scan(scanner: &mut Scanner) -> Self {
        for (opening, kind) in [
            ("[", Kind::Array),
            ("push[", Kind::Push),
            ("unordered[", Kind::Unordered),
            ("set[", Kind::Set),
            ("{", Kind::Map),
            ("pairs{", Kind::Pairs),
        ] {
            if scanner.eat(opening) {
                return Self::scan_collection(scanner, kind);
            }
        }
        if let Some(bytes) = scanner.quoted() {
            return Self::Exactly(Value::Bulk(bytes));
        }
        let word = scanner.word("\",:]}");
        Self::Exactly(match (word, scanner.quoted()) {
            ("~", Some(text)) => return Self::Wildcard(text),
            ("+", Some(text)) => Value::Status(text),
            ("-", Some(text)) => Value::Error(text),
            ("double", Some(text)) => Value::Double(text),
            ("big", Some(text)) => Value::BigNumber(text),
            ("verbatim", Some(text)) => Value::Verbatim(text),
            (_, Some(_)) => panic!("unknown kind of string `{word}`"),
            ("*", _) => return Self::Any,
            ("nil", _) => Value::NullBulk,
            ("nil-array", _) => Value::NullArray,
            ("null", _) => Value::Null,
            ("true" | "false", _) => Value::Boolean(word == "true"),
            _ if word.starts_with(char::is_alphabetic) => Value::Status(word.into()),
            _ => {
                let (low, high) = word.split_once("..=").unwrap_or((word, word));
                let bound = |text: &str| text.parse().unwrap_or_else(|_| panic!("bad `{word}`"));
                return Self::Between(bound(low)..=bound(high));
            }
        })
    }

    fn scan_collection(scanner: &mut Scanner, kind: Kind) -> Self {
        let keyed = matches!(kind, Kind::Map | Kind::Pairs);
        let closing = if keyed { "}" } else { "]" };
        let mut elements = Vec::new();
        while !scanner.rest().starts_with(closing) && !scanner.rest().starts_with("...") {
            let mut element = Self::scan(scanner);
            if keyed {
                scanner.expect(":");
                let elements = vec![element, Self::scan(scanner)];
                element = Self::Collection { kind: Kind::Array, elements, open_ended: false };
            }
            elements.push(element);
            if !scanner.eat(",") {
                break;
            }
        }
        let open_ended = scanner.eat("...");
        scanner.expect(closing);
        Self::Collection { kind, elements, open_ended }
    }

    pub fn matches(&self, reply: &Value) -> bool {
        match (self, reply) {
            (Self::Any, _) => !matches!(reply, Value::Error(_)),
            (Self::Exactly(value), _) => value == reply,
            (Self::Between(range), Value::Integer(integer)) => range.contains(integer),
            (Self::ErrorStarting(start), Value::Error(text)) => text.starts_with(start),
            (Self::Wildcard(wildcard), Value::Status(_) | Value::Bulk(_) | Value::Verbatim(_)) => {
                matches_wildcard(wildcard, reply.bytes())
            }
            (Self::Collection { kind, elements, open_ended }, _) => {
                let Some(items) = kind.elements_of(reply) else { return false };
                if items.len() < elements.len() || (items.len() > elements.len() && !open_ended) {
                    return false;
                }
                match kind {
                    Kind::Array | Kind::Push => {
                        elements.iter().zip(&items).all(|(element, item)| element.matches(item))
                    }
                    _ => matches_in_any_order(elements, &items.iter().collect::<Vec<_>>()),
                }
            }
            _ => false,
        }
    }
}

impl Kind {
    fn elements_of(self, reply: &Value) -> Option<Vec<Value>> {
        match (self, reply) {
            (Self::Array | Self::Unordered, Value::Array(items))
            | (Self::Push, Value::Push(items))
            | (Self::Set, Value::Set(items)) => Some(items.clone()),
            (Self::Map, Value::Map(pairs)) => Some(
                pairs.iter().cloned().map(|(key, value)| Value::Array(vec![key, value])).collect(),
            ),
            (Self::Pairs, Value::Array(items)) if items.len() % 2 == 0 => {
                Some(items.chunks(2).map(|pair| Value::Array(pair.into())).collect())
            }
            _ => None,
        }
    }
}

/// Whether each pattern can be given an item of its own.
fn matches_in_any_order(patterns: &[Pattern], items: &[&Value]) -> bool {
    let Some((first, others)) = patterns.split_first() else { return true };
    (0..items.len()).any(|at| {
        first.matches(items[at])
            && matches_in_any_order(others, &[&items[..at], &items[at + 1..]].concat())
    })
}

fn matches_wildcard(wildcard: &[u8], text: &[u8]) -> bool {
    let Some(star) = wildcard.iter().position(|&byte| byte == b'*') else {
        return wildcard == text;
    };
    text.strip_prefix(&wildcard[..star]).is_some_and(|rest| {
        (0..=rest.len()).any(|skipped| matches_wildcard(&wildcard[star + 1..], &rest[skipped..]))
    })
}

#[test]
fn a_pattern_accepts_its_reply_and_refuses_a_near_miss() {
    for (pattern, reply, near_miss) in [
        ("OK", "+OK", "$2 OK"),
        ("-ERR", "-ERR", "-ERROR"),
        ("-ER ...", "-ERR", "+ERR"),
        ("-2", ":-2", ":2"),
        ("1..=3", ":3", ":4"),
        (r#""\x61"*2"#, "$2 aa", "$1 a"),
        (r#"~"a*c""#, "=7 txt:abc", "$4 abcd"),
        ("nil", "$-1", "*-1"),
        (r#"double"1.5""#, ",1.5", "$3 1.5"),
        ("*", "_", "-ERR"),
        ("[1, 2]", "*2 :1 :2", "*2 :2 :1"),
        ("[1]", "*1 :1", "*2 :1 :2"),
        ("[1, ...]", "*2 :1 :2", "*0"),
        ("unordered[*, 1, 1]", "*3 :1 :1 :2", "*3 :1 :2 :2"),
        ("set[1]", "~1 :1", "*1 :1"),
        ("{a: true, ...}", "%2 +b #f +a #t", "%2 +b #t +a #f"),
        ("pairs{1: 2, 3: 4}", "*4 :3 :4 :1 :2", "*4 :1 :4 :3 :2"),
    ] {
        let matches = |wire: &str| {
            let wire = format!("{wire} ").replace(' ', "\r\n");
            Pattern::parse(pattern).matches(&Value::read(&mut wire.as_bytes()).unwrap())
        };
        assert!(matches(reply), "{pattern} refuses {reply}");
        assert!(!matches(near_miss), "{pattern} accepts {near_miss}");
    }
}
