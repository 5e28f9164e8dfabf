//! Spans, and points on the two clocks.

use std::ops::{Add, Sub};

/// A span of time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(pub u64);

impl Millis {
    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn whole_seconds(self) -> u64 {
        self.0 / 1000
    }
}

/// A point on the wall clock, which deadlines of keys use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMillis(pub i64);

/// A point on the clock that never steps, which timers use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MonoMillis(pub u64);

impl Add<Millis> for MonoMillis {
    type Output = Self;

    fn add(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub for MonoMillis {
    type Output = Millis;

    /// Zero if `earlier` is in fact later, as another core's reading may be.
    fn sub(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }
}

/// Where time comes from: the kernel in the server, a counter in the simulator.
pub trait Clock {
    fn unix_micros(&self) -> i64;

    /// Nanoseconds since the server started.
    fn mono_nanos(&self) -> u64;

    /// For short spans, in nanoseconds. It is cheaper than [`Self::mono_nanos`], and may drift from it.
    fn stopwatch(&self) -> u64 {
        self.mono_nanos()
    }

    /// Another CPU's reading of the stopwatch may be a little ahead.
    fn nanos_since(&self, reading: u64) -> u64 {
        self.stopwatch().saturating_sub(reading)
    }

    /// For a clock that is finer than [`Self::unix_micros`].
    fn unix_nanos(&self) -> i128 {
        i128::from(self.unix_micros()) * 1000
    }

    fn unix_millis(&self) -> UnixMillis {
        UnixMillis(self.unix_micros() / 1000)
    }

    fn mono_millis(&self) -> MonoMillis {
        MonoMillis(self.mono_nanos() / 1_000_000)
    }
}
