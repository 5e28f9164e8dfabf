//! The keys of one set of slots, in every database.

use fastrand::Rng;

use super::compaction::Compaction;
use super::databases::Expiry;
use super::eviction::{Candidates, Victims};
use super::garbage::Garbage;
use super::listings::Listings;
use super::trial::Trial;
use super::unwritten::Unwritten;
use super::walk::Walk;
use super::{Access, CommandTally, Database, Databases, Effects, Event, KeyTally, Observers};
use crate::base::{ShardId, UnixMillis, hash};
use crate::engine::basis::Basis;
use crate::storage::table::{Entry, KeyTable, Kind};

/// How many entries one step may look at for expiry, at `active-expire-effort 1`.
const EXPIRY_BUDGET: usize = 2048;
/// How many allocations one step may free.
const FREEING_BUDGET: usize = 4096;

pub struct Shard {
    pub id: ShardId,
    /// Rounds planned with an older version of the basis are skipped.
    pub basis_version: u64,
    pub rng: Rng,
    pub observers: Observers,
    pub unwritten: Unwritten,
    pub key_tally: KeyTally,
    pub command_tally: CommandTally,
    /// What its commands have added to memory since it last looked at `maxmemory`.
    pub growth: usize,
    pub has_memory_limit: bool,
    pub listings: Listings,
    pub(super) databases: Databases,
    pub(super) garbage: Garbage,
    pub(super) candidates: Candidates,
    pub(super) unannounced: Victims,
    pub(super) compaction: Compaction,
    /// Its part of the snapshot that is being taken.
    pub(super) walk: Option<Box<Walk>>,
    /// Kept for its capacity.
    pub(super) spare_trial: Option<Box<Trial>>,
    /// The last step of expiry ran out of budget.
    behind_on_expiry: bool,
    /// See [`Basis::decides_expiry`].
    expiry: Expiry,
}

impl Shard {
    pub fn new(id: ShardId, seed: u64) -> Self {
        Self {
            id,
            basis_version: 0,
            rng: Rng::with_seed(seed),
            observers: Observers::default(),
            unwritten: Unwritten::default(),
            key_tally: KeyTally::default(),
            command_tally: CommandTally::default(),
            growth: 0,
            has_memory_limit: false,
            listings: Listings::default(),
            databases: Databases::default(),
            garbage: Garbage::default(),
            candidates: Candidates::default(),
            unannounced: Victims::default(),
            compaction: Compaction::default(),
            walk: None,
            spare_trial: None,
            behind_on_expiry: false,
            expiry: Expiry::OfAllKeys,
        }
    }

    /// Each with its number, in rising order. Some may be empty.
    pub fn databases_in_use(&self) -> impl Iterator<Item = (usize, &Database)> {
        self.databases.iter_from(0)
    }

    /// In all databases.
    pub fn key_count(&self) -> usize {
        self.databases.key_count()
    }

    #[inline]
    pub fn database(&mut self, db: usize) -> &mut Database {
        self.databases.open(db)
    }

    /// Its keys in a database, if that is in use.
    #[inline]
    pub fn table(&self, db: usize) -> Option<&KeyTable> {
        self.databases.get(db).map(|database| &*database.keys)
    }

    pub fn swap_databases(&mut self, first: usize, second: usize) {
        if first != second {
            self.announce_replacement(first, Some(second));
            self.announce_replacement(second, Some(first));
            let moved = self.databases.take(first);
            let other = std::mem::replace(self.database(second), moved);
            *self.database(first) = other;
            self.listings.on_swapped(first, second);
        }
    }

    /// Empties a database at once, and frees its keys in later steps. Says how many there were.
    pub fn flush(&mut self, db: usize) -> usize {
        self.announce_replacement(db, None);
        if self.databases.get(db).is_none() {
            return 0;
        }
        let database = self.databases.take(db);
        let count = database.keys.len();
        let unneeded = match &mut self.walk {
            Some(walk) => walk.adopt(database),
            None => Some(database),
        };
        unneeded.into_iter().for_each(|database| self.discard_database(database));
        count
    }

    /// As [`Self::flush`], for every database.
    pub fn flush_all(&mut self) -> usize {
        self.databases.numbers().into_iter().map(|db| self.flush(db)).sum()
    }

    /// Puts databases that have been loaded in the place of all that it has.
    pub fn take_over(&mut self, mut databases: Databases) {
        self.flush_all();
        databases.is_by_slot = self.databases.is_by_slot;
        self.databases = databases;
        self.databases.numbers().into_iter().for_each(|db| self.announce_replacement(db, Some(db)));
    }

    pub(super) fn discard_database(&mut self, database: Database) {
        if database.keys.is_listed() {
            return self.listings.orphans.push(database);
        }
        for index in [database.timed_hashes.0, database.own_deadlines] {
            // So it can be freed in slices, as a large value is.
            self.garbage.discard(Entry::object(b"", Kind::Hash, Box::new(index)));
        }
        self.garbage.discard_table(database.keys.into_table());
    }

    /// `db` is about to lose its keys, and to get those of `source`.
    fn announce_replacement(&mut self, db: usize, source: Option<usize>) {
        let is_in = |db: Option<usize>| {
            let database = db.and_then(|db| self.databases.get(db));
            move |key: &[u8]| database.is_some_and(|it| it.keys.find(hash::of(key), key).is_some())
        };
        self.observers.watches.on_replacing(db, is_in(Some(db)), is_in(source));
        self.observers.waiters.on_replaced(db);
    }

    /// From now on, rounds that were planned with an older version are skipped.
    pub fn adopt(&mut self, basis: &Basis) {
        self.basis_version = basis.version;
        self.databases.is_by_slot = basis.config.cluster_enabled;
        self.expiry = if basis.decides_expiry() { Expiry::OfAllKeys } else { Expiry::OfOwnKeys };
        self.has_memory_limit = basis.memory_limit().is_some();
        self.observers.configure(&basis.config);
        self.candidates.adopt(basis.config.maxmemory_policy);
    }

    /// Frees an entry, in later steps if that would take long.
    #[inline]
    pub fn discard(&mut self, entry: Entry) {
        self.garbage.discard(entry);
    }

    /// Frees `remains` in later steps, where it counts as `count` values.
    pub fn discard_remains(&mut self, count: usize, remains: super::Remains) {
        self.garbage.remains.push((count, remains));
    }

    /// All that follows when a key that has expired or is evicted has left its table.
    #[inline(never)]
    pub(super) fn retire(
        &mut self,
        db: usize,
        entry: Entry,
        (why, access): (Event, Access),
        effects: &mut Effects,
    ) {
        self.announce_removal(db, entry.key(), why, effects);
        self.write_off(db, entry, (why, access));
    }

    pub(super) fn announce_removal(
        &mut self,
        db: usize,
        key: &[u8],
        why: Event,
        effects: &mut Effects,
    ) {
        effects.expired(db, key);
        if let (Event::Evicted, Some(place)) = (why, effects.file_place) {
            self.unwritten.add(hash::of(key), place);
        }
        self.observers.on_changed(db, key, why, effects);
    }

    /// The part of [`Self::retire`] that no client can see.
    pub(super) fn write_off(
        &mut self,
        db: usize,
        mut entry: Entry,
        (why, access): (Event, Access),
    ) {
        if let Some(walk) = &mut self.walk {
            walk.inherit(self.databases[db].cut, &mut entry, access);
        }
        match why {
            Event::Evicted => self.key_tally.evicted += 1,
            _ => self.key_tally.expired += 1,
        }
        self.databases[db].timed_hashes.forget(&entry);
        self.discard(entry);
    }

    #[inline]
    pub fn is_in_snapshot(&self) -> bool {
        self.walk.is_some()
    }

    #[inline]
    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty() || !self.listings.orphans.is_empty()
    }

    /// Whether keys that were flushed wait to be freed.
    #[inline]
    pub fn is_flushing(&self) -> bool {
        self.garbage.has_tables() || !self.listings.orphans.is_empty()
    }

    /// One bounded step of freeing.
    pub fn free_garbage(&mut self) {
        if self.garbage.is_empty() {
            self.list_orphan();
        }
        self.key_tally.freed_lazily += self.garbage.free_some(FREEING_BUDGET) as u64;
    }

    /// How many values wait to be freed.
    pub fn garbage_len(&self) -> usize {
        self.garbage.len() + self.listings.orphans.iter().map(|it| it.keys.len()).sum::<usize>()
    }

    /// Whether expiry, freeing or compaction has work that should not wait for the next tick.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.behind_on_expiry
            || !self.garbage.is_empty()
            || self.has_unannounced_victims()
            || self.compaction.is_unfinished
    }

    /// [`Self::expire`] has no key or field to remove before this.
    #[inline]
    pub fn earliest_deadline(&self) -> UnixMillis {
        self.databases.earliest_deadline(self.expiry)
    }

    /// One bounded step of expiry.
    pub fn expire(&mut self, now: UnixMillis, basis: &Basis, effects: &mut Effects) {
        self.behind_on_expiry = false;
        if basis.config.skips_active_expiry || basis.mode.is_loading {
            return;
        }
        let mut budget = EXPIRY_BUDGET * basis.config.active_expire_effort as usize;
        let (mut field_budget, access) = (budget, Access::new(now, &basis.config));
        let (mut numbers, mut due) = (self.databases.due(now, self.expiry), Vec::new());
        // So that one busy database cannot starve the others.
        self.rng.shuffle(&mut numbers);
        for db in numbers {
            self.behind_on_expiry |= self.expire_own_in(db, (now, access), &mut budget, effects);
            if self.expiry == Expiry::OfOwnKeys {
                continue;
            }
            self.behind_on_expiry |=
                self.expire_fields_in(db, (now, access), &mut field_budget, effects);
            let keys = &mut self.databases[db].keys;
            self.behind_on_expiry |= keys.remove_expired(now, &mut budget, &mut due);
            self.key_tally.expired_actively += due.len() as u64;
            due.drain(..)
                .for_each(|entry| self.retire(db, entry, (Event::Expired, access), effects));
        }
        self.key_tally.capped_expiry_steps += u64::from(self.behind_on_expiry);
        self.databases.review_deadlines(now);
    }
}
