//! Taking turns on a CPU that several cores are pinned to. Unpinned cores take none, since the kernel
//! moves them.
//!
//! A core whose clients answer quickly never sleeps. It would keep the CPU for a whole time slice,
//! one request a round, while the other cores' clients wait for milliseconds.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::sync::Ordering::Relaxed;
use crate::base::sync::{AtomicBool, AtomicU32, AtomicU64};
use crate::base::{Millis, MonoMillis};

/// A core that serves more in a turn gains more from keeping them in the cache.
const FEW_CONNECTIONS: usize = 32;
/// If a turn and giving way take this long, the CPU goes to slow commands or to another program.
const LONG_WAIT: Millis = Millis(6);
/// The cores then keep their time slices for so many times as long, up to a limit.
const PAUSE_FACTOR: u64 = 20;
const LONGEST_PAUSE: Millis = Millis(1000);

/// One core's part in sharing a CPU.
pub(super) struct Turns {
    cpu: Arc<SharedCpu>,
    gave_way_at: Option<MonoMillis>,
}

/// These are hints: whatever they say, a core gives way at most three times and then goes on.
#[derive(Default)]
struct SharedCpu {
    /// The cores pause together, since one that kept its slices would look like a stranger to the rest.
    paused_until: AtomicU64,
    /// How many have given way with their replies unsent, and how many with them sent.
    unsent: AtomicU32,
    sent: AtomicU32,
    /// One has sent, and others are about to.
    is_sending: AtomicBool,
}

impl Turns {
    /// For each core, given its CPU. One that has a CPU to itself gets none.
    pub fn for_cores(cpus: &[usize]) -> Vec<Option<Self>> {
        let shared = BTreeMap::from_iter(cpus.iter().map(|cpu| (cpu, Arc::<SharedCpu>::default())));
        let is_shared = |cpu| cpus.iter().filter(|other| *other == cpu).count() > 1;
        let turns = |cpu| Self { cpu: Arc::clone(&shared[cpu]), gave_way_at: None };
        cpus.iter().map(|cpu| is_shared(cpu).then(|| turns(cpu))).collect()
    }

    /// After each turn, with how many connections it has served and when it began.
    #[inline]
    pub fn gives_way(&mut self, served: usize, now: MonoMillis) -> bool {
        if let Some(wait) = self.gave_way_at.map(|then| now - then).filter(|it| *it >= LONG_WAIT) {
            let pause = Millis(wait.0 * PAUSE_FACTOR).min(LONGEST_PAUSE);
            self.cpu.paused_until.fetch_max((now + pause).0, Relaxed);
        }
        let gives_way =
            (1..=FEW_CONNECTIONS).contains(&served) && now.0 >= self.cpu.paused_until.load(Relaxed);
        self.gave_way_at = gives_way.then_some(now);
        gives_way
    }

    /// Busy cores all take their turns, and then all `send`. Waking a client costs as much as several
    /// commands, and one that has connections to many cores is then woken only once.
    pub fn give_way(&self, send: impl FnOnce(), mut yield_cpu: impl FnMut()) {
        let SharedCpu { unsent, sent, is_sending, .. } = &*self.cpu;
        if sent.load(Relaxed) > 0 {
            unsent.fetch_add(1, Relaxed);
            yield_cpu();
            unsent.fetch_sub(1, Relaxed);
        }
        is_sending.store(unsent.load(Relaxed) > 0, Relaxed);
        send();
        sent.fetch_add(1, Relaxed);
        yield_cpu();
        // That brings it into step with the others.
        if is_sending.load(Relaxed) {
            yield_cpu();
        }
        sent.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cores_that_share_a_cpu_and_serve_few_give_way() {
        let [Some(mut first), None, Some(_)] =
            <[_; 3]>::try_from(Turns::for_cores(&[0, 1, 0])).ok().unwrap()
        else {
            panic!("the first and the last share a CPU");
        };
        let served = [0, 1, FEW_CONNECTIONS, FEW_CONNECTIONS + 1];
        assert_eq!(served.map(|it| first.gives_way(it, MonoMillis(5))), [false, true, true, false]);
    }

    #[test]
    fn replies_wait_only_for_the_turn_of_another_core_that_has_given_way() {
        let cores = Vec::from_iter(Turns::for_cores(&[0, 0]).into_iter().flatten());
        let events = std::cell::RefCell::new(Vec::new());
        let note = |event| events.borrow_mut().push(event);
        let second = || cores[1].give_way(|| note("send"), || note("yield"));
        second();
        assert_eq!(events.take(), ["send", "yield"]);
        cores[0].give_way(|| {}, second);
        assert_eq!(events.take(), ["yield", "send", "yield"]);
    }

    #[test]
    fn a_long_wait_pauses_all_cores_of_that_cpu_in_proportion() {
        for (wait, pause) in [(0, 0), (5, 0), (6, 120), (10, 200), (60_000, 1000)] {
            let mut cores = Vec::from_iter(Turns::for_cores(&[0, 0, 1, 1]).into_iter().flatten());
            let mut gives_way = |core: usize, now| cores[core].gives_way(1, MonoMillis(now));
            assert!(gives_way(0, 100));
            assert_eq!(gives_way(0, 100 + wait), pause == 0, "{wait}");
            assert_eq!(gives_way(1, 99 + wait + pause), pause == 0, "{wait}");
            assert!(gives_way(1, 100 + wait + pause) && gives_way(2, 100 + wait), "{wait}");
        }
    }
}
