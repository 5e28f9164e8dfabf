//! The figures of every shard at one point of the order. Each shard copies its own as it passes.

use std::sync::Arc;

use fastrand::Rng;

use super::databases::Expiry;
use super::{CommandTally, KeyTally, Shard, Sizes, Waiter};
use crate::base::{Millis, ShardId, Slot, UnixMillis};
use crate::storage::heap;

/// For each database that has a key whose deadline has passed.
const STALE_SAMPLES: usize = 64;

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
        const SIZES = 1 << 4;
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
    /// What the whole process was using as the shard passed.
    pub process_bytes: usize,
    pub heap: heap::Figures,
    pub garbage_len: usize,
    pub compacting_for: Millis,
    /// About how many keys have expired and are still there.
    pub stale_keys: f64,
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
    pub own_deadlines: usize,
    /// Empty without [`Subjects::SIZES`].
    pub sizes: Sizes,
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
    fn estimate_stale_keys(&mut self, now: UnixMillis) -> f64 {
        let due = self.databases.due(now, Expiry::OfAllKeys);
        // The shard's own generator must not depend on who has looked.
        let (mut rng, mut drawn) = (Rng::with_seed(now.0 as u64), Vec::new());
        let estimate = |db| {
            let keys = &mut self.databases.open(db).keys;
            drawn.clear();
            keys.sample(STALE_SAMPLES, true, &mut rng, &mut drawn);
            let stale = drawn.iter().filter(|at| keys.at(**at).deadline() < Some(now)).count();
            (stale * keys.volatile_len()) as f64 / drawn.len().max(1) as f64
        };
        due.into_iter().map(estimate).fold(0.0, |sum, keys| sum + keys)
    }

    /// Its heap must have been entered.
    pub fn report(&mut self, subjects: Subjects, now: UnixMillis) -> ShardReport {
        // First, so that they do not count the report itself.
        let (process_bytes, heap) = (heap::used_bytes(), heap::figures(self.id));
        let stale_keys = self.estimate_stale_keys(now);
        let (observers, tally) = (&self.observers, &self.command_tally);
        let waiters = subjects.contains(Subjects::WAITERS).then_some(&observers.waiters);
        let databases = self.databases_in_use().map(|(number, database)| DatabaseReport {
            number,
            keys: database.keys.len(),
            volatile_keys: database.keys.volatile_len(),
            average_deadline: database.keys.average_deadline(),
            timed_hashes: database.timed_hashes.count(),
            table_bytes: database.keys.memory_usage(),
            own_deadlines: database.own_deadlines.len(),
            sizes: if subjects.contains(Subjects::SIZES) {
                database.keys.sizes()
            } else {
                Sizes::default()
            },
        });
        let by_slot = subjects.contains(Subjects::SLOTS) && self.databases.is_by_slot;
        let table = self.databases.get(0).filter(|_| by_slot).map(|database| &database.keys);
        let slots = table.iter().flat_map(|it| Slot::all().map(|slot| (slot, it.count_in(slot))));
        ShardReport {
            process_bytes,
            heap,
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
            compacting_for: self.compacting_for(now),
            stale_keys,
            watched_keys: observers.watches.key_count(),
            tracked_keys: observers.tracked.key_count(),
            tracked_items: observers.tracked.item_count(),
            waiters: waiters.iter().flat_map(|all| all.by_client.values()).cloned().collect(),
            awaited_keys: waiters.map(|all| all.key_counts()).unwrap_or_default(),
        }
    }
}
