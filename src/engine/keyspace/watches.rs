//! The keys of one shard that connections `WATCH`.
//!
//! A shard refers to a watch weakly. A connection ends one by dropping it, which takes no step,
//! and shards clear out what is left as they go.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use super::{Event, registration_bytes};
use crate::base::hash::Map;
use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};

/// All that one connection watches.
#[derive(Debug, Default)]
pub struct Watch {
    /// One of the keys has changed. `EXEC` holds all their shards when it reads this.
    broken: AtomicBool,
    /// Each with its database.
    keys: Mutex<Vec<(usize, Box<[u8]>)>>,
    /// About what they take, here and in their shards.
    bytes: AtomicUsize,
    claims: Mutex<Vec<Arc<Claim>>>,
}

/// Shared by the watches on one key. A shard's count of watched keys is the number of its claims,
/// so that `INFO` need not look for watches that have ended.
#[derive(Debug)]
struct Claim {
    _count: Arc<()>,
}

impl Watch {
    pub fn is_broken(&self) -> bool {
        self.broken.load(Ordering::Relaxed)
    }

    pub fn key_count(&self) -> usize {
        lock(&self.keys).len()
    }

    pub fn memory_usage(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn keys(&self) -> Vec<(usize, Box<[u8]>)> {
        lock(&self.keys).clone()
    }
}

struct Watcher {
    watch: Weak<Watch>,
    claim: Weak<Claim>,
    /// The key had expired when the watch began, but had to stay. Its removal is no change.
    found_expired: bool,
}

type Watchers = Vec<Watcher>;

#[derive(Default)]
pub struct Watches {
    /// By database, then key. A database with none has no entry.
    watchers: Map<usize, Map<Box<[u8]>, Watchers>>,
    /// How many more calls there are before the next clearing out, which they pay for.
    credit: usize,
    /// Each [`Claim`] has a copy.
    count: Arc<()>,
}

impl Watches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.watchers.is_empty()
    }

    pub fn key_count(&self) -> usize {
        Arc::strong_count(&self.count) - 1
    }

    pub fn add(&mut self, db: usize, key: &[u8], watch: &Arc<Watch>) {
        self.insert(db, key, watch, false);
    }

    /// For a key that has expired but must stay.
    pub fn add_expired(&mut self, db: usize, key: &[u8], watch: &Arc<Watch>) {
        self.insert(db, key, watch, true);
    }

    fn insert(&mut self, db: usize, key: &[u8], watch: &Arc<Watch>, found_expired: bool) {
        self.spend_credit();
        let watchers = self.watchers.entry(db).or_default().entry(key.into()).or_default();
        watchers.retain(Watcher::is_live);
        if !watchers.iter().any(|watcher| watcher.is(watch)) {
            let claim = watchers.iter().find_map(|watcher| watcher.claim.upgrade());
            let claim = claim.unwrap_or_else(|| Claim { _count: Arc::clone(&self.count) }.into());
            let (weak_watch, weak_claim) = (Arc::downgrade(watch), Arc::downgrade(&claim));
            watchers.push(Watcher { watch: weak_watch, claim: weak_claim, found_expired });
            lock(&watch.claims).push(claim);
            lock(&watch.keys).push((db, key.into()));
            watch.bytes.fetch_add(registration_bytes(key), Ordering::Relaxed);
        }
    }

    /// For a key that has expired but must stay, which is a change that only `EXEC` finds out.
    pub fn on_found_expired(&self, db: usize, key: &[u8], watch: &Arc<Watch>) {
        let mut watchers =
            self.watchers.get(&db).and_then(|keys| keys.get(key)).into_iter().flatten();
        if watchers.any(|watcher| watcher.is(watch) && !watcher.found_expired) {
            watch.broken.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn on_changed(&mut self, db: usize, key: &[u8], event: Event) {
        if !self.is_empty() {
            if let Some(watchers) = self.watchers.get_mut(&db).and_then(|keys| keys.get_mut(key)) {
                tell(watchers, matches!(event, Event::Expired | Event::Generic("del")));
            }
            self.spend_credit();
        }
    }

    /// A whole database is about to be flushed or swapped, which changes the keys that it
    /// `has` and those that it `gets`.
    pub(super) fn on_replacing(
        &mut self,
        db: usize,
        has: impl Fn(&[u8]) -> bool,
        gets: impl Fn(&[u8]) -> bool,
    ) {
        for (key, watchers) in self.watchers.get_mut(&db).into_iter().flatten() {
            if has(key) || gets(key) {
                tell(watchers, !gets(key));
            }
        }
    }

    fn spend_credit(&mut self) {
        match self.credit.checked_sub(1) {
            Some(credit) => self.credit = credit,
            None => self.clear_out(),
        }
    }

    fn clear_out(&mut self) {
        self.watchers.retain(|_, keys| {
            keys.retain(|_, watchers| watchers.iter().any(Watcher::is_live));
            keys.shrink_to(2 * keys.len());
            !keys.is_empty()
        });
        self.credit = 64 + self.watchers.values().map(Map::len).sum::<usize>();
    }
}

impl Watcher {
    fn is_live(&self) -> bool {
        self.watch.strong_count() > 0
    }

    fn is(&self, watch: &Arc<Watch>) -> bool {
        self.watch.as_ptr() == Arc::as_ptr(watch)
    }
}

/// Their key has changed.
fn tell(watchers: &mut [Watcher], is_removed: bool) {
    for Watcher { watch, found_expired, .. } in watchers {
        if !(std::mem::take(found_expired) && is_removed) {
            watch.upgrade().inspect(|watch| watch.broken.store(true, Ordering::Relaxed));
        }
    }
}
