//! An element of a large collection: a key, a value and perhaps a deadline, in one allocation.
//!
//! ```text
//! key length (1) | value length (1) | key | value | deadline (8, if any)        if both are short
//! 255 | key length (4) | value length (4) | key | value | deadline (8, if any)  otherwise
//! ```
//!
//! Long members are reference-counted, so that copying a segment takes bounded time whatever it holds.
#![expect(unsafe_code, reason = "a thin pointer to fields of varying size")]

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use super::holder::Shared;
use super::{Item, ShortPointer};
use crate::base::UnixMillis;
use crate::storage::heap::{self, size_class};

const LONG: u8 = u8::MAX;
const SHORT_HEADER: usize = 2;
const LONG_HEADER: usize = 1 + size_of::<[u32; 2]>();
const DEADLINE: usize = size_of::<UnixMillis>();

/// Invariant: the pointer is a leaked `Box<[u8]>` or, if long, `Arc<[u8]>`, whose header gives its
/// length. Its flag says whether there is a deadline.
#[repr(transparent)]
pub struct Member(ShortPointer);

/// Where the key and the value start, and where the value ends.
struct Offsets {
    key: usize,
    value: usize,
    end: usize,
}

impl Member {
    /// A member of a set has an empty `value`.
    #[inline]
    pub fn new(key: &[u8], value: &[u8], deadline: Option<UnixMillis>) -> Self {
        let has_deadline = deadline.is_some();
        let deadline = deadline.map(|deadline| deadline.0.to_ne_bytes());
        let deadline = deadline.as_slice().as_flattened();
        if key.len() < LONG.into()
            && let Ok(value_len) = u8::try_from(value.len())
        {
            let parts = [&[key.len() as u8, value_len], key, value, deadline];
            let block = Box::leak(Box::new_uninit_slice(total_len(&parts)));
            fill(block, parts);
            return Self(ShortPointer::new(NonNull::from(block).cast(), has_deadline));
        }
        let encode = |len| u32::try_from(len).expect("an argument is below 4 GB").to_ne_bytes();
        let lengths = [key.len(), value.len()].map(encode);
        let parts = [&[LONG], lengths.as_flattened(), key, value, deadline];
        let mut block = Arc::new_uninit_slice(total_len(&parts));
        fill(Arc::get_mut(&mut block).expect("a new block is not shared"), parts);
        let block = NonNull::new(Arc::into_raw(block).cast_mut()).expect("a block has an address");
        Self(ShortPointer::new(block.cast(), has_deadline))
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let Offsets { key, value, .. } = self.offsets();
        // SAFETY: by the invariant, the offsets are inside the block.
        unsafe { slice::from_raw_parts(self.0.get().add(key), value - key) }
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        let Offsets { value, end, .. } = self.offsets();
        // SAFETY: by the invariant, the offsets are inside the block.
        unsafe { slice::from_raw_parts(self.0.get().add(value), end - value) }
    }

    #[inline]
    pub fn deadline(&self) -> Option<UnixMillis> {
        // SAFETY: the flag says that a deadline follows the value.
        let read =
            || unsafe { self.0.get().add(self.offsets().end).cast::<i64>().read_unaligned() };
        self.has_deadline().then(read).map(UnixMillis)
    }

    /// Replaces the value, in place if it is short and has the same length. The deadline stays.
    #[inline]
    pub fn set_value(&mut self, new: &[u8]) {
        let Offsets { value, end, .. } = self.offsets();
        if self.is_long() || end - value != new.len() {
            *self = Self::new(self.key(), new, self.deadline());
            return;
        }
        // SAFETY: the value has this length, and a short member alone owns its block.
        unsafe { self.0.get().add(value).copy_from_nonoverlapping(new.as_ptr(), new.len()) }
    }

    /// Moves the member if it is misplaced, at a unit of `budget` for each kilobyte.
    pub fn compact(&mut self, budget: &mut usize) {
        if heap::should_move(self.0.get(), self.block().len()) {
            *budget = budget.saturating_sub(self.block().len() / 1024);
            *self = Self::new(self.key(), self.value(), self.deadline());
        }
    }

    #[inline]
    fn first_byte(&self) -> u8 {
        // SAFETY: the block starts with a header.
        unsafe { self.0.get().read() }
    }

    #[inline]
    fn is_long(&self) -> bool {
        self.first_byte() == LONG
    }

    #[inline]
    fn offsets(&self) -> Offsets {
        // SAFETY: the block starts with one of the two headers, and its first byte says which.
        let (key, [key_len, value_len]) = unsafe {
            if self.is_long() {
                (LONG_HEADER, self.0.get().add(1).cast::<[u32; 2]>().read_unaligned())
            } else {
                (SHORT_HEADER, [self.first_byte(), self.0.get().add(1).read()].map(u32::from))
            }
        };
        let value = key + key_len as usize;
        Offsets { key, value, end: value + value_len as usize }
    }

    #[inline]
    fn block(&self) -> *mut [u8] {
        let len = self.offsets().end + DEADLINE * usize::from(self.has_deadline());
        ptr::slice_from_raw_parts_mut(self.0.get(), len)
    }
}

#[inline(always)]
fn total_len(parts: &[&[u8]]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}

/// Initialises all of a block of [`total_len`] bytes.
#[inline(always)]
fn fill<const N: usize>(mut block: &mut [MaybeUninit<u8>], parts: [&[u8]; N]) {
    for part in parts {
        let (front, rest) = block.split_at_mut(part.len());
        front.write_copy_of_slice(part);
        block = rest;
    }
}

impl Drop for Member {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: by the invariant this is what `new` leaked, and `self` never uses it again.
        unsafe {
            if self.is_long() {
                drop(Arc::from_raw(self.block()));
            } else {
                drop(Box::from_raw(self.block()));
            }
        }
    }
}

impl Clone for Member {
    fn clone(&self) -> Self {
        if !self.is_long() {
            return Self::new(self.key(), self.value(), self.deadline());
        }
        // SAFETY: by the invariant it is a leaked `Arc`, which stays leaked.
        let block = ManuallyDrop::new(unsafe { Arc::from_raw(self.block()) });
        std::mem::forget(Arc::clone(&block));
        Self(self.0)
    }
}

impl Item for Member {
    type Holder = Shared<Self>;

    #[inline]
    fn key(&self) -> &[u8] {
        self.key()
    }

    #[inline]
    fn prefetch(&self) {
        self.0.prefetch(0);
    }

    fn memory_usage(&self) -> usize {
        let counts = if self.is_long() { 2 * size_of::<usize>() } else { 0 };
        size_class(counts + self.block().len())
    }

    #[inline]
    fn has_deadline(&self) -> bool {
        self.0.flag()
    }

    #[inline]
    fn deadline(&self) -> Option<UnixMillis> {
        self.deadline()
    }
}
