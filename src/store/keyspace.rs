//! The keys that a command can reach: those of the shards it holds, in its database, at its time.

use fastrand::Rng;

use super::place::view;
use super::{Access, Effects, Event, Place, Record, Shard};
use crate::base::{ShardId, ShardMap, UnixMillis, hash};
use crate::control::Config;
use crate::table::{Entry, KeyTable};
use crate::types::Value;

/// How many keys [`Keyspace::prefetch`] asks memory for at once.
const PREFETCH_WIDTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyError {
    WrongType,
    /// The planner did not take the key's shard.
    NotHeld,
}

/// Why a key is looked up, which decides what the look-up counts as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// A hit or a miss, and a use of the key.
    Read,
    /// A hit or a miss, but no use: `TYPE`, `TTL`, `EXISTS`, `OBJECT`.
    Inspect,
    /// A use of the key.
    Write,
    /// Nothing.
    Internal,
}

/// What the planner worked out about a command's first key, so that it is not worked out again.
#[derive(Debug, Clone, Copy, Default)]
pub struct PlannedKey<'a> {
    pub key: &'a [u8],
    pub hash: u64,
    pub shard: ShardId,
}

pub struct Keyspace<'a> {
    /// In the order of their numbers.
    shards: &'a mut [&'a mut Shard],
    map: ShardMap,
    now: UnixMillis,
    access: Access,
    pub effects: &'a mut Effects,
    db: usize,
    touches: bool,
    planned: Option<PlannedKey<'a>>,
    /// The running command has changed something.
    wrote: bool,
    /// The running command has journalled itself in a form of its own.
    recorded: bool,
}

impl<'a> Keyspace<'a> {
    #[inline]
    pub fn new(
        shards: &'a mut [&'a mut Shard],
        map: ShardMap,
        now: UnixMillis,
        config: &Config,
        effects: &'a mut Effects,
    ) -> Self {
        Self {
            shards,
            map,
            now,
            access: Access::new(now, config),
            effects,
            db: 0,
            touches: true,
            planned: None,
            wrote: false,
            recorded: false,
        }
    }

    /// Makes ready for the next command.
    #[inline]
    pub fn begin(&mut self, db: usize, touches: bool, planned: Option<PlannedKey<'a>>) {
        (self.db, self.touches, self.planned) = (db, touches, planned);
        (self.wrote, self.recorded) = (false, false);
    }

    /// Whether the command that just ran belongs in the journal as it was sent.
    #[inline]
    pub fn needs_plain_record(&self) -> bool {
        self.effects.journal_on && self.wrote && !self.recorded
    }

    /// The time of the whole round.
    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// The number of the database in use.
    pub fn number(&self) -> usize {
        self.db
    }

    /// Uses another database, for the rest of this command only.
    pub fn select(&mut self, db: usize) {
        self.db = db;
    }

    #[inline]
    pub fn read<T: Value>(&mut self, key: &[u8]) -> Result<Option<&T>, KeyError> {
        Ok(self.locate(key, Intent::Read)?.into_value()?.map(|value| &*value))
    }

    #[inline]
    pub fn write<T: Value>(&mut self, key: &[u8]) -> Result<Option<&mut T>, KeyError> {
        self.locate(key, Intent::Write)?.into_value()
    }

    /// The caller must leave a new collection with something in it.
    #[inline]
    pub fn write_or_create<T: Value>(&mut self, key: &[u8]) -> Result<&mut T, KeyError> {
        let mut place = self.locate(key, Intent::Write)?;
        if !place.exists() {
            place.put(T::empty(key));
        }
        Ok(place.into_value()?.expect("the key exists or has just been put"))
    }

    /// A key of any type.
    #[inline]
    pub fn entry(&mut self, key: &[u8], intent: Intent) -> Result<Option<&Entry>, KeyError> {
        Ok(self.locate(key, intent)?.into_entry().map(|entry| &*entry))
    }

    /// Looks without counting, touching or expiring, so that several keys can be borrowed at once.
    /// Call [`Self::read`] or the like on each of them first.
    pub fn peek_entry(&self, key: &[u8]) -> Result<Option<&Entry>, KeyError> {
        Ok(self.stored_entry(key)?.filter(|entry| !self.has_expired(entry)))
    }

    /// What the table has, even if it has expired.
    pub fn stored_entry(&self, key: &[u8]) -> Result<Option<&Entry>, KeyError> {
        let (shard, hash) = self.address(key)?;
        Ok(self.table_of(shard).and_then(|keys| Some(keys.at(keys.find(hash, key)?))))
    }

    /// See [`Self::peek_entry`].
    pub fn peek<T: Value>(&self, key: &[u8]) -> Result<Option<&T>, KeyError> {
        self.peek_entry(key)?.map(view).transpose()
    }

    /// Whether there was a key to delete.
    #[inline]
    pub fn delete(&mut self, key: &[u8]) -> Result<bool, KeyError> {
        Ok(self.locate(key, Intent::Internal)?.delete())
    }

    /// Finds a key, and removes it if it has expired.
    #[inline(always)]
    pub fn locate(&mut self, key: &[u8], intent: Intent) -> Result<Place<'_>, KeyError> {
        let (shard, hash) = self.address(key)?;
        let shard = &mut *self.shards[shard];
        shard.database(self.db);
        let keys = &mut shard.databases[self.db].keys;
        let mut position = keys.find(hash, key);
        if let Some(found) = position {
            let entry = keys.at_mut(found);
            if entry.deadline().is_some_and(|deadline| deadline < self.now) {
                position = None;
                let entry = keys.remove(found);
                expire(shard, self.db, entry, self.effects);
            } else if self.touches && matches!(intent, Intent::Read | Intent::Write) {
                // Storing the same bits again would still make the cache line dirty.
                let bits = self.access.touched(entry.access(), &mut shard.rng);
                if bits != entry.access() {
                    entry.set_access(bits);
                }
            }
        }
        if matches!(intent, Intent::Read | Intent::Inspect) {
            shard.key_tally.hits += u64::from(position.is_some());
            shard.key_tally.misses += u64::from(position.is_none());
        }
        Ok(Place { shard, db: self.db, hash, position, access: self.access })
    }

    #[inline]
    pub fn has_expired(&self, entry: &Entry) -> bool {
        entry.deadline().is_some_and(|deadline| deadline < self.now)
    }

    /// Starts loading the first few of `keys` into the cache, and says how many.
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> usize {
        let mut targets = [None; PREFETCH_WIDTH];
        let mut count = 0;
        for (target, key) in targets.iter_mut().zip(keys) {
            *target =
                self.address(key).ok().and_then(|(at, hash)| Some((self.table_of(at)?, hash)));
            target.inspect(|(table, hash)| table.prefetch_bucket(*hash));
            count += 1;
        }
        targets.iter().flatten().for_each(|(table, hash)| table.prefetch_entry(*hash));
        count
    }

    /// Stands for everything that follows a write to `key`. Call it once for each key written.
    #[inline]
    pub fn changed(&mut self, _key: &[u8], _event: Event) {
        self.changed_many(1);
    }

    /// For a write to no key in particular, such as a flush.
    #[inline]
    pub fn changed_many(&mut self, changes: usize) {
        self.wrote = true;
        if let Some(shard) = self.shards.first_mut() {
            shard.key_tally.changes += changes as u64;
        }
    }

    /// Deletes a collection that has lost its last element.
    pub fn remove_emptied(&mut self, key: &[u8]) -> Result<(), KeyError> {
        self.delete(key)?;
        self.changed(key, Event::Generic("del"));
        Ok(())
    }

    /// Journals a deterministic form of the running command instead of the command itself. Each
    /// call adds one. `write` is not called if the journal is off.
    #[inline]
    pub fn journal_as(
        &mut self,
        write: impl for<'r, 'e> FnOnce(&'r mut Record<'e>) -> &'r mut Record<'e>,
    ) {
        self.recorded = true;
        self.effects.record(self.db, |record| _ = write(record));
    }

    /// A generator of its own, so that it can be used while a value is borrowed.
    pub fn rng(&mut self) -> Rng {
        self.shards.first_mut().map_or(Rng::with_seed(0), |shard| shard.rng.fork())
    }

    pub fn shard_map(&self) -> ShardMap {
        self.map
    }

    /// The shards that this command holds, for commands on the whole keyspace.
    #[inline]
    pub fn shards(&mut self) -> &mut [&'a mut Shard] {
        self.shards
    }

    /// One shard's keys in this database, if the shard is held.
    pub fn table(&mut self, shard: ShardId) -> Option<&mut KeyTable> {
        let index = self.index_of(shard)?;
        Some(&mut self.shards[index].database(self.db).keys)
    }

    /// The keys in this database, of each shard that is held. Some may have expired.
    pub fn tables(&self) -> impl Iterator<Item = &KeyTable> {
        (0..self.shards.len()).filter_map(|index| self.table_of(index))
    }

    #[inline]
    fn table_of(&self, index: usize) -> Option<&KeyTable> {
        self.shards[index].databases.get(self.db).map(|database| &database.keys)
    }

    /// The index of a key's shard among those held, and its hash.
    #[inline(always)]
    fn address(&self, key: &[u8]) -> Result<(usize, u64), KeyError> {
        let (shard, hash) = match self.planned {
            Some(planned) if std::ptr::eq(planned.key, key) => (planned.shard, planned.hash),
            _ => self.work_out_address(key),
        };
        Ok((self.index_of(shard).ok_or(KeyError::NotHeld)?, hash))
    }

    #[inline(never)]
    fn work_out_address(&self, key: &[u8]) -> (ShardId, u64) {
        (self.map.shard_of(key), hash::of(key))
    }

    #[inline]
    fn index_of(&self, shard: ShardId) -> Option<usize> {
        match &*self.shards {
            [only] => (only.id == shard).then_some(0),
            held => held.binary_search_by_key(&shard, |held| held.id).ok(),
        }
    }
}

#[cold]
fn expire(shard: &mut Shard, db: usize, entry: Entry, effects: &mut Effects) {
    shard.key_tally.expired += 1;
    effects.expired(db, entry.key());
    shard.discard(entry);
}
