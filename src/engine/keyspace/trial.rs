//! Taking back what a script has done to the keys.
//!
//! On trial, each key is checkpointed before its first change, and observers hear nothing. If the
//! trial is kept they then hear it all, each thing at its place among the effects.

use std::ops::Range;

use super::{Effects, Event, KeyTally, Shard};
use crate::base::fault::{Fault, injected};
use crate::base::hash::Map;
use crate::storage::table::Entry;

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

struct Checkpoint {
    shard: usize,
    db: usize,
    hash: u64,
    /// In [`Trial::keys`].
    key: Range<usize>,
    before: Before,
}

enum Before {
    Absent,
    Entry(Entry),
    /// It is only being read, which changes nothing but this.
    Access(u32),
}

#[derive(Default)]
pub struct Trial {
    /// Oldest first. They are put back in reverse, so a key may have several.
    checkpoints: Vec<Checkpoint>,
    keys: Vec<u8>,
    /// By a key's hash, a checkpoint that covers any later change.
    covered: Map<u64, usize>,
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
        self.checkpoints.len() > KEY_LIMIT
    }

    /// Must come before any change to the key, which has `entry` now.
    pub(super) fn before_change(&mut self, address: Address, entry: Option<&Entry>) {
        if !self.covers(address) {
            self.covered.insert(address.hash, self.checkpoints.len());
            self.add(address, entry.map_or(Before::Absent, |entry| Before::Entry(copy(entry))));
        }
    }

    /// Must come before a read counts as a use of the key.
    pub(super) fn before_touch(&mut self, address: Address, entry: &Entry) {
        if !self.covers(address) {
            self.add(address, Before::Access(entry.access()));
        }
    }

    fn covers(&self, Address { db, hash, key, .. }: Address) -> bool {
        let found = self.covered.get(&hash).map(|at| &self.checkpoints[*at]);
        found.is_some_and(|found| found.db == db && self.keys[found.key.clone()] == *key)
    }

    fn add(&mut self, Address { shard, db, hash, key }: Address, before: Before) {
        let range = self.keys.len()..self.keys.len() + key.len();
        self.keys.extend_from_slice(key);
        self.checkpoints.push(Checkpoint { shard, db, hash, key: range, before });
    }

    /// Lets the changes stand.
    pub(super) fn keep(&mut self, shards: &mut [&mut Shard]) {
        for Checkpoint { shard, before, .. } in self.checkpoints.drain(..) {
            if let Before::Entry(entry) = before {
                shards[shard].discard(entry);
            }
        }
        self.clear();
    }

    /// Leaves the keys, their statistics and the effects as they were at the start.
    pub(super) fn undo(&mut self, shards: &mut [&mut Shard], effects: &mut Effects) {
        while let Some(Checkpoint { shard, db, hash, key, before }) = self.checkpoints.pop() {
            if !injected(Fault::TrialKeepsWrites) {
                shards[shard].put_back(Address { shard, db, hash, key: &self.keys[key] }, before);
            }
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
        if self.checkpoints.capacity().max(self.keys.capacity() / 64) > KEPT_CHECKPOINTS {
            *self = Self::default();
        }
        self.keys.clear();
        self.covered.clear();
        self.tallies.clear();
    }
}

fn copy(entry: &Entry) -> Entry {
    let mut copy = entry.duplicate(entry.key());
    copy.set_access(entry.access());
    copy.set_mark(entry.mark());
    copy
}

impl Shard {
    fn put_back(&mut self, Address { db, hash, key, .. }: Address, before: Before) {
        let database = self.database(db);
        let position = database.keys.find(hash, key);
        let entry = match before {
            Before::Access(bits) => {
                return position
                    .into_iter()
                    .for_each(|at| database.keys.at_mut(at).set_access(bits));
            }
            Before::Absent => None,
            Before::Entry(entry) => Some(entry),
        };
        let changed = position.map(|position| database.keys.remove(position));
        changed.iter().for_each(|changed| database.timed_hashes.forget(changed));
        if let Some(entry) = entry {
            database.timed_hashes.track(&entry);
            database.keys.insert(hash, entry);
        }
        changed.into_iter().for_each(|changed| self.discard(changed));
    }
}
