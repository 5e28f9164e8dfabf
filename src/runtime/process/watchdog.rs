//! `watchdog-period`: logs where a core is when one of its turns takes too long.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};

use super::{crash, reporter};
use crate::base::sync::{Mutex, lock};
use crate::control::Config;

const ASLEEP: u64 = 0;

/// In milliseconds; zero while it is off.
static PERIOD: AtomicU32 = AtomicU32::new(0);
/// A thread is listed only while it runs, and is signalled only under this lock.
static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

/// In a cache line of its own, since its core writes to it in every turn.
#[derive(Default)]
#[repr(align(128))]
struct Turn(AtomicU64);

struct Watched {
    name: String,
    thread: Pthread,
    turn: Arc<Turn>,
    /// The turn at the last check, and when that turn was first seen, unless it has been reported.
    seen: (u64, Option<Instant>),
}

/// Shows the watchdog which turn a thread is in.
pub(in crate::runtime) struct Liveness {
    turn: Arc<Turn>,
    count: u64,
}

impl Liveness {
    pub fn of_this_thread() -> Self {
        crash::widen_signal_stack();
        let (turn, name) = (Arc::<Turn>::default(), thread::current().name().unwrap_or("").into());
        let (thread, seen) = (pthread_self(), (ASLEEP, None));
        lock(&WATCHED).push(Watched { name, thread, turn: Arc::clone(&turn), seen });
        Self { turn, count: ASLEEP }
    }

    /// Never returns after another thread has crashed, since nothing may be served around that.
    #[inline]
    pub fn begin_turn(&mut self) {
        while crash::has_crashed() {
            self.fall_asleep();
            thread::park();
        }
        self.count += 1;
        self.turn.0.store(self.count, Relaxed);
    }

    #[inline]
    pub fn fall_asleep(&self) {
        self.turn.0.store(ASLEEP, Relaxed);
    }
}

impl Drop for Liveness {
    fn drop(&mut self) {
        lock(&WATCHED).retain(|watched| !Arc::ptr_eq(&watched.turn, &self.turn));
    }
}

/// As in Redis, the period is at least two ticks.
pub(super) fn period(config: &Config) -> u32 {
    match config.process.watchdog_period {
        0 => 0,
        period => period.max(2 * (1000 / config.hz)),
    }
}

pub(super) fn apply(config: &Config) {
    let period = period(config);
    if PERIOD.swap(period, Relaxed) != period {
        reporter::wake();
    }
}

/// Reports each long turn once. Says when to check again, if the watchdog is on.
pub(super) fn check() -> Option<Duration> {
    let period = Duration::from_millis(PERIOD.load(Relaxed).into());
    for Watched { name, thread, turn, seen } in lock(&WATCHED).iter_mut() {
        let turn = if period.is_zero() { ASLEEP } else { turn.0.load(Relaxed) };
        if turn != seen.0 {
            *seen = (turn, (turn != ASLEEP).then(Instant::now));
        } else if seen.1.take_if(|since| since.elapsed() >= period).is_some() {
            log::warn!("WATCHDOG TIMER EXPIRED: {name} has been in one turn for over {period:?}");
            _ = pthread_kill(*thread, crash::PROBE);
        }
    }
    (!period.is_zero()).then_some(period / 4)
}
