//! mimalloc, for the blocks that are in no shard's heap.
//!
//! `.cargo/config.toml` builds it with size classes 8 bytes apart instead of 16. Nothing here
//! relies on that for safety: a block is only assumed to be aligned to 8.
#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::Layout;
use std::ffi::c_void;

use mimalloc::sys;

const WORD: usize = 8;
const CACHE_LINE: usize = 64;

/// Takes back what other threads freed of this thread's blocks, and gives free pages to the
/// kernel. mimalloc does so by itself only in the course of allocating, so a thread that goes
/// idle after much was freed should call this.
pub fn release_free_pages() {
    // SAFETY: it has no preconditions, and touches no block that is in use.
    unsafe { sys::mi_collect(true) }
}

#[inline]
pub(super) fn allocate(layout: Layout) -> *mut u8 {
    match layout.align() {
        // SAFETY: any size is allowed.
        ..=WORD => unsafe { sys::mi_malloc(layout.size()) }.cast(),
        _ => allocate_aligned(layout).cast(),
    }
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

#[inline]
pub(super) fn allocate_zeroed(layout: Layout) -> *mut u8 {
    // SAFETY: any size is allowed, and a layout's alignment is a power of two.
    unsafe { sys::mi_zalloc_aligned(layout.size(), layout.align()) }.cast()
}

/// # Safety
/// `block` must be a live one from this module, and not be used again.
#[inline]
pub(super) unsafe fn free(block: *mut u8) {
    // SAFETY: by the contract. Any thread may free any block.
    unsafe { sys::mi_free(block.cast()) }
}

/// # Safety
/// As for [`free`], unless it returns null. The block must have the alignment of `new`.
pub(super) unsafe fn resize(block: *mut u8, new: Layout) -> *mut u8 {
    // SAFETY: by the contract.
    unsafe { sys::mi_realloc_aligned(block.cast(), new.size(), new.align()) }.cast()
}

#[cfg(test)]
mod tests {
    use std::alloc::GlobalAlloc;

    use super::*;
    use crate::storage::heap::{Allocator, size_class, used_bytes};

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
