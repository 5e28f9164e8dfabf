//! One shard's part of the numbered databases, at a cost that follows those in use.
//!
//! Only the *current* database can change, and all others are summed up as they stop being current.
//! So the figures that every step publishes need no loop.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::field_expiry::TimedHashes;
use super::keys::Keys;
use super::walk::Cut;
use crate::base::UnixMillis;
use crate::storage::heap;
use crate::storage::table::Entry;
use crate::storage::types::Dictionary;

/// Databases below this number are found without a search, and are kept even while they are empty.
const LOW: usize = 16;
/// The number of the current database, before any has been opened.
const NONE: usize = usize::MAX;
const NEVER: UnixMillis = UnixMillis(i64::MAX);

/// One shard's part of a numbered database.
#[derive(Default)]
pub struct Database {
    pub keys: Keys,
    pub timed_hashes: TimedHashes,
    /// On a replica, the keys that its own clients have left with a deadline.
    pub(super) own_deadlines: Dictionary,
    pub(super) cut: Cut,
}

/// Whose deadlines a shard acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Expiry {
    OfAllKeys,
    /// Those that a replica's own clients have set.
    OfOwnKeys,
}

impl Database {
    fn new(is_by_slot: bool) -> Self {
        let keys = if is_by_slot { Keys::by_slot() } else { Keys::default() };
        Self { keys, ..Self::default() }
    }

    /// For one that is being loaded. False if it has the key already.
    #[inline]
    pub fn add(&mut self, hash: u64, entry: Entry) -> bool {
        let is_new = self.keys.find(hash, entry.key()).is_none();
        if is_new {
            self.timed_hashes.track(&entry);
            self.keys.insert(hash, entry);
        }
        is_new
    }

    #[inline]
    fn earliest_deadline(&self, expiry: Expiry) -> UnixMillis {
        let or_never = |deadline: Option<UnixMillis>| deadline.unwrap_or(NEVER);
        match expiry {
            Expiry::OfAllKeys => or_never(self.keys.earliest_deadline())
                .min(or_never(self.timed_hashes.earliest_deadline())),
            Expiry::OfOwnKeys => or_never(self.own_deadlines.earliest_deadline()),
        }
    }

    /// Whether a new one would do as well.
    fn is_blank(&self) -> bool {
        self.keys.is_empty()
            && !self.keys.is_listed()
            && self.own_deadlines.is_empty()
            && self.cut == Cut::default()
    }
}

pub struct Databases {
    number: usize,
    current: Box<Database>,
    others: Summary,
    /// The place of the current one is `None`, in whichever of these it is.
    low: [Option<Box<Database>>; LOW],
    high: BTreeMap<usize, Option<Box<Database>>>,
    /// New ones group their keys by slot.
    pub(super) is_by_slot: bool,
}

/// Of all databases but the current one.
struct Summary {
    keys: usize,
    volatile_keys: usize,
    /// By [`Expiry`]. None of their deadlines is earlier, but there may be none as early.
    earliest: [UnixMillis; 2],
}

impl Summary {
    const EMPTY: Self = Self { keys: 0, volatile_keys: 0, earliest: [NEVER; 2] };

    fn add(&mut self, database: &Database) {
        self.keys += database.keys.len();
        self.volatile_keys += database.keys.volatile_len();
        for expiry in [Expiry::OfAllKeys, Expiry::OfOwnKeys] {
            let earliest = &mut self.earliest[expiry as usize];
            *earliest = database.earliest_deadline(expiry).min(*earliest);
        }
    }
}

impl Default for Databases {
    fn default() -> Self {
        Self::new(false)
    }
}

impl Databases {
    pub fn new(is_by_slot: bool) -> Self {
        let (current, low, high) = Default::default();
        Self { number: NONE, current, others: Summary::EMPTY, low, high, is_by_slot }
    }

    #[inline(always)]
    pub fn get(&self, db: usize) -> Option<&Database> {
        match self.low.get(db) {
            _ if db == self.number => Some(&self.current),
            Some(place) => place.as_deref(),
            None => self.get_high(db),
        }
    }

    #[inline(never)]
    fn get_high(&self, db: usize) -> Option<&Database> {
        self.high.get(&db)?.as_deref()
    }

    /// As [`Self::get`], if it can also be changed at no further cost.
    #[inline(always)]
    pub(super) fn get_if_current(&self, db: usize) -> Option<&Database> {
        (db == self.number).then_some(&*self.current)
    }

    /// Makes it the current one, and a new one if there is none.
    #[inline(always)]
    pub fn open(&mut self, db: usize) -> &mut Database {
        if db != self.number {
            self.switch_to(db);
        }
        &mut self.current
    }

    #[inline(never)]
    fn switch_to(&mut self, db: usize) {
        let next = self.place_of(db).take();
        let next = next.unwrap_or_else(|| Box::new(Database::new(self.is_by_slot)));
        self.others.keys -= next.keys.len();
        self.others.volatile_keys -= next.keys.volatile_len();
        let last = std::mem::replace(&mut self.current, next);
        let number = std::mem::replace(&mut self.number, db);
        if number >= LOW && last.is_blank() {
            self.high.remove(&number);
        } else {
            self.others.add(&last);
            *self.place_of(number) = Some(last);
        }
    }

    #[inline]
    fn place_of(&mut self, db: usize) -> &mut Option<Box<Database>> {
        self.low.get_mut(db).unwrap_or_else(|| self.high.entry(db).or_default())
    }

    /// Those that have been opened, from number `first` up. Some may be empty.
    pub fn iter_from(&self, first: usize) -> impl Iterator<Item = (usize, &Database)> {
        let low = self.low.iter().enumerate().skip(first);
        let places = low.chain(self.high.range(first..).map(|(db, place)| (*db, place)));
        places.filter_map(|(db, place)| Some((db, place.as_deref().or(self.get_if_current(db))?)))
    }

    pub(super) fn numbers(&self) -> Vec<usize> {
        self.iter_from(0).map(|(db, _)| db).collect()
    }

    /// Leaves an empty one in its place.
    pub(super) fn take(&mut self, db: usize) -> Database {
        let empty = Database::new(self.is_by_slot);
        std::mem::replace(self.open(db), empty)
    }

    #[inline]
    pub fn key_count(&self) -> usize {
        self.others.keys + self.current.keys.len()
    }

    /// How many keys have a deadline.
    #[inline]
    pub(super) fn volatile_key_count(&self) -> usize {
        self.others.volatile_keys + self.current.keys.volatile_len()
    }

    /// No key or field is due before this.
    #[inline]
    pub(super) fn earliest_deadline(&self, expiry: Expiry) -> UnixMillis {
        self.current.earliest_deadline(expiry).min(self.others.earliest[expiry as usize])
    }

    /// The numbers of those that may have something due.
    pub(super) fn due(&self, now: UnixMillis, expiry: Expiry) -> Vec<usize> {
        let is_due = |database: &Database| {
            database.earliest_deadline(expiry) < now
                || database.earliest_deadline(Expiry::OfOwnKeys) < now
        };
        let may_be_due =
            self.earliest_deadline(expiry) < now || self.earliest_deadline(Expiry::OfOwnKeys) < now;
        let all = may_be_due.then(|| self.iter_from(0)).into_iter().flatten();
        all.filter(|(_, database)| is_due(database)).map(|(db, _)| db).collect()
    }

    /// Forgets the deadlines that have gone, if the summary still has one before `now`.
    pub(super) fn review_deadlines(&mut self, now: UnixMillis) {
        if self.others.earliest.iter().any(|earliest| *earliest < now) {
            self.others = Summary::EMPTY;
            let others = self.low.iter().chain(self.high.values()).flatten();
            others.for_each(|database| self.others.add(database));
        }
    }

    /// Moves a database's own block, if that is in a sparse page.
    #[expect(clippy::replace_box, reason = "a new block is the point")]
    pub(super) fn compact(&mut self, db: usize) {
        if heap::should_move(std::ptr::from_ref(self.open(db)), size_of::<Database>()) {
            self.current = Box::new(std::mem::take(&mut *self.current));
        }
    }
}

impl Index<usize> for Databases {
    type Output = Database;

    #[inline(always)]
    fn index(&self, db: usize) -> &Database {
        self.get(db).expect("a database stays while it is current or has a key")
    }
}

impl IndexMut<usize> for Databases {
    #[inline(always)]
    fn index_mut(&mut self, db: usize) -> &mut Database {
        self.open(db)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::hash;
    use crate::storage::types::Str;

    #[test]
    fn the_summary_follows_any_changes_and_empty_high_databases_go() {
        let (mut rng, mut databases) = (fastrand::Rng::with_seed(1), Databases::default());
        let mut model = BTreeMap::new();
        for _ in 0..5000 {
            let (db, key) = ([0, 3, 15, 16, 900, 65535][rng.usize(..6)], [rng.u8(..2)]);
            let deadline = rng.bool().then(|| UnixMillis(rng.i64(1..1000)));
            let keys = &mut databases.open(db).keys;
            match keys.find(hash::of(&key), &key) {
                Some(position) => _ = (keys.remove(position), model.remove(&(db, key))),
                None => {
                    keys.insert(hash::of(&key), Str::entry(&key, b"", deadline));
                    model.insert((db, key), deadline);
                }
            }
            let deadlines = model.values().flatten();
            assert_eq!(databases.key_count(), model.len());
            assert_eq!(databases.volatile_key_count(), deadlines.clone().count());
            assert!(
                deadlines.min().is_none_or(|first| {
                    databases.earliest_deadline(Expiry::OfAllKeys) <= *first
                })
            );
            let mut wanted = Vec::from_iter(model.keys().map(|(db, _)| *db).chain([db]));
            wanted.retain(|db| *db >= LOW);
            wanted.sort();
            wanted.dedup();
            assert!(databases.iter_from(LOW).map(|(db, _)| db).eq(wanted));
        }
        databases.numbers().into_iter().for_each(|db| _ = databases.take(db));
        databases.review_deadlines(UnixMillis(1000));
        assert_eq!(databases.earliest_deadline(Expiry::OfAllKeys), NEVER);
    }
}
