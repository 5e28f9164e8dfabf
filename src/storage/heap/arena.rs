//! One shard's addresses for blocks that are too large for a slab, and which of them are resident.
#![expect(unsafe_code, reason = "it gives memory back to the kernel")]

use std::{mem, ptr};

use super::classes::LARGEST_SMALL;
use super::free_runs::FreeRuns;
use super::mapping::{self, Mapping, SMALL_PAGE};

/// The least that is opened at a time.
const FIRST_OPENED: usize = 4 << 20;

/// Free runs are offsets into the mapping. A block of any size can take the place of others, and
/// any free page can be given back, so no block ever has to move.
pub(super) struct Arena {
    pub(super) mapping: Mapping,
    /// Free, and taken to be resident.
    pub(super) spare: FreeRuns,
    /// Free, and given back or never used.
    released: FreeRuns,
    /// No byte from this one on has been used.
    pub(super) opened: usize,
    pub(super) live: usize,
    /// The fewest spare bytes since the last review.
    least_spare: usize,
    /// How many spare bytes upkeep is to give back.
    pub(super) to_release: usize,
    /// Releasing goes round the addresses, so no run stays for long just because nothing fits it.
    release_cursor: usize,
}

impl Arena {
    pub(super) fn new(mapping: Mapping) -> Self {
        Self {
            mapping,
            spare: FreeRuns::default(),
            released: FreeRuns::default(),
            opened: 0,
            live: 0,
            least_spare: 0,
            to_release: 0,
            release_cursor: 0,
        }
    }

    /// Bytes that are resident already.
    pub(super) fn take_spare(&mut self, len: usize) -> Option<*mut u8> {
        let offset = self.spare.take(len)?;
        self.least_spare = self.least_spare.min(self.spare.bytes());
        Some(self.hand_out(offset, len))
    }

    /// Bytes that the kernel has yet to back. It fails only if the addresses are used up.
    pub(super) fn take_fresh(&mut self, len: usize) -> Option<*mut u8> {
        if self.released.longest() < len {
            self.open_more(len);
        }
        let offset = self.released.take(len)?;
        Some(self.hand_out(offset, len))
    }

    fn open_more(&mut self, least: usize) {
        let more = (self.opened / 4).max(least).next_multiple_of(FIRST_OPENED);
        let range = self.opened..self.mapping.len().min(self.opened + more);
        if !range.is_empty() {
            let start = self.mapping.start().wrapping_add(range.start);
            mapping::include_in_dumps(ptr::slice_from_raw_parts(start, range.len()));
            self.opened = range.end;
            self.released.add(range);
        }
    }

    fn hand_out(&mut self, offset: usize, len: usize) -> *mut u8 {
        self.live += len;
        self.mapping.start().wrapping_add(offset)
    }

    /// # Safety
    /// These bytes must have been taken from this arena, and not be used again.
    pub(super) unsafe fn free(&mut self, block: *mut u8, len: usize) {
        let offset = block.addr() - self.mapping.start().addr();
        self.live -= len;
        // A gap that no block fits would keep the spare runs on its two sides apart for good.
        let range = self.released.absorb_neighbours(offset..offset + len, LARGEST_SMALL);
        self.spare.add(range);
    }

    /// Decides to give back what has not been needed since the last call, beyond `kept` bytes.
    pub(super) fn review(&mut self, kept: usize) {
        let unneeded = mem::replace(&mut self.least_spare, self.spare.bytes());
        self.to_release = unneeded.saturating_sub(kept);
    }

    /// Gives back up to `most` spare bytes in one system call, and says how many.
    pub(super) fn release(&mut self, most: usize) -> usize {
        let Some(range) = self.spare.take_next(self.release_cursor, most) else {
            self.to_release = 0;
            return 0;
        };
        self.release_cursor = range.end;
        self.least_spare = self.least_spare.min(self.spare.bytes());
        self.to_release = self.to_release.saturating_sub(range.len());
        // With the pages at its ends, if their other parts were released before.
        let run = self.released.add(range.clone());
        let start = run.start.max(range.start / SMALL_PAGE * SMALL_PAGE);
        let end = run.end.min(range.end.next_multiple_of(SMALL_PAGE));
        // SAFETY: these bytes are free, and part of the mapping.
        unsafe { mapping::release(self.mapping.start().wrapping_add(start), end - start) };
        range.len()
    }
}
