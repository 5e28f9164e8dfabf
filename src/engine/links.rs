//! Which keys have waiters that need further shards.
//!
//! A waiter is served within the command that makes its key ready, so that command must hold all
//! the waiter's shards. Before a connection may block, it therefore *links* its keys to those shards,
//! and every planner adds them to the writes on these keys.
//!
//! Invariant: a round that is planned without a link is in the log before the command that it is for.
//! A planner says that it has begun, fences and then reads the links. A connection adds its link,
//! fences, and waits for the planners that have begun. One of the two sees the other.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::fault::{Fault, injected};
use crate::base::hash::Map;
use crate::base::sync::{AtomicU32, AtomicU64, Ordering, RwLock, fence};
use crate::base::{ShardId, ShardSet};

/// Keys are known by their hashes, in any database. A mistake only costs a meeting.
type KeyHash = u64;

/// A link remembers a request of up to this many bytes.
const SHORT_REQUEST: usize = 256;

pub struct Links {
    /// How many links have a key, by some bits of its hash. Most writes look no further.
    filter: Box<[AtomicU32]>,
    count: AtomicU32,
    table: RwLock<Table>,
    /// For each core, a number that is odd from the start of planning a round until it is appended.
    planning: Box<[Planning]>,
}

#[repr(align(128))]
struct Planning(AtomicU64);

#[derive(Default)]
struct Table {
    keys: Map<KeyHash, Linked>,
    /// How many keys are both waited on and moved to.
    chains: usize,
}

/// What the links of one key add up to, each with how many links have it.
#[derive(Default)]
struct Linked {
    shards: ShardSet,
    by_shard: Map<u8, u32>,
    destinations: Map<KeyHash, u32>,
    moves_here: u32,
}

/// What a blocking command waits for, and needs.
#[derive(Debug, PartialEq, Eq)]
pub struct Terms {
    pub keys: SmallVec<[KeyHash; 4]>,
    /// Where it moves its element, which may make another waiter ready.
    pub destination: Option<KeyHash>,
    pub shards: ShardSet,
}

/// It lasts until it is dropped.
pub struct Link {
    links: Arc<Links>,
    pub terms: Terms,
    /// A worker sends the same one each time.
    request: Vec<u8>,
    /// The cores that may still append a round which was planned without it.
    unaware: Vec<(ShardId, u64)>,
}

impl Links {
    pub fn new(cores: usize, filter_len: usize) -> Self {
        Self {
            filter: (0..filter_len.next_power_of_two()).map(|_| AtomicU32::new(0)).collect(),
            count: AtomicU32::new(0),
            table: RwLock::new(Table::default()),
            planning: (0..cores).map(|_| Planning(AtomicU64::new(0))).collect(),
        }
    }

    /// Says whether there are any links. [`Self::end_planning`] must follow.
    #[inline]
    pub fn begin_planning(&self, core: ShardId) -> bool {
        self.advance(core);
        fence(Ordering::SeqCst);
        self.any()
    }

    #[inline]
    pub fn end_planning(&self, core: ShardId) {
        self.advance(core);
    }

    #[inline]
    fn advance(&self, core: ShardId) {
        let Planning(number) = &self.planning[core.index()];
        number.store(number.load(Ordering::Relaxed) + 1, Ordering::Release);
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0
    }

    #[inline]
    pub fn may_have(&self, key: KeyHash) -> bool {
        self.filter_of(key).load(Ordering::Acquire) > 0
    }

    /// The shards that serving the waiters of a key may need. None if it is not linked.
    #[inline]
    pub fn shards_of(&self, key: KeyHash) -> ShardSet {
        if self.may_have(key) { self.look_up(key) } else { ShardSet::default() }
    }

    fn look_up(&self, key: KeyHash) -> ShardSet {
        let table = self.table.read().expect("a panic ends the process");
        let Some(linked) = table.keys.get(&key) else { return ShardSet::default() };
        let mut shards = linked.shards;
        if table.chains > 0 && !injected(Fault::LinksDoNotChain) {
            let (mut seen, mut pending) = (Map::from_iter([(key, ())]), vec![linked]);
            while let Some(linked) = pending.pop() {
                shards |= linked.shards;
                let further = linked.destinations.keys().filter(|key| self.may_have(**key));
                let unseen = further.filter(|key| seen.insert(**key, ()).is_none());
                pending.extend(unseen.filter_map(|key| table.keys.get(key)));
            }
        }
        shards
    }

    /// For a connection of `core`, which is planning.
    pub fn add(self: &Arc<Self>, terms: Terms, core: ShardId) -> Link {
        self.change(&terms, 1);
        fence(Ordering::SeqCst);
        let numbers = self.planning.iter().map(|Planning(number)| number.load(Ordering::Acquire));
        let planners = ShardId::all(self.planning.len()).zip(numbers);
        let is_heeded = |other| other == core || !injected(Fault::LinkIgnoresPlanners);
        let unaware =
            planners.filter(|(other, number)| number % 2 == 1 && is_heeded(*other)).collect();
        Link { links: Arc::clone(self), terms, request: Vec::new(), unaware }
    }

    fn change(&self, Terms { keys, destination, shards }: &Terms, by: i32) {
        let table = &mut *self.table.write().expect("a panic ends the process");
        for &key in keys {
            table.change(key, |linked| {
                for shard in shards.iter() {
                    match recount(&mut linked.by_shard, shard.0, by) {
                        true => linked.shards.insert(shard),
                        false => linked.shards.remove(shard),
                    }
                }
                destination.inspect(|it| _ = recount(&mut linked.destinations, *it, by));
            });
            self.filter_of(key).fetch_add(by.cast_unsigned(), Ordering::Release);
        }
        if let Some(key) = destination {
            table.change(*key, |linked| {
                linked.moves_here = linked.moves_here.wrapping_add_signed(by)
            });
        }
        self.count.fetch_add(by.cast_unsigned(), Ordering::Relaxed);
    }

    #[inline]
    fn filter_of(&self, key: KeyHash) -> &AtomicU32 {
        &self.filter[key as usize & (self.filter.len() - 1)]
    }
}

impl Table {
    fn change(&mut self, key: KeyHash, change: impl FnOnce(&mut Linked)) {
        let is_chain = |it: &Linked| usize::from(it.moves_here > 0 && !it.shards.is_empty());
        let linked = self.keys.entry(key).or_default();
        self.chains -= is_chain(linked);
        change(linked);
        self.chains += is_chain(linked);
        if linked.moves_here == 0 && linked.shards.is_empty() {
            self.keys.remove(&key);
            if self.keys.capacity() > 64 + 8 * self.keys.len() {
                self.keys.shrink_to_fit();
            }
        }
    }
}

/// Says whether any are left.
fn recount<K: Eq + std::hash::Hash>(counts: &mut Map<K, u32>, key: K, by: i32) -> bool {
    match counts.entry(key) {
        Entry::Occupied(count) if count.get().wrapping_add_signed(by) == 0 => count.remove() == 0,
        entry => {
            let count = entry.or_default();
            *count = count.wrapping_add_signed(by);
            true
        }
    }
}

impl Link {
    /// Whether its command may be planned.
    pub fn is_in_force(&mut self) -> bool {
        let planning = &self.links.planning;
        self.unaware
            .retain(|(core, seen)| planning[core.index()].0.load(Ordering::Acquire) == *seen);
        self.unaware.is_empty()
    }

    /// For a request that needs this link, which is in force, and no shards but those of its terms.
    pub fn remember(&mut self, request: &[u8]) {
        if request.len() <= SHORT_REQUEST {
            request.clone_into(&mut self.request);
        }
    }

    #[inline]
    pub fn shards_of_repeat(&self, request: &[u8]) -> Option<ShardSet> {
        (self.request == request).then_some(self.terms.shards)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.links.change(&self.terms, -1);
    }
}
