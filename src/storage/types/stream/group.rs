//! A consumer group: how far it has read, and what it has yet to acknowledge.

use std::sync::Arc;

use super::{Id, Log, OrderedMap};
use crate::base::UnixMillis;

pub type Name = Arc<[u8]>;

#[derive(Clone)]
pub struct Pending {
    /// `None` after `XNACK`, until it is claimed.
    pub owner: Option<Name>,
    pub delivered_at: UnixMillis,
    pub deliveries: i64,
    /// Orders deliveries of the same millisecond.
    serial: u64,
}

impl Pending {
    pub fn idle(&self, now: UnixMillis) -> i64 {
        (now.0 - self.delivered_at.0).max(0)
    }

    /// An entry with no owner is always idle enough.
    pub fn is_idle_for(&self, least: i64, now: UnixMillis) -> bool {
        self.owner.is_none() || self.idle(now) >= least
    }

    fn age_key(&self) -> (i64, u64) {
        (if self.owner.is_some() { self.delivered_at.0 } else { -1 }, self.serial)
    }
}

#[derive(Clone)]
pub struct Consumer {
    pub name: Name,
    pub seen_at: UnixMillis,
    pub active_at: Option<UnixMillis>,
    pub pending: OrderedMap<Id, ()>,
}

impl Consumer {
    fn memory_usage(&self) -> usize {
        self.name.len() + self.pending.memory_usage()
    }
}

/// The counters of a group.
pub(super) struct Progress(Id, Option<i64>, u64);

/// Invariant: each pending entry is also in `by_age`, and in its owner's `pending`.
#[derive(Clone, Default)]
pub struct Group {
    pub last_id: Id,
    pub entries_read: Option<i64>,
    pending: OrderedMap<Id, Pending>,
    by_age: OrderedMap<(i64, u64), Id>,
    consumers: OrderedMap<Name, Consumer>,
    /// The memory that the consumers own.
    consumer_bytes: usize,
    serial: u64,
}

impl Group {
    pub fn starting_at(last_id: Id, entries_read: Option<i64>) -> Self {
        Self { last_id, entries_read, ..Self::default() }
    }

    pub(super) fn progress(&self) -> Progress {
        Progress(self.last_id, self.entries_read, self.serial)
    }

    pub(super) fn set_progress(&mut self, progress: Progress) {
        Progress(self.last_id, self.entries_read, self.serial) = progress;
    }

    pub fn pending(&self) -> &OrderedMap<Id, Pending> {
        &self.pending
    }

    pub fn consumers(&self) -> &OrderedMap<Name, Consumer> {
        &self.consumers
    }

    /// Those with no owner, and then the rest from the longest idle.
    pub fn oldest_pending(&self) -> impl Iterator<Item = (Id, &Pending)> {
        self.by_age.iter().filter_map(|(_, id)| Some((*id, self.pending.get(id)?)))
    }

    /// The pending entries with no owner, in the order in which they were given back.
    pub fn unowned(&self) -> impl Iterator<Item = Id> {
        self.oldest_pending().take_while(|(_, it)| it.owner.is_none()).map(|(id, _)| id)
    }

    /// The pending entries from `start` on, of one consumer or of all.
    pub fn pending_from(
        &self,
        start: Id,
        owner: Option<&[u8]>,
    ) -> impl Iterator<Item = (Id, &Pending)> {
        let consumer = owner.and_then(|name| self.consumers.get(name));
        let owned = consumer.into_iter().flat_map(move |it| it.pending.iter_from(start));
        let all = owner.is_none().then(|| self.pending.iter_from(start)).into_iter().flatten();
        (owned.filter_map(|(id, ())| Some((*id, self.pending.get(id)?))))
            .chain(all.map(|(id, pending)| (*id, pending)))
    }

    /// Notes that a consumer was seen. Returns its name, and whether it is new.
    pub(super) fn touch_consumer(&mut self, name: &[u8], now: UnixMillis) -> (Name, bool) {
        if let Some(consumer) = self.consumers.get_mut(name) {
            consumer.seen_at = now;
            return (consumer.name.clone(), false);
        }
        let (name, pending) = (Name::from(name), OrderedMap::default());
        let consumer = Consumer { name: name.clone(), seen_at: now, active_at: None, pending };
        self.put_consumer(consumer);
        (name, true)
    }

    pub(super) fn note_activity(&mut self, name: &[u8], now: UnixMillis) {
        if let Some(consumer) = self.consumers.get_mut(name) {
            consumer.active_at = Some(now);
        }
    }

    pub(super) fn consumer_mut(&mut self, name: &[u8]) -> Option<&mut Consumer> {
        self.consumers.get_mut(name)
    }

    /// The caller must acknowledge the consumer's pending entries.
    pub(super) fn take_consumer(&mut self, name: &[u8]) -> Option<Consumer> {
        self.consumers.remove(name).inspect(|it| self.consumer_bytes -= it.memory_usage())
    }

    /// The caller must make the consumer's entries pending again.
    pub(super) fn put_consumer(&mut self, consumer: Consumer) {
        self.consumer_bytes += consumer.memory_usage();
        self.consumers.insert(consumer.name.clone(), consumer);
    }

    /// Makes an entry pending, and gives what it was before. `owner` is a consumer of the group.
    pub(super) fn assign(
        &mut self,
        id: Id,
        owner: Option<&Name>,
        delivered_at: UnixMillis,
        deliveries: i64,
    ) -> Option<Pending> {
        self.serial += 1;
        let pending =
            Pending { owner: owner.cloned(), delivered_at, deliveries, serial: self.serial };
        self.by_age.insert(pending.age_key(), id);
        let old = self.pending.insert(id, pending).inspect(|old| self.unlink(id, old));
        self.give_to(owner, id);
        old
    }

    /// Makes an entry that is not pending exactly what it was.
    pub(super) fn link(&mut self, id: Id, pending: Pending) {
        self.by_age.insert(pending.age_key(), id);
        self.give_to(pending.owner.as_ref(), id);
        self.pending.insert(id, pending);
    }

    /// What was pending.
    pub(super) fn acknowledge(&mut self, id: Id) -> Option<Pending> {
        self.pending.remove(&id).inspect(|old| self.unlink(id, old))
    }

    fn give_to(&mut self, owner: Option<&Name>, id: Id) {
        self.edit_owned(owner, |owned| _ = owned.insert(id, ()));
    }

    fn unlink(&mut self, id: Id, old: &Pending) {
        self.by_age.remove(&old.age_key());
        self.edit_owned(old.owner.as_ref(), |owned| _ = owned.remove(&id));
    }

    #[inline]
    fn edit_owned(&mut self, owner: Option<&Name>, change: impl FnOnce(&mut OrderedMap<Id, ()>)) {
        if let Some(consumer) = owner.and_then(|name| self.consumers.get_mut(name)) {
            self.consumer_bytes -= consumer.memory_usage();
            change(&mut consumer.pending);
            self.consumer_bytes += consumer.memory_usage();
        }
    }

    /// Moves on to the next entry of the log.
    pub(super) fn advance(&mut self, id: Id, log: &Log) {
        let is_in_step = self.last_id >= log.first_id() && !log.has_gap_from(self.last_id);
        self.entries_read = match self.entries_read {
            Some(read) if is_in_step => Some(read.saturating_add(1)),
            _ => log.count_up_to(id),
        };
        self.last_id = id;
    }

    /// How many entries it has yet to read, unless deletions have made that unknown.
    pub fn lag(&self, log: &Log) -> Option<i64> {
        if log.is_empty() || self.last_id.max(log.max_deleted_id) < log.first_id() {
            return Some(log.len() as i64);
        }
        let read = self.entries_read.filter(|_| !log.has_gap_from(self.last_id));
        Some(log.entries_added.saturating_sub(read.or_else(|| log.count_up_to(self.last_id))?))
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.pending.memory_usage()
            + self.by_age.memory_usage()
            + self.consumers.memory_usage()
            + self.consumer_bytes
    }

    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        let owned = |it: &mut Consumer, left: &mut usize| it.pending.free_some(left, |_, _| true);
        self.pending.free_some(budget, |_, _| true)
            && self.by_age.free_some(budget, |_, _| true)
            && self.consumers.free_some(budget, owned)
    }
}
