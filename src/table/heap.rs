//! The process's allocator: mimalloc, with a count of the bytes in use.
//!
//! `.cargo/config.toml` builds mimalloc with size classes 8 bytes apart instead of 16. Nothing
//! here relies on that for safety: a block is only assumed to be aligned to 8.
#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use mimalloc::sys;

const WORD: usize = 8;
const CACHE_LINE: usize = 64;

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

/// Zeros that are never freed and that [`used_bytes`] leaves out, as it does the kernel's buffers.
pub fn leak_uncounted(len: usize) -> &'static mut [u8] {
    let before = thread_balance();
    let bytes = vec![0; len].leak();
    count(before - thread_balance());
    bytes
}

fn thread_balance() -> isize {
    OWN_COUNTER.get().map_or(0, |counter| counter.0.load(Relaxed))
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

/// `mi_malloc_aligned` pads most sizes into the next class, which would add a fifth to a table.
/// A plain block of whole cache lines is aligned to them in practice, so that is tried first.
fn allocate_aligned(layout: Layout) -> *mut c_void {
    // SAFETY: any size is allowed, an alignment is a power of two, and the freed block is unused.
    unsafe {
        if layout.align() <= CACHE_LINE {
            let block = sys::mi_malloc(layout.size());
            if block.addr() & (layout.align() - 1) == 0 {
                return block;
            }
            sys::mi_free(block);
        }
        sys::mi_malloc_aligned(layout.size(), layout.align())
    }
}

/// The type for `#[global_allocator]`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allocator;

// SAFETY: mimalloc returns null or an unused block of at least the size asked for, aligned to a
// word or, from the `_aligned` calls, as asked. Any thread may free or resize any of its blocks.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match layout.align() {
            // SAFETY: any size is allowed.
            ..=WORD => unsafe { sys::mi_malloc(layout.size()) },
            _ => allocate_aligned(layout),
        };
        counted(block.cast(), charge(layout.size()))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: any size is allowed, and a layout's alignment is a power of two.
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `inspect` on 50 live blocks, so that it sees more than the first of a page.
    fn with_blocks(size: usize, align: usize, inspect: impl Fn(*mut u8)) {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no test passes a size of zero.
        let blocks: Vec<_> = (0..50).map(|_| unsafe { Allocator.alloc(layout) }).collect();
        for block in blocks {
            inspect(block);
            // SAFETY: it was allocated above with this layout.
            unsafe { Allocator.dealloc(block, layout) }
        }
    }

    fn usable_size(block: *mut u8) -> usize {
        // SAFETY: `with_blocks` passes live blocks.
        unsafe { sys::mi_usable_size(block.cast()) }
    }

    #[test]
    fn size_classes_are_the_ones_that_mimalloc_has() {
        for size in (1..300).chain((300..70_000).step_by(331)) {
            with_blocks(size, WORD, |block| assert_eq!(usable_size(block), size_class(size)));
        }
    }

    #[test]
    fn arrays_of_cache_lines_are_not_padded() {
        for size in (1..=128).map(|lines| size_class(lines * CACHE_LINE)) {
            with_blocks(size, CACHE_LINE, |block| assert_eq!(usable_size(block), size));
        }
    }

    #[test]
    fn every_alignment_is_kept() {
        for align in (0..13).map(|power| 1 << power) {
            for size in [1, 8, 24, 40, 56, 80, 100, 5000] {
                with_blocks(size, align, |block| assert!(block.addr().is_multiple_of(align)));
            }
        }
    }

    #[test]
    fn a_block_is_counted_until_any_thread_frees_it() {
        // Far more than other tests have allocated at any moment. Its pages are never touched.
        const SIZE: usize = 256 << 20;
        let layout = Layout::from_size_align(SIZE, WORD).unwrap();
        // SAFETY: the size is not zero.
        let address = unsafe { Allocator.alloc(layout) }.expose_provenance();
        assert!(used_bytes() > SIZE / 2);
        let free = move || {
            // SAFETY: it was allocated above with this layout.
            unsafe { Allocator.dealloc(std::ptr::with_exposed_provenance_mut(address), layout) }
        };
        std::thread::spawn(free).join().unwrap();
        assert!(used_bytes() < SIZE / 2);
    }
}
