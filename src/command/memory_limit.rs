//! `maxmemory`: one budget for the process, which routers keep by adding eviction to their rounds.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use fastrand::Rng;

use crate::base::sync::{AtomicBool, Gauge, Ordering::Relaxed};
use crate::base::{ShardId, UnixMillis};
use crate::control::{Config, Control};
use crate::journal::Journal;
use crate::store::{Effects, Feed, Policy, Shard};
use crate::table::heap;

/// Eviction goes this far below the limit, or a 1024th of it, so that not every round needs it.
const MOST_SLACK: usize = 64 << 10;
/// How many victims a step takes for each point of `maxmemory-eviction-tenacity`, and at zero.
const VICTIMS_PER_TENACITY: usize = 64;
/// How many times as many it may take to make up for what was written since the step before.
const MOST_CATCHING_UP: usize = 32;
/// Other cores free memory too, so a step looks at the total again after this many victims.
const RECOUNT_INTERVAL: usize = 32;
/// Steps of heap upkeep that go with one of eviction, so that pages come back as fast as another
/// shard takes them.
const UPKEEP_STEPS: usize = 8;
/// At least what a victim's record takes, in its round and in the commit stage, until the round is
/// answered. That can be more than the victim frees, so if it counted, eviction would feed on itself.
const RECORD_BYTES: usize = 512;
/// How many shards a router compares.
const SHARDS_DRAWN: usize = 5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pressure {
    #[default]
    None,
    /// Memory is over the limit, and there is something to evict or to free.
    Relievable,
    /// It is over the limit, and stays there. Commands that could grow are refused.
    Full,
}

pub struct MemoryLimit {
    offers: Box<[Offer]>,
    /// What was in use before there were keys or clients.
    pub startup_bytes: usize,
    /// The limit leaves their buffers out, since eviction itself would fill them.
    feed: Arc<Feed>,
    journal: Arc<Journal>,
    /// Victims whose records are in rounds that are still in flight.
    recorded_victims: AtomicUsize,
    /// What was counted after the last step of eviction, and under which limit.
    level_reached: AtomicUsize,
    limit_then: AtomicUsize,
}

/// What a shard could give up, as of its last step.
#[derive(Default)]
#[repr(align(128))]
struct Offer {
    keys: Gauge,
    /// Of its next victim. It starts as zero, so that each shard gets asked.
    worth: Gauge,
    has_garbage: AtomicBool,
    is_flushing: AtomicBool,
}

impl MemoryLimit {
    pub fn new(shards: usize, feed: Arc<Feed>, journal: Arc<Journal>) -> Self {
        Self {
            offers: (0..shards).map(|_| Offer::default()).collect(),
            startup_bytes: heap::used_bytes(),
            feed,
            journal,
            recorded_victims: 0.into(),
            level_reached: 0.into(),
            limit_then: 0.into(),
        }
    }

    /// The one place that decides whether to evict, and whether to refuse.
    #[inline]
    pub fn pressure(&self, control: &Control) -> Pressure {
        let limit = control.config.maxmemory;
        let can_give = |offer: &Offer| offer.keys.get() > 0 || offer.has_garbage.load(Relaxed);
        let is_left_to_primary =
            || control.config.replicaof.is_some() && control.config.replica_ignore_maxmemory;
        if limit == 0 || control.is_loading || is_left_to_primary() || self.counted_bytes() <= limit
        {
            Pressure::None
        } else if self.offers.iter().any(can_give) {
            Pressure::Relievable
        } else {
            Pressure::Full
        }
    }

    fn counted_bytes(&self) -> usize {
        heap::used_bytes().saturating_sub(self.exempt_bytes())
    }

    pub fn exempt_bytes(&self) -> usize {
        self.feed.weight()
            + self.journal.buffered_bytes()
            + self.recorded_victims.load(Relaxed) * RECORD_BYTES
    }

    /// Exempts the records of a step's victims so far, which other cores would count meanwhile.
    fn exempt_records(&self, victims: usize, effects: &mut Effects) {
        if !effects.list.is_empty() {
            self.recorded_victims.fetch_add(victims - effects.victims, Relaxed);
            effects.victims = victims;
        }
    }

    /// For the victims of a step of eviction, once their records have been freed.
    pub fn release(&self, victims: usize) {
        self.recorded_victims.fetch_sub(victims, Relaxed);
    }

    /// Whether the keys of a flush still wait to be freed.
    pub fn is_flushing(&self) -> bool {
        self.offers.iter().any(|offer| offer.is_flushing.load(Relaxed))
    }

    /// Follows every step of a shard.
    #[inline]
    pub fn publish(&self, shard: &Shard) {
        let offer = &self.offers[shard.id.index()];
        offer.keys.set(shard.evictable_len() as u64);
        offer.has_garbage.store(shard.has_garbage(), Relaxed);
        offer.is_flushing.store(shard.is_flushing(), Relaxed);
    }

    /// Where the next victims should come from. Shards are drawn as their keys would be, and the
    /// best offer wins, so that routers do not all turn to the same one.
    pub fn choose_shard(&self, rng: &mut Rng) -> Option<ShardId> {
        let shards = || ShardId::all(self.offers.len()).zip(&self.offers);
        if let Some((shard, _)) = shards().find(|(_, offer)| offer.has_garbage.load(Relaxed)) {
            return Some(shard);
        }
        let total: u64 = self.offers.iter().map(|offer| offer.keys.get()).sum();
        let draw = |_| {
            let mut skipped = rng.u64(..total.max(1));
            shards().find(|(_, offer)| {
                skipped.checked_sub(offer.keys.get()).map(|rest| skipped = rest).is_none()
            })
        };
        let best = (0..SHARDS_DRAWN).filter_map(draw).min_by_key(|(_, offer)| offer.worth.get());
        best.map(|(shard, _)| shard)
    }

    /// A shard's part in a round that was planned under pressure. The `chosen` one evicts, and
    /// all bring their offers up to date.
    #[inline(never)]
    pub fn relieve(
        &self,
        shard: &mut Shard,
        chosen: bool,
        now: UnixMillis,
        config: &Config,
        effects: &mut Effects,
    ) {
        if chosen {
            shard.free_garbage();
            (0..UPKEEP_STEPS).all(|_| shard.keep_up_heap(now));
        }
        let Some(policy) = Policy::new(now, config) else { return };
        if chosen {
            self.evict(shard, &policy, config, effects);
        }
        let worth = shard.next_victim_worth(&policy);
        self.offers[shard.id.index()].worth.set(worth.unwrap_or(0));
    }

    /// A large excess, as after the limit is lowered, is worked off in many short steps. Memory
    /// must not grow meanwhile, so a step goes on until it has made up for the latest writes.
    fn evict(&self, shard: &mut Shard, policy: &Policy, config: &Config, effects: &mut Effects) {
        let limit = config.maxmemory;
        let goal = limit - (limit / 1024).min(MOST_SLACK);
        let is_same_limit = self.limit_then.swap(limit, Relaxed) == limit;
        let ceiling = if is_same_limit { self.level_reached.load(Relaxed) } else { usize::MAX };
        let (usual, most) = match config.maxmemory_eviction_tenacity as usize {
            100 => (usize::MAX, usize::MAX),
            tenacity => {
                let usual = (tenacity + 1) * VICTIMS_PER_TENACITY;
                (usual, usual * MOST_CATCHING_UP)
            }
        };
        let (mut level, mut victims) = (self.counted_bytes(), 0);
        // A large victim is garbage for a while, and no other should go in its place.
        while level > goal
            && (victims < usual || victims < most && level > ceiling)
            && !shard.has_garbage()
            && let Some(bytes) = shard.evict(policy, effects)
        {
            (level, victims) = (level.saturating_sub(bytes), victims + 1);
            if victims.is_multiple_of(RECOUNT_INTERVAL) {
                self.exempt_records(victims, effects);
                // The allowance for its own records is not memory that it has freed.
                level = level.min(self.counted_bytes() + effects.victims * RECORD_BYTES);
            }
        }
        self.level_reached.store(level.max(goal), Relaxed);
        self.exempt_records(victims, effects);
    }
}
