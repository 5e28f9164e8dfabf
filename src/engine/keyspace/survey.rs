//! The figures of every shard at one point of the order. Each shard copies its own as it passes.

use std::sync::Arc;

use super::{CommandTally, KeyTally, Shard, Waiter};
use crate::base::{ShardId, Slot, UnixMillis};
use crate::storage::heap;

bitflags::bitflags! {
    /// What a survey asks for.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Subjects: u8 {
        /// The figures that every report has, since they are quick to copy.
        const TOTALS = 1;
        const WAITERS = 1 << 1;
        /// The calls and times of each command.
        const COMMANDS = 1 << 2;
        /// In cluster mode, the keys in each slot.
        const SLOTS = 1 << 3;
    }
}

/// In the order of the shards' numbers.
#[derive(Default)]
pub struct Survey(pub Vec<ShardReport>);

pub struct ShardReport {
    pub id: ShardId,
    pub key_tally: KeyTally,
    pub calls: u64,
    /// Only the errors and the totals, without [`Subjects::COMMANDS`].
    pub command_tally: CommandTally,
    pub databases: Vec<DatabaseReport>,
    /// With [`Subjects::SLOTS`], the slots that have keys, in rising order.
    pub keys_by_slot: Vec<(Slot, usize)>,
    pub heap: heap::Figures,
    pub garbage_len: usize,
    pub watched_keys: usize,
    pub tracked_keys: usize,
    pub tracked_items: usize,
    /// These two are empty without [`Subjects::WAITERS`]. A waiter is with its first key's shard.
    pub waiters: Vec<Arc<Waiter>>,
    /// See [`super::Waiters::key_counts`].
    pub awaited_keys: (usize, usize),
}

/// One shard's part of a database.
pub struct DatabaseReport {
    pub number: usize,
    pub keys: usize,
    pub volatile_keys: usize,
    pub average_deadline: Option<UnixMillis>,
    pub timed_hashes: usize,
    /// Of its table, without the keys.
    pub table_bytes: usize,
}

impl Survey {
    pub fn sum<T: std::iter::Sum>(&self, figure: impl Fn(&ShardReport) -> T) -> T {
        self.0.iter().map(figure).sum()
    }

    pub fn databases(&self) -> impl Iterator<Item = &DatabaseReport> {
        self.0.iter().flat_map(|shard| &shard.databases)
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.0.iter().flat_map(|shard| &shard.waiters).map(|waiter| &**waiter)
    }

    /// How many changes there have ever been.
    pub fn changes(&self) -> u64 {
        self.sum(|shard| shard.key_tally.changes)
    }
}

impl Shard {
    /// Its heap must have been entered.
    pub fn report(&self, subjects: Subjects) -> ShardReport {
        let (observers, tally) = (&self.observers, &self.command_tally);
        let waiters = subjects.contains(Subjects::WAITERS).then_some(&observers.waiters);
        let databases = self.databases_in_use().map(|(number, database)| DatabaseReport {
            number,
            keys: database.keys.len(),
            volatile_keys: database.keys.volatile_len(),
            average_deadline: database.keys.average_deadline(),
            timed_hashes: database.timed_hashes.count(),
            table_bytes: database.keys.memory_usage(),
        });
        let by_slot = subjects.contains(Subjects::SLOTS) && self.databases.is_by_slot;
        let table = self.databases.get(0).filter(|_| by_slot).map(|database| &database.keys);
        let slots = table.iter().flat_map(|it| Slot::all().map(|slot| (slot, it.count_in(slot))));
        ShardReport {
            // First, so that it does not count the rest of the report.
            heap: heap::figures(self.id),
            id: self.id,
            key_tally: self.key_tally,
            calls: tally.calls(),
            command_tally: match subjects.contains(Subjects::COMMANDS) {
                true => tally.clone(),
                false => tally.totals_only(),
            },
            databases: databases.collect(),
            keys_by_slot: slots.filter(|(_, keys)| *keys > 0).collect(),
            garbage_len: self.garbage_len(),
            watched_keys: observers.watches.key_count(),
            tracked_keys: observers.tracked.key_count(),
            tracked_items: observers.tracked.item_count(),
            waiters: waiters.iter().flat_map(|all| all.by_client.values()).cloned().collect(),
            awaited_keys: waiters.map(|all| all.key_counts()).unwrap_or_default(),
        }
    }
}
