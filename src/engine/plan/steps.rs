//! What each shard is given in a round, and what it gives back.

use std::ops::{Index, IndexMut};

use super::round::Part;
use super::splits::SplitTime;
use crate::base::sync::Mutex;
use crate::base::{ShardId, ShardSet};
use crate::engine::journal::{Batch, Mark};
use crate::engine::keyspace::{Effect, Effects, Rank};
use crate::engine::meeting::Meeting;
use crate::protocol::resp::Replies;
use crate::storage::heap::Exemption;

/// A step is made when its shard is first used, so that a round's memory follows what it touches.
pub struct Steps {
    steps: Box<[Option<Box<Step>>]>,
    made: ShardSet,
    kept_bytes: usize,
}

/// What one shard does in a round.
#[derive(Default)]
#[repr(align(128))]
pub struct Step {
    pub parts: Vec<Part>,
    pub results: Mutex<Results>,
    /// The shards that it then meets.
    pub party: Option<ShardSet>,
    /// These two are used on the step of a party's first shard.
    pub meeting: Meeting,
    pub meeting_results: Mutex<Results>,
    /// As of when it was last cleared.
    kept_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Results {
    pub replies: Replies,
    /// Where each part's reply ends.
    pub ends: Vec<usize>,
    pub split_times: Vec<SplitTime>,
    pub effects: Effects,
    /// The round was planned on an older basis, so nothing was run.
    pub stale: bool,
}

/// A finished round's effects in serial order, ready for the commit stage.
#[derive(Default)]
pub struct Assembly {
    /// Each mark, with the records since the last one.
    pub before_marks: Vec<(Batch, Mark)>,
    pub batch: Batch,
    pub others: Vec<(Rank, Effect)>,
    pub exemption: Exemption,
    pub has_evictions: bool,
}

impl Steps {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            steps: (0..shards).map(|_| None).collect(),
            made: ShardSet::default(),
            kept_bytes: 0,
        }
    }

    /// How many shards the server has.
    #[inline]
    pub fn shard_count(&self) -> usize {
        self.steps.len()
    }

    #[inline]
    pub fn party_of(&self, shard: ShardId) -> Option<ShardSet> {
        self.steps[shard.index()].as_ref()?.party
    }

    /// About how much memory the steps keep while they are empty.
    #[inline]
    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    #[inline]
    pub(super) fn clear(&mut self, shard: ShardId) {
        let step = &mut self[shard];
        step.clear(shard);
        let now = size_of::<Step>()
            + step.parts.capacity() * size_of::<Part>()
            + step.results().replies.capacity()
            + step.meeting_results().replies.capacity();
        let before = std::mem::replace(&mut step.kept_bytes, now);
        self.kept_bytes = self.kept_bytes - before + now;
    }

    /// For shards that have been given no part.
    #[inline]
    pub(super) fn provide(&mut self, shards: ShardSet) {
        if !self.made.includes(shards) {
            shards.iter().for_each(|shard| _ = self.index_mut(shard));
        }
    }
}

impl Index<ShardId> for Steps {
    type Output = Step;

    #[inline]
    fn index(&self, shard: ShardId) -> &Step {
        self.steps[shard.index()].as_ref().expect("each shard of a round has a step")
    }
}

impl IndexMut<ShardId> for Steps {
    #[inline]
    fn index_mut(&mut self, shard: ShardId) -> &mut Step {
        self.steps[shard.index()].get_or_insert_with(|| make(&mut self.made, shard))
    }
}

#[cold]
fn make(made: &mut ShardSet, shard: ShardId) -> Box<Step> {
    made.insert(shard);
    Box::default()
}

impl Step {
    #[inline]
    pub fn results(&mut self) -> &mut Results {
        self.results.get_mut().expect("a panic ends the process")
    }

    #[inline]
    pub fn meeting_results(&mut self) -> &mut Results {
        self.meeting_results.get_mut().expect("a panic ends the process")
    }

    /// Whether it has the meeting of its party, given that it is the step of `shard`.
    #[inline]
    pub fn is_host(&self, shard: ShardId) -> bool {
        self.party.is_some_and(|party| party.first() == Some(shard))
    }

    #[inline]
    fn clear(&mut self, shard: ShardId) {
        clear(&mut self.parts);
        self.results().clear();
        if self.is_host(shard) {
            self.meeting = Meeting::default();
            self.meeting_results().clear();
        }
        self.party = None;
    }
}

impl Results {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.replies.clear();
        clear(&mut self.ends);
        self.split_times.clear();
        self.effects.clear();
        self.stale = false;
    }
}

impl Assembly {
    #[inline]
    pub(super) fn clear(&mut self) {
        // Room that evictions have taken would be paid for with further victims.
        if self.has_evictions {
            *self = Self::default();
        }
        self.batch.clear();
        clear(&mut self.others);
    }
}

/// Also gives back what a command with very many keys made it allocate.
#[inline]
pub(super) fn clear<T>(list: &mut Vec<T>) {
    list.clear();
    list.shrink_to(4096);
}
