//! Tells a step of the wall clock from readings that merely reach the log out of order.

use crate::base::fault::{Fault, injected};
use crate::base::sync::{AtomicI64, AtomicU64, Mutex, Ordering, lock};
use crate::base::{Clock, UnixMillis};
use crate::engine::order::RoundTime;

/// After a step back of fewer microseconds, time stands still until the clock has caught up.
const SMALLEST_STEP: i64 = 10_000;

#[repr(align(128))]
pub struct WallClock {
    era: AtomicU64,
    /// How many microseconds the wall clock is ahead of the monotonic one, or a little less. Only
    /// a step changes that, since the kernel slews both alike.
    lead: AtomicI64,
    measuring: Mutex<()>,
}

impl WallClock {
    pub fn new() -> Self {
        Self { era: AtomicU64::new(0), lead: AtomicI64::new(i64::MIN), measuring: Mutex::new(()) }
    }

    #[inline]
    pub fn read(&self, clock: &impl Clock) -> RoundTime {
        // The era comes first, so that a reading from before a step never gets the era after it.
        let (known, era) = (self.lead.load(Ordering::Acquire), self.era.load(Ordering::Acquire));
        let (mono, wall) = (mono_micros(clock), clock.unix_micros());
        if (wall - mono).abs_diff(known) < SMALLEST_STEP.unsigned_abs() {
            RoundTime::new(era, UnixMillis(wall / 1000))
        } else {
            self.measure(clock)
        }
    }

    /// The thread may be descheduled between two readings, so the lead is only known to lie
    /// between two bounds.
    #[cold]
    fn measure(&self, clock: &impl Clock) -> RoundTime {
        let _alone = lock(&self.measuring);
        let (before, wall, after) = (mono_micros(clock), clock.unix_micros(), mono_micros(clock));
        let (least, most, known) = (wall - after, wall - before, self.lead.load(Ordering::Relaxed));
        let has_stepped_back = most + SMALLEST_STEP <= known;
        if has_stepped_back && !injected(Fault::ClockStepIgnored) {
            log::warn!("The system clock was set back by {} ms", (known - most) / 1000);
            self.era.fetch_add(1, Ordering::Release);
        }
        if has_stepped_back || least > known {
            self.lead.store(least, Ordering::Release);
        }
        RoundTime::new(self.era.load(Ordering::Relaxed), UnixMillis(wall / 1000))
    }
}

fn mono_micros(clock: &impl Clock) -> i64 {
    (clock.mono_nanos() / 1000).cast_signed()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Each reading takes `delay` microseconds.
    struct Slow {
        uptime: Cell<i64>,
        lead: Cell<i64>,
        delay: Cell<i64>,
    }

    impl Clock for Slow {
        fn unix_micros(&self) -> i64 {
            mono_micros(self) + self.lead.get()
        }

        fn mono_nanos(&self) -> u64 {
            self.uptime.update(|uptime| uptime + self.delay.get());
            self.uptime.get().unsigned_abs() * 1000
        }
    }

    #[test]
    fn only_a_real_step_back_makes_an_earlier_reading_win() {
        let clock = Slow { uptime: 0.into(), lead: 9_000_000_000.into(), delay: 0.into() };
        let wall = WallClock::new();
        let first = wall.read(&clock);
        for delay in [50_000, 0, 50_000, 0] {
            clock.delay.set(delay);
            wall.read(&clock);
        }
        assert_eq!(wall.era.load(Ordering::Relaxed), 0);

        clock.lead.update(|lead| lead - 3_600_000_000);
        let second = wall.read(&clock);
        assert!(second.time() < first.time());
        assert_eq!((first.or_later(second), second.or_later(first)), (second, second));
        wall.read(&clock);
        assert_eq!(wall.era.load(Ordering::Relaxed), 1);
    }
}
