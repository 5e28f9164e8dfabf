//! What each core shows the others of its load, and the tokens that any of them can take from it.

use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use super::balance::{self, Load, PATIENCE, SAMPLE_PERIOD};
use crate::base::sync::Ordering::Relaxed;
use crate::base::sync::{AtomicU32, AtomicU64, Mutex, lock};
use crate::base::{Millis, MonoMillis, ShardId};

pub(super) struct Loads {
    /// Side by side, since each accept reads them all.
    figures: Box<[Figures]>,
    tokens: Box<[Mutex<Slab<()>>]>,
}

#[derive(Default)]
struct Figures {
    /// With those that are on their way to the core.
    connections: AtomicU32,
    busy: AtomicU32,
    /// Until then, `busy` may not show the connections that the core was last given.
    claimed_until: AtomicU64,
}

/// A connection's index on a core, which is free again once this is dropped.
pub(super) struct Token {
    pub core: ShardId,
    pub index: usize,
    loads: Arc<Loads>,
}

impl Drop for Token {
    fn drop(&mut self) {
        lock(&self.loads.tokens[self.core.index()]).remove(self.index);
        self.loads.figures[self.core.index()].connections.fetch_sub(1, Relaxed);
    }
}

impl Figures {
    fn load(&self) -> Load {
        Load { connections: self.connections.load(Relaxed), busy: self.busy.load(Relaxed) }
    }
}

impl Loads {
    pub fn new(cores: usize) -> Self {
        Self {
            figures: (0..cores).map(|_| Figures::default()).collect(),
            tokens: (0..cores).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn token_on(self: &Arc<Self>, core: ShardId) -> Token {
        self.figures[core.index()].connections.fetch_add(1, Relaxed);
        self.counted_token(core)
    }

    /// For a connection that `own` has accepted.
    pub fn token_on_least_loaded(
        self: &Arc<Self>,
        own: ShardId,
        is_stuck: impl Fn(ShardId) -> bool,
    ) -> Token {
        loop {
            let own = (own.index(), self.figures[own.index()].load());
            let loads = self.figures.iter().map(Figures::load);
            let (core, load) = balance::core_for_new(own, loads, |it| is_stuck(ShardId(it as u8)));
            // Cores that accept at the same moment must not all choose the same one.
            let (count, seen) = (&self.figures[core].connections, load.connections);
            if count.compare_exchange(seen, seen + 1, Relaxed, Relaxed).is_ok() {
                return self.counted_token(ShardId(core as u8));
            }
        }
    }

    fn counted_token(self: &Arc<Self>, core: ShardId) -> Token {
        Token { core, index: lock(&self.tokens[core.index()]).insert(()), loads: Arc::clone(self) }
    }

    pub fn publish(&self, core: ShardId, busy: u32) {
        self.figures[core.index()].busy.store(busy, Relaxed);
    }

    /// Of the candidates that nobody has claimed, the least busy, and how busy it is.
    pub fn idlest(
        &self,
        candidates: impl Iterator<Item = ShardId>,
        now: MonoMillis,
    ) -> Option<(ShardId, u32)> {
        let figures = candidates.map(|core| (core, &self.figures[core.index()]));
        let unclaimed = figures.filter(|(_, it)| it.claimed_until.load(Relaxed) <= now.0);
        let loads = unclaimed.map(|(core, figures)| (core, figures.load()));
        loads.min_by_key(|(_, it)| (it.busy, it.connections)).map(|(core, it)| (core, it.busy))
    }

    /// Whether the caller may give the core connections. Nobody else then does for a while.
    pub fn claim(&self, core: ShardId, now: MonoMillis) -> bool {
        let renew = |until| (until <= now.0).then_some(now.0 + PATIENCE * SAMPLE_PERIOD.0);
        self.figures[core.index()].claimed_until.fetch_update(Relaxed, Relaxed, renew).is_ok()
    }
}

/// Measures how busy one core is.
#[derive(Default)]
pub(super) struct Meter {
    sampled_at: MonoMillis,
    cpu_time: Duration,
    asleep: Millis,
    fell_asleep_at: Option<MonoMillis>,
    busy: u32,
}

impl Meter {
    #[inline]
    pub fn fall_asleep(&mut self, now: MonoMillis) {
        self.fell_asleep_at = Some(now);
    }

    /// Busy polling takes CPU time, but is no load.
    #[inline]
    pub fn discount(&mut self, polled: Duration) {
        self.cpu_time += polled;
    }

    /// Takes the time at which a turn began, and says whether a sample is due.
    #[inline]
    pub fn on_turn(&mut self, now: MonoMillis) -> bool {
        self.asleep.0 += self.fell_asleep_at.take().map_or(0, |since| (now - since).0);
        now >= self.sampled_at + SAMPLE_PERIOD
    }

    /// In percent, smoothed. The time awake misses the sends and receives of the system call that
    /// sleeps, and the CPU time misses waiting for a shared CPU, so the larger counts.
    pub fn sample(&mut self, now: MonoMillis, cpu_time: Duration) -> u32 {
        let elapsed = (now - self.sampled_at).0;
        let awake = elapsed.saturating_sub(self.asleep.0);
        let used = awake.max(cpu_time.saturating_sub(self.cpu_time).as_millis() as u64);
        let busy = (self.busy + (100 * used / elapsed).min(100) as u32) / 2;
        *self = Self { sampled_at: now, cpu_time, busy, ..Self::default() };
        busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_that_accept_at_once_fill_each_core_once() {
        let loads = Arc::new(Loads::new(8));
        for _ in 0..50 {
            let take = || loads.token_on_least_loaded(ShardId(0), |_| false);
            let tokens = std::thread::scope(|scope| {
                [(); 8].map(|()| scope.spawn(take)).map(|thread| thread.join().unwrap())
            });
            assert!(tokens.iter().all(|token| token.index == 0));
        }
    }

    #[test]
    fn one_core_at_a_time_gives_another_connections() {
        let (loads, now) = (Loads::new(2), MonoMillis(1000));
        loads.publish(ShardId(0), 40);
        assert_eq!(loads.idlest(ShardId::all(2), now), Some((ShardId(1), 0)));
        assert!(loads.claim(ShardId(1), now) && !loads.claim(ShardId(1), now));
        assert_eq!(loads.idlest(ShardId::all(2), now), Some((ShardId(0), 40)));
        assert!(loads.claim(ShardId(1), now + Millis(250)));
    }

    #[test]
    fn a_core_is_as_busy_as_it_is_awake_or_on_its_cpu() {
        for (asleep, cpu_millis, busy) in [(0, 10, 50), (80, 60, 30), (100, 0, 0)] {
            let mut meter = Meter::default();
            meter.fall_asleep(MonoMillis(100 - asleep));
            assert!(meter.on_turn(MonoMillis(100)));
            assert_eq!(meter.sample(MonoMillis(100), Duration::from_millis(cpu_millis)), busy);
            assert!(!meter.on_turn(MonoMillis(149)));
        }
    }

    #[test]
    fn busy_polling_is_no_load() {
        let mut meter = Meter::default();
        meter.fall_asleep(MonoMillis(10));
        meter.discount(Duration::from_millis(80));
        meter.on_turn(MonoMillis(100));
        assert_eq!(meter.sample(MonoMillis(100), Duration::from_millis(100)), 10);
    }
}
