//! The slow log.

use std::collections::VecDeque;

use super::Telemetry;
use crate::engine::prelude::*;
use crate::protocol::resp::OwnedArgs;

#[derive(Debug, Default)]
pub struct SlowLog {
    /// Newest first.
    pub entries: VecDeque<Entry>,
    next_id: usize,
    pub totals: Totals,
}

/// Of every command that has been slow, whether or not it is still in the log.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub count: u64,
    pub micros: u64,
    pub worst_micros: u64,
}

#[derive(Debug)]
pub struct Entry {
    pub id: usize,
    pub unix_seconds: i64,
    pub micros: u64,
    pub words: OwnedArgs,
    pub address: String,
    pub name: String,
}

pub(super) fn log_as_slow(ctx: &mut ServerCtx, row: &Row, args: Args, micros: u64) {
    let words = row.without_secrets(args);
    let (count, max_count) = (words.len(), ctx.config.slowlog_entry_max_argc);
    let kept = if count > max_count { max_count - 1 } else { count };
    let shorten = |word: &[u8]| match word.split_at_checked(ctx.config.slowlog_entry_max_string_len)
    {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => word.into(),
    };
    let more = (kept < count).then(|| format!("... ({} more arguments)", count - kept).into());
    let words = words.take(kept).map(shorten).chain(more).collect();
    let info = ctx.server.clients.get(ctx.caller.recipient.id).unwrap_or_default();
    let published = || lock(&info.session).name.clone();
    let name = ctx.session.as_ref().map_or_else(published, |own| own.name.clone());
    let (address, name) = (info.peer.address.clone(), name.as_deref().unwrap_or_default().into());
    let unix_seconds = ctx.host.unix_micros() / 1_000_000;

    let log = &mut *lock(&ctx.service::<Telemetry>().slow_log);
    log.entries.push_front(Entry { id: log.next_id, unix_seconds, micros, words, address, name });
    log.entries.truncate(ctx.config.slowlog_max_len);
    log.next_id += 1;
    log.totals.count += 1;
    log.totals.micros += micros;
    log.totals.worst_micros = log.totals.worst_micros.max(micros);
}
