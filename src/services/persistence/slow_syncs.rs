//! Syncs of the append-only file that take so long that more than a second's writes are at risk.

use crate::base::sync::{Mutex, lock};
use crate::base::{Clock, Millis, MonoMillis};

/// As in Redis, a sync counts as delayed each time that it has taken this much longer.
const DELAY: Millis = Millis(2000);

#[derive(Default)]
pub struct SlowSyncs(Mutex<State>);

#[derive(Default)]
struct State {
    /// The syncer's, and the writer's under `appendfsync always`.
    running: usize,
    /// When the next delay is counted, while any is running.
    due_at: MonoMillis,
    delays: u64,
    logged_delays: u64,
}

impl State {
    fn advance(&mut self, now: MonoMillis) {
        while self.running > 0 && now >= self.due_at {
            (self.delays, self.due_at) = (self.delays + 1, self.due_at + DELAY);
        }
    }
}

impl SlowSyncs {
    pub(super) fn watch<T>(&self, clock: &dyn Clock, sync: impl FnOnce() -> T) -> T {
        let change = |running: fn(usize) -> usize| {
            let (state, now) = (&mut *lock(&self.0), clock.mono_millis());
            state.advance(now);
            if state.running == 0 {
                state.due_at = now + DELAY;
            }
            state.running = running(state.running);
        };
        change(|running| running + 1);
        let outcome = sync();
        change(|running| running - 1);
        outcome
    }

    /// How many are running, and how many delays there have been.
    pub(super) fn figures(&self, now: MonoMillis) -> (usize, u64) {
        let state = &mut *lock(&self.0);
        state.advance(now);
        (state.running, state.delays)
    }

    /// For another job than the one that is kept waiting.
    pub fn log_delays(&self, now: MonoMillis) {
        let delays = self.figures(now).1;
        if std::mem::replace(&mut lock(&self.0).logged_delays, delays) < delays {
            log::warn!(
                "Asynchronous AOF fsync is taking too long: the disk has not finished one for two \
                 seconds, and a power cut would lose the writes since"
            );
        }
    }

    pub(super) fn reset(&self) {
        let state = &mut *lock(&self.0);
        (state.delays, state.logged_delays) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    struct Seconds(Cell<u64>);

    impl Clock for Seconds {
        fn unix_micros(&self) -> i64 {
            0
        }

        fn mono_nanos(&self) -> u64 {
            self.0.get() * 1_000_000_000
        }
    }

    #[test]
    fn a_sync_counts_for_every_two_seconds_that_it_hangs() {
        let (syncs, clock) = (SlowSyncs::default(), Seconds(0.into()));
        let after = |seconds| {
            clock.0.update(|now| now + seconds);
            syncs.figures(clock.mono_millis())
        };
        syncs.watch(&clock, || assert_eq!(after(1), (1, 0)));
        assert_eq!(after(60), (0, 0));
        syncs.watch(&clock, || {
            assert_eq!(after(5), (1, 2));
            clock.0.update(|now| now + 5);
        });
        assert_eq!(after(60), (0, 5));
    }
}
