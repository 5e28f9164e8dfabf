//! Where an interpreter's memory comes from. It bypasses the counting allocator, since Redis leaves
//! Lua out of `used_memory`.
//!
//! An interpreter runs on whichever core holds its shard, so mimalloc would see most of its frees
//! as another thread's. It therefore keeps some small blocks for its own next use.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use mimalloc::sys as heap;

const WORD: usize = size_of::<*mut c_void>();
/// Blocks of up to this many words are kept, each size up to so many bytes, and all sizes together.
const MOST_WORDS: usize = 32;
const KEPT_BYTES: usize = 64 << 10;
const ALL_KEPT_BYTES: usize = 512 << 10;

/// Invariant: every block has room for a whole number of words.
#[derive(Default)]
pub(super) struct Blocks {
    by_size: [Kept; MOST_WORDS],
    bytes: Cell<usize>,
}

/// Each block begins with the address of the next.
#[derive(Default)]
struct Kept {
    first: Cell<*mut c_void>,
    bytes: Cell<usize>,
}

impl Blocks {
    /// Null if the system has no memory. `size` is not zero.
    #[inline]
    pub fn allocate(&self, size: usize) -> *mut c_void {
        let size = size.next_multiple_of(WORD);
        match self.kept(size).filter(|kept| kept.bytes.get() > 0) {
            Some(kept) => {
                kept.bytes.update(|bytes| bytes - size);
                self.bytes.update(|bytes| bytes - size);
                // SAFETY: the list is not empty, and `free` wrote the link.
                kept.first.replace(unsafe { kept.first.get().cast::<*mut c_void>().read() })
            }
            // SAFETY: any size is allowed.
            None => unsafe { heap::mi_malloc(size) },
        }
    }

    /// Null if the system has no memory, and then `block` stays. `size` is not zero.
    ///
    /// # Safety
    /// `block` is from these blocks, and is not used again unless this fails.
    #[inline]
    pub unsafe fn resize(&self, block: *mut c_void, size: usize) -> *mut c_void {
        // SAFETY: by the contract.
        unsafe { heap::mi_realloc(block, size.next_multiple_of(WORD)) }
    }

    /// # Safety
    /// `block` is from these blocks and has `size`, or is null with a size of zero. It is not used again.
    #[inline]
    pub unsafe fn free(&self, block: *mut c_void, size: usize) {
        let size = size.next_multiple_of(WORD);
        let has_room = self.bytes.get() < ALL_KEPT_BYTES;
        match self.kept(size).filter(|kept| has_room && kept.bytes.get() < KEPT_BYTES) {
            Some(kept) => {
                kept.bytes.update(|bytes| bytes + size);
                self.bytes.update(|bytes| bytes + size);
                // SAFETY: it is ours, aligned, and has at least a word.
                unsafe { block.cast::<*mut c_void>().write(kept.first.replace(block)) }
            }
            // SAFETY: by the contract.
            None => unsafe { heap::mi_free(block) },
        }
    }

    #[inline]
    fn kept(&self, size: usize) -> Option<&Kept> {
        self.by_size.get((size / WORD).wrapping_sub(1))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        let mut block = self.first.replace(ptr::null_mut());
        while !block.is_null() {
            // SAFETY: each block of the list is ours, and begins with the link.
            unsafe {
                let next = block.cast::<*mut c_void>().read();
                heap::mi_free(std::mem::replace(&mut block, next));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_blocks_are_used_again_and_only_so_many_are_kept() {
        let blocks = Blocks::default();
        let taken = Vec::from_iter((0..2000).map(|_| blocks.allocate(59)));
        // SAFETY: each is freed once, with a size of the same number of words.
        taken.iter().for_each(|block| unsafe { blocks.free(*block, 57) });
        let kept = &taken[..KEPT_BYTES / 64];
        let again = Vec::from_iter(kept.iter().map(|_| blocks.allocate(64)));
        assert!(again.iter().eq(kept.iter().rev()));
        assert!(
            blocks.by_size.iter().all(|kept| kept.first.get().is_null()) && blocks.bytes.get() == 0
        );
        // SAFETY: as above.
        again.iter().for_each(|block| unsafe { blocks.free(*block, 64) });
    }
}
