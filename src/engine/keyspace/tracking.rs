//! Client-side caching: who may have a key cached, and so must hear when it changes.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::{Effects, Notice, Recipient};
use crate::base::hash::Map;
use crate::base::sync::{AtomicBool, Ordering};

/// A connection that has tracking on.
#[derive(Debug)]
pub struct Tracker {
    pub client: Recipient,
    pub redirect: Option<Redirect>,
    /// It does not hear of its own writes.
    pub no_loop: bool,
    /// In broadcast mode it hears of every key with one of these, read or not.
    pub prefixes: Vec<Box<[u8]>>,
    /// It has been told that its redirect has gone.
    pub is_broken: AtomicBool,
}

#[derive(Debug)]
pub struct Redirect {
    pub target: Recipient,
    pub has_gone: Arc<AtomicBool>,
}

/// Keys that a client must drop from its cache.
#[derive(Debug, PartialEq, Eq)]
pub struct Invalidation {
    /// `None` for all of them.
    pub keys: Option<Vec<Box<[u8]>>>,
    pub is_redirected: bool,
    /// For a broadcast, the tracker's id and which of its prefixes matched. A round's broadcasts
    /// with the same pair are sent as one.
    pub batch: Option<(u64, usize)>,
}

/// All trackers, which change only in a command that holds every shard.
#[derive(Default)]
pub struct Trackers {
    by_client: Map<u64, Tracker>,
    /// The ids of those in broadcast mode.
    broadcasting: Vec<u64>,
    /// How many keys are tracked, over all shards.
    pub key_count: AtomicUsize,
}

impl Trackers {
    pub fn get(&self, client: u64) -> Option<&Tracker> {
        self.by_client.get(&client)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Tracker> {
        self.by_client.values()
    }

    fn has_broadcasts(&self) -> bool {
        !self.broadcasting.is_empty()
    }

    pub fn insert(&mut self, tracker: Tracker) {
        self.remove(tracker.client.id);
        self.broadcasting.extend((!tracker.prefixes.is_empty()).then_some(tracker.client.id));
        self.by_client.insert(tracker.client.id, tracker);
    }

    /// Its id stays with the keys that it read until they change, as in Redis.
    pub fn remove(&mut self, client: u64) {
        if self.by_client.remove(&client).is_some_and(|tracker| !tracker.prefixes.is_empty()) {
            self.broadcasting.retain(|id| *id != client);
        }
    }

    pub fn announce_flush(&self, effects: &mut Effects) {
        self.iter().for_each(|tracker| tracker.invalidate(None, None, effects));
    }
}

impl Tracker {
    fn invalidate(&self, key: Option<&[u8]>, prefix: Option<usize>, effects: &mut Effects) {
        let target = match &self.redirect {
            None => self.client,
            Some(redirect) if !redirect.has_gone.load(Ordering::Relaxed) => redirect.target,
            Some(redirect) => {
                self.is_broken.store(true, Ordering::Relaxed);
                return effects.notify(self.client, Notice::RedirectBroken(redirect.target.id));
            }
        };
        let invalidation = Invalidation {
            keys: key.map(|key| vec![key.into()]),
            is_redirected: self.redirect.is_some(),
            batch: prefix.map(|prefix| (self.client.id, prefix)),
        };
        effects.notify(target, Notice::Invalidate(invalidation));
    }
}

/// The keys of one shard that trackers have read, in any database.
#[derive(Default)]
pub struct TrackedKeys {
    readers: BTreeMap<Box<[u8]>, Vec<u64>>,
    /// Eviction goes round the keys, so that it does not fall on the same ones again and again.
    last_evicted: Box<[u8]>,
    /// How many readers there are, over all its keys.
    item_count: usize,
    /// False only if no tracker is in broadcast mode.
    pub may_broadcast: bool,
}

impl TrackedKeys {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.readers.is_empty() && !self.may_broadcast
    }

    pub fn item_count(&self) -> usize {
        self.item_count
    }

    pub(super) fn remember(&mut self, key: &[u8], client: u64, trackers: &Trackers) {
        let Some(readers) = self.readers.get_mut(key) else {
            trackers.key_count.fetch_add(1, Ordering::Relaxed);
            self.readers.insert(key.into(), vec![client]);
            self.item_count += 1;
            return;
        };
        if let Err(at) = readers.binary_search(&client) {
            self.item_count -= readers.len();
            readers.insert(at, client);
            // Or a key that never changes would collect every client that ever was.
            if readers.len() > 2 * trackers.by_client.len() {
                readers.retain(|id| trackers.by_client.contains_key(id));
            }
            self.item_count += readers.len();
        }
    }

    /// `writer` is the id of the client that changed it, if one did.
    pub(super) fn on_changed(
        &mut self,
        key: &[u8],
        writer: Option<u64>,
        trackers: &Trackers,
        effects: &mut Effects,
    ) {
        let hears = |tracker: &&Tracker| !(tracker.no_loop && writer == Some(tracker.client.id));
        if let Some(readers) = self.readers.remove(key) {
            trackers.key_count.fetch_sub(1, Ordering::Relaxed);
            self.item_count -= readers.len();
            let readers = readers.iter().filter_map(|id| trackers.get(*id)).filter(hears);
            for tracker in readers.filter(|tracker| tracker.prefixes.is_empty()) {
                tracker.invalidate(Some(key), None, effects);
            }
        }
        self.may_broadcast = trackers.has_broadcasts();
        for tracker in trackers.broadcasting.iter().filter_map(|id| trackers.get(*id)).filter(hears)
        {
            if let Some(prefix) = tracker.prefixes.iter().position(|one| key.starts_with(one)) {
                tracker.invalidate(Some(key), Some(prefix), effects);
            }
        }
    }

    /// Invalidates keys of this shard while the server has more than `limit`, where 0 is none.
    pub fn trim(&mut self, limit: usize, trackers: &Trackers, effects: &mut Effects) {
        while limit > 0 && trackers.key_count.load(Ordering::Relaxed) > limit {
            let later = (Bound::Excluded(&*self.last_evicted), Bound::Unbounded);
            let next = self.readers.range::<[u8], _>(later).chain(&self.readers).next();
            let next = next.map(|(key, _)| key.clone());
            let removed = next.and_then(|key| self.readers.remove_entry(&key));
            let Some((key, readers)) = removed else { return };
            trackers.key_count.fetch_sub(1, Ordering::Relaxed);
            self.item_count -= readers.len();
            for tracker in readers.iter().filter_map(|id| trackers.get(*id)) {
                tracker.invalidate(Some(&key), None, effects);
            }
            self.last_evicted = key;
        }
    }

    pub fn clear(&mut self, trackers: &Trackers) {
        self.item_count = 0;
        trackers.key_count.fetch_sub(std::mem::take(&mut self.readers).len(), Ordering::Relaxed);
    }
}
