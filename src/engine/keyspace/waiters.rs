//! The blocked commands that wait on one shard's keys, first come first.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Caller, Effects, Rank};
use crate::base::hash::Map;
use crate::base::sync::{AtomicBool, Ordering};
use crate::base::{Millis, ShardSet};
use crate::protocol::resp::{Args, OwnedArgs};
use crate::storage::table::Kind;

/// A blocked command. It is in the queue of each of its keys, and its router has it too.
#[derive(Debug)]
pub struct Waiter {
    pub caller: Caller,
    /// The number of its row.
    pub row: usize,
    pub command: OwnedArgs,
    /// The indexes of the keys that it waits on.
    pub keys: Range<usize>,
    pub kind: Kind,
    /// It also runs again when one of its keys is deleted or changes its type.
    pub until_deleted: bool,
    /// It also runs again at intervals.
    pub polls: bool,
    /// Every shard that the command needs.
    pub shards: ShardSet,
    pub timeout: Option<Millis>,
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

#[derive(Default)]
struct Queue {
    /// Each waiter, with the value that `changes` had when it last ran and found nothing.
    waiting: VecDeque<(Arc<Waiter>, u64)>,
    changes: u64,
    until_deleted: usize,
}

#[derive(Default)]
pub struct Waiters {
    /// By database, then key. A database with none has no entry.
    queues: Map<usize, Map<Box<[u8]>, Queue>>,
    /// Those whose first key is here, by client id.
    pub by_client: Map<u64, Arc<Waiter>>,
    ready: VecDeque<Ready>,
    /// How many queues have a waiter that also waits for deletion.
    queues_until_deleted: usize,
}

/// A key whose queue must be looked at.
pub struct Ready {
    pub db: usize,
    pub key: Box<[u8]>,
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
        (self.queues.values().map(Map::len).sum(), self.queues_until_deleted)
    }

    pub fn waiting_on(&self, db: usize, key: &[u8]) -> impl Iterator<Item = &Arc<Waiter>> {
        let queue = self.queues.get(&db).and_then(|queues| queues.get(key));
        queue.into_iter().flat_map(|queue| &queue.waiting).map(|(waiter, _)| waiter)
    }

    pub fn join(&mut self, key: &[u8], waiter: &Arc<Waiter>) {
        let queues = self.queues.entry(waiter.caller.db as usize).or_default();
        let queue = queues.entry(key.into()).or_default();
        if queue.waiting.back().is_none_or(|(last, _)| !Arc::ptr_eq(last, waiter)) {
            queue.waiting.push_back((Arc::clone(waiter), queue.changes));
            self.queues_until_deleted +=
                usize::from(waiter.until_deleted && queue.until_deleted == 0);
            queue.until_deleted += usize::from(waiter.until_deleted);
        }
    }

    pub fn leave(&mut self, key: &[u8], waiter: &Arc<Waiter>) {
        let db = waiter.caller.db as usize;
        let Some(queues) = self.queues.get_mut(&db) else { return };
        let Some(queue) = queues.get_mut(key) else { return };
        if let Some(index) = queue.waiting.iter().position(|(one, _)| Arc::ptr_eq(one, waiter)) {
            queue.waiting.remove(index);
            queue.until_deleted -= usize::from(waiter.until_deleted);
            self.queues_until_deleted -=
                usize::from(waiter.until_deleted && queue.until_deleted == 0);
        }
        if !queue.waiting.is_empty() {
            return;
        }
        queues.remove(key);
        if queues.is_empty() {
            self.queues.remove(&db);
        }
    }

    #[inline]
    pub(super) fn on_changed(&mut self, db: usize, key: &[u8], effects: &mut Effects) {
        if !self.queues.is_empty()
            && let Some(queue) = self.queue(db, key)
        {
            queue.changes += 1;
            effects.wakings += 1;
            self.ready.push_back(Ready {
                db,
                key: key.into(),
                rank: effects.rank,
                number: effects.wakings,
            });
        }
    }

    /// A whole database has been flushed or swapped.
    pub(super) fn on_replaced(&mut self, db: usize) {
        for (key, queue) in self.queues.get_mut(&db).into_iter().flatten() {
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

    pub fn next_ready(&mut self) -> Option<Ready> {
        self.ready.pop_front()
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
        self.queues.get_mut(&db)?.get_mut(key)
    }
}
