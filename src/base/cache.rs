//! Hints to the processor's cache.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

pub const LINE: usize = 64;

/// Starts loading the cache line at `address`.
#[inline(always)]
#[expect(unsafe_code, reason = "an intrinsic")]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 has the instruction, and it does not fault on any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

/// Two cache lines that will be wanted soon.
#[derive(Debug, Clone, Copy)]
pub struct Lines([*const u8; 2]);

impl Default for Lines {
    /// Lines that are always at hand. A null address would cost a search for its page each time.
    fn default() -> Self {
        static NEARBY: u8 = 0;
        Self([&raw const NEARBY; 2])
    }
}

impl Lines {
    #[inline(always)]
    pub fn new<T>(first: *const T, second: *const T) -> Self {
        Self([first.cast(), second.cast()])
    }

    #[inline(always)]
    pub fn prefetch(self) {
        self.0.into_iter().for_each(prefetch);
    }
}
