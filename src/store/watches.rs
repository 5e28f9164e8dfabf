//! The keys of one shard that connections `WATCH`.
//!
//! A shard refers to a watch weakly. A connection ends one by dropping it, which takes no step,
//! and shards clear out what is left as they go.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use super::registration_bytes;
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

    pub fn take_keys(&self) -> Vec<(usize, Box<[u8]>)> {
        self.bytes.store(0, Ordering::Relaxed);
        std::mem::take(&mut lock(&self.keys))
    }
}

type Watchers = Vec<Weak<Watch>>;

#[derive(Default)]
pub struct Watches {
    /// By database, then key. A database with none has no entry.
    watchers: Map<usize, Map<Box<[u8]>, Watchers>>,
    /// How many more calls there are before the next clearing out, which they pay for.
    credit: usize,
}

impl Watches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.watchers.is_empty()
    }

    pub fn key_count(&mut self) -> usize {
        self.clear_out();
        self.watchers.values().map(Map::len).sum()
    }

    pub fn add(&mut self, db: usize, key: &[u8], watch: &Arc<Watch>) {
        self.spend_credit();
        let watchers = self.watchers.entry(db).or_default().entry(key.into()).or_default();
        watchers.retain(|watcher| watcher.strong_count() > 0);
        if !watchers.iter().any(|watcher| watcher.as_ptr() == Arc::as_ptr(watch)) {
            watchers.push(Arc::downgrade(watch));
            lock(&watch.keys).push((db, key.into()));
            watch.bytes.fetch_add(registration_bytes(key), Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn on_changed(&mut self, db: usize, key: &[u8]) {
        if !self.is_empty() {
            self.watchers.get(&db).and_then(|keys| keys.get(key)).inspect(|all| break_all(all));
            self.spend_credit();
        }
    }

    /// A whole database is about to be flushed or swapped, which changes the keys that `is_affected`.
    pub fn on_replacing(&self, db: usize, is_affected: impl Fn(&[u8]) -> bool) {
        let keys = self.watchers.get(&db).into_iter().flatten();
        keys.filter(|(key, _)| is_affected(key)).for_each(|(_, watchers)| break_all(watchers));
    }

    fn spend_credit(&mut self) {
        match self.credit.checked_sub(1) {
            Some(credit) => self.credit = credit,
            None => self.clear_out(),
        }
    }

    fn clear_out(&mut self) {
        self.watchers.retain(|_, keys| {
            keys.retain(|_, watchers| watchers.iter().any(|watcher| watcher.strong_count() > 0));
            keys.shrink_to(2 * keys.len());
            !keys.is_empty()
        });
        self.credit = 64 + self.watchers.values().map(Map::len).sum::<usize>();
    }
}

fn break_all(watchers: &[Weak<Watch>]) {
    for watch in watchers.iter().filter_map(Weak::upgrade) {
        watch.broken.store(true, Ordering::Relaxed);
    }
}
