//! Keeping a core's connections going while some of its rounds wait behind a slow step.

use super::turn::Core;
use crate::base::{Millis, MonoMillis};
use crate::engine::host::Host;
use crate::engine::order::Overdue;
use crate::engine::plan::Backlog;

/// A round that has been in flight for this long is overdue. It no longer keeps later rounds from
/// being planned, and those of its connections that can be answered are.
pub(super) const PATIENCE: Millis = Millis(2);

/// An overdue round is looked at again once it is twice as old, and at least this often.
const LONGEST_INTERVAL: Millis = Millis(16);

impl<E: Host> Core<E> {
    /// After the rounds that are finished have been collected.
    #[inline]
    pub(super) fn review_stalls(&mut self) {
        if self.handle.next_review().is_some_and(|due| due <= self.router.now()) {
            self.review_overdue();
        }
        // The other half of its descriptors is kept for the connections that need not wait.
        let order = &self.world.server.order;
        self.router.backlog = (2 * self.handle.overdue_rounds() >= order.depth()).then(|| {
            let Overdue { shards, held } = self.handle.overdue(order);
            Backlog { shards, awaits_commit: 4 * held >= order.depth() }
        });
    }

    #[cold]
    fn review_overdue(&mut self) {
        let (order, now) = (&self.world.server.order, self.router.now());
        let next_review = |since: MonoMillis| now + (now - since).min(LONGEST_INTERVAL);
        self.handle.review(order, now, next_review, |round| self.router.answer_early(round));
        let shards = self.handle.overdue(order).shards;
        self.handle.end_long_loans(order, &self.world.worker(&|| true), shards, now);
        // The home of a shard that it waits for may be the core that is kept.
        self.has_helped = false;
    }
}
