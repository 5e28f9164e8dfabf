//! What follows from a command's writes: the count of changes, the journal, and the observers.

use std::sync::Arc;

use super::{Keyspace, PlannedKey};
use crate::base::ShardId;
use crate::engine::basis::Basis;
use crate::engine::keyspace::Unwritten;
use crate::engine::keyspace::trial::Observation;
use crate::engine::keyspace::{Access, Event, KeyError, Listeners, Observers, Record};
use crate::protocol::resp::Args;

impl Keyspace<'_> {
    /// Stands for everything that follows a write to `key`. Call it once for each key written.
    #[inline]
    pub fn changed(&mut self, key: &[u8], event: Event) {
        self.changed_by(1, key, event);
    }

    /// Like [`Self::changed`], for a write that brings a save point nearer by some other number of
    /// changes than one. In Redis that is mostly the number of elements added or removed.
    #[inline]
    pub fn changed_by(&mut self, changes: usize, key: &[u8], event: Event) {
        self.changed_many(changes);
        self.also_changed(key, event);
    }

    /// Like [`Self::changed`], for a further event of a change that has been counted.
    #[inline]
    pub fn also_changed(&mut self, key: &[u8], event: Event) {
        if self.is_observed {
            self.tell_observers(key, event);
        }
    }

    /// For a write to no key in particular, such as a flush.
    #[inline]
    pub fn changed_many(&mut self, changes: usize) {
        self.wrote = true;
        self.count_changes(changes);
    }

    /// Brings a save point nearer, and nothing else.
    #[inline]
    pub fn count_changes(&mut self, changes: usize) {
        if let Some(shard) = self.shards.first_mut() {
            shard.key_tally.changes += changes as u64;
        }
    }

    /// Deletes a collection that has lost its last element.
    pub fn remove_emptied(&mut self, key: &[u8]) -> Result<(), KeyError> {
        self.delete(key)?;
        self.also_changed(key, Event::Generic("del"));
        Ok(())
    }

    #[inline(never)]
    fn tell_observers(&mut self, key: &[u8], event: Event) {
        self.lap_ends_at = 0;
        self.shards.iter_mut().for_each(|shard| shard.observers.announce_deferred(self.effects));
        let PlannedKey { shard, hash, .. } = self.plan_for(key);
        if let Some(index) = self.index_of(shard) {
            self.shards[index].observers.on_changed(self.db, key, event, self.effects);
            if self.is_writable_replica && !self.is_on_trial() {
                let is_own = !self.is_replaying();
                self.shards[index].note_owner(self.db, key, is_own);
            }
            if self.access.follows_changes()
                && let keys = &mut self.shards[index].database(self.db).keys
                && let Some(position) = keys.find(hash, key)
            {
                keys.at_mut(position).set_access(self.access.clock());
            }
        }
    }

    #[inline]
    pub fn is_observed(&self) -> bool {
        self.is_observed
    }

    /// As [`Self::changed_by`], for an event on some fields of a hash.
    #[inline]
    pub fn changed_fields<'f>(
        &mut self,
        changes: usize,
        key: &[u8],
        event: &'static str,
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) {
        self.changed_by(changes, key, Event::Hash(event));
        // Every shard has the same settings and the same subscribers.
        if let [shard, ..] = &*self.shards
            && self.is_observed
            && shard.observers.announces_fields()
        {
            let fields = Vec::from_iter(fields);
            shard.observers.announce_fields(self.db, key, event, &fields, self.effects);
        }
    }

    /// Those of the shard that has `key`.
    pub fn observers_of(&mut self, key: &[u8]) -> Option<&mut Observers> {
        self.observers_on(self.map.shard_of(key))
    }

    #[inline]
    pub fn observers_on(&mut self, shard: ShardId) -> Option<&mut Observers> {
        self.is_observed = true;
        let index = self.index_of(shard)?;
        Some(&mut self.shards[index].observers)
    }

    /// Publishes a keyspace notification that stands for no further change.
    pub fn announce(&mut self, key: &[u8], event: Event) {
        self.shards[0].observers.announce(self.db, key, event, self.effects);
    }

    /// For every shard that is held.
    pub fn adopt_listeners(&mut self, listeners: &Arc<Listeners>) {
        self.is_observed |= listeners.trackers.prefix_count() > 0;
        self.shards.iter_mut().for_each(|shard| shard.observers.adopt_listeners(listeners));
    }

    /// Notes that a client may cache `key`. Past `limit` keys, others are invalidated.
    pub fn track(&mut self, key: &[u8], client: u64, limit: usize) {
        self.is_observed = true;
        if self.effects.withholds(key, Observation::Read { client, limit }) {
            return;
        }
        let Some(index) = self.index_of(self.plan_for(key).shard) else { return };
        let Observers { tracked, listeners, .. } = &mut self.shards[index].observers;
        let trackers = &listeners.trackers;
        tracked.remember(key, client, trackers);
        tracked.trim(limit, trackers, self.effects);
    }

    /// Tells every tracker to drop its whole cache. Of a split command, the first part does.
    pub fn announce_flush(&mut self) {
        for (index, shard) in self.shards.iter_mut().enumerate() {
            let trackers = &shard.observers.listeners.trackers;
            shard.observers.tracked.clear(trackers);
            if index == 0 && self.effects.rank.begins_command() {
                trackers.announce_flush(self.effects);
            }
        }
    }

    /// The basis has just been replaced.
    pub fn adopt(&mut self, basis: &Basis) {
        for shard in self.shards.iter_mut() {
            shard.adopt(basis);
            let Observers { tracked, listeners, .. } = &mut shard.observers;
            let limit = basis.config.tracking_table_max_keys;
            tracked.trim(limit, &listeners.trackers, self.effects);
        }
        (self.access, self.is_observed) = (Access::new(self.now, &basis.config), true);
    }

    /// Journals a deterministic form of the running command instead of the command itself. Each
    /// call adds one. `write` is not called if the journal is off.
    #[inline]
    pub fn journal_as(
        &mut self,
        write: impl for<'r, 'e> FnOnce(&'r mut Record<'e>) -> &'r mut Record<'e>,
    ) {
        self.recorded = true;
        self.effects.record(self.db, |record| _ = write(record));
    }

    /// Journals the running command as it was sent, under `name`.
    #[inline]
    pub fn journal_plainly(&mut self, name: &str, arguments: Args) {
        self.effects.record_command(self.db, name, arguments);
    }

    /// Keeps the running command out of the journal, although it has raised an event.
    pub fn journal_nothing(&mut self) {
        self.recorded = true;
    }

    /// Whether the command that just ran has changed anything.
    #[inline]
    pub fn has_written(&self) -> bool {
        self.wrote
    }

    /// That of the shard that has `key`, and the key's hash.
    #[inline]
    pub fn unwritten_of(&mut self, key: &[u8]) -> Option<(&mut Unwritten, u64)> {
        let (index, hash) = self.address(key).ok()?;
        Some((&mut self.shards[index].unwritten, hash))
    }

    /// Whether the command that just ran belongs in the journal as it was sent.
    #[inline]
    pub fn needs_plain_record(&self) -> bool {
        self.effects.journal_on && self.wrote && !self.recorded
    }
}
