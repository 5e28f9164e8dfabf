//! Client-side caching: who may have one of a shard's keys cached, and so must hear when it changes.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::{Effects, Invalidation, Trackers};
use crate::base::sync::Ordering;

/// The keys of one shard that trackers have read, in any database.
#[derive(Default)]
pub struct TrackedKeys {
    readers: BTreeMap<Box<[u8]>, Vec<u64>>,
    /// Eviction goes round the keys, so that it does not fall on the same ones again and again.
    last_evicted: Box<[u8]>,
    /// How many readers there are, over all its keys.
    item_count: usize,
}

impl TrackedKeys {
    #[inline]
    pub fn key_count(&self) -> usize {
        self.readers.len()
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
            if readers.len() > 2 * trackers.count() {
                readers.retain(|id| trackers.get(*id).is_some());
            }
            self.item_count += readers.len();
        }
    }

    /// Tells the key's readers, and forgets them. `writer` is the id of the client that changed it.
    pub(super) fn invalidate(
        &mut self,
        key: &[u8],
        writer: Option<u64>,
        trackers: &Trackers,
        effects: &mut Effects,
    ) {
        let Some(readers) = self.readers.remove(key) else { return };
        trackers.key_count.fetch_sub(1, Ordering::Relaxed);
        self.item_count -= readers.len();
        let keys = Invalidation::encode([key].into_iter());
        for tracker in readers.iter().filter_map(|id| trackers.get(*id)) {
            let is_spared = tracker.no_loop && writer == Some(tracker.client.id);
            if !is_spared && tracker.prefixes.is_empty() {
                tracker.invalidate(Some(keys.clone()), writer, effects);
            }
        }
    }

    /// Invalidates keys of this shard while the server has more than `limit`, where 0 is none.
    pub fn trim(&mut self, limit: usize, trackers: &Trackers, effects: &mut Effects) {
        while limit > 0 && trackers.key_count.load(Ordering::Relaxed) > limit {
            let later = (Bound::Excluded(&*self.last_evicted), Bound::Unbounded);
            let next = self.readers.range::<[u8], _>(later).chain(&self.readers).next();
            let Some(key) = next.map(|(key, _)| key.clone()) else { return };
            self.invalidate(&key, None, trackers, effects);
            self.last_evicted = key;
        }
    }

    pub fn clear(&mut self, trackers: &Trackers) {
        self.item_count = 0;
        trackers.key_count.fetch_sub(std::mem::take(&mut self.readers).len(), Ordering::Relaxed);
    }
}
