//! Hints to the processor's cache.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

/// Starts loading the cache line at `address`.
#[inline(always)]
#[expect(unsafe_code, reason = "an intrinsic")]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 has the instruction, and it does not fault on any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}
