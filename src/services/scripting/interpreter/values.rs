//! From replies to Lua's values, and back.

use std::ffi::c_int;

use super::arguments::truncate;
use super::lua::{Exit, Index, Kind, Lua};
use super::until_nul;
use crate::base::integer;
use crate::protocol::resp::{Aggregate, Args, Item, Protocol, Replies, take_string};

/// Marks an error that came from a command, and so is in the statistics. Scripts can see the name.
const COUNTED: &str = "ignore_error_stats_update";
const TOO_DEEP: &[u8] = b"ERR reached lua stack limit";

#[inline]
pub(super) fn push_words(lua: &mut Lua, words: Args) {
    lua.push_table(words.len(), 0);
    for (word, position) in words.zip(1..) {
        lua.push_bytes(word);
        lua.set_element(-2, position);
    }
}

/// Pushes `{err = text}`.
pub(super) fn push_error(lua: &mut Lua, text: &[u8]) {
    push_string_in_field(lua, "err", trim_line_ends(until_nul(text)));
}

fn push_string_in_field(lua: &mut Lua, name: &str, text: &[u8]) {
    lua.push_bytes(text);
    lua.wrap_in_field(name);
}

pub(super) fn push_counted_error(lua: &mut Lua, text: &[u8]) {
    push_error(lua, text);
    lua.push_boolean(true);
    lua.set_field(-2, COUNTED);
}

pub(super) fn is_counted(lua: &Lua, error: Index) -> bool {
    lua.push_field(error, COUNTED) == Kind::Boolean && lua.is_true(-1)
}

fn trim_line_ends(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

/// Pushes the first reply in `wire`, which this server wrote, and moves past it.
pub(super) fn push_reply(lua: &mut Lua, wire: &mut &[u8]) -> Result<(), Exit> {
    const WHOLE: &str = "the server writes whole replies";
    let length = |digits| integer::parse(digits).expect(WHOLE) as usize;
    match Item::take(wire).expect(WHOLE) {
        Item::Integer(number) => lua.push_number(number as f64),
        // A count can be too large for an `i64`.
        Item::Other(b':', _) => lua.push_number(i64::MAX as f64),
        Item::Null => lua.push_boolean(false),
        Item::Bulk(len) => lua.push_bytes(take_string(wire, len).expect(WHOLE)),
        Item::Status(text) => push_string_in_field(lua, "ok", text),
        Item::Error(text) => push_counted_error(lua, text),
        Item::Array(len) => push_aggregate(lua, b'*', len, wire)?,
        Item::Other(marker @ (b'%' | b'~'), len) => push_aggregate(lua, marker, length(len), wire)?,
        Item::Other(b'(', digits) => push_string_in_field(lua, "big_number", digits),
        Item::Other(b'#', letter) => lua.push_boolean(letter == b"t"),
        Item::Other(b',', text) => {
            let value = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
            lua.push_number(value.unwrap_or(f64::NAN));
            lua.wrap_in_field("double");
        }
        Item::Other(b'=', len) => {
            let text = take_string(wire, length(len)).expect(WHOLE);
            push_string_in_field(lua, "string", &text[4..]);
            lua.push_bytes(&text[..3]);
            lua.set_field(-2, "format");
            lua.wrap_in_field("verbatim_string");
        }
        _ => lua.push_nil(),
    }
    Ok(())
}

fn push_aggregate(lua: &mut Lua, marker: u8, len: usize, wire: &mut &[u8]) -> Result<(), Exit> {
    assert!(lua.reserve(3), "the server's replies are not deep");
    lua.push_table(if marker == b'*' { len } else { 0 }, 0);
    for position in 1..=len {
        lua.check_memory(0)?;
        push_reply(lua, wire)?;
        match marker {
            b'*' => {
                lua.set_element(-2, position as c_int);
                continue;
            }
            b'%' => push_reply(lua, wire)?,
            _ => lua.push_boolean(true),
        }
        lua.set(-3);
    }
    if marker != b'*' {
        lua.wrap_in_field(if marker == b'%' { "map" } else { "set" });
    }
    Ok(())
}

/// Turns what a script returned into its reply. No metamethod runs.
pub(super) struct ReplyWriter<'a> {
    reply: &'a mut Replies,
    /// Tables can share their parts, so a small value can stand for a reply of any size.
    ceiling: usize,
    has_error: bool,
}

impl<'a> ReplyWriter<'a> {
    /// Says whether the reply is or holds an error.
    #[inline]
    pub fn write_top(lua: &mut Lua, reply: &'a mut Replies) -> bool {
        let start = reply.position();
        let ceiling = start + lua.memory_limit();
        let mut writer = Self { reply, ceiling, has_error: false };
        writer.write(lua);
        if writer.reply.position() > ceiling {
            writer.reply.truncate(start);
            writer.error(lua, b"ERR the script's reply is too large", false);
        }
        writer.has_error
    }

    fn is_abandoned(&self) -> bool {
        self.reply.position() > self.ceiling || self.reply.is_over_limit()
    }

    /// Pops the value on top.
    fn write(&mut self, lua: &mut Lua) {
        match lua.kind(-1) {
            Kind::String => self.reply.bulk(lua.string(-1)),
            Kind::Number => self.reply.integer(truncate(lua.number(-1).unwrap_or_default())),
            Kind::Boolean if lua.state().options.get().protocol == Protocol::Resp3 => {
                self.reply.boolean(lua.is_true(-1));
            }
            Kind::Boolean if lua.is_true(-1) => self.reply.flag(true),
            Kind::Table if !lua.reserve(4) => self.error(lua, TOO_DEEP, false),
            Kind::Table => self.write_table(lua, lua.top()),
            _ => self.reply.null(),
        }
        lua.pop(1);
    }

    fn error(&mut self, lua: &Lua, text: &[u8], is_counted: bool) {
        self.has_error = true;
        self.reply.error(trim_line_ends(text));
        if !is_counted {
            lua.server().count_error(text);
        }
    }

    /// A table is an array, unless one of its fields marks it as another type.
    fn write_table(&mut self, lua: &mut Lua, table: Index) {
        let has = |lua: &mut Lua, name, kind| {
            lua.set_top(table);
            lua.push_field(table, name) == kind
        };
        if has(lua, "err", Kind::String) {
            self.error(lua, until_nul(lua.string(-1)), is_counted(lua, table));
        } else if has(lua, "ok", Kind::String) {
            self.reply.status(until_nul(lua.string(-1)));
        } else if has(lua, "double", Kind::Number) {
            self.reply.double(lua.number(-1).unwrap_or_default());
        } else if has(lua, "big_number", Kind::String) {
            self.reply.big_number(lua.string(-1));
        } else if has(lua, "verbatim_string", Kind::Table)
            && lua.push_field(-1, "format") == Kind::String
            && lua.push_field(-2, "string") == Kind::String
        {
            self.reply.verbatim_as(until_nul(lua.string(-2)), lua.string(-1));
        } else if has(lua, "map", Kind::Table) {
            self.write_pairs(lua, Aggregate::Map);
        } else if has(lua, "set", Kind::Table) {
            self.write_pairs(lua, Aggregate::Set);
        } else {
            lua.set_top(table);
            self.write_array(lua, table);
        }
        lua.set_top(table);
    }

    fn write_array(&mut self, lua: &mut Lua, table: Index) {
        let has_element = |position: &c_int| {
            lua.push_element(table, *position);
            let is_there = lua.kind(-1) != Kind::Nil;
            lua.pop(1);
            is_there
        };
        let len = (1..).take_while(has_element).count();
        self.reply.array(len);
        for position in 1..=len as c_int {
            if self.is_abandoned() {
                break;
            }
            lua.push_element(table, position);
            self.write(lua);
        }
    }

    /// Writes the table on top.
    fn write_pairs(&mut self, lua: &mut Lua, aggregate: Aggregate) {
        let table = lua.top();
        self.reply.open(aggregate, count_pairs(lua, table));
        let mut pairs = lua.pairs(table);
        while !self.is_abandoned()
            && let Some(lua) = &mut pairs.next()
        {
            lua.push_copy(-2);
            self.write(lua);
            if aggregate == Aggregate::Map {
                self.write(lua);
            }
        }
    }
}

pub(super) fn count_pairs(lua: &mut Lua, table: Index) -> usize {
    let mut pairs = lua.pairs(table);
    std::iter::from_fn(|| pairs.next().map(drop)).count()
}

/// The number of keys and the highest, if all are positive integers. Values may stay on the stack.
pub(super) fn array_keys(lua: &mut Lua, table: Index) -> Option<(usize, usize)> {
    let (mut pairs, mut count, mut highest) = (lua.pairs(table), 0, 0);
    while let Some(lua) = pairs.next() {
        let key = (lua.kind(-2) == Kind::Number).then(|| lua.number(-2))??;
        highest = highest.max((key >= 1.0 && key.fract() == 0.0).then_some(key as usize)?);
        count += 1;
    }
    Some((count, highest))
}
