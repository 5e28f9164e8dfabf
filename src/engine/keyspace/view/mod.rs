//! The keys that a command can reach: those of the shards it holds, in its database, at its time.

mod changes;
mod trials;

use std::sync::Arc;

use fastrand::Rng;

use super::keys::Keys;
use super::place::view;
use super::trial::Trial;
use super::{Access, Caller, Database, Effects, Event, Place, Shard};
use crate::base::{ShardId, ShardMap, ShardSet, UnixMillis, hash};
use crate::control::Config;
use crate::protocol::resp::Args;
use crate::storage::heap;
use crate::storage::table::{Entry, KeyTable, Kind, Position};
use crate::storage::types::Value;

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
    /// The same, even under `CLIENT NO-TOUCH`.
    Touch,
    /// A hit or a miss, but no use: `TYPE`, `TTL`, `EXISTS`, `OBJECT`.
    Inspect,
    /// A use of the key.
    Write,
    /// Nothing.
    Internal,
}

impl Intent {
    #[inline(always)]
    fn is_counted(self) -> bool {
        matches!(self, Self::Read | Self::Touch | Self::Inspect)
    }
}

/// What the planner worked out about a command's first key, so that it is not worked out again.
#[derive(Debug, Clone, Copy)]
pub struct PlannedKey {
    /// Only ever compared by address.
    pub key: *const [u8],
    pub hash: u64,
    pub shard: ShardId,
    /// Where prefetching found it, if it did.
    pub guess: Position,
}

pub struct Keyspace<'a> {
    /// In the order of their numbers.
    shards: &'a mut [&'a mut Shard],
    map: ShardMap,
    now: UnixMillis,
    horizon: UnixMillis,
    access: Access,
    pub effects: &'a mut Effects,
    /// The buffer that the command came in, if a long value may keep it.
    pub request: Option<&'a Arc<Vec<u8>>>,
    db: usize,
    callers_db: usize,
    touches: bool,
    is_expiry_paused: bool,
    /// The running command is flagged as a write.
    pub is_writing: bool,
    /// Calls share a lap of the stopwatch until the replies have reached this position. It is zero
    /// once a call has met something that can make it long.
    pub(in crate::engine) lap_ends_at: usize,
    /// False only if no change to any key here matters to anyone.
    is_observed: bool,
    is_writable_replica: bool,
    planned: Option<PlannedKey>,
    /// The running command has changed something.
    wrote: bool,
    /// The running command has journalled itself in a form of its own.
    recorded: bool,
    trial: Option<Box<Trial>>,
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
        let is_writable_replica = !config.replica_read_only && config.replicaof.is_some();
        Self {
            is_writable_replica,
            is_observed: is_writable_replica
                || config.maxmemory_policy.is_lrm()
                || shards.iter().any(|shard| !shard.observers.is_empty()),
            shards,
            map,
            now,
            horizon: now,
            access: Access::new(now, config),
            effects,
            request: None,
            db: 0,
            callers_db: 0,
            touches: true,
            is_expiry_paused: false,
            is_writing: false,
            lap_ends_at: 0,
            planned: None,
            wrote: false,
            recorded: false,
            trial: None,
        }
    }

    #[inline]
    pub fn act_for(&mut self, caller: &Caller) {
        (self.db, self.callers_db) = (caller.db as usize, caller.db as usize);
        self.touches = !caller.no_touch;
        self.horizon = if caller.is_trusted { UnixMillis(i64::MIN) } else { self.now };
        self.effects.client = Some(caller.recipient.id);
    }

    /// Makes ready for the next command.
    #[inline]
    pub fn begin(&mut self, planned: Option<PlannedKey>) {
        (self.db, self.planned) = (self.callers_db, planned);
        (self.wrote, self.recorded) = (false, false);
    }

    /// This must be done before its bytes are freed.
    #[inline]
    pub fn forget_planned_key(&mut self) {
        self.planned = None;
    }

    /// The time of the whole round.
    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    /// Whether the caller is the primary or a file.
    #[inline]
    pub fn is_replaying(&self) -> bool {
        self.horizon < self.now
    }

    /// What deadlines are compared with. For a primary or a file nothing has expired, since they
    /// say themselves when something does.
    #[inline]
    pub fn horizon(&self) -> UnixMillis {
        self.horizon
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

    #[inline(always)]
    pub fn read<T: Value>(&mut self, key: &[u8]) -> Result<Option<&T>, KeyError> {
        self.entry(key, Intent::Read)?.map(view).transpose()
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
    #[inline(always)]
    pub fn entry(&mut self, key: &[u8], intent: Intent) -> Result<Option<&Entry>, KeyError> {
        // Nearly every read finds its key where prefetching left it.
        if let (Some(planned), [shard]) = (&self.planned, &*self.shards)
            && std::ptr::eq(planned.key, key)
            && let Some(database) = shard.databases.get_if_current(self.db)
            && database.keys.is_at(planned.guess, key)
            && !self.has_expired(database.keys.at(planned.guess))
        {
            let (touches, shard) = (self.touches(intent), &mut *self.shards[0]);
            let entry = shard.databases[self.db].keys.at_mut(planned.guess);
            if touches {
                touch(entry, &self.access, &mut shard.rng);
            }
            shard.key_tally.hits += u64::from(intent.is_counted());
            return Ok(Some(entry));
        }
        self.entry_by_search(key, intent)
    }

    #[inline(never)]
    fn entry_by_search(&mut self, key: &[u8], intent: Intent) -> Result<Option<&Entry>, KeyError> {
        Ok(self.search_for::<false>(key, intent)?.into_entry())
    }

    #[inline(always)]
    fn touches(&self, intent: Intent) -> bool {
        intent == Intent::Touch || self.touches && matches!(intent, Intent::Read | Intent::Write)
    }

    /// Looks without counting, touching or expiring, so that several keys can be borrowed at once.
    /// Call [`Self::read`] or the like on each of them first.
    pub fn peek_entry(&self, key: &[u8]) -> Result<Option<&Entry>, KeyError> {
        Ok(self.stored_entry(key)?.filter(|entry| !self.has_expired(entry)))
    }

    /// As [`Self::peek_entry`], for a key whose shard and hash are known.
    pub fn peek_at(&self, key: &[u8], (shard, hash): (ShardId, u64)) -> Option<&Entry> {
        self.stored_at(key, (self.index_of(shard)?, hash)).filter(|entry| !self.has_expired(entry))
    }

    /// What the table has, even if it has expired.
    pub fn stored_entry(&self, key: &[u8]) -> Result<Option<&Entry>, KeyError> {
        Ok(self.stored_at(key, self.address(key)?))
    }

    #[inline]
    fn stored_at(&self, key: &[u8], (index, hash): (usize, u64)) -> Option<&Entry> {
        let keys = self.table_of(index)?;
        Some(keys.at(keys.find(hash, key)?))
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

    /// Finds a key. One that has expired is removed, unless [`Self::pause_expiry`] keeps it.
    #[inline(always)]
    pub fn locate(&mut self, key: &[u8], intent: Intent) -> Result<Place<'_>, KeyError> {
        self.search_for::<true>(key, intent)
    }

    #[inline(always)]
    fn search_for<const MAY_CHANGE: bool>(
        &mut self,
        key: &[u8],
        intent: Intent,
    ) -> Result<Place<'_>, KeyError> {
        let PlannedKey { shard, hash, mut guess, .. } = self.plan_for(key);
        if self.shards.len() > 1 {
            heap::prefer(shard);
        }
        if self.trial.is_some() {
            guess = self.checkpoint(key, (shard, hash), MAY_CHANGE).unwrap_or(guess);
        }
        let shard = self.index_of(shard).ok_or(KeyError::NotHeld)?;
        let (touches, shard) = (self.touches(intent), &mut *self.shards[shard]);
        let Database { keys, cut, .. } = &mut shard.databases[self.db];
        let mut position = if keys.is_at(guess, key) { Some(guess) } else { find(keys, hash, key) };
        if let Some(found) = position {
            let entry = keys.at_mut(found);
            if MAY_CHANGE && let Some(walk) = &mut shard.walk {
                walk.preserve(*cut, entry, self.access);
            }
            if MAY_CHANGE && !entry.is_inline() && entry.is(Kind::String) {
                // The call may read, copy or free all of a long string.
                self.lap_ends_at = 0;
            }
            if entry.deadline().is_some_and(|deadline| deadline < self.horizon) {
                (position, self.lap_ends_at) = (None, 0);
                if !self.is_expiry_paused || self.is_writing {
                    let entry = keys.remove(found);
                    shard.retire(self.db, entry, (Event::Expired, self.access), self.effects);
                }
            } else if touches {
                touch(entry, &self.access, &mut shard.rng);
            }
        }
        if intent.is_counted() {
            shard.key_tally.hits += u64::from(position.is_some());
            if position.is_none() {
                shard.key_tally.misses += 1;
                shard.observers.announce(self.db, key, Event::Miss, self.effects);
            }
        }
        Ok(Place { shard, db: self.db, hash, position, access: self.access })
    }

    #[inline]
    pub fn has_expired(&self, entry: &Entry) -> bool {
        entry.deadline().is_some_and(|deadline| deadline < self.horizon)
    }

    /// For a command whose keys are every `step`th of `words`, before it uses the one with this
    /// index. The first is loaded before the command runs.
    #[inline]
    pub fn look_ahead(&self, words: Args, step: usize, index: usize) {
        if index % PREFETCH_WIDTH == 1 {
            self.prefetch(words.slice(index * step..).step_by(step));
        }
    }

    /// Starts loading the first few of `keys` into the cache.
    fn prefetch<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let mut targets = [None; PREFETCH_WIDTH];
        let mut count = 0;
        for (target, key) in targets.iter_mut().zip(keys) {
            *target =
                self.address(key).ok().and_then(|(at, hash)| Some((self.table_of(at)?, hash, key)));
            target.inspect(|(table, hash, key)| table.prefetch_bucket(*hash, key));
            count += 1;
        }
        for (table, hash, key) in targets[..count].iter().flatten() {
            table.prefetch_entry(*hash, key);
        }
    }

    pub fn removes_expired(&self) -> bool {
        !self.is_expiry_paused || self.is_writing
    }

    /// While writes are paused, and on a replica, an expired key is hidden but stays. A write that
    /// runs nonetheless removes it, since it may put a new key in its place.
    pub fn pause_expiry(&mut self) {
        self.is_expiry_paused = true;
    }

    pub fn holds_all(&self, shards: ShardSet) -> bool {
        shards.iter().all(|shard| self.index_of(shard).is_some())
    }

    /// A generator of its own, so that it can be used while a value is borrowed.
    pub fn rng(&mut self) -> Rng {
        self.shards.first_mut().map_or(Rng::with_seed(0), |shard| shard.rng.fork())
    }

    pub(super) fn shard_and_effects(
        &mut self,
        key: &[u8],
    ) -> Result<(&mut Shard, &mut Effects), KeyError> {
        let index = self.index_of(self.plan_for(key).shard).ok_or(KeyError::NotHeld)?;
        Ok((self.shards[index], self.effects))
    }

    #[inline]
    pub fn shards_and_effects(&mut self) -> (&mut [&'a mut Shard], &mut Effects) {
        (self.shards, self.effects)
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
    pub fn table(&mut self, shard: ShardId) -> Option<&mut Keys> {
        let index = self.index_of(shard)?;
        Some(&mut self.shards[index].database(self.db).keys)
    }

    /// One shard's keys in any database, if the shard is held and the database has been used.
    #[inline(always)]
    pub fn table_in(&self, shard: ShardId, db: usize) -> Option<&KeyTable> {
        self.shards[self.index_of(shard)?].table(db)
    }

    /// The keys in this database, of each shard that is held. Some may have expired.
    pub fn tables(&self) -> impl Iterator<Item = &KeyTable> {
        (0..self.shards.len()).filter_map(|index| self.table_of(index))
    }

    #[inline]
    fn table_of(&self, index: usize) -> Option<&KeyTable> {
        self.shards[index].table(self.db)
    }

    /// The index of a key's shard among those held, and its hash.
    #[inline(always)]
    fn address(&self, key: &[u8]) -> Result<(usize, u64), KeyError> {
        let PlannedKey { shard, hash, .. } = self.plan_for(key);
        Ok((self.index_of(shard).ok_or(KeyError::NotHeld)?, hash))
    }

    #[inline(always)]
    pub(super) fn plan_for(&self, key: &[u8]) -> PlannedKey {
        match self.planned {
            Some(planned) if std::ptr::eq(planned.key, key) => planned,
            _ => {
                let (shard, hash) = work_out_address(self.map, key);
                PlannedKey { key, hash, shard, guess: Position::default() }
            }
        }
    }

    #[inline(always)]
    fn index_of(&self, shard: ShardId) -> Option<usize> {
        match &*self.shards {
            [only] => (only.id == shard).then_some(0),
            held => search(held, shard),
        }
    }
}

#[inline(always)]
fn touch(entry: &mut Entry, access: &Access, rng: &mut Rng) {
    // Storing the same bits again would still make the cache line dirty.
    let bits = access.touched(entry.access(), rng);
    if bits != entry.access() {
        entry.set_access(bits);
    }
}

#[inline(never)]
fn search(held: &[&mut Shard], shard: ShardId) -> Option<usize> {
    match held.len() {
        ..=4 => held.iter().position(|held| held.id == shard),
        _ => held.binary_search_by_key(&shard, |held| held.id).ok(),
    }
}

#[inline(never)]
fn work_out_address(map: ShardMap, key: &[u8]) -> (ShardId, u64) {
    (map.shard_of(key), hash::of(key))
}

#[inline(never)]
fn find(keys: &KeyTable, hash: u64, key: &[u8]) -> Option<Position> {
    keys.find(hash, key)
}
