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

/// The indexes or ranks from `start` to `stop`, both included. A negative one counts from the end.
#[inline]
fn index_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let from_head = |index: i64| if index < 0 { index + len as i64 } else { index };
    let end = from_head(stop).saturating_add(1).clamp(0, len as i64);
    from_head(start).clamp(0, end) as usize..end as usize
}

/// Announces that a collection has lost elements, and deletes its key if it is now empty.
#[inline]
fn note_removal(
    ctx: &mut Ctx,
    key: &[u8],
    event: Event,
    removed: usize,
    emptied: bool,
) -> Result<(), CmdError> {
    ctx.db.changed_by(removed, key, event);
    if emptied {
        ctx.db.remove_emptied(key)?;
    }
    Ok(())
}
