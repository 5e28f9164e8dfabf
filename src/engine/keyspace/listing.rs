//! A `KEYS` that is under way, which its shards and its router share.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use crate::base::glob::Filter;
use crate::base::sync::{Mutex, lock};
use crate::base::{ShardId, UnixMillis};
use crate::protocol::resp::Replies;
use crate::storage::heap::{Exemption, size_class};
use crate::storage::table::Entry;

/// What it takes to reach a key, in the unit of [`Filter::effort`].
pub(super) const EFFORT_PER_KEY: usize = 32;

/// What a `KEYS` asks for.
pub struct Query {
    pub filter: Filter,
    /// Keys with an earlier deadline had expired at the command's place in the order.
    pub horizon: UnixMillis,
}

impl Query {
    #[inline]
    pub fn wants(&self, entry: &Entry) -> bool {
        self.is_live(entry.deadline()) && self.filter.matches(entry.key())
    }

    #[inline]
    pub(super) fn is_live(&self, deadline: Option<UnixMillis>) -> bool {
        deadline.is_none_or(|deadline| deadline >= self.horizon)
    }

    #[inline]
    pub fn effort(&self, entry: &Entry) -> usize {
        EFFORT_PER_KEY + self.filter.effort(entry.key())
    }
}

/// Some of the reply's elements, encoded.
#[derive(Default)]
pub struct Names {
    pub count: usize,
    /// They are sent as they are, so no step grows or copies a whole reply.
    pub pieces: Vec<Vec<u8>>,
    /// In Redis no key can be evicted while the reply is built, and it may never be sent.
    exemption: Exemption,
}

pub struct Listing {
    pub(super) query: Query,
    /// The one that has its connection.
    pub core: ShardId,
    /// How many bytes its connection's output limit allows.
    room: usize,
    names: Mutex<Names>,
    bytes: AtomicUsize,
    nanos: AtomicU64,
    shards_left: AtomicUsize,
    is_cancelled: AtomicBool,
}

impl Listing {
    pub fn new(query: Query, shards: usize, core: ShardId, room: usize) -> Self {
        let (names, bytes, nanos, is_cancelled) = Default::default();
        Self { query, core, room, names, bytes, nanos, shards_left: shards.into(), is_cancelled }
    }

    pub(super) fn add(&self, count: usize, encoded: Replies) {
        let piece = Vec::from(encoded.into_bytes());
        self.bytes.fetch_add(piece.len(), Ordering::Relaxed);
        let names = &mut *lock(&self.names);
        if count > 0 && !self.is_abandoned() {
            names.count += count;
            names.exemption.add(size_class(piece.capacity()));
            names.pieces.push(piece);
        }
    }

    /// A shard has added all its keys, or given up. Says whether it was the last.
    pub fn end_shard(&self) -> bool {
        self.shards_left.fetch_sub(1, Ordering::AcqRel) == 1
    }

    pub fn has_ended(&self) -> bool {
        self.shards_left.load(Ordering::Acquire) == 0
    }

    pub fn take_names(&self) -> Names {
        std::mem::take(&mut lock(&self.names))
    }

    pub fn count_time(&self, nanos: u64) {
        self.nanos.fetch_add(nanos, Ordering::Relaxed);
    }

    /// Of all its steps, on all shards.
    pub fn nanos(&self) -> u64 {
        self.nanos.load(Ordering::Relaxed)
    }

    /// Each shard gives up in its next step.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.take_names();
    }

    /// Of the reply so far.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn has_overflowed(&self) -> bool {
        self.bytes() > self.room
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed) || self.has_overflowed()
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Listing").finish_non_exhaustive()
    }
}
