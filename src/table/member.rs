//! An element of a large collection: a key and perhaps a value, in one allocation.
//!
//! ```text
//! key length (1) | value length (1) | key | value        if both are short
//! 255 | key length (4) | value length (4) | key | value  otherwise
//! ```
#![expect(unsafe_code, reason = "a thin pointer to fields of varying size")]

use std::ptr::{self, NonNull};
use std::{fmt, slice};

use super::heap::size_class;
use super::{Item, cache};

const LONG: u8 = u8::MAX;
const SHORT_HEADER: usize = 2;
const LONG_HEADER: usize = 1 + size_of::<[u32; 2]>();

/// Invariant: the pointer is a leaked `Box<[u8]>`, whose header gives its length.
#[repr(transparent)]
pub struct Member(NonNull<u8>);

// SAFETY: it is a `Box<[u8]>` in all but the place of its length.
unsafe impl Send for Member {}
// SAFETY: as for `Send`.
unsafe impl Sync for Member {}

/// Where the parts of a member start and end.
struct Offsets {
    key: usize,
    value: usize,
    end: usize,
}

impl Member {
    /// A member of a set has an empty `value`.
    pub fn new(key: &[u8], value: &[u8]) -> Self {
        let lengths = [key.len(), value.len()];
        let block = if lengths.iter().all(|&len| len < LONG.into()) {
            [&lengths.map(|len| len as u8), key, value].concat()
        } else {
            let encode = |len| u32::try_from(len).expect("an argument is below 4 GB").to_ne_bytes();
            [&[LONG], lengths.map(encode).as_flattened(), key, value].concat()
        };
        Self(NonNull::from(Box::leak(block.into_boxed_slice())).cast())
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let Offsets { key, value, .. } = self.offsets();
        // SAFETY: by the invariant, the offsets are inside the box.
        unsafe { slice::from_raw_parts(self.0.add(key).as_ptr(), value - key) }
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        let Offsets { value, end, .. } = self.offsets();
        // SAFETY: by the invariant, the offsets are inside the box.
        unsafe { slice::from_raw_parts(self.0.add(value).as_ptr(), end - value) }
    }

    #[inline]
    pub fn value_mut(&mut self) -> &mut [u8] {
        let Offsets { value, end, .. } = self.offsets();
        // SAFETY: as in `value`, and `&mut self` rules out any other borrow.
        unsafe { slice::from_raw_parts_mut(self.0.add(value).as_ptr(), end - value) }
    }

    /// Replaces the value, in place if it has the same length.
    pub fn set_value(&mut self, value: &[u8]) {
        if self.value().len() == value.len() {
            self.value_mut().copy_from_slice(value);
        } else {
            *self = Self::new(self.key(), value);
        }
    }

    #[inline]
    fn offsets(&self) -> Offsets {
        // SAFETY: the box starts with one of the two headers, and its first byte says which.
        let (key, [key_len, value_len]) = unsafe {
            match self.0.cast::<[u8; 2]>().read() {
                [LONG, _] => (LONG_HEADER, self.0.add(1).cast::<[u32; 2]>().read_unaligned()),
                short => (SHORT_HEADER, short.map(u32::from)),
            }
        };
        let value = key + key_len as usize;
        Offsets { key, value, end: value + value_len as usize }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let block = ptr::slice_from_raw_parts_mut(self.0.as_ptr(), self.offsets().end);
        // SAFETY: by the invariant this is the box that `new` leaked, and nothing uses it again.
        drop(unsafe { Box::from_raw(block) });
    }
}

impl Clone for Member {
    fn clone(&self) -> Self {
        Self::new(self.key(), self.value())
    }
}

impl Item for Member {
    #[inline]
    fn key(&self) -> &[u8] {
        self.key()
    }

    #[inline]
    fn prefetch(&self) {
        cache::prefetch(self.0.as_ptr());
    }

    fn memory_usage(&self) -> usize {
        size_class(self.offsets().end)
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" => \"{}\"", self.key().escape_ascii(), self.value().escape_ascii())
    }
}
