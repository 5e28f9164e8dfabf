//! The count of bytes in use, which each thread keeps its share of with plain stores.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

/// Bytes that the whole process has allocated and not freed, by size class.
pub fn used_bytes() -> usize {
    let own = &COUNTERS[..COUNTERS_USED.load(Relaxed)];
    let total: isize = own.iter().chain([&SHARED_COUNTER]).map(|c| c.0.load(Relaxed)).sum();
    // The sum can see a free on one thread and miss its allocation on another.
    total.max(0).unsigned_abs()
}

/// What this thread has allocated less what it has freed. Only differences mean anything.
#[inline]
pub fn thread_bytes() -> isize {
    OWN_COUNTER.get().map_or(0, |counter| counter.0.load(Relaxed))
}

/// One thread's allocations less its frees, and whether a thread has claimed the counter.
/// The count is negative for a thread that frees what others allocate.
#[repr(align(128))]
struct Counter(AtomicIsize, AtomicBool);

impl Counter {
    const fn new() -> Self {
        Self(AtomicIsize::new(0), AtomicBool::new(false))
    }
}

static COUNTERS: [Counter; 512] = [const { Counter::new() }; 512];
static COUNTERS_USED: AtomicUsize = AtomicUsize::new(0);
/// For a thread that is ending, or that finds all of `COUNTERS` claimed.
static SHARED_COUNTER: Counter = Counter::new();

/// Passes a thread's counter on to a later thread, or every job would make the sum longer.
struct CounterRelease;

impl Drop for CounterRelease {
    fn drop(&mut self) {
        OWN_COUNTER.take().inspect(|counter| counter.1.store(false, Release));
    }
}

thread_local! {
    static OWN_COUNTER: Cell<Option<&'static Counter>> = const { Cell::new(None) };
    static COUNTER_RELEASE: CounterRelease = const { CounterRelease };
}

#[inline]
pub(super) fn count(change: isize) {
    match OWN_COUNTER.get() {
        // There is one writer, so no locked instruction is needed.
        Some(Counter(bytes, _)) => bytes.store(bytes.load(Relaxed).wrapping_add(change), Relaxed),
        None => claim_counter_and_count(change),
    }
}

#[cold]
fn claim_counter_and_count(change: isize) {
    let claim =
        |_: &CounterRelease| COUNTERS.iter().position(|counter| !counter.1.swap(true, Acquire));
    let own = COUNTER_RELEASE.try_with(claim).ok().flatten().map(|index| {
        COUNTERS_USED.fetch_max(index + 1, Relaxed);
        &COUNTERS[index]
    });
    OWN_COUNTER.set(own);
    own.unwrap_or(&SHARED_COUNTER).0.fetch_add(change, Relaxed);
}
