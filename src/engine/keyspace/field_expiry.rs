//! Expiry of hash fields: when a command names them, and in the background.

use super::{Access, Effects, Event, Intent, KeyError, Keyspace, PlannedKey, Shard};
use crate::base::{UnixMillis, hash};
use crate::storage::table::{Entry, Item, KeyTable, Kind, Object};
use crate::storage::types::{Dictionary, Hash, Value};

/// What one step may spend on finding hashes that are due.
const SEARCH_BUDGET: usize = 256;

/// The keys of exactly those hashes in a database that have a field with a deadline, each with a
/// time that no such deadline is before.
#[derive(Default)]
pub struct TimedHashes(pub(super) Dictionary);

impl TimedHashes {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn earliest_deadline(&self) -> Option<UnixMillis> {
        self.0.earliest_deadline()
    }

    /// For an entry that has entered the database, or whose fields have changed.
    #[inline]
    pub(super) fn track(&mut self, entry: &Entry) {
        if entry.is(Kind::Hash) {
            match Hash::view(entry).earliest_deadline() {
                None => self.forget(entry),
                earliest => _ = self.0.insert_until(entry.key(), b"", earliest),
            }
        }
    }

    /// For an entry that leaves the database.
    #[inline]
    pub(super) fn forget(&mut self, entry: &Entry) {
        if entry.is(Kind::Hash) && !self.0.is_empty() {
            self.0.remove(entry.key());
        }
    }

    /// As [`Object::compact`].
    pub(super) fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        self.0.compact(cursor, budget)
    }
}

impl Shard {
    /// One bounded step. Returns true if another should follow at once.
    pub(super) fn expire_fields_in(
        &mut self,
        db: usize,
        (now, access): (UnixMillis, Access),
        budget: &mut usize,
        effects: &mut Effects,
    ) -> bool {
        if *budget == 0 {
            return false;
        }
        let mut due = Vec::new();
        let index = &mut self.databases[db].timed_hashes.0;
        let more_are_due = index.remove_expired(now, &mut { SEARCH_BUDGET }, |key| due.push(key));
        let mut removed = 0;
        for key in &due {
            removed += self.expire_fields_of(db, key.key(), (now, access), budget, effects);
        }
        removed > 0 && (more_are_due || *budget == 0)
    }

    /// Says how many fields of one hash it has removed.
    pub(super) fn expire_fields_of(
        &mut self,
        db: usize,
        key: &[u8],
        (now, access): (UnixMillis, Access),
        budget: &mut usize,
        effects: &mut Effects,
    ) -> usize {
        let removed = self.reap(db, key, access, effects, |hash, expired| {
            hash.remove_expired(now, budget, expired);
        });
        self.key_tally.expired_fields_actively += removed as u64;
        removed
    }

    /// Lets `remove` take fields out of a hash as expired, and does all that follows from that.
    fn reap(
        &mut self,
        db: usize,
        key: &[u8],
        access: Access,
        effects: &mut Effects,
        remove: impl FnOnce(&mut Hash, &mut dyn FnMut(&[u8])),
    ) -> usize {
        let database = &mut self.databases[db];
        let Some(position) = database.keys.find(hash::of(key), key) else { return 0 };
        let entry = database.keys.edit(position);
        self.walk.iter_mut().for_each(|walk| walk.preserve(database.cut, entry, access));
        let announces = self.observers.announces_fields();
        let (mut count, mut names) = (0, Vec::new());
        remove(Hash::view_mut(entry), &mut |name| {
            count += 1;
            names.extend((effects.journal_on || announces).then(|| name.to_vec()));
        });
        database.timed_hashes.track(entry);
        let is_emptied = Hash::view(entry).is_empty();
        if is_emptied {
            self.garbage.discard(database.keys.remove(position));
        }
        if count > 0 {
            self.key_tally.expired_fields += count as u64;
            effects.record(db, |record| _ = record.word("HDEL").word(key).words(&names));
            self.observers.on_changed(db, key, Event::Hash("hexpired"), effects);
            if announces {
                let names: Vec<_> = names.iter().map(Vec::as_slice).collect();
                self.observers.announce_fields(db, key, "hexpired", &names, effects);
            }
            if is_emptied {
                self.observers.on_changed(db, key, Event::Generic("del"), effects);
            }
        }
        count
    }
}

impl Keyspace<'_> {
    /// All that a key takes, with its places in tables.
    pub fn bytes_of(&mut self, key: &[u8]) -> Result<Option<usize>, KeyError> {
        let Some(own) = self.entry(key, Intent::Internal)?.map(Entry::memory_usage) else {
            return Ok(None);
        };
        let (db, (shard, _)) = (self.number(), self.shard_and_effects(key)?);
        let timed = shard.database(db).timed_hashes.0.member(key).map(Item::memory_usage);
        let places = 1 + usize::from(timed.is_some());
        Ok(Some(own + timed.unwrap_or(0) + places * KeyTable::BYTES_PER_KEY))
    }

    /// Removes those of the named fields that have expired, and the key if they were its last.
    /// This is not a write by the running command. A key of another type is left alone.
    #[inline]
    pub fn expire_fields<'n>(
        &mut self,
        key: &[u8],
        names: impl IntoIterator<Item = &'n [u8]>,
    ) -> Result<(), KeyError> {
        if !self.has_timed_hashes() || !self.removes_expired() {
            return Ok(());
        }
        let now = self.horizon();
        let Ok(Some(hash)) = self.peek::<Hash>(key) else { return Ok(()) };
        let is_due = |name: &&[u8]| hash.field(name).is_some_and(|field| field.has_expired(now));
        let due: Vec<_> = names.into_iter().filter(is_due).collect();
        if due.is_empty() {
            return Ok(());
        }
        self.reap(key, |hash, expired| {
            due.into_iter().filter(|name| hash.remove(name)).for_each(expired);
        })
    }

    /// As [`Self::expire_fields`], for every field.
    pub fn expire_all_fields(&mut self, key: &[u8]) -> Result<(), KeyError> {
        let now = self.horizon();
        let may_expire = self.has_timed_hashes() && self.removes_expired();
        if !may_expire || !matches!(self.peek::<Hash>(key), Ok(Some(_))) {
            return Ok(());
        }
        self.reap(key, |hash, expired| hash.remove_expired(now, &mut { usize::MAX }, expired))
    }

    /// Must follow a write that gave a field a deadline.
    pub fn track_field_deadlines(&mut self, key: &[u8]) -> Result<(), KeyError> {
        let place = self.locate(key, Intent::Internal)?;
        let database = &mut place.shard.databases[place.db];
        if let Some(position) = place.position {
            database.timed_hashes.track(database.keys.at(position));
        }
        Ok(())
    }

    /// Must follow a write that may have taken a field's deadline away.
    #[inline]
    pub fn review_field_deadlines(&mut self, key: &[u8]) -> Result<(), KeyError> {
        if self.has_timed_hashes() { self.track_field_deadlines(key) } else { Ok(()) }
    }

    #[inline]
    fn has_timed_hashes(&mut self) -> bool {
        let db = self.number();
        let mut databases = self.shards().iter().filter_map(|shard| shard.databases.get(db));
        databases.any(|database| database.timed_hashes.count() > 0)
    }

    /// `key` holds a hash.
    fn reap(
        &mut self,
        key: &[u8],
        remove: impl FnOnce(&mut Hash, &mut dyn FnMut(&[u8])),
    ) -> Result<(), KeyError> {
        let PlannedKey { shard, hash, .. } = self.plan_for(key);
        self.checkpoint(key, (shard, hash), true);
        let (db, access) = (self.number(), self.access());
        let (shard, effects) = self.shard_and_effects(key)?;
        shard.reap(db, key, access, effects, remove);
        Ok(())
    }
}
