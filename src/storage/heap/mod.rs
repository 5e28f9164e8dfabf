//! The process's allocator: a heap for each shard, and mimalloc for everything else.
//!
//! A thread that has [entered](enter) a shard's heap gets its blocks from there, up to 256 KB.
//! Any thread may free any block.
#![expect(unsafe_code, reason = "an allocator")]

mod classes;
mod counters;
mod entering;
mod evacuation;
mod exemption;
mod general;
mod large;
mod mapping;
mod peaks;
mod shard_heap;
mod slabs;
mod space;
#[cfg(test)]
mod tests;
mod vectors;

use std::alloc::{GlobalAlloc, Layout};

pub use classes::size_class;
pub use counters::{thread_bytes, used_bytes};
pub use entering::{
    end_moving, enter, figures, is_open, keep_up, open, prefer, purge, reuse_remote_frees, review,
    review_if_shrunk, settle_here, should_move, take_moves,
};
pub use exemption::{ExemptBytes, Exemption};
pub use general::release_free_pages;
pub use large::{adopt, large_bytes};
pub use mapping::{
    Backing, allow_transparent_pages, has_pool_run_out, has_reserved_page, leak_uncounted,
    reserved_bytes,
};
pub use peaks::{peak_bytes, take_high_water};
pub use shard_heap::{Figures, Moves, Upkeep};
pub use vectors::{compact_deque, compact_vec, release_tail};

use self::counters::count;

/// The type for `#[global_allocator]`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allocator;

/// A block of a shard's heap is aligned to any power of two that divides its size.
#[inline]
fn padded(layout: Layout) -> usize {
    layout.pad_to_align().size()
}

#[inline]
fn charge(layout: Layout) -> isize {
    size_class(padded(layout)).cast_signed()
}

#[inline]
fn counted(block: *mut u8, change: isize) -> *mut u8 {
    if !block.is_null() {
        count(change);
        peaks::watch();
    }
    block
}

// SAFETY: both sources return null or an unused block of at least the size and alignment asked
// for, and a block's address tells which of them must take it back.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let own = entering::allocate(padded(layout));
        let other = || large::note(general::allocate(layout), layout.size());
        counted(own.map_or_else(other, |own| own.as_ptr()), charge(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let Some(own) = entering::allocate(padded(layout)) else {
            let block = large::note(general::allocate_zeroed(layout), layout.size());
            return counted(block, charge(layout));
        };
        // SAFETY: the block is new, and at least this long.
        unsafe { own.write_bytes(0, layout.size()) };
        counted(own.as_ptr(), charge(layout))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-charge(layout));
        peaks::follow_down();
        // SAFETY: the caller passes a live block, which is from one source or the other.
        unsafe {
            if !entering::free(block) {
                large::forget(block, layout.size());
                general::free(block);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller passes a live block with its layout, and a valid size. A block has
        // room for all of its class, and a new one for what is copied.
        unsafe {
            let new = Layout::from_size_align_unchecked(new_size, layout.align());
            let is_general = entering::owner_of(block).is_none();
            if is_general && new_size > classes::LARGEST {
                large::forget(block, layout.size());
                let block = large::note(general::resize(block, new), new_size);
                let block = counted(block, charge(new) - charge(layout));
                peaks::follow_down();
                return block;
            } else if !is_general && charge(new) == charge(layout) {
                return block;
            }
            let moved = self.alloc(new);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
