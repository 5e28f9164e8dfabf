//! The process's allocator: a heap for each shard, and mimalloc for everything else.
//!
//! A thread that has [entered](enter) a shard's heap gets its blocks from there, up to 16 MB:
//! from its slabs up to 8 KB, and above that from its arena.
//! Any thread may free any block.
#![expect(unsafe_code, reason = "an allocator")]

mod arena;
mod arenas;
mod classes;
mod counters;
mod entering;
mod evacuation;
mod exemption;
mod free_runs;
mod general;
mod large;
mod mapping;
mod pager;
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
    end_moving, enter, figures, is_open, keep_up, make_home, make_huge_pages, open, prefer, purge,
    reuse_remote_frees, review, review_if_slack, settle_here, should_move, take_moves,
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

/// A block of a slab is aligned to any power of two that divides its size.
#[inline]
fn charge(layout: Layout) -> isize {
    size_class(layout.pad_to_align().size()).cast_signed()
}

/// # Safety
/// `block` must be a live one of `size` bytes that no slab has, and not be used again.
#[inline(never)]
unsafe fn free_large(block: *mut u8, size: usize) {
    // SAFETY: by the contract, and its address shows whose it is.
    unsafe {
        if !entering::free_in_arena(block) {
            large::forget(block, size);
            general::free(block);
        }
    }
}

#[inline]
fn counted(block: *mut u8, change: isize) -> *mut u8 {
    if !block.is_null() {
        count(change);
        peaks::watch();
    }
    block
}

/// `room` is at least `layout`, and of the same class.
#[inline]
fn allocate(layout: Layout, room: Layout) -> *mut u8 {
    let own = entering::allocate(room.pad_to_align());
    let other = || large::note(general::allocate(layout), layout.size());
    counted(own.map_or_else(other, |own| own.as_ptr()), charge(layout))
}

// SAFETY: all sources return null or an unused block of at least the size and alignment asked
// for, and a block's address tells which of them must take it back.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout, layout)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let is_cleared = layout.size() <= large::LARGEST_CLEARED;
        let Some(own) = is_cleared.then(|| entering::allocate(layout.pad_to_align())).flatten()
        else {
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
        // SAFETY: the caller passes a live block, which is from one of the sources.
        unsafe {
            if layout.size() > classes::LARGEST_SMALL {
                free_large(block, layout.size());
            } else if !entering::free(block) {
                general::free(block);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller passes a live block with its layout, and a valid size. A block of a
        // slab has room for all of its class, and a new one for what is copied.
        unsafe {
            let new = Layout::from_size_align_unchecked(new_size, layout.align());
            let in_slab = entering::owner_of(block).is_some();
            let in_arena = entering::len_in_arena(block);
            let is_large = layout.size().min(new_size) > large::LARGEST_CLEARED;
            if in_arena.is_none() && is_large {
                large::forget(block, layout.size());
                let block = large::note(general::resize(block, new), new_size);
                let block = counted(block, charge(new) - charge(layout));
                peaks::follow_down();
                return block;
            } else if (in_slab || in_arena >= Some(new_size)) && charge(new) == charge(layout) {
                return block;
            } else if in_arena.is_some()
                && (classes::LARGEST_SMALL + 1..layout.size()).contains(&new_size)
            {
                entering::shrink_in_arena(block, new_size);
                count(charge(new) - charge(layout));
                peaks::follow_down();
                return block;
            }
            // What has grown may grow again, so an arena gives it all of its class.
            let is_growing = (layout.size()..=classes::LARGEST).contains(&new_size);
            let whole =
                || Layout::from_size_align_unchecked(charge(new).cast_unsigned(), new.align());
            let moved = allocate(new, if is_growing { whole() } else { new });
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
