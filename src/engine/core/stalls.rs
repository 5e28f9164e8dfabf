//! Keeping a core's connections going while some of its rounds wait behind a slow step.

use super::turn::Core;
use crate::base::{Millis, MonoMillis};
use crate::engine::host::Host;
use crate::engine::plan::Backlog;

/// A round that has been in flight for this long is overdue. It no longer keeps later rounds from
/// being planned, and those of its connections that can be answered are.
const PATIENCE: Millis = Millis(2);

#[derive(Default)]
pub(super) struct Stalls {
    /// How many rounds were overdue at the last review.
    pub overdue: usize,
    next_review: MonoMillis,
}

impl<E: Host> Core<E> {
    /// Nothing wakes a core when only a part of a round is done.
    #[inline]
    pub(super) fn next_review(&self) -> Option<MonoMillis> {
        self.handle.oldest().map(|oldest| self.stalls.next_review.max(oldest + PATIENCE))
    }

    /// After the rounds that are finished have been collected.
    #[inline]
    pub(super) fn review_stalls(&mut self) {
        match self.next_review() {
            Some(due) if due <= self.router.now() => self.review_overdue(),
            Some(_) => {
                self.stalls.overdue = self.stalls.overdue.min(self.handle.rounds_in_flight())
            }
            None => (self.stalls.overdue, self.router.backlog) = (0, None),
        }
    }

    #[cold]
    fn review_overdue(&mut self) {
        let (order, now) = (&self.world.server.order, self.router.now());
        let is_overdue = |since| since + PATIENCE <= now;
        let overdue =
            self.handle.review(order, is_overdue, |round| self.router.answer_early(round));
        self.handle.end_long_loans(order, &self.world.worker(&|| true), overdue.shards, now);
        self.stalls = Stalls { overdue: overdue.rounds, next_review: now + Millis(1) };
        // The other half of its descriptors is kept for the connections that need not wait.
        let backlog =
            Backlog { shards: overdue.shards, awaits_commit: 4 * overdue.held >= order.depth() };
        self.router.backlog = (2 * overdue.rounds >= order.depth()).then_some(backlog);
        // The home of a shard that it waits for may be the core that is kept.
        self.has_helped = false;
    }
}
