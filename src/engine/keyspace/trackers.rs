//! Client-side caching: the connections that have tracking on.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytes::Bytes;
use rpds::RedBlackTreeMapSync;

use super::{Audience, Effect, Effects, Notice, Recipient};
use crate::base::hash::{self, PersistentMap};
use crate::base::sync::{AtomicBool, Ordering};
use crate::protocol::resp::Replies;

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
#[derive(Debug)]
pub struct Invalidation {
    /// From [`Self::encode`], or `None` for all of them.
    pub keys: Option<Bytes>,
    pub is_redirected: bool,
    /// The id of the client whose reply is to follow it.
    pub writer: Option<u64>,
}

impl Invalidation {
    /// The array is the same in both protocols.
    pub fn encode<'k>(keys: impl ExactSizeIterator<Item = &'k [u8]>) -> Bytes {
        let mut array = Replies::default();
        array.array(keys.len());
        keys.for_each(|key| array.bulk(key));
        array.into_bytes()
    }
}

/// The trackers in broadcast mode that have one prefix. They get one message for each round.
#[derive(Debug, Clone, Default)]
pub struct PrefixGroup {
    pub prefix: Arc<[u8]>,
    /// No other group has the same, and neither had this one with other members.
    pub version: u64,
    /// Those that take their own invalidations.
    pub direct: Audience,
    /// By id.
    pub redirecting: RedBlackTreeMapSync<u64, Arc<Tracker>>,
}

impl PrefixGroup {
    /// Whether its messages go to any connection but the one with this id.
    pub fn reaches_beyond(&self, client: u64) -> bool {
        !self.redirecting.is_empty() || self.direct.members().iter().any(|it| it.id != client)
    }
}

/// A key with a group's prefix has changed.
#[derive(Debug)]
pub struct PrefixChange {
    pub group: Arc<PrefixGroup>,
    pub key: Box<[u8]>,
    /// The id of the client that changed it, if one did.
    pub writer: Option<u64>,
    /// The writer, if it has `NOLOOP` on.
    pub spared: Option<Recipient>,
}

/// A copy is cheap, and stays as it was while the original changes.
#[derive(Clone)]
pub struct Trackers {
    by_client: PersistentMap<u64, Arc<Tracker>>,
    groups: RedBlackTreeMapSync<Arc<[u8]>, Arc<PrefixGroup>>,
    last_group_version: u64,
    /// How many keys are tracked, over all shards. All copies share it.
    pub(super) key_count: Arc<AtomicUsize>,
}

impl Default for Trackers {
    fn default() -> Self {
        let (groups, last_group_version, key_count) = Default::default();
        Self { by_client: hash::persistent_map(), groups, last_group_version, key_count }
    }
}

impl Trackers {
    pub fn get(&self, client: u64) -> Option<&Tracker> {
        self.by_client.get(&client).map(|tracker| &**tracker)
    }

    pub fn count(&self) -> usize {
        self.by_client.size()
    }

    #[inline]
    pub fn prefix_count(&self) -> usize {
        self.groups.size()
    }

    pub fn insert(&mut self, tracker: Tracker) {
        let (client, tracker) = (tracker.client, Arc::new(tracker));
        self.remove(client.id);
        for prefix in &tracker.prefixes {
            self.change_group(prefix, |group| match tracker.redirect {
                None => group.direct.insert(client),
                Some(_) => group.redirecting.insert_mut(client.id, Arc::clone(&tracker)),
            });
        }
        self.by_client.insert_mut(client.id, tracker);
    }

    /// Its id stays with the keys that it read until they change, as in Redis.
    pub fn remove(&mut self, client: u64) {
        let Some(tracker) = self.by_client.get(&client).cloned() else { return };
        self.by_client.remove_mut(&client);
        for prefix in &tracker.prefixes {
            self.change_group(prefix, |group| {
                group.direct.remove(tracker.client);
                group.redirecting.remove_mut(&client);
            });
        }
    }

    fn change_group(&mut self, prefix: &[u8], change: impl FnOnce(&mut PrefixGroup)) {
        let known = self.groups.get(prefix).cloned();
        self.groups.remove_mut(prefix);
        let new = || PrefixGroup { prefix: prefix.into(), ..PrefixGroup::default() };
        let mut group = known.map_or_else(new, Arc::unwrap_or_clone);
        change(&mut group);
        self.last_group_version += 1;
        group.version = self.last_group_version;
        if !group.direct.members().is_empty() || !group.redirecting.is_empty() {
            self.groups.insert_mut(Arc::clone(&group.prefix), Arc::new(group));
        }
    }

    /// Those whose prefix `key` begins with, longest first.
    ///
    /// The last prefix that sorts no later than the key either matches, or shares a start with the
    /// key that every remaining match lies within.
    fn groups_of<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a Arc<PrefixGroup>> {
        let mut start = Some(key).filter(|_| !self.groups.is_empty());
        std::iter::from_fn(move || {
            loop {
                let up_to_key = (Bound::Unbounded, Bound::Included(start?));
                let (prefix, group) = self.groups.range::<[u8], _>(up_to_key).next_back()?;
                let common = prefix.iter().zip(start?).take_while(|(one, other)| one == other);
                match common.count() {
                    len if len < prefix.len() => start = Some(&key[..len]),
                    len => {
                        start = len.checked_sub(1).map(|shorter| &key[..shorter]);
                        return Some(group);
                    }
                }
            }
        })
    }

    /// Tells those in broadcast mode. `writer` is the id of the client that changed the key.
    pub(super) fn announce_change(&self, key: &[u8], writer: Option<u64>, effects: &mut Effects) {
        for group in self.groups_of(key) {
            let spared = writer.and_then(|id| self.get(id)).filter(|tracker| tracker.no_loop);
            let spared = spared.map(|tracker| tracker.client);
            let change = PrefixChange { group: Arc::clone(group), key: key.into(), writer, spared };
            effects.list.push((effects.rank, Effect::PrefixChange(change)));
        }
    }

    pub fn announce_flush(&self, effects: &mut Effects) {
        let writer = effects.client;
        self.by_client.values().for_each(|tracker| tracker.invalidate(None, writer, effects));
    }
}

impl Tracker {
    pub(super) fn invalidate(
        &self,
        keys: Option<Bytes>,
        writer: Option<u64>,
        effects: &mut Effects,
    ) {
        let (recipient, notice) = self.notice_of(keys, writer);
        effects.notify(recipient, notice);
    }

    /// Who is told that `keys` have changed, and how.
    pub fn notice_of(&self, keys: Option<Bytes>, writer: Option<u64>) -> (Recipient, Notice) {
        let target = match &self.redirect {
            None => self.client,
            Some(redirect) if !redirect.has_gone.load(Ordering::Relaxed) => redirect.target,
            Some(redirect) => {
                self.is_broken.store(true, Ordering::Relaxed);
                return (self.client, Notice::RedirectBroken(redirect.target.id));
            }
        };
        // On the writer's own connection the two leave together.
        let (writer, is_redirected) =
            (writer.filter(|id| *id != target.id), self.redirect.is_some());
        (target, Notice::Invalidate(Invalidation { keys, is_redirected, writer }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_finds_exactly_the_prefixes_that_it_begins_with() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = |most| Vec::from_iter((0..rng.usize(..=most)).map(|_| rng.u8(..3)));
        for count in 0..40 {
            let mut trackers = Trackers::default();
            let mut prefixes = Vec::from_iter((0..count).map(|_| word(4)));
            for (id, prefix) in (1..).zip(&prefixes) {
                trackers.insert(Tracker {
                    client: Recipient { id, ..Recipient::default() },
                    redirect: None,
                    no_loop: false,
                    prefixes: vec![prefix[..].into()],
                    is_broken: false.into(),
                });
            }
            prefixes.sort_by(|one, other| other.cmp(one));
            prefixes.dedup();
            for key in (0..50).map(|_| word(6)) {
                let found = trackers.groups_of(&key).map(|group| &*group.prefix);
                assert!(found.eq(prefixes.iter().filter(|prefix| key.starts_with(prefix))));
            }
            (1..=count).for_each(|id| trackers.remove(id));
            assert_eq!(trackers.prefix_count(), 0);
        }
    }
}
