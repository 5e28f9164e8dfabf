//! The process's allocator: mimalloc, with a count of the bytes in use.
//!
//! `.cargo/config.toml` builds mimalloc with size classes 8 bytes apart instead of 16. Nothing
//! here relies on that for safety: a block is only assumed to be aligned to 8.
#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use mimalloc::sys;

const WORD: usize = 8;

/// The size of the block that holds `size` bytes: a multiple of 8 up to 64, and from there one
/// of four steps per doubling, as in mimalloc.
#[inline]
pub const fn size_class(size: usize) -> usize {
    let spare = if size <= 64 { WORD - 1 } else { usize::MAX >> ((size - 1).leading_zeros() + 3) };
    (size + spare) & !spare
}

/// Bytes that the whole process has allocated and not freed, by size class.
pub fn used_bytes() -> usize {
    let own = &COUNTERS[..COUNTERS_CLAIMED.load(Relaxed).min(COUNTERS.len())];
    let total: isize = own.iter().chain([&SHARED_COUNTER]).map(|c| c.0.load(Relaxed)).sum();
    // The sum can see a free on one thread and miss its allocation on another.
    total.max(0).unsigned_abs()
}

/// Takes back what other threads freed of this thread's blocks, and gives free pages to the
/// kernel. mimalloc does so by itself only in the course of allocating, so a thread that goes
/// idle after much was freed should call this.
pub fn release_free_pages() {
    // SAFETY: it has no preconditions, and touches no block that is in use.
    unsafe { sys::mi_collect(true) }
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
fn count(change: isize) {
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

#[inline]
fn charge(size: usize) -> isize {
    size_class(size).cast_signed()
}

#[inline]
fn counted(block: *mut u8, change: isize) -> *mut u8 {
    if !block.is_null() {
        count(change);
    }
    block
}

/// The type for `#[global_allocator]`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allocator;

// SAFETY: mimalloc returns null or an unused block of at least the size asked for, aligned to a
// word or, from the `_aligned` calls, as asked. Any thread may free or resize any of its blocks.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: any size is allowed, and a layout's alignment is a power of two.
        let block = unsafe {
            match layout.align() {
                ..=WORD => sys::mi_malloc(layout.size()),
                align => sys::mi_malloc_aligned(layout.size(), align),
            }
        };
        counted(block.cast(), charge(layout.size()))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        let block = unsafe { sys::mi_zalloc_aligned(layout.size(), layout.align()) };
        counted(block.cast(), charge(layout.size()))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-charge(layout.size()));
        // SAFETY: the caller passes a live block from this allocator.
        unsafe { sys::mi_free(block.cast()) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller passes a live block from this allocator, and its alignment.
        let block = unsafe { sys::mi_realloc_aligned(block.cast(), new_size, layout.align()) };
        counted(block.cast(), charge(new_size).wrapping_sub(charge(layout.size())))
    }
}
