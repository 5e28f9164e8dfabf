//! Hash commands: arguments and replies. How a hash is stored is up to `types::Hash`.
//!
//! As in Redis, a command that reads a field by name removes it if it has expired, one that lists
//! fields skips it, and `HLEN`, `HSET` and `HDEL` take no notice.

mod expiry;
mod options;
mod read;
mod write;

use crate::commands::prelude::*;
use crate::storage::types::Hash;

pub const FAMILY: &Family = &[expiry::COMMANDS, read::COMMANDS, write::COMMANDS];

/// Gives the fields that were there. [`after_removal`] must follow.
fn remove_fields<'n>(
    ctx: &mut Ctx,
    key: &[u8],
    names: impl Iterator<Item = &'n [u8]>,
) -> CmdResult<Vec<&'n [u8]>> {
    let Some(hash) = ctx.db.write::<Hash>(key)? else { return Ok(Vec::new()) };
    Ok(names.filter(|name| hash.remove(name)).collect())
}

/// Removes the key with the last of its fields.
fn after_removal(ctx: &mut Ctx, key: &[u8], removed: &[&[u8]], changes: usize) -> CmdResult {
    if !removed.is_empty() {
        ctx.db.changed_fields(changes, key, "hdel", removed.iter().copied());
        if ctx.db.peek::<Hash>(key)?.is_some_and(Hash::is_empty) {
            ctx.db.remove_emptied(key)?;
        }
        ctx.db.review_field_deadlines(key)?;
    }
    Ok(())
}
