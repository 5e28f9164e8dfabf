use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::STEP_EFFORT;
use crate::base::glob::Filter;
use crate::base::{ShardId, UnixMillis, hash};
use crate::control::Config;
use crate::engine::keyspace::{Access, Databases, Feed, Listing, Query, Recipe, Shard};
use crate::storage::types::Str;

/// The last is dropped whenever it is empty.
const DATABASES: [usize; 3] = [0, 1, 900];

fn begin(shard: &mut Shard, db: usize, pattern: &str, horizon: i64) -> Arc<Listing> {
    let filter = Filter::parse(pattern.as_bytes()).unwrap();
    let query = Query { filter, horizon: UnixMillis(horizon) };
    let listing = Arc::new(Listing::new(query, 1, ShardId(0), usize::MAX));
    shard.begin_listing(db, &listing);
    listing
}

fn names_of(listing: &Listing) -> Vec<String> {
    let names = listing.take_names();
    let text = String::from_utf8(names.pieces.concat()).unwrap();
    let mut keys = Vec::from_iter(text.lines().skip(1).step_by(2).map(String::from));
    assert_eq!(keys.len(), names.count);
    keys.sort();
    keys
}

/// A shard, and the deadline of each key that it should have.
struct Subject {
    shard: Shard,
    model: BTreeMap<(usize, String), Option<i64>>,
    /// Each with what it must give.
    listings: Vec<(Arc<Listing>, Vec<String>)>,
    is_by_slot: bool,
    now: i64,
    rng: Rng,
}

impl Subject {
    fn new(seed: u64) -> Self {
        let (mut rng, mut shard) = (Rng::with_seed(seed), Shard::new(ShardId(0), seed));
        let is_by_slot = seed.is_multiple_of(3);
        shard.databases.is_by_slot = is_by_slot;
        // A few keys to a step, or whole segments.
        shard.listings.step_effort = [3000, 30_000][rng.usize(..2)];
        Self { shard, model: BTreeMap::new(), listings: Vec::new(), is_by_slot, now: 0, rng }
    }

    fn put(&mut self, db: usize, key: String) {
        let deadline = self.rng.bool().then(|| self.now + self.rng.i64(-5..40));
        let (keys, name) = (&mut self.shard.database(db).keys, key.as_bytes());
        let entry = Str::entry(name, b"", deadline.map(UnixMillis));
        match keys.find(hash::of(name), name) {
            None => _ = keys.insert(hash::of(name), entry),
            Some(at) if self.rng.bool() => _ = keys.replace(at, entry),
            Some(at) => keys.set_deadline(at, entry.deadline()),
        }
        self.model.insert((db, key), deadline);
    }

    fn remove(&mut self, db: usize, key: String) {
        let (keys, name) = (&mut self.shard.database(db).keys, key.as_bytes());
        keys.find(hash::of(name), name).map(|at| keys.remove(at));
        self.model.remove(&(db, key));
    }

    fn expire(&mut self, db: usize) {
        let mut due = Vec::new();
        self.shard.database(db).keys.remove_expired(UnixMillis(self.now), &mut 2000, &mut due);
        for entry in due {
            self.model.remove(&(db, String::from_utf8(entry.key().into()).unwrap()));
        }
    }

    fn begin(&mut self, db: usize) {
        let (pattern, part) = [("*", ""), ("*7*", "7")][self.rng.usize(..2)];
        let wanted = self.model.iter().filter(|((of, key), deadline)| {
            *of == db && key.contains(part) && deadline.is_none_or(|it| it >= self.now)
        });
        let wanted = wanted.map(|((_, key), _)| key.clone()).collect();
        self.listings.push((begin(&mut self.shard, db, pattern, self.now), wanted));
    }

    fn step(&mut self) {
        if let Some((ended, true)) = self.shard.list() {
            let at = self.listings.iter().position(|it| Arc::ptr_eq(&it.0, &ended)).unwrap();
            assert!(names_of(&ended) == self.listings.remove(at).1, "a listing has other keys");
        }
    }

    fn act(&mut self) {
        let [db, other] = [(); 2].map(|()| DATABASES[self.rng.usize(..3)]);
        let (config, first) = (Config::default(), self.rng.usize(..5000));
        // Some make segments split or merge.
        let keys = (first..).take([1, 30, 300, 4000][self.rng.usize(..4)]);
        let keys = keys.map(|number| format!("k{}", number % 5000));
        self.now += self.rng.i64(0..2);
        match self.rng.u8(..100) {
            0..20 => keys.for_each(|key| self.put(db, key)),
            20..35 => keys.for_each(|key| self.remove(db, key)),
            35..40 => self.expire(db),
            40..48 if self.listings.len() < 4 => self.begin(db),
            48..50 => {
                self.shard.flush(db);
                self.model.retain(|(of, _), _| *of != db);
            }
            50..53 => {
                self.shard.swap_databases(db, other);
                let swapped = |of| if of == db || of == other { db + other - of } else { of };
                let model = std::mem::take(&mut self.model).into_iter();
                self.model = model.map(|((of, key), it)| ((swapped(of), key), it)).collect();
            }
            53 => {
                self.shard.take_over(Databases::new(self.is_by_slot));
                self.model.clear();
            }
            54 if !self.listings.is_empty() => {
                let at = self.rng.usize(..self.listings.len());
                self.listings[at].0.cancel();
                self.listings[at].1.clear();
            }
            55..58 if !self.shard.is_in_snapshot() => {
                let options = config.rdb_options();
                let recipe = Recipe { as_commands: false, options, keeps_usage: false };
                self.shard.cut(&Arc::new(Feed::default()), recipe);
            }
            58..64 => self.shard.walk(Access::new(UnixMillis(self.now), &config)),
            64..68 => self.shard.free_garbage(),
            _ => (0..self.rng.usize(1..8)).for_each(|_| self.step()),
        }
    }
}

#[test]
fn a_listing_has_the_keys_of_its_moment_whatever_happens_between_its_steps() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut subject = Subject::new(seed);
        (0..500).for_each(|_| subject.act());
        while subject.shard.is_listing() {
            subject.step();
        }
        assert!(subject.listings.is_empty() && subject.shard.listings.orphans.is_empty());
        assert!(subject.shard.databases_in_use().all(|(_, it)| !it.keys.is_listed()));
    }
}

#[test]
fn long_keys_and_slow_patterns_make_more_steps() {
    let steps = |count: usize, len: usize, pattern: &str| {
        let mut shard = Shard::new(ShardId(0), 0);
        for key in (0..count).map(|number| format!("{number:0len$}")) {
            let entry = Str::entry(key.as_bytes(), b"", None);
            shard.database(0).keys.insert(hash::of(key.as_bytes()), entry);
        }
        let listing = begin(&mut shard, 0, pattern, 0);
        let steps = std::iter::from_fn(|| shard.list()).count();
        assert_eq!(names_of(&listing).len(), count);
        steps
    };
    assert_eq!(steps(500, 10, "*"), 1);
    assert!(steps(500, 10_000, "*") >= 500 * 10_000 / (3 * STEP_EFFORT));
    assert!(steps(500, 10_000, "*0?0*") > 2 * steps(500, 10_000, "*"));
}
