//! Commands on keys and their values.

pub(super) mod bitmap;
pub(super) mod bloom;
mod deadline;
pub(super) mod geo;
pub(super) mod hash;
pub(super) mod hyperloglog;
pub(super) mod key;
pub(super) mod list;
mod multi_pop;
mod sample;
mod scan;
pub(super) mod set;
pub(super) mod sort;
pub(super) mod sorted_set;
pub(super) mod stream;
pub(super) mod string;
pub(super) mod throttle;

use std::ops::Range;

use crate::commands::prelude::*;
use crate::storage::table::Entry;
use crate::storage::types;

/// The indexes or ranks from `start` to `stop`, both included. A negative one counts from the end.
#[inline]
fn index_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let from_head = |index: i64| if index < 0 { index + len as i64 } else { index };
    let end = from_head(stop).saturating_add(1).clamp(0, len as i64);
    from_head(start).clamp(0, end) as usize..end as usize
}

/// As [`index_range`], except that an `end` before the string still takes in its first byte or bit.
#[inline]
fn string_range(start: i64, end: i64, len: usize) -> Range<usize> {
    let offset = |index: i64| if index < 0 { (index + len as i64).max(0) } else { index } as usize;
    let end = len.min(offset(end) + 1);
    offset(start).min(end)..end
}

/// Deletes a key in place of a write, and journals that instead of the command.
fn delete_instead(ctx: &mut Ctx, key: &[u8]) -> CmdResult {
    if ctx.db.delete(key)? {
        note_deletion(ctx, key);
    }
    Ok(())
}

fn note_deletion(ctx: &mut Ctx, key: &[u8]) {
    ctx.db.changed(key, Event::Generic("del"));
    ctx.db.journal_as(|record| record.word("DEL").word(key));
}

/// Replaces `key` with a new collection, or deletes it if that is empty, and replies with the size.
fn store(ctx: &mut Ctx, key: &[u8], entry: Entry, event: Event) -> CmdResult<Outcome> {
    let len = (types::descriptor(&entry).len)(&entry);
    if len > 0 {
        ctx.db.locate(key, Intent::Write)?.put(entry);
        ctx.db.changed(key, event);
    } else if ctx.db.delete(key)? {
        ctx.db.changed(key, Event::Generic("del"));
    }
    ctx.reply.count(len);
    Ok(Outcome::Done)
}

/// Announces that a collection has lost elements, and deletes its key if it is now empty.
#[inline]
fn note_removal(
    ctx: &mut Ctx,
    key: &[u8],
    event: Event,
    removed: usize,
    emptied: bool,
) -> CmdResult {
    ctx.db.changed_by(removed, key, event);
    if emptied {
        ctx.db.remove_emptied(key)?;
    }
    Ok(())
}
