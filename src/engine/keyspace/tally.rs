//! Counters for `INFO`, kept apart by whoever counts so that counting needs no atomics.

use std::collections::BTreeMap;

use arrayvec::ArrayVec;

use super::{Timed, Usage};
use crate::base::cache::prefetch;
use crate::base::hash::Map;
use crate::base::{Histogram, Slot};
use crate::storage::heap::Moves;

/// Scripts can invent error codes without end, so only this many are told apart.
const ERROR_CODE_LIMIT: usize = 128;
/// As in Redis, an error that has no space this early counts as `ERR`.
const ERROR_CODE_WINDOW: usize = 31;

#[derive(Debug, Clone, Copy, Default)]
pub struct KeyTally {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    pub expired_actively: u64,
    pub expired_fields: u64,
    pub expired_fields_actively: u64,
    pub evicted: u64,
    pub freed_lazily: u64,
    pub changes: u64,
    pub transactions_on_all_shards: u64,
    pub scripts_on_all_shards: u64,
    pub checked_payloads: u64,
    /// Steps whose keys were prefetched, and their parts.
    pub prefetched_steps: u64,
    pub prefetched_parts: u64,
    pub expiry_nanos: u64,
    pub capped_expiry_steps: u64,
    /// What compaction has looked at, and how long those that have ended took.
    pub blocks: Moves,
    pub keys: Moves,
    pub compaction_millis: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SlotUsage {
    pub nanos: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

/// One addition to a [`CommandTally`]. The numbers are those of rows.
#[derive(Debug)]
pub enum Count {
    Call(usize, Timed),
    Calls(usize, Box<Usage>),
    Rejection(usize),
    Failure(usize),
    Error(Box<[u8]>),
}

impl Count {
    /// Leaves one for all the calls of each command.
    pub fn merge_calls(counts: &mut Vec<Self>) {
        let mut totals = BTreeMap::<usize, Box<Usage>>::new();
        counts.retain(|count| {
            match count {
                Self::Call(row, timed) => totals.entry(*row).or_default().count_call(*timed),
                Self::Calls(row, usage) => totals.entry(*row).or_default().add(usage),
                _ => return true,
            }
            false
        });
        counts.extend(totals.into_iter().map(|(row, usage)| Self::Calls(row, usage)));
    }
}

#[derive(Debug, Clone, Default)]
pub struct CommandTally {
    pub by_slot: Map<Slot, SlotUsage>,
    /// By the number of the command's row.
    usage: Vec<Usage>,
    errors: BTreeMap<Vec<u8>, u64>,
    pub error_replies: u64,
    /// How long commands queued for the shard, in nanoseconds.
    waits: Histogram,
    /// The latest waits, each with its count of commands. A step would miss the cache for each probe
    /// of the histogram.
    recent_waits: ArrayVec<(u32, u32), 16>,
    pub wait_nanos: u64,
    /// The time of all commands, with none counted again for its script or transaction.
    pub busy_nanos: u64,
}

impl CommandTally {
    #[inline]
    pub fn usage(&mut self, row: usize) -> &mut Usage {
        if row >= self.usage.len() {
            self.extend_to(row);
        }
        &mut self.usage[row]
    }

    #[inline]
    pub fn count(&mut self, count: Count) {
        match count {
            Count::Call(row, timed) => self.usage(row).count_call(timed),
            Count::Calls(row, usage) => self.usage(row).add(&usage),
            Count::Rejection(row) => self.usage(row).rejected += 1,
            Count::Failure(row) => self.usage(row).failed += 1,
            Count::Error(text) => self.count_error(&text),
        }
    }

    #[cold]
    fn extend_to(&mut self, row: usize) {
        self.usage.resize(row + 1, Usage::default());
    }

    /// By the number of the command's row, up to the last that has been used.
    pub fn usages(&self) -> &[Usage] {
        &self.usage
    }

    #[inline]
    pub fn count_wait(&mut self, nanos: u64, commands: u64) {
        self.wait_nanos = self.wait_nanos.wrapping_add(nanos * commands);
        let brief = nanos.try_into().ok().zip(commands.try_into().ok());
        if brief.is_none_or(|brief| self.recent_waits.try_push(brief).is_err()) {
            self.waits.record(nanos, commands);
            add_waits(&std::mem::take(&mut self.recent_waits), &mut self.waits);
        }
    }

    pub fn waits(&self) -> Histogram {
        let mut waits = self.waits.clone();
        add_waits(&self.recent_waits, &mut waits);
        waits
    }

    /// For a command that is about to be counted.
    #[inline]
    pub fn prefetch(&self, row: usize) {
        prefetch(self.usage.as_ptr().wrapping_add(row));
    }

    pub fn calls(&self) -> u64 {
        self.usage.iter().map(|usage| usage.calls).sum()
    }

    #[cold]
    pub fn count_failure(&mut self, row: usize, text: &[u8]) {
        self.usage(row).failed += 1;
        self.count_error(text);
    }

    /// Counts an error reply under its first word.
    pub fn count_error(&mut self, text: &[u8]) {
        self.error_replies += 1;
        let end = text.iter().take(ERROR_CODE_WINDOW).position(|byte| b" \r\n".contains(byte));
        self.count_code(end.map_or(b"ERR", |end| &text[..end]), 1);
    }

    pub fn errors(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.errors.iter().map(|(code, count)| (code.as_slice(), *count))
    }

    pub(super) fn totals_only(&self) -> Self {
        let Self { error_replies, busy_nanos, .. } = *self;
        Self { errors: self.errors.clone(), error_replies, busy_nanos, ..Self::default() }
    }

    /// All but the histograms.
    pub fn add(&mut self, other: &Self) {
        for (row, more) in other.usage.iter().enumerate() {
            self.usage(row).add_totals(more);
        }
        self.add_totals(other);
    }

    /// Only what is not by command.
    pub fn add_totals(&mut self, other: &Self) {
        other.errors().for_each(|(code, count)| self.count_code(code, count));
        self.error_replies += other.error_replies;
        self.busy_nanos += other.busy_nanos;
    }

    fn count_code(&mut self, code: &[u8], more: u64) {
        if let Some(count) = self.errors.get_mut(code) {
            *count += more;
        } else if self.errors.len() < ERROR_CODE_LIMIT {
            self.errors.insert(code.to_vec(), more);
        }
    }
}

fn add_waits(waits: &[(u32, u32)], to: &mut Histogram) {
    waits.iter().for_each(|(nanos, commands)| to.record((*nanos).into(), (*commands).into()));
}
