//! A member with its score, in one allocation that the tree, the index and their copies share.
//!
//! ```text
//! score (8) | references (4) | length (1) | member                 if the member is short
//! score (8) | references (4) | 255 | length (4) | member           otherwise
//! ```
//!
//! An `Arc` would need 40 bytes for a 10-byte member. This takes 24.
#![expect(unsafe_code, reason = "a thin, counted pointer to fields of varying size")]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{self, AtomicU32, Ordering};

use crate::storage::heap::{self, size_class};
use crate::storage::table::{Item, Shared, ShortPointer};

const REFERENCES: usize = size_of::<f64>();
const LENGTH: usize = REFERENCES + size_of::<AtomicU32>();
const SHORT_HEADER: usize = LENGTH + 1;
const LONG_HEADER: usize = SHORT_HEADER + size_of::<u32>();
const LONG: u8 = u8::MAX;

/// Invariant: the pointer is to a block of `layout`, filled in by `new`. Only its count of
/// references ever changes, and that is the number of elements that point to it. Threads may
/// therefore share it.
#[repr(transparent)]
pub struct ScoredMember(ShortPointer);

#[inline]
fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, align_of::<f64>()).expect("a member fits in memory")
}

impl ScoredMember {
    pub(super) fn new(member: &[u8], score: f64) -> Self {
        let len = u32::try_from(member.len()).expect("an argument is below 4 GB");
        let short_len = u8::try_from(len).unwrap_or(LONG);
        let start = if short_len == LONG { LONG_HEADER } else { SHORT_HEADER };
        let layout = layout(start + member.len());
        // SAFETY: the layout is not empty, and has room and alignment for each field.
        unsafe {
            let block = NonNull::new(alloc::alloc(layout));
            let block = block.unwrap_or_else(|| alloc::handle_alloc_error(layout));
            block.cast().write(score);
            block.add(REFERENCES).cast().write(AtomicU32::new(1));
            block.add(LENGTH).write(short_len);
            if short_len == LONG {
                block.add(SHORT_HEADER).cast().write_unaligned(len);
            }
            block.add(start).as_ptr().copy_from_nonoverlapping(member.as_ptr(), member.len());
            Self(ShortPointer::new(block, false))
        }
    }

    #[inline]
    pub fn score(&self) -> f64 {
        // SAFETY: by the invariant, the block starts with the score.
        unsafe { self.0.get().cast::<f64>().read() }
    }

    #[inline]
    pub fn member(&self) -> &[u8] {
        let (start, len) = self.extent();
        // SAFETY: `new` wrote these bytes, and they live as long as any reference does.
        unsafe { slice::from_raw_parts(self.0.get().add(start), len) }
    }

    #[inline]
    pub fn pair(&self) -> (&[u8], f64) {
        (self.member(), self.score())
    }

    /// Whether both are one allocation. It reads neither.
    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    pub(super) fn is_misplaced(&self) -> bool {
        heap::should_move(self.0.get(), self.size())
    }

    /// Where the member starts, and its length.
    #[inline]
    fn extent(&self) -> (usize, usize) {
        // SAFETY: by the invariant the short length is there, and says whether a long one follows.
        unsafe {
            match self.0.get().add(LENGTH).read() {
                LONG => (
                    LONG_HEADER,
                    self.0.get().add(SHORT_HEADER).cast::<u32>().read_unaligned() as _,
                ),
                len => (SHORT_HEADER, len.into()),
            }
        }
    }

    #[inline]
    fn size(&self) -> usize {
        let (start, len) = self.extent();
        start + len
    }

    #[inline]
    fn references(&self) -> &AtomicU32 {
        // SAFETY: by the invariant the count is there, aligned, and only ever used atomically.
        unsafe { &*self.0.get().add(REFERENCES).cast() }
    }
}

impl Clone for ScoredMember {
    #[inline]
    fn clone(&self) -> Self {
        let before = self.references().fetch_add(1, Ordering::Relaxed);
        assert!(before < u32::MAX / 2, "memory has no room for this many chunks");
        Self(self.0)
    }
}

impl Drop for ScoredMember {
    #[inline]
    fn drop(&mut self) {
        if self.references().fetch_sub(1, Ordering::Release) == 1 {
            atomic::fence(Ordering::Acquire);
            // SAFETY: this was the last reference, and the fence orders every use of the others
            // before it. The layout is the one that `new` used.
            unsafe { alloc::dealloc(self.0.get(), layout(self.size())) }
        }
    }
}

impl Item for ScoredMember {
    type Holder = Shared<Self>;

    #[inline]
    fn key(&self) -> &[u8] {
        self.member()
    }

    #[inline]
    fn prefetch(&self) {
        self.0.prefetch(0);
    }

    fn memory_usage(&self) -> usize {
        size_class(self.size())
    }
}
