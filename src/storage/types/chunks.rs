//! Freeing and compacting the chunks that large values are made of.
//!
//! A chunk is an `Arc` that copies of a value share, until `Arc::make_mut` gives a writer its own.

use std::collections::VecDeque;

use triomphe::Arc;

use crate::storage::heap;

/// Up to this many chunks are dropped in one go.
pub(super) const QUICK_TO_FREE: usize = 64;

/// How many of `len` chunks are left once `budget` has paid for dropping as many as it can.
pub(super) fn left_after_freeing(len: usize, budget: &mut usize) -> usize {
    let freed = len.min(*budget);
    *budget -= freed;
    len - freed
}

/// Moves a chunk if it is misplaced. `None` if a copy shares the chunk.
pub(super) fn compact_shared<T: Clone>(chunk: &mut Arc<T>) -> Option<&mut T> {
    if chunk.is_unique() && heap::should_move::<T>(&**chunk, size_of::<T>()) {
        *chunk = Arc::new(T::clone(chunk));
    }
    Arc::get_mut(chunk)
}

/// As [`Object::compact`](crate::storage::table::Object::compact). `compact` returns a chunk's bytes.
pub(super) fn compact_each<T>(
    chunks: &mut VecDeque<T>,
    cursor: &mut usize,
    budget: &mut usize,
    compact: impl Fn(&mut T) -> usize,
) -> bool {
    if *cursor == 0 {
        heap::compact_deque(chunks);
    }
    while *budget > 0
        && let Some(chunk) = chunks.get_mut(*cursor)
    {
        *budget = budget.saturating_sub(1 + compact(chunk) / 1024);
        *cursor += 1;
    }
    *cursor >= chunks.len()
}
