//! List commands: arguments and replies. How a list is stored is up to `types::List`.

mod blocking;
mod edit;
mod ends;
mod read;

use crate::commands::prelude::*;
use crate::storage::types::{Element, End, List, ListLimit};

pub const FAMILY: &Family = &[blocking::COMMANDS, edit::COMMANDS, ends::COMMANDS, read::COMMANDS];

#[inline]
fn limit(ctx: &Ctx) -> ListLimit {
    ctx.config.list_limit()
}

#[inline(always)]
fn reply_element(reply: &mut Replies, element: Element) {
    match element {
        Element::Integer(value) => reply.bulk_integer(value),
        Element::Text(text) => reply.bulk(text),
    }
}

/// A negative index counts from the tail.
#[inline]
fn resolve(index: i64, len: usize) -> Option<usize> {
    let index = if index < 0 { index + len as i64 } else { index };
    usize::try_from(index).ok().filter(|index| *index < len)
}

/// A count whose sign picks the end to start from.
fn parse_directed(word: &[u8]) -> CmdResult<(End, usize)> {
    let count = parse_int_in(word, -i64::MAX..=i64::MAX)?;
    Ok((if count < 0 { End::Tail } else { End::Head }, count.unsigned_abs() as usize))
}

/// Packs a list that has lost elements if it is now small, and says whether it is empty.
#[inline]
fn pack_if_small(list: &mut List, limit: ListLimit) -> bool {
    list.pack_if_small(limit);
    list.is_empty()
}
