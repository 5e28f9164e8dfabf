//! What the runs of one script or function have shown about the shards that it needs.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use crate::base::sync::{Mutex, lock};

/// A run that needed many shards adds two points and any other takes one away. So a script is
/// planned on every shard while more than a third of its runs are of the first kind.
const WIDE_FROM: u8 = 4;
const MOST_POINTS: u8 = 16;

/// Why a script needs every shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// This command had a key that was neither declared nor on the shard of one that was.
    UndeclaredKey(&'static str),
    /// This command needs every shard.
    Command(&'static str),
    LibraryState,
    /// It changed a setting of the global `cjson`.
    JsonSetting,
    TooMuchToUndo,
    /// It may soon be killed, which a later command of its transaction must not undo.
    SlowInTransaction,
}

/// Runs that keep to their declared shards only read it, so that cores do not contend for it.
#[derive(Debug, Default)]
pub struct ShardUse {
    points: AtomicU8,
    ends_in_time: AtomicBool,
    retries: AtomicU64,
    all_shard_runs: AtomicU64,
    last_cause: Mutex<Option<Cause>>,
}

pub struct ShardUseReport {
    pub retries: u64,
    pub all_shard_runs: u64,
    pub is_wide: bool,
    pub cause: Cause,
}

impl ShardUse {
    /// Whether trying it on fewer shards than all has lately cost more than it has saved.
    #[inline]
    pub fn is_wide(&self) -> bool {
        self.points.load(Relaxed) >= WIDE_FROM
    }

    /// Whether its last run ended before it was busy.
    #[inline]
    pub fn ends_in_time(&self) -> bool {
        self.ends_in_time.load(Relaxed)
    }

    #[inline]
    pub fn note_end(&self, is_in_time: bool) {
        if self.ends_in_time() != is_in_time {
            self.ends_in_time.store(is_in_time, Relaxed);
        }
    }

    pub fn note_retry(&self, cause: Cause) {
        self.retries.fetch_add(1, Relaxed);
        *lock(&self.last_cause) = Some(cause);
    }

    /// For a run that has ended. There is a `cause` if it is best given every shard at once.
    #[inline]
    pub fn note_run(&self, cause: Option<Cause>, held_all: bool) {
        let points = self.points.load(Relaxed);
        let next = match cause {
            Some(_) => MOST_POINTS.min(points + 2),
            None => points.saturating_sub(1),
        };
        if next != points {
            self.points.store(next, Relaxed);
        }
        if cause.is_some() {
            *lock(&self.last_cause) = cause;
        }
        if held_all {
            self.all_shard_runs.fetch_add(1, Relaxed);
        }
    }

    /// `None` if it has always kept to the shards of its declared keys.
    pub fn report(&self) -> Option<ShardUseReport> {
        Some(ShardUseReport {
            cause: (*lock(&self.last_cause))?,
            retries: self.retries.load(Relaxed),
            all_shard_runs: self.all_shard_runs.load(Relaxed),
            is_wide: self.is_wide(),
        })
    }

    pub fn reset_statistics(&self) {
        self.retries.store(0, Relaxed);
        self.all_shard_runs.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_wide_only_while_it_often_needs_to_be() {
        let shard_use = ShardUse::default();
        let run = |pattern: &str| {
            for run in pattern.bytes().cycle().take(60) {
                shard_use.note_run((run == b'w').then_some(Cause::Command("keys")), false);
            }
            shard_use.is_wide()
        };
        assert_eq!(["w...", "w.", "w...", "w", "."].map(run), [false, true, false, true, false]);
    }
}
