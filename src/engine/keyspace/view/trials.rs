//! Beginning and ending a [`Trial`].

use super::Keyspace;
use crate::base::ShardId;
use crate::engine::keyspace::Event;
use crate::engine::keyspace::trial::{Address, Observation, Trial, Withheld};
use crate::storage::table::Position;

impl Keyspace<'_> {
    /// From here on, all that commands do can be undone. They must reach keys only by name.
    pub fn begin_trial(&mut self) {
        let mut trial = self.shards[0].spare_trial.take().unwrap_or_default();
        trial.begin(self.shards, self.effects);
        self.trial = Some(trial);
    }

    #[inline]
    pub fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Whether the trial should give way to a run that needs no undoing.
    pub fn is_trial_too_large(&self) -> bool {
        self.trial.as_deref().is_some_and(Trial::is_too_large)
    }

    pub fn undo_trial(&mut self) {
        let Some(mut trial) = self.trial.take() else { return };
        trial.undo(self.shards, self.effects);
        self.shards[0].spare_trial = Some(trial);
    }

    pub fn keep_trial(&mut self) {
        let Some(mut trial) = self.trial.take() else { return };
        trial.keep(self.shards);
        self.shards[0].spare_trial = Some(trial);
        let withheld = self.effects.withheld.take().unwrap_or_default();
        let Some(mut place) = withheld.first().map(|first| first.place) else { return };
        let mut later = self.effects.list.split_off(place).into_iter();
        for one in withheld {
            self.effects.list.extend(later.by_ref().take(one.place - place));
            place = one.place;
            self.observe(one);
        }
        self.effects.list.extend(later);
    }

    fn observe(&mut self, Withheld { key, observation, .. }: Withheld) {
        let Some(index) = self.index_of(self.plan_for(&key).shard) else { return };
        match observation {
            Observation::Read { client, limit } => self.track(&key, client, limit),
            Observation::Change { db, event } => {
                self.shards[index].observers.on_changed(db, &key, event, self.effects);
                if self.is_writable_replica {
                    let is_own = !matches!(event, Event::Expired | Event::Hash("hexpired"));
                    self.shards[index].note_owner(db, &key, is_own);
                }
            }
        }
    }

    /// On trial, this must come before a look-up or a change of a key. Says where the key is.
    #[inline(never)]
    pub(in crate::engine::keyspace) fn checkpoint(
        &mut self,
        key: &[u8],
        (shard, hash): (ShardId, u64),
        may_change: bool,
    ) -> Option<Position> {
        let (index, trial) = (self.index_of(shard)?, self.trial.as_mut()?);
        let (address, shard) =
            (Address { shard: index, db: self.db, hash, key }, &mut *self.shards[index]);
        let database = shard.database(self.db);
        let Some(position) = database.keys.find(hash, key) else {
            if may_change {
                trial.before_change(address, None);
            }
            return None;
        };
        let entry = database.keys.at(position);
        if may_change || entry.deadline().is_some_and(|deadline| deadline < self.horizon) {
            // A snapshot takes it first, so that the checkpoint is marked as saved too.
            trial.before_change(address, Some(shard.preserve(self.db, position, self.access)));
        } else if self.access.counts_uses() {
            trial.before_touch(address, entry);
        }
        Some(position)
    }
}
