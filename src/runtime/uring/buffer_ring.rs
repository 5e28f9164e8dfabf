//! Buffers that the kernel picks from when bytes arrive, so that an idle connection ties up none.
#![expect(unsafe_code, reason = "the kernel shares this memory")]

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

use crate::storage::heap;

pub(super) const GROUP: u16 = 0;
const COUNT: u16 = 512;
/// The kernel goes round all the buffers that it has, so more than are needed would only take
/// memory and cache.
const FIRST_COUNT: u16 = 64;
const LEN: usize = 8192;
/// A cache line more than the length, or the starts of all buffers would share a few cache sets.
const STRIDE: usize = LEN + 64;

#[repr(C, align(4096))]
struct Entries([BufRingEntry; COUNT as usize]);

/// Its memory is never freed, since the kernel may go on using it for a moment after the ring is
/// closed. There is one for each core, for the life of the process.
pub(super) struct BufferRing {
    entries: NonNull<BufRingEntry>,
    buffers: NonNull<u8>,
    tail: u16,
    /// How many buffers are in use.
    count: u16,
}

impl BufferRing {
    pub(super) fn register(submitter: &Submitter) -> io::Result<Self> {
        let entries = NonNull::from(Box::leak(Box::<Entries>::new_zeroed())).cast();
        let buffers = NonNull::from(heap::leak_uncounted(usize::from(COUNT) * STRIDE)?).cast();
        // SAFETY: the entries are page-aligned, `COUNT` in number, and never freed.
        unsafe {
            submitter.register_buf_ring_with_flags(entries.as_ptr() as u64, COUNT, GROUP, 0)?
        };
        let mut ring = Self { entries, buffers, tail: 0, count: 0 };
        ring.grow();
        Ok(ring)
    }

    /// Puts more buffers to use, if there are any.
    #[cold]
    pub(super) fn grow(&mut self) {
        let count = (self.count + FIRST_COUNT).min(COUNT);
        (std::mem::replace(&mut self.count, count)..count).for_each(|id| self.provide(id));
    }

    /// Shows `read` what a completion put in a buffer, and gives the buffer back.
    ///
    /// # Safety
    /// `id` and `len` come from one completion, which is consumed only once.
    #[inline]
    pub(super) unsafe fn consume(&mut self, id: u16, len: usize, read: impl FnOnce(&[u8])) {
        // SAFETY: the kernel wrote `len` bytes there, and leaves the buffer alone until `provide`.
        read(unsafe { std::slice::from_raw_parts(self.buffer(id), len) });
        self.provide(id);
    }

    #[inline]
    fn provide(&mut self, id: u16) {
        // SAFETY: the index is in bounds, and all zeros is a valid entry. The kernel has consumed
        // this one, since it holds at most `COUNT` buffers and not this one. It reads entries only
        // while this thread is in a system call.
        let entry = unsafe { self.entries.add(usize::from(self.tail % COUNT)).as_mut() };
        entry.set_addr(self.buffer(id) as u64);
        entry.set_len(LEN as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the first entry, which nothing now borrows.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries.as_ptr()).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }

    #[inline]
    fn buffer(&self, id: u16) -> *const u8 {
        self.buffers.as_ptr().wrapping_add(usize::from(id) * STRIDE)
    }
}
