//! What `HRANDFIELD`, `SRANDMEMBER` and `ZRANDMEMBER` do when they are given a count.

use std::ptr;

use fastrand::Rng;

use crate::base::hash;
use crate::commands::parse::parse_int_in;
use crate::commands::prelude::*;
use crate::storage::table::{Item, Table};

/// A negative count is the one way to ask for more than is stored, so its reply has limits.
const REPEATS_LIMIT: usize = 10_000_000;
const REPEATED_BYTES_LIMIT: usize = 512 << 20;
const TOO_MANY_REPEATS: CmdError = CmdError::Text(
    "ERR value is out of range, a negative count is limited to 10000000 elements and 512 MB",
);
const SHORTEST_ELEMENT: usize = b"$0\r\n\r\n".len();

#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    count: usize,
    may_repeat: bool,
    pub(super) with_values: bool,
}

impl Sample {
    /// Reads `count [values_option]`. `words` is not empty.
    pub(super) fn parse(words: Args, values_option: &str) -> CmdResult<Self> {
        let count = parse_int_in(words.at(0), -i64::MAX..=i64::MAX)?;
        let with_values = match words.len() {
            1 => false,
            2 if words.at(1).eq_ignore_ascii_case(values_option.as_bytes()) => true,
            _ => return Err(CmdError::Syntax),
        };
        if with_values && count.abs() > i64::MAX / 2 {
            return Err(CmdError::Text("ERR value is out of range"));
        }
        Ok(Self { count: count.unsigned_abs() as usize, may_repeat: count < 0, with_values })
    }

    /// Replies from the elements of a packed collection. `write` gives one element, followed by
    /// its value if [`Self::with_values`].
    pub(super) fn reply_from_slice<T: Copy>(
        self,
        reply: &mut Replies,
        rng: &mut Rng,
        elements: &[T],
        write: impl FnMut(&mut Replies, T),
    ) -> CmdResult {
        let len = elements.len();
        if self.may_repeat && len > 0 {
            return self.reply_repeating(reply, || elements[rng.usize(..len)], write);
        }
        let count = self.count.min(len);
        self.reply(reply, count, select(elements.iter().copied(), len, count, rng), write);
        Ok(())
    }

    /// As [`Self::reply_from_slice`], for a large collection.
    pub(super) fn reply_from_table<'d, T: Item>(
        self,
        reply: &mut Replies,
        rng: &mut Rng,
        table: &'d Table<T>,
        write: impl FnMut(&mut Replies, &'d T),
    ) -> CmdResult {
        let len = table.len();
        let mut draw = || table.at(table.random(rng).expect("there is a member to draw"));
        if self.may_repeat && len > 0 {
            return self.reply_repeating(reply, draw, write);
        }
        let count = self.count.min(len);
        // A step of a walk costs about a tenth of a draw.
        if count > len / 10 {
            self.reply(reply, count, select(table.iter(), len, count, rng), write);
        } else {
            let mut seen = hash::Map::with_capacity_and_hasher(count, hash::Seeded);
            let draws = std::iter::repeat_with(&mut draw);
            let distinct = draws.filter(|member| seen.insert(ptr::from_ref(*member), ()).is_none());
            self.reply(reply, count, distinct, write);
        }
        Ok(())
    }

    fn reply_repeating<T>(
        self,
        reply: &mut Replies,
        mut draw: impl FnMut() -> T,
        mut write: impl FnMut(&mut Replies, T),
    ) -> CmdResult {
        // A client whose output limit comes first is disconnected, as by Redis.
        if self.count.min(reply.room() / SHORTEST_ELEMENT) > REPEATS_LIMIT {
            return Err(TOO_MANY_REPEATS);
        }
        let start = reply.position();
        self.open(reply, self.count);
        for _ in 0..self.count {
            if reply.is_over_limit() {
                break;
            }
            if reply.position() - start > REPEATED_BYTES_LIMIT {
                return Err(TOO_MANY_REPEATS);
            }
            self.begin_element(reply);
            write(reply, draw());
        }
        Ok(())
    }

    fn reply<T>(
        self,
        reply: &mut Replies,
        count: usize,
        elements: impl Iterator<Item = T>,
        mut write: impl FnMut(&mut Replies, T),
    ) {
        self.open(reply, count);
        for element in elements.take(count) {
            self.begin_element(reply);
            write(reply, element);
        }
    }

    fn open(self, reply: &mut Replies, count: usize) {
        reply.open(if self.with_values { Aggregate::Pairs } else { Aggregate::Array }, count);
    }

    fn begin_element(self, reply: &mut Replies) {
        if self.with_values {
            reply.pair();
        }
    }
}

/// `count` of the `len` elements, in their order. Every such choice has the same chance.
fn select<T>(
    elements: impl Iterator<Item = T>,
    mut len: usize,
    mut count: usize,
    rng: &mut Rng,
) -> impl Iterator<Item = T> {
    elements.filter(move |_| {
        let chosen = rng.usize(..len) < count;
        len -= 1;
        count -= usize::from(chosen);
        chosen
    })
}
