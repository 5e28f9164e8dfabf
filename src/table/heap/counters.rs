//! The count of bytes in use, which each thread keeps its share of with plain stores.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

/// Bytes that the whole process has allocated and not freed, by size class.
pub fn used_bytes() -> usize {
    let own = &COUNTERS[..COUNTERS_CLAIMED.load(Relaxed).min(COUNTERS.len())];
    let total: isize = own.iter().chain([&SHARED_COUNTER]).map(|c| c.0.load(Relaxed)).sum();
    // The sum can see a free on one thread and miss its allocation on another.
    total.max(0).unsigned_abs()
}

/// One thread's allocations less its frees. It is negative if it frees what others allocate.
#[repr(align(128))]
struct Counter(AtomicIsize);

static COUNTERS: [Counter; 512] = [const { Counter(AtomicIsize::new(0)) }; 512];
static COUNTERS_CLAIMED: AtomicUsize = AtomicUsize::new(0);
/// For threads that start after all of `COUNTERS` are claimed.
static SHARED_COUNTER: Counter = Counter(AtomicIsize::new(0));

thread_local! {
    static OWN_COUNTER: Cell<Option<&'static Counter>> = const { Cell::new(None) };
}

#[inline]
pub(super) fn count(change: isize) {
    match OWN_COUNTER.get() {
        // There is one writer, so no locked instruction is needed.
        Some(Counter(bytes)) => bytes.store(bytes.load(Relaxed).wrapping_add(change), Relaxed),
        None => claim_counter_and_count(change),
    }
}

#[cold]
fn claim_counter_and_count(change: isize) {
    let own = COUNTERS.get(COUNTERS_CLAIMED.fetch_add(1, Relaxed));
    OWN_COUNTER.set(own);
    own.unwrap_or(&SHARED_COUNTER).0.fetch_add(change, Relaxed);
}
