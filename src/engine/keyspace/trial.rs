//! Taking back what a script has done to the keys.
//!
//! On trial, each key is checkpointed before its first change, and observers hear nothing. If the
//! trial is kept they then hear it all, each thing at its place among the effects.

use std::ops::Range;

use super::{Database, Effects, Event, KeyTally, Shard};
use crate::base::fault::{Fault, injected};
use crate::base::hash::Map;
use crate::storage::table::Entry;
use crate::storage::types::Checkpoint;

/// A trial that looks at more keys gives way to a run on every shard, which needs no checkpoints.
const KEY_LIMIT: usize = 100_000;
/// Room for more checkpoints than this is given back after each trial.
const KEPT_CHECKPOINTS: usize = 256;

/// What observers are to be told if a trial is kept.
#[derive(Debug)]
pub enum Observation {
    Change { db: usize, event: Event },
    Read { client: u64, limit: usize },
}

#[derive(Debug)]
pub struct Withheld {
    /// How many effects there were before it.
    pub place: usize,
    pub key: Box<[u8]>,
    pub observation: Observation,
}

/// A key of one of the shards that are held.
#[derive(Clone, Copy)]
pub(super) struct Address<'k> {
    /// Among those that are held.
    pub shard: usize,
    pub db: usize,
    pub hash: u64,
    pub key: &'k [u8],
}

/// What a key was before the trial came to it.
struct Visit {
    shard: usize,
    db: usize,
    hash: u64,
    /// In [`Trial::keys`].
    key: Range<usize>,
    before: Before,
}

enum Before {
    /// `None` if there was no such key.
    Change(Option<Checkpoint>),
    /// It is only being read, which changes nothing but this.
    Access(u32),
}

#[derive(Default)]
pub struct Trial {
    /// Oldest first. A key may have several reads, and then one change.
    visits: Vec<Visit>,
    keys: Vec<u8>,
    /// By a key's hash and database, or the next free number: the visit that has its checkpoint.
    covered: Map<u64, usize>,
    /// Some value takes notes of its changes.
    has_notes: bool,
    tallies: Vec<KeyTally>,
    /// How many effects, and bytes of records, there were at its start.
    effects: (usize, usize),
}

impl Trial {
    pub(super) fn begin(&mut self, shards: &[&mut Shard], effects: &mut Effects) {
        self.tallies.extend(shards.iter().map(|shard| shard.key_tally));
        self.effects = (effects.list.len(), effects.journal.position());
        effects.withheld = Some(Vec::new());
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.visits.len() > KEY_LIMIT
    }

    /// Must come before any change to the key, which has `entry` now.
    pub(super) fn before_change(&mut self, address: Address, entry: Option<&mut Entry>) {
        let Some(free) = self.free_place_for(address) else {
            return entry.into_iter().for_each(Checkpoint::bound_notes);
        };
        self.covered.insert(free, self.visits.len());
        let checkpoint = entry.map(Checkpoint::take);
        self.has_notes |= checkpoint.as_ref().is_some_and(Checkpoint::has_notes);
        self.add(address, Before::Change(checkpoint));
    }

    /// Must come before a read counts as a use of the key.
    pub(super) fn before_touch(&mut self, address: Address, entry: &Entry) {
        if self.free_place_for(address).is_some() {
            self.add(address, Before::Access(entry.access()));
        }
    }

    /// Where the key would go in `covered`, unless it is there.
    fn free_place_for(&self, Address { db, hash, key, .. }: Address) -> Option<u64> {
        let mut place = hash.wrapping_add(db as u64);
        while let Some(visit) = self.covered.get(&place).map(|at| &self.visits[*at]) {
            if visit.db == db && self.keys[visit.key.clone()] == *key {
                return None;
            }
            place = place.wrapping_add(1);
        }
        Some(place)
    }

    fn add(&mut self, Address { shard, db, hash, key }: Address, before: Before) {
        let range = self.keys.len()..self.keys.len() + key.len();
        self.keys.extend_from_slice(key);
        self.visits.push(Visit { shard, db, hash, key: range, before });
    }

    /// Lets the changes stand.
    pub(super) fn keep(&mut self, shards: &mut [&mut Shard]) {
        for Visit { shard, db, hash, key, before } in self.visits.drain(..) {
            let Before::Change(checkpoint) = before else { continue };
            let shard = &mut *shards[shard];
            // A value that takes notes may have moved to any key that was changed.
            if self.has_notes {
                let keys = &mut shard.database(db).keys;
                let position = keys.find(hash, &self.keys[key]);
                position.into_iter().for_each(|at| Checkpoint::keep_changes(keys.at_mut(at)));
            }
            checkpoint.into_iter().for_each(|checkpoint| shard.discard(checkpoint.release()));
        }
        self.clear();
    }

    /// Leaves the keys, their statistics and the effects as they were at the start.
    pub(super) fn undo(&mut self, shards: &mut [&mut Shard], effects: &mut Effects) {
        if injected(Fault::TrialKeepsWrites) {
            self.visits.clear();
        }
        // All go before any is put back, since a checkpoint needs its value from whichever has it.
        for Visit { shard, db, hash, key, before } in &self.visits {
            if let Before::Change(_) = before {
                shards[*shard].remove_changed(*db, *hash, &self.keys[key.clone()]);
            }
        }
        while let Some(Visit { shard, db, hash, key, before }) = self.visits.pop() {
            shards[shard].put_back(Address { shard, db, hash, key: &self.keys[key] }, before);
        }
        shards.iter_mut().zip(&self.tallies).for_each(|(shard, tally)| shard.key_tally = *tally);
        effects.withheld = None;
        if !injected(Fault::TrialKeepsEffects) {
            effects.list.truncate(self.effects.0);
            effects.journal.truncate(self.effects.1);
        }
        self.clear();
    }

    fn clear(&mut self) {
        if self.visits.capacity().max(self.keys.capacity() / 64) > KEPT_CHECKPOINTS {
            *self = Self::default();
        }
        self.keys.clear();
        self.covered.clear();
        self.has_notes = false;
        self.tallies.clear();
    }
}

impl Shard {
    fn remove_changed(&mut self, db: usize, hash: u64, key: &[u8]) {
        let database = self.database(db);
        if let Some(position) = database.keys.find(hash, key) {
            let changed = database.keys.remove(position);
            database.timed_hashes.forget(&changed);
            self.discard(changed);
        }
    }

    fn put_back(&mut self, Address { db, hash, key, .. }: Address, before: Before) {
        let Database { keys, timed_hashes, .. } = self.database(db);
        match before {
            Before::Access(bits) => {
                keys.find(hash, key).into_iter().for_each(|at| keys.at_mut(at).set_access(bits));
            }
            Before::Change(None) => {}
            Before::Change(Some(checkpoint)) => {
                let entry = checkpoint.restore();
                timed_hashes.track(&entry);
                keys.insert(hash, entry);
            }
        }
    }
}
