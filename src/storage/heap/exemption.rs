//! Memory that `maxmemory` leaves out for a while.
//!
//! Telling the journal, trackers and subscribers of an eviction can take more memory than the
//! victim frees. If that counted, eviction would feed on itself. Nor should a snapshot or a slow
//! replica cost keys.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::size_class;

/// One for the process, like the count of bytes in use.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// Exempts some bytes until it is dropped.
#[derive(Debug, Default)]
pub struct Exemption(usize);

impl Exemption {
    pub fn total() -> usize {
        TOTAL.load(Relaxed)
    }

    pub fn of(bytes: usize) -> Self {
        let mut exemption = Self(0);
        exemption.add(bytes);
        exemption
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.0
    }

    #[inline]
    pub fn add(&mut self, bytes: usize) {
        if bytes > 0 {
            TOTAL.fetch_add(bytes, Relaxed);
            self.0 += bytes;
        }
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.0 {
            TOTAL.fetch_add(bytes.wrapping_sub(self.0), Relaxed);
            self.0 = bytes;
        }
    }
}

impl Drop for Exemption {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A buffer that is exempt from before it grows until it has been freed.
#[derive(Default)]
pub struct ExemptBytes {
    bytes: Vec<u8>,
    exemption: Exemption,
}

impl ExemptBytes {
    /// A smaller block is not worth a change to the total, which every core reads.
    const LEAST: usize = 16 << 10;

    /// An empty buffer that is exempt however small it is.
    pub fn with_capacity(capacity: usize) -> Self {
        let exemption = Exemption::of(size_class(capacity));
        Self { bytes: Vec::with_capacity(capacity), exemption }
    }

    /// The bytes, to which the caller adds no more than `more`.
    #[inline]
    pub fn room_for(&mut self, more: usize) -> &mut Vec<u8> {
        if self.bytes.capacity() - self.bytes.len() < more {
            self.grow_by(more);
        }
        &mut self.bytes
    }

    #[cold]
    fn grow_by(&mut self, more: usize) {
        let capacity = size_class((self.bytes.len() + more).max(2 * self.bytes.capacity()));
        if capacity >= Self::LEAST {
            self.exemption.set(capacity);
        }
        self.bytes.reserve_exact(capacity - self.bytes.len());
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }
}

impl AsRef<[u8]> for ExemptBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
