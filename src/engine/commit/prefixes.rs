//! A round's invalidations for trackers in broadcast mode: one message for each prefix.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{Deliveries, Delivery};
use crate::engine::keyspace::{Invalidation, Notice, PrefixChange, PrefixGroup, Recipient};

#[derive(Default)]
pub(super) struct PrefixChanges {
    /// By the version of the group.
    batches: BTreeMap<u64, Batch>,
}

struct Batch {
    group: Arc<PrefixGroup>,
    /// Each with the member that is not to hear of it, if there is one.
    keys: Vec<(Box<[u8]>, Option<Recipient>)>,
}

impl PrefixChanges {
    pub fn add(&mut self, PrefixChange { group, key, spared, .. }: PrefixChange) {
        let spared = spared
            .filter(|it| group.direct.contains(*it) || group.redirecting.contains_key(&it.id));
        let batch = self.batches.entry(group.version).or_insert(Batch { group, keys: Vec::new() });
        batch.keys.push((key, spared));
    }

    pub fn deliver(self, deliveries: &mut Deliveries) {
        let mut batches = Vec::from_iter(self.batches.into_values());
        batches.sort_by(|one, other| one.group.prefix.cmp(&other.group.prefix));
        batches.into_iter().for_each(|batch| batch.deliver(deliveries));
    }
}

impl Batch {
    fn deliver(mut self, deliveries: &mut Deliveries) {
        self.keys.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        // A member is spared only the keys that nobody else has changed.
        self.keys.dedup_by(|(key, spared), (kept, kept_spared)| {
            if key == kept && spared != kept_spared {
                *kept_spared = None;
            }
            key == kept
        });
        let mut spared = BTreeMap::new();
        spared.extend(self.keys.iter().filter_map(|(_, it)| it.map(|it| (it.id, it))));
        let all = Invalidation::encode(self.keys.iter().map(|(key, _)| &**key));

        let mut direct = self.group.direct.clone();
        for member in spared.values().filter(|member| self.group.direct.contains(**member)) {
            direct.remove(*member);
            if let keys @ Some(_) = self.keys_for(*member) {
                let notice =
                    Notice::Invalidate(Invalidation { keys, is_redirected: false, writer: None });
                deliveries.push(Delivery::Notice(*member, notice));
            }
        }
        let shared = |part| Delivery::Invalidation(direct.clone(), part, all.clone());
        deliveries.extend(direct.by_core().map(shared));
        for (id, tracker) in &self.group.redirecting {
            let keys = spared.get(id).map_or(Some(all.clone()), |member| self.keys_for(*member));
            if keys.is_some() {
                let (recipient, notice) = tracker.notice_of(keys, None);
                deliveries.push(Delivery::Notice(recipient, notice));
            }
        }
    }

    /// For a member with `NOLOOP` that has written some of them.
    fn keys_for(&self, member: Recipient) -> Option<Bytes> {
        let others = self.keys.iter().filter(|(_, spared)| *spared != Some(member));
        let keys = Vec::from_iter(others.map(|(key, _)| &**key));
        (!keys.is_empty()).then(|| Invalidation::encode(keys.into_iter()))
    }
}
