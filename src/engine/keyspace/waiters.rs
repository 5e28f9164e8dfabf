//! The blocked commands that wait on one shard's keys, first come first.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use super::{Caller, Effects, Rank};
use crate::base::hash::Map;
use crate::base::sync::{AtomicBool, AtomicU64, Ordering};
use crate::base::{Millis, ShardId, ShardSet};
use crate::protocol::resp::{Args, OwnedArgs};
use crate::storage::table::Kind;

/// Room for more is given back once nobody waits.
const KEPT_QUEUES: usize = 64;

/// A blocked command. It is in the queue of each of its keys, and its router has it too.
#[derive(Debug)]
pub struct Waiter {
    pub caller: Caller,
    /// The number of its row.
    pub row: usize,
    pub command: OwnedArgs,
    /// The indexes of the keys that it waits on.
    pub keys: Range<usize>,
    /// The queue of each of them, for as long as it is in there.
    pub queues: SmallVec<[QueueId; 4]>,
    pub kind: Kind,
    /// It also runs again when one of its keys is deleted or changes its type.
    pub until_deleted: bool,
    /// It also runs again at intervals.
    pub polls: bool,
    /// Every shard that the command needs.
    pub shards: ShardSet,
    pub timeout: Option<Millis>,
    /// How long its command has run so far. It counts as a call once its wait is over.
    pub nanos: AtomicU64,
    /// Its router has been asked for a step.
    pub is_woken: AtomicBool,
    /// Its client has gone. The router sets this, ahead of the step that removes it.
    pub abandoned: AtomicBool,
    /// It has left the queues.
    pub finished: AtomicBool,
}

impl Waiter {
    pub fn keys(&self) -> Args<'_> {
        self.command.args().slice(self.keys.clone())
    }
}

/// It may name another queue once this one has been empty.
#[derive(Debug, Clone, Copy)]
pub struct QueueId {
    pub shard: ShardId,
    pub index: u32,
}

struct Queue {
    db: usize,
    key: Arc<[u8]>,
    /// Each waiter, with the value that `changes` had when it last ran and found nothing.
    waiting: VecDeque<(Arc<Waiter>, u64)>,
    changes: u64,
    until_deleted: usize,
}

#[derive(Default)]
pub struct Waiters {
    queues: Slab<Queue>,
    /// Their indexes by database, then key. A database with none has no entry.
    indexes: BTreeMap<usize, Map<Arc<[u8]>, u32>>,
    /// Those whose first key is here, by client id.
    pub by_client: Map<u64, Arc<Waiter>>,
    ready: VecDeque<Ready>,
    /// Serving a waiter gives no earlier one of the same key anything, so what it does to the key
    /// needs no second look.
    being_served: Option<(usize, Arc<[u8]>)>,
    /// How many queues have a waiter that also waits for deletion.
    queues_until_deleted: usize,
}

/// A key whose queue must be looked at.
pub struct Ready {
    pub db: usize,
    pub key: Arc<[u8]>,
    /// Of the change.
    pub rank: Rank,
    /// See [`Effects::wakings`].
    number: u64,
}

impl Ready {
    fn turn(&self) -> (u64, usize, &[u8]) {
        (self.number, self.db, &self.key)
    }
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.ready.is_empty()
    }

    /// How many keys are waited on, and how many of them also for deletion.
    pub fn key_counts(&self) -> (usize, usize) {
        (self.queues.len(), self.queues_until_deleted)
    }

    pub fn waiting_on(&self, db: usize, key: &[u8]) -> impl Iterator<Item = &Arc<Waiter>> {
        let queue = self.index_of(db, key).map(|index| &self.queues[index]);
        queue.into_iter().flat_map(|queue| &queue.waiting).map(|(waiter, _)| waiter)
    }

    /// The index of a key's queue, which is made if need be. A waiter must then join it.
    pub fn open(&mut self, db: usize, key: &[u8]) -> u32 {
        self.index_of(db, key).map_or_else(|| self.add_queue(db, key.into()), |it| it as u32)
    }

    #[inline(never)]
    fn add_queue(&mut self, db: usize, key: Arc<[u8]>) -> u32 {
        let place = self.indexes.entry(db).or_default().entry(Arc::clone(&key));
        let queue = Queue { db, key, waiting: VecDeque::new(), changes: 0, until_deleted: 0 };
        *place.or_insert(self.queues.insert(queue) as u32)
    }

    pub fn join(&mut self, index: u32, waiter: &Arc<Waiter>) {
        let queue = &mut self.queues[index as usize];
        if queue.waiting.back().is_none_or(|(last, _)| !Arc::ptr_eq(last, waiter)) {
            queue.waiting.push_back((Arc::clone(waiter), queue.changes));
            self.queues_until_deleted +=
                usize::from(waiter.until_deleted && queue.until_deleted == 0);
            queue.until_deleted += usize::from(waiter.until_deleted);
        }
    }

    /// A waiter that names a key twice leaves its queue twice.
    pub fn leave(&mut self, index: u32, waiter: &Arc<Waiter>) {
        let Some(queue) = self.queues.get_mut(index as usize) else { return };
        if let Some(place) = queue.waiting.iter().position(|(one, _)| Arc::ptr_eq(one, waiter)) {
            queue.waiting.remove(place);
            queue.until_deleted -= usize::from(waiter.until_deleted);
            self.queues_until_deleted -=
                usize::from(waiter.until_deleted && queue.until_deleted == 0);
        }
        if !queue.waiting.is_empty() {
            return;
        }
        let Queue { db, key, .. } = self.queues.remove(index as usize);
        let indexes = self.indexes.entry(db).or_default();
        indexes.remove(&key);
        if indexes.is_empty() {
            self.indexes.remove(&db);
        }
        if self.queues.is_empty() && self.queues.capacity() > KEPT_QUEUES {
            self.queues = Slab::new();
        }
    }

    #[inline]
    pub(super) fn on_changed(&mut self, db: usize, key: &[u8], effects: &mut Effects) {
        if !self.queues.is_empty()
            && self.being_served.as_ref().is_none_or(|it| (it.0, &*it.1) != (db, key))
            && let Some(queue) = self.queue(db, key)
        {
            queue.changes += 1;
            effects.wakings += 1;
            let key = Arc::clone(&queue.key);
            self.ready.push_back(Ready { db, key, rank: effects.rank, number: effects.wakings });
        }
    }

    /// A whole database has been flushed or swapped.
    pub(super) fn on_replaced(&mut self, db: usize) {
        for (key, queue) in self.indexes.get(&db).into_iter().flatten() {
            let queue = &mut self.queues[*queue as usize];
            queue.changes += 1;
            self.ready.push_back(Ready { db, key: key.clone(), rank: Rank::default(), number: 0 });
        }
        // So that the order does not depend on the number of shards.
        self.ready.make_contiguous().sort_by(|one, other| one.turn().cmp(&other.turn()));
    }

    /// The lowest of any shard's is the one to serve next.
    #[inline]
    pub fn next_turn(&self) -> Option<(u64, usize, &[u8])> {
        self.ready.front().map(Ready::turn)
    }

    /// [`Self::end_serving`] must follow.
    pub fn begin_serving(&mut self) -> Option<Ready> {
        let ready = self.ready.pop_front()?;
        self.being_served = Some((ready.db, Arc::clone(&ready.key)));
        Some(ready)
    }

    pub fn end_serving(&mut self) {
        self.being_served = None;
    }

    /// The first waiter from index `from` on that has not seen the key's latest change and may care
    /// that it now holds `kind`, with its index.
    pub fn next_candidate(
        &mut self,
        db: usize,
        key: &[u8],
        kind: Option<Kind>,
        from: usize,
    ) -> Option<(usize, Arc<Waiter>)> {
        if kind.is_none() && self.queues_until_deleted == 0 {
            return None;
        }
        let queue =
            self.queue(db, key).filter(|queue| kind.is_some() || queue.until_deleted > 0)?;
        let mut waiting = queue.waiting.iter().enumerate().skip(from);
        let found = waiting.find(|(_, (waiter, seen))| {
            *seen != queue.changes
                && (kind == Some(waiter.kind) || waiter.until_deleted)
                && !waiter.abandoned.load(Ordering::Relaxed)
        });
        found.map(|(index, (waiter, _))| (index, Arc::clone(waiter)))
    }

    /// The waiter at `index` has run and found nothing.
    pub fn mark_seen(&mut self, db: usize, key: &[u8], index: usize) {
        if let Some(queue) = self.queue(db, key) {
            queue.waiting[index].1 = queue.changes;
        }
    }

    fn queue(&mut self, db: usize, key: &[u8]) -> Option<&mut Queue> {
        self.index_of(db, key).map(|index| &mut self.queues[index])
    }

    #[inline(never)]
    fn index_of(&self, db: usize, key: &[u8]) -> Option<usize> {
        self.indexes.get(&db)?.get(key).map(|index| *index as usize)
    }
}
