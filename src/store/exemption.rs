//! Memory that `maxmemory` leaves out for a while.
//!
//! Telling the journal, trackers and subscribers of an eviction can take more memory than the
//! victim frees. If that counted, eviction would feed on itself. Nor should a snapshot or a slow
//! replica cost keys.

use std::sync::atomic::AtomicUsize;

use crate::base::sync::Ordering::Relaxed;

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
