//! Runs plain loops with the widest vectors that this processor has.
#![expect(unsafe_code, reason = "calls code that needs features detected at run time")]

use std::sync::atomic::{AtomicBool, Ordering};

static ALLOWED: AtomicBool = AtomicBool::new(true);

/// Turns the wide forms on or off, so that their results can be compared with the baseline's.
pub fn allow_wide_vectors(allowed: bool) {
    ALLOWED.store(allowed, Ordering::Relaxed);
}

/// Whether code that is written for AVX2 may run.
#[inline]
pub(in crate::storage::types) fn has_avx2() -> bool {
    ALLOWED.load(Ordering::Relaxed) && is_x86_feature_detected!("avx2")
}

/// `work` is compiled once for each width, so it and its loops must be `#[inline(always)]`.
#[inline]
pub(in crate::storage::types) fn widest<R>(work: impl FnOnce() -> R) -> R {
    #[target_feature(enable = "avx512bw,avx512vpopcntdq")]
    fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[target_feature(enable = "avx2,popcnt")]
    fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    if !ALLOWED.load(Ordering::Relaxed) {
        work()
    } else if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vpopcntdq") {
        // SAFETY: the processor has both features.
        unsafe { with_avx512(work) }
    } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the processor has both features.
        unsafe { with_avx2(work) }
    } else {
        work()
    }
}
