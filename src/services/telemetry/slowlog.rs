//! The slow log.

use std::collections::{BTreeMap, VecDeque};

use crate::base::sync::Mutex;
use crate::control::Config;
use crate::engine::context::Call;
use crate::engine::prelude::*;
use crate::engine::session::Session;
use crate::protocol::resp::OwnedArgs;

#[derive(Debug, Default)]
pub struct SlowLog {
    /// Newest first.
    pub entries: VecDeque<Entry>,
    next_id: usize,
    /// By the number of the command's row.
    pub totals: BTreeMap<usize, Totals>,
}

/// Of every call that has been slow, whether or not it is still in the log.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub count: u64,
    pub micros: u64,
    pub worst_micros: u64,
}

impl Totals {
    pub fn and(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            micros: self.micros + other.micros,
            worst_micros: self.worst_micros.max(other.worst_micros),
        }
    }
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

pub(super) fn log_as_slow(
    log: &Mutex<SlowLog>,
    job: Job,
    (Call { row, args, client }, micros): (Call, u64),
    session: Option<&Session>,
    config: &Config,
) {
    let words = row.without_secrets(args);
    let (count, max_count) = (words.len(), config.slowlog_entry_max_argc);
    let kept = if count > max_count { max_count - 1 } else { count };
    let shorten = |word: &[u8]| match word.split_at_checked(config.slowlog_entry_max_string_len) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => word.into(),
    };
    let more = (kept < count).then(|| format!("... ({} more arguments)", count - kept).into());
    let words = words.take(kept).map(shorten).chain(more).collect();
    let info = job.server.clients.get(client).unwrap_or_default();
    let published = || lock(&info.session).name.clone();
    let name = session.map_or_else(published, |own| own.name.clone());
    let (address, name) = (info.peer.address.clone(), name.as_deref().unwrap_or_default().into());
    let unix_seconds = job.host.unix_micros() / 1_000_000;

    let log = &mut *lock(log);
    log.entries.push_front(Entry { id: log.next_id, unix_seconds, micros, words, address, name });
    log.entries.truncate(config.slowlog_max_len);
    log.next_id += 1;
    let totals = log.totals.entry(row.number).or_default();
    *totals = totals.and(Totals { count: 1, micros, worst_micros: micros });
}
