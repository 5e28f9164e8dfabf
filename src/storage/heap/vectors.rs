//! Moving and freeing the buffers of vectors.
#![expect(unsafe_code, reason = "it gives memory back to the kernel")]

use std::collections::VecDeque;

use super::{mapping, should_move};

/// Gives a vector a new buffer of the same capacity, if its own is misplaced.
pub fn compact_vec<T>(items: &mut Vec<T>) {
    if should_move(items.as_ptr(), items.capacity() * size_of::<T>()) {
        let old = std::mem::replace(items, Vec::with_capacity(items.capacity()));
        items.extend(old);
    }
}

/// As [`compact_vec`].
pub fn compact_deque<T>(items: &mut VecDeque<T>) {
    if items.front().is_some_and(|item| should_move(item, items.capacity() * size_of::<T>())) {
        let old = std::mem::replace(items, VecDeque::with_capacity(items.capacity()));
        items.extend(old);
    }
}

/// Cuts up to `most` bytes off the end and gives their pages to the kernel, which for a huge
/// buffer is what takes the time in freeing it.
pub fn release_tail(bytes: &mut Vec<u8>, most: usize) {
    let cut = bytes.len().min(most);
    bytes.truncate(bytes.len() - cut);
    // SAFETY: these bytes are the vector's spare capacity, and the allocators map only private,
    // anonymous memory.
    unsafe { mapping::release(bytes.spare_capacity_mut().as_mut_ptr().cast(), cut) };
}
