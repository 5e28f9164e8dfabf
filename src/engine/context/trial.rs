//! Running a script, or a transaction with one, that may turn out to need more shards than it holds.
//!
//! The keyspace can undo its side of such a *trial*. Whatever else must happen only once waits here
//! until the trial is kept.

use super::server::ServerCtx;
use crate::base::ShardSet;
use crate::engine::keyspace::Count;

const CALL_LIMIT: usize = 200_000;

type Deed = Box<dyn FnOnce(&mut ServerCtx)>;

#[derive(Default)]
pub struct Pending {
    counts: Vec<Count>,
    deeds: Vec<Deed>,
    reversals: Vec<Deed>,
    /// The shards that it has reached for in vain.
    lacked: ShardSet,
    /// How many counts and deeds it had when it first did.
    before_failure: Option<(usize, usize)>,
}

impl Pending {
    fn size(&self) -> usize {
        self.counts.len() + self.deeds.len()
    }
}

impl ServerCtx<'_> {
    /// The next command is on trial. Its keyspace is from [`Keyspace::begin_trial`] on.
    ///
    /// [`Keyspace::begin_trial`]: crate::engine::keyspace::Keyspace::begin_trial
    pub fn expect_trial(&mut self) {
        self.pending =
            Some(Box::new(Pending { counts: Vec::with_capacity(16), ..Pending::default() }));
    }

    /// Ends the trial, and gives the shards that it lacked if it has been undone.
    pub fn end_trial(&mut self) -> Option<ShardSet> {
        let Pending { counts, deeds, reversals, lacked, .. } = *self.pending.take()?;
        if !lacked.is_empty() {
            self.db.undo_trial();
            reversals.into_iter().rev().for_each(|reversal| reversal(self));
            return Some(lacked);
        }
        self.db.keep_trial();
        self.with_tally(|tally| counts.into_iter().for_each(|count| tally.count(count)));
        deeds.into_iter().for_each(|deed| deed(self));
        None
    }

    /// Whether the running command holds `shards`. If not, its trial has failed, and it must end
    /// without calling anything more.
    #[inline]
    pub fn reach_for(&mut self, shards: ShardSet) -> bool {
        let holds = self.db.holds_all(shards);
        if let (false, Some(pending)) = (holds, &mut self.pending) {
            pending.lacked |= shards;
            pending.before_failure.get_or_insert((pending.counts.len(), pending.deeds.len()));
        }
        holds
    }

    #[inline]
    pub fn has_trial_failed(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| !pending.lacked.is_empty())
    }

    /// For a script that has failed its trial, but counts as ended there, with nothing to undo.
    pub fn let_trial_stand(&mut self) {
        if let Some(pending) = &mut self.pending
            && let Some((counts, deeds)) = pending.before_failure.take()
        {
            pending.lacked = ShardSet::default();
            pending.counts.truncate(counts);
            pending.deeds.truncate(deeds);
        }
    }

    /// Adds to the statistics of commands, unless a trial is undone.
    #[inline]
    pub fn count(&mut self, count: Count) {
        match &mut self.pending {
            Some(pending) => pending.counts.push(count),
            None => self.with_tally(|tally| tally.count(count)),
        }
    }

    /// Whether a trial has put off so much that it should give way to a run on every shard.
    pub fn is_trial_too_large(&self) -> bool {
        self.pending.as_deref().is_some_and(|pending| pending.size() > CALL_LIMIT)
            || self.db.is_trial_too_large()
    }

    /// Merges the counts of a trial that is too large, and says whether it can then go on for long.
    #[cold]
    pub fn shrink_trial(&mut self) -> bool {
        let Some(pending) = &mut self.pending else { return false };
        Count::merge_calls(&mut pending.counts);
        pending.size() < CALL_LIMIT / 2 && !self.db.is_trial_too_large()
    }

    /// Has something outside the keyspace taken back if the trial is undone.
    pub fn if_undone(&mut self, reversal: impl FnOnce(&mut ServerCtx) + 'static) {
        if let Some(pending) = &mut self.pending {
            pending.reversals.push(Box::new(reversal));
        }
    }

    /// Does something that cannot be taken back: now, or once the trial has been kept.
    pub fn do_once(&mut self, deed: impl FnOnce(&mut ServerCtx) + 'static) {
        match &mut self.pending {
            Some(pending) => pending.deeds.push(Box::new(deed)),
            None => deed(self),
        }
    }
}
