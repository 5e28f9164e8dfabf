//! What `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN` have in common.

use crate::base::glob::Filter;
use crate::commands::parse::{keyword, parse_int};
use crate::commands::prelude::*;
use crate::storage::table::{Item, Kind, Table};

/// Bounds a call on a sparse table.
const STEPS_PER_ITEM: usize = 10;

/// Takes what C's `strtoull` does, but for a negative number.
pub(super) fn parse_cursor(word: &[u8]) -> CmdResult<u64> {
    let number = str::from_utf8(word.trim_ascii_start()).ok().and_then(|text| text.parse().ok());
    number.ok_or(CmdError::Text("ERR invalid cursor"))
}

/// Begins a reply, which goes on with `words` strings.
pub(super) fn begin_page(reply: &mut Replies, next_cursor: u64, words: usize) {
    reply.array(2);
    reply.bulk_integer(next_cursor);
    reply.array(words);
}

pub(super) struct ScanOptions<'a> {
    filter: Filter,
    pub(super) count: usize,
    /// The name after `TYPE`.
    pub(super) kind: Option<&'a [u8]>,
    pub(super) with_values: bool,
}

impl<'a> ScanOptions<'a> {
    /// `collection` is the kind of value that is scanned, or `None` for the keyspace.
    pub(super) fn parse(
        mut words: impl Iterator<Item = &'a [u8]>,
        collection: Option<Kind>,
    ) -> CmdResult<Self> {
        let mut options =
            Self { filter: Filter::default(), count: 10, kind: None, with_values: true };
        while let Some(word) = words.next() {
            let mut operand = || words.next().ok_or(CmdError::Syntax);
            match (&*keyword(word), collection) {
                (b"MATCH", _) => options.filter = Filter::parse(operand()?)?,
                (b"TYPE", None) => options.kind = Some(operand()?),
                (b"COUNT", _) => match parse_int(operand()?)? {
                    count @ 1.. => options.count = count as usize,
                    _ => return Err(CmdError::Syntax),
                },
                (b"NOVALUES", Some(Kind::Hash)) => options.with_values = false,
                (b"NOVALUES", _) => {
                    return Err(CmdError::Text("ERR NOVALUES option can only be used in HSCAN"));
                }
                _ => return Err(CmdError::Syntax),
            }
        }
        Ok(options)
    }

    pub(super) fn matches(&self, name: &[u8]) -> bool {
        self.filter.matches(name)
    }

    /// The most steps of a table's scan that one call takes.
    pub(super) fn steps(&self) -> usize {
        self.count.saturating_mul(STEPS_PER_ITEM)
    }

    /// The next cursor, and the members from `cursor` on that match. A packed collection has no
    /// pages: it is listed whole, whatever the cursor.
    pub(super) fn page<'d, T: Item>(
        &self,
        table: &'d Table<T>,
        mut cursor: u64,
    ) -> (u64, Vec<&'d T>) {
        let mut members = Vec::new();
        for _ in 0..self.steps() {
            cursor = table.scan_positions(cursor, |position| {
                table.at(position).prefetch();
                members.push(table.at(position));
            });
            if cursor == 0 || members.len() >= self.count {
                break;
            }
        }
        members.retain(|member| self.matches(member.key()));
        (cursor, members)
    }
}
