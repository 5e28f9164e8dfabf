//! `maxmemory`: one budget for the process, and which shard gives memory up when it is spent.

use std::sync::Arc;

use fastrand::Rng;

use crate::base::sync::Ordering::Relaxed;
use crate::base::sync::{AtomicBool, Gauge, Mutex, lock};
use crate::base::{Millis, MonoMillis, ShardId, UnixMillis};
use crate::control::Config;
use crate::engine::basis::Basis;
use crate::engine::host::Host;
use crate::engine::journal::Journal;
use crate::engine::keyspace::{Effects, Feed, Policy, Shard};
use crate::storage::heap::{self, Exemption};

/// Eviction goes this far below the limit, or a 1024th of it, so that not every round needs it.
const MOST_SLACK: usize = 64 << 10;
/// Other cores free memory too, so eviction looks at the total again after this many victims.
const BATCH: usize = 32;
/// How many batches a step takes for each point of `maxmemory-eviction-tenacity`, and at zero.
const BATCHES_PER_TENACITY: usize = 2;
/// Steps of heap upkeep that go with one of eviction, so that pages come back as fast as another
/// shard takes them.
const UPKEEP_STEPS: usize = 8;
/// How many shards are compared.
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
    overrun: Mutex<Overrun>,
    /// The limit leaves their buffers out, since eviction itself would fill them.
    feed: Arc<Feed>,
    journal: Arc<Journal>,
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

/// What it takes to free memory at one moment.
pub struct Relief<'a> {
    now: UnixMillis,
    policy: Option<Policy>,
    host: &'a dyn Host,
}

impl<'a> Relief<'a> {
    pub fn new(now: UnixMillis, basis: &Basis, host: &'a dyn Host) -> Self {
        Self { now, policy: Policy::new(now, basis), host }
    }
}

#[derive(Default)]
struct Overrun {
    since: Option<MonoMillis>,
    /// The milliseconds of those that have ended.
    earlier: u64,
}

impl MemoryLimit {
    pub fn new(shards: usize, feed: Arc<Feed>, journal: Arc<Journal>) -> Self {
        Self {
            offers: (0..shards).map(|_| Offer::default()).collect(),
            startup_bytes: heap::used_bytes(),
            overrun: Mutex::default(),
            feed,
            journal,
        }
    }

    /// The one place that decides whether to evict, and whether to refuse.
    #[inline]
    pub fn pressure(&self, basis: &Basis, host: &dyn Host) -> Pressure {
        let can_give = |offer: &Offer| offer.keys.get() > 0 || offer.has_garbage.load(Relaxed);
        if self.excess(basis, host) == 0 {
            Pressure::None
        } else if self.offers.iter().any(can_give) {
            Pressure::Relievable
        } else {
            Pressure::Full
        }
    }

    /// How far memory is over the limit.
    #[inline]
    pub fn excess(&self, basis: &Basis, host: &dyn Host) -> usize {
        basis.memory_limit().map_or(0, |limit| self.counted_bytes(host).saturating_sub(limit))
    }

    /// How long memory has been over the limit, in all and since it last was not. That is only
    /// known from the calls of this, of which there is one a tick.
    pub fn time_over_limit(&self, basis: &Basis, host: &dyn Host) -> (Millis, Millis) {
        let (Overrun { since, earlier }, now) = (&mut *lock(&self.overrun), host.mono_millis());
        if self.excess(basis, host) == 0 {
            *earlier += since.take().map_or(0, |since| (now - since).0);
            return (Millis(*earlier), Millis(0));
        }
        let current = now - *since.get_or_insert(now);
        (Millis(*earlier + current.0), current)
    }

    pub fn reset_statistics(&self) {
        *lock(&self.overrun) = Overrun::default();
    }

    fn counted_bytes(&self, host: &dyn Host) -> usize {
        host.used_bytes().saturating_sub(self.exempt_bytes())
    }

    pub fn exempt_bytes(&self) -> usize {
        self.feed.held_bytes() + self.journal.buffered_bytes() + Exemption::total()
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

    /// Precedes a write. If any key may be evicted, memory must not seem full on other cores while
    /// the shard's first key is being made.
    #[inline]
    pub fn expect_keys(&self, shard: ShardId, config: &Config) {
        let (keys, policy) = (&self.offers[shard.index()].keys, config.maxmemory_policy);
        if keys.get() == 0 && policy.order().is_some() && !policy.is_volatile() {
            keys.set(1);
        }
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
        (relief, basis): (&Relief, &Basis),
        effects: &mut Effects,
    ) {
        if chosen {
            shard.free_garbage();
            (0..UPKEEP_STEPS).all(|_| shard.keep_up_heap(relief.now));
            self.evict(shard, relief, basis, effects);
        }
        self.publish_worth(shard, relief);
    }

    /// A large excess, as after the limit is lowered, is worked off in many short steps.
    fn evict(&self, shard: &mut Shard, relief: &Relief, basis: &Basis, effects: &mut Effects) {
        let limit = basis.config.maxmemory;
        let goal = limit - (limit / 1024).min(MOST_SLACK);
        let batches = match basis.config.maxmemory_eviction_tenacity as usize {
            100 => usize::MAX,
            tenacity => (tenacity + 1) * BATCHES_PER_TENACITY,
        };
        let mut wanted = usize::MAX;
        for _ in 0..batches {
            wanted = wanted.min(self.counted_bytes(relief.host).saturating_sub(goal));
            let freed = evict_batch(shard, wanted, relief);
            announce_evictions(shard, effects, relief.host);
            wanted = wanted.saturating_sub(freed);
            if freed == 0 || wanted == 0 {
                break;
            }
        }
    }

    /// One short step towards freeing `wanted` bytes. Says how many it freed. The shard's heap must
    /// have been entered, and its evictions must be announced before it runs a command.
    pub fn take_from(&self, shard: &mut Shard, wanted: usize, relief: &Relief) -> usize {
        heap::prefer(shard.id);
        let freed = if shard.has_garbage() {
            let before = relief.host.thread_bytes();
            shard.free_garbage();
            (before - relief.host.thread_bytes()).max(0).unsigned_abs()
        } else {
            evict_batch(shard, wanted, relief)
        };
        self.publish(shard);
        self.publish_worth(shard, relief);
        freed
    }

    fn publish_worth(&self, shard: &mut Shard, relief: &Relief) {
        if let Some(policy) = &relief.policy {
            self.offers[shard.id.index()].worth.set(shard.next_victim_worth(policy).unwrap_or(0));
        }
    }
}

/// Says how many bytes it freed. A large victim is garbage for a while: it has freed nothing yet,
/// and no other should go in its place.
fn evict_batch(shard: &mut Shard, wanted: usize, relief: &Relief) -> usize {
    let (mut freed, mut victims) = (0, 0);
    while freed < wanted
        && victims < BATCH
        && !shard.has_garbage()
        && let Some(bytes) = relief.policy.as_ref().and_then(|policy| shard.evict(policy))
    {
        freed += if shard.has_garbage() { 0 } else { bytes };
        victims += 1;
    }
    freed
}

#[inline]
pub fn announce_evictions(shard: &mut Shard, effects: &mut Effects, host: &dyn Host) {
    if shard.has_unannounced_victims() {
        shard.announce_victims(effects, || host.thread_bytes());
    }
}
