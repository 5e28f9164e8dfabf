//! The most bytes in use, seen as they are allocated, since a spike can fit between two samples.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::counters::{thread_bytes, used_bytes};

/// The total reads every thread's counter, so a thread looks at it only after growing this much.
const STEP: isize = 1 << 20;

static PEAK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static NEXT_LOOK: Cell<isize> = const { Cell::new(isize::MIN) };
    static HIGH_WATER: Cell<usize> = const { Cell::new(0) };
}

/// The most that any thread has seen in use.
pub fn peak_bytes() -> usize {
    PEAK.load(Relaxed)
}

/// The most that this thread has seen in use, this moment included, since it last asked.
pub fn take_high_water() -> usize {
    look();
    HIGH_WATER.take()
}

/// Follows each allocation, once it is counted.
#[inline]
pub(super) fn watch() {
    if thread_bytes() > NEXT_LOOK.get() {
        look();
    }
}

/// Follows each free, once it is counted, so that growth is measured from the thread's low point.
#[inline]
pub(super) fn follow_down() {
    NEXT_LOOK.set(NEXT_LOOK.get().min(thread_bytes().wrapping_add(STEP)));
}

#[cold]
fn look() {
    let used = used_bytes();
    NEXT_LOOK.set(thread_bytes().saturating_add(STEP));
    HIGH_WATER.set(HIGH_WATER.get().max(used));
    PEAK.fetch_max(used, Relaxed);
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout};

    use super::*;
    use crate::storage::heap::Allocator;

    fn spike(bytes: usize) {
        let layout = Layout::array::<u8>(bytes).unwrap();
        // SAFETY: the layout is not empty, and the block is freed with it.
        unsafe { Allocator.dealloc(Allocator.alloc(layout), layout) }
    }

    #[test]
    fn a_spike_is_seen_after_a_larger_one() {
        spike(16 << 20);
        HIGH_WATER.take();
        spike(8 << 20);
        assert!(HIGH_WATER.take() >= 8 << 20);
    }
}
