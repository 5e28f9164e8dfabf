//! Replica migration: a primary that has lost its replicas gets one from a primary with several.

use std::collections::BTreeMap;

use super::{Cluster, NodeRef};
use crate::base::Millis;

/// A failover leaves a primary without replicas for a moment, which is no reason to move.
const DELAY: Millis = Millis(5000);

impl Cluster {
    pub(super) fn migrate_to_orphan(&mut self) {
        let Some(own) = self.me().primary.filter(|_| self.settings.migrates) else { return };
        let mut counts = BTreeMap::<NodeRef, usize>::new();
        let sound = self.nodes.iter().filter(|(_, node)| !node.has_failed());
        for primary in sound.filter_map(|(_, node)| node.primary) {
            *counts.entry(primary).or_default() += 1;
        }

        let mut orphan = None;
        for key in self.nodes.keys(|_, node| node.has_vote()) {
            let node = &mut self.nodes[key];
            let is_orphan = node.wants_replica && !node.has_failed() && !counts.contains_key(&key);
            node.orphaned_at = is_orphan.then(|| node.orphaned_at.unwrap_or(self.now));
            orphan =
                orphan.or(node.orphaned_at.filter(|since| self.now - *since > DELAY).map(|_| key));
        }
        let Some(orphan) = orphan.filter(|_| self.is_up() && !self.settings.no_failover) else {
            return;
        };
        // Every replica comes to the same choice: the lowest ID among those of the richest primaries.
        let most = counts.values().copied().max().unwrap_or(0);
        let spare = self.nodes.iter().filter(|(_, node)| !node.has_failed() && !node.no_failover);
        let spare = spare
            .filter(|(_, node)| node.primary.is_some_and(|key| counts.get(&key) == Some(&most)));
        let staying = self.nodes.replicas_of(own).filter(|node| !node.is_in_doubt()).count();
        if staying > self.settings.migration_barrier
            && spare.min_by_key(|(_, node)| node.id).map(|it| it.0) == Some(self.myself)
        {
            self.become_replica(orphan);
        }
    }
}
