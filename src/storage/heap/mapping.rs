//! Address space, and what the kernel is asked to back it with.
#![expect(unsafe_code, reason = "system calls on memory")]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, ptr, slice};

use nix::sys::resource::{UsageWho, getrusage};

pub(super) const HUGE_PAGE: usize = 2 << 20;
pub(super) const SMALL_PAGE: usize = 4096;
/// The most bytes of small pages that one system call gives back. The kernel frees them one by one.
pub(super) const RELEASED_AT_ONCE: usize = 512 << 10;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
const RESERVED: i32 = libc::MAP_HUGETLB | libc::MAP_HUGE_2MB;

/// What is behind a heap's small blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    SmallPages,
    Transparent,
    /// From the pool that `vm.nr_hugepages` sets aside, and then as `Transparent`.
    Reserved,
}

static POOL_RAN_OUT: AtomicBool = AtomicBool::new(false);
static RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The reserved huge pages that heaps have taken. The kernel leaves them out of the resident set.
pub fn reserved_bytes() -> usize {
    RESERVED_BYTES.load(Relaxed)
}

/// Whether a heap has wanted a reserved huge page and found none.
pub fn has_pool_run_out() -> bool {
    POOL_RAN_OUT.load(Relaxed)
}

/// Whether a reserved huge page could be had now.
pub fn has_reserved_page() -> bool {
    map(HUGE_PAGE, RESERVED).is_ok_and(|page| {
        let is_granted = populate(page, HUGE_PAGE);
        // SAFETY: it unmaps what was just mapped, and is unused.
        unsafe { libc::munmap(page.cast(), HUGE_PAGE) };
        is_granted
    })
}

/// Mapping a reserved page only takes it from the pool. A cgroup's limit is met when it is first
/// touched, by SIGBUS, or here by an error.
fn populate(start: *mut u8, len: usize) -> bool {
    // SAFETY: this advice changes the contents of no memory.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_POPULATE_WRITE) == 0 }
}

/// Puts the pages that hold `used` into core dumps.
pub(super) fn include_in_dumps<T>(used: *const [T]) {
    let (start, len) = (used.cast::<u8>().cast_mut(), used.len() * size_of::<T>());
    let skipped = start.addr() % SMALL_PAGE;
    // SAFETY: this advice changes the contents of no memory.
    unsafe { libc::madvise(start.wrapping_sub(skipped).cast(), skipped + len, libc::MADV_DODUMP) };
}

fn exclude_from_dumps(start: *mut u8, len: usize) {
    // SAFETY: this advice changes the contents of no memory.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_DONTDUMP) };
}

/// Whether the kernel should give a range transparent huge pages. It leaves those that are there.
pub(super) fn want_huge_pages(start: *mut u8, len: usize, wanted: bool) {
    let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: this advice changes the contents of no memory.
    unsafe { libc::madvise(start.cast(), len, advice) };
}

/// Makes one huge page of the small ones from `start` on, and says whether the kernel could.
pub(super) fn collapse(start: *mut u8) -> bool {
    // SAFETY: this advice changes the contents of no memory.
    unsafe { libc::madvise(start.cast(), HUGE_PAGE, libc::MADV_COLLAPSE) == 0 }
}

/// Says whether the kernel gave a huge page. A write locks only its own mapping, from Linux 6.4 on,
/// whereas `MADV_POPULATE_WRITE` would hold up every thread that changes any mapping.
///
/// # Safety
/// The huge page of addresses at `start` must be the caller's, and its contents not needed.
pub(super) unsafe fn fault_in_huge_page(start: *mut u8) -> bool {
    // `mincore` would tell too, but systemd's usual filter kills a process that calls it.
    let faults = || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.minor_page_faults());
    // SAFETY: by the contract.
    unsafe {
        start.write_volatile(0);
        let before = faults();
        start.add(HUGE_PAGE - 1).write_volatile(0);
        let is_huge = before.is_ok() && faults() == before;
        if !is_huge {
            release(start, HUGE_PAGE);
        }
        is_huge
    }
}

/// Lets the process have transparent huge pages, or not.
pub fn allow_transparent_pages(allowed: bool) {
    // SAFETY: it sets a flag, and changes the contents of no memory.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(!allowed), 0, 0, 0) };
}

/// Zeros that are never freed and are not counted as in use, as the kernel's buffers are not.
pub fn leak_uncounted(len: usize) -> io::Result<&'static mut [u8]> {
    // SAFETY: zeros are bytes.
    let bytes = unsafe { Mapping::zeroed(len) }?;
    include_in_dumps(bytes);
    Ok(bytes)
}

fn map(len: usize, flags: i32) -> io::Result<*mut u8> {
    // SAFETY: the kernel picks addresses that are not in use.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE, ANONYMOUS | flags, -1, 0) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start.cast()) }
}

/// A range of addresses that is never unmapped. It takes memory only where it is written to, and
/// is in a core dump only where [`include_in_dumps`] says so, since it may be larger than the disk.
pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
    node: Option<u32>,
}

// SAFETY: it is a range of addresses, which belong to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeros, in small pages, from a multiple of the size of a huge one.
    pub(super) fn new(len: usize) -> io::Result<Self> {
        let start = map(len + HUGE_PAGE, libc::MAP_NORESERVE)?;
        exclude_from_dumps(start, len + HUGE_PAGE);
        let start = start.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        want_huge_pages(start, len, false);
        Ok(Self { start, len, node: None })
    }

    /// An array that lasts as long as the process.
    ///
    /// # Safety
    /// Zeros must be a valid `T`.
    pub(super) unsafe fn zeroed<T>(count: usize) -> io::Result<&'static mut [T]> {
        let mapping = Self::new(count * size_of::<T>())?;
        // SAFETY: it is aligned, holds `count` valid values, and nothing else has its address.
        Ok(unsafe { slice::from_raw_parts_mut(mapping.start.cast(), count) })
    }

    /// Takes the first `len` bytes out of it.
    pub(super) fn split_off_front(&mut self, len: usize) -> Self {
        self.len = self.len.checked_sub(len).expect("the part is within the whole");
        let rest = self.start.wrapping_add(len);
        Self { start: std::mem::replace(&mut self.start, rest), len, node: self.node }
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Makes new pages come from the calling thread's NUMA node while that has any, whichever
    /// thread touches them first. Gives the node.
    pub(super) fn prefer_this_node(&mut self) -> io::Result<u32> {
        let (mut node, unused) = (0u32, ptr::null_mut::<u32>());
        // SAFETY: it writes one `u32`.
        if unsafe { libc::syscall(libc::SYS_getcpu, unused, &raw mut node, unused) } != 0 {
            return Err(io::Error::last_os_error());
        }
        self.bind(0, self.len, node)?;
        self.node = Some(node);
        Ok(node)
    }

    fn bind(&self, offset: usize, len: usize, node: u32) -> io::Result<()> {
        const MOST_NODES: usize = 1024;
        let mut nodes = [0u64; MOST_NODES / 64];
        nodes[node as usize % MOST_NODES / 64] = 1 << (node % 64);
        let (start, mode) = (self.start.wrapping_add(offset), libc::MPOL_PREFERRED);
        // SAFETY: it reads one bit less than it is told, and changes the contents of no memory.
        let status = unsafe {
            libc::syscall(libc::SYS_mbind, start, len, mode, nodes.as_ptr(), MOST_NODES + 1, 0)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Puts reserved huge pages behind a range, if there are enough. Each must then be
    /// [claimed](Self::claim_reserved) before it is used.
    ///
    /// # Safety
    /// The range must be whole huge pages of this mapping, and hold nothing that is in use.
    pub(super) unsafe fn back_with_reserved(&self, offset: usize, len: usize) -> bool {
        // SAFETY: by the contract.
        let is_backed = unsafe { self.replace(offset, len, RESERVED) };
        POOL_RAN_OUT.fetch_or(!is_backed && len == HUGE_PAGE, Relaxed);
        is_backed
    }

    /// Whether the process may have the reserved page at `offset`.
    pub(super) fn claim_reserved(&self, offset: usize) -> bool {
        let is_granted = populate(self.start.wrapping_add(offset), HUGE_PAGE);
        if is_granted {
            RESERVED_BYTES.fetch_add(HUGE_PAGE, Relaxed);
        } else {
            POOL_RAN_OUT.store(true, Relaxed);
        }
        is_granted
    }

    /// Undoes [`Self::back_with_reserved`] for pages that are not claimed, if it can.
    ///
    /// # Safety
    /// As for [`Self::back_with_reserved`].
    pub(super) unsafe fn back_with_ordinary(&self, offset: usize, len: usize) -> bool {
        // SAFETY: by the contract.
        let is_replaced = unsafe { self.replace(offset, len, libc::MAP_NORESERVE) };
        want_huge_pages(self.start.wrapping_add(offset), len, false);
        is_replaced
    }

    /// # Safety
    /// As for [`Self::back_with_reserved`].
    unsafe fn replace(&self, offset: usize, len: usize, flags: i32) -> bool {
        // Mapped elsewhere first: a fixed mapping that failed could leave a hole here.
        let Ok(pages) = map(len, flags) else { return false };
        let moving = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: `pages` is unused, and by the contract so is what it replaces.
        unsafe {
            let target = self.start.add(offset);
            if libc::mremap(pages.cast(), len, len, moving, target) == libc::MAP_FAILED {
                libc::munmap(pages.cast(), len);
                return false;
            }
        }
        self.node.inspect(|node| _ = self.bind(offset, len, *node));
        true
    }
}

/// Gives the whole pages in a range back to the kernel.
///
/// # Safety
/// The range must be the caller's, private and anonymous, and its contents not needed.
pub(super) unsafe fn release(start: *mut u8, len: usize) {
    let skipped = start.addr().next_multiple_of(SMALL_PAGE) - start.addr();
    let whole = len.saturating_sub(skipped) / SMALL_PAGE * SMALL_PAGE;
    if whole > 0 {
        // SAFETY: by the contract.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), whole, libc::MADV_DONTNEED) };
    }
}
