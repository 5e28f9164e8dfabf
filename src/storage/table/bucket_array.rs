//! The buckets of one segment, kept in chunks of one size.
//!
//! All segments of a table outgrow a size at about the same time. As single allocations they
//! would leave a whole size class of half-empty pages behind each time; chunks are just added to.
#![expect(unsafe_code, reason = "thin pointers keep a `Segment` in one cache line")]

use std::marker::PhantomData;
use std::mem;
use std::ops::{Index, IndexMut};
use std::ptr::{self, NonNull};

use super::Item;
use super::bucket::Bucket;
use crate::storage::heap::{self, size_class};

const CHUNK: usize = 32;
const MAX_CHUNKS: usize = 5;
/// Bounds the work of one resize.
pub(super) const MAX_BUCKETS: usize = CHUNK * MAX_CHUNKS;

/// Invariant: chunk `n` is a leaked `Box<[Bucket<T>]>` of `chunk_len(self.len, n)` buckets.
pub(super) struct BucketArray<T> {
    chunks: [NonNull<Bucket<T>>; MAX_CHUNKS],
    len: u8,
    owns: PhantomData<Box<[Bucket<T>]>>,
}

// SAFETY: it is a few boxes of buckets in all but the place of their lengths.
unsafe impl<T: Send> Send for BucketArray<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for BucketArray<T> {}

fn chunk_len(len: usize, chunk: usize) -> usize {
    len.saturating_sub(chunk * CHUNK).min(CHUNK)
}

impl<T> BucketArray<T> {
    pub(super) fn new() -> Self {
        Self { chunks: [NonNull::dangling(); MAX_CHUNKS], len: 0, owns: PhantomData }
    }

    /// The least length from `len` on that wastes nothing. Large tables get whole chunks only.
    pub(super) fn fitting_len(len: usize) -> usize {
        if len > 3 * CHUNK {
            len.next_multiple_of(CHUNK)
        } else {
            size_class(len * size_of::<Bucket<T>>()) / size_of::<Bucket<T>>()
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    /// Changes the length of an array of empty buckets, and keeps the chunks that it can.
    pub(super) fn resize(&mut self, len: usize) {
        assert!(len <= MAX_BUCKETS, "a segment splits before it outgrows its chunks");
        let old_len = mem::replace(&mut self.len, len as u8).into();
        for (index, chunk) in self.chunks.iter_mut().enumerate() {
            let (old_len, len) = (chunk_len(old_len, index), chunk_len(len, index));
            if old_len != len {
                let new: Box<[Bucket<T>]> = (0..len).map(|_| Bucket::new()).collect();
                let old = mem::replace(chunk, NonNull::from(Box::leak(new)).cast());
                // SAFETY: by the invariant it was such a box, and its pointer has been replaced.
                drop(unsafe {
                    Box::from_raw(ptr::slice_from_raw_parts_mut(old.as_ptr(), old_len))
                });
            }
        }
    }

    /// Moves the chunks that are misplaced.
    pub(super) fn compact(&mut self) {
        for (index, chunk) in self.chunks.iter_mut().enumerate() {
            let len = chunk_len(self.len.into(), index);
            if heap::should_move(chunk.as_ptr(), len * size_of::<Bucket<T>>()) {
                // SAFETY: by the invariant it is such a box, and its pointer is replaced below.
                let old =
                    unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(chunk.as_ptr(), len)) };
                let mut new = Vec::with_capacity(len);
                new.extend(old);
                *chunk = NonNull::from(Box::leak(new.into_boxed_slice())).cast();
            }
        }
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<&Bucket<T>> {
        (index < self.len()).then(|| &self[index])
    }

    #[inline]
    fn pointer(&self, index: usize) -> NonNull<Bucket<T>> {
        assert!(index < self.len(), "a bucket is inside its segment");
        // SAFETY: `resize` keeps the length within the chunks, and by the invariant the chunk of
        // an index below the length is long enough.
        unsafe { self.chunks.get_unchecked(index / CHUNK).add(index % CHUNK) }
    }
}

impl<T> Index<usize> for BucketArray<T> {
    type Output = Bucket<T>;

    #[inline]
    fn index(&self, index: usize) -> &Bucket<T> {
        // SAFETY: it points to a bucket that `self` owns.
        unsafe { self.pointer(index).as_ref() }
    }
}

impl<T> IndexMut<usize> for BucketArray<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Bucket<T> {
        // SAFETY: it points to a bucket that `self` owns, and `&mut self` rules out other borrows.
        unsafe { self.pointer(index).as_mut() }
    }
}

impl<T: Item + Clone> Clone for BucketArray<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.resize(self.len());
        for index in 0..self.len() {
            self.prefetch_ahead_of(index);
            copy[index] = self[index].clone();
        }
        copy
    }
}

impl<T: Item> BucketArray<T> {
    /// For a loop over all buckets that reads every item.
    #[inline]
    pub(super) fn prefetch_ahead_of(&self, index: usize) {
        const AHEAD: usize = 3;
        let first = if index == 0 { 0 } else { index + AHEAD };
        for bucket in (first..index + AHEAD + 1).map_while(|index| self.get(index)) {
            bucket.items().for_each(T::prefetch);
        }
    }
}

impl<T> Drop for BucketArray<T> {
    fn drop(&mut self) {
        self.resize(0);
    }
}
