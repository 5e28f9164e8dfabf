//! Which thread holds each shard's heap, and which heap a thread allocates from.
#![expect(unsafe_code, reason = "an allocator cannot take a lock for each block")]

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::classes::LARGEST;
use super::mapping::{Backing, Mapping};
use super::shard_heap::{Figures, Moves, RemoteFrees, ShardHeap, Upkeep};
use crate::base::ShardId;
use crate::base::sync::lock;

/// All heaps together take at most a quarter of the address space.
const MOST_ADDRESSES: usize = 1 << 45;
const LEAST_ADDRESSES_EACH: usize = 1 << 30;

struct Heaps {
    start: usize,
    len: usize,
    /// Each heap has two to this power of addresses.
    shift: u32,
    by_shard: Box<[LockedHeap]>,
}

#[repr(align(128))]
struct LockedHeap {
    lock: Mutex<()>,
    /// The [`thread_token`] of the thread that has the lock, or zero.
    holder: AtomicUsize,
    heap: UnsafeCell<ShardHeap>,
}

// SAFETY: only the thread that has the lock reaches the heap, which belongs to no thread.
unsafe impl Sync for LockedHeap {}
// SAFETY: as for `Sync`.
unsafe impl Send for LockedHeap {}

static HEAPS: OnceLock<Heaps> = OnceLock::new();
static REMOTE_FREES: [RemoteFrees; ShardId::LIMIT] = [const { RemoteFrees::new() }; ShardId::LIMIT];

thread_local! {
    /// Invariant: it is null, or a heap whose lock this thread has.
    static CURRENT: Cell<*mut ShardHeap> = const { Cell::new(ptr::null_mut()) };
}

fn thread_token() -> usize {
    CURRENT.with(|current| ptr::from_ref(current).addr())
}

/// Sets up a heap for each shard, with addresses for all of `system_bytes` in blocks of any one
/// size. Until then, and if this fails, all blocks come from mimalloc.
pub fn open(shards: usize, system_bytes: usize, backing: Backing) -> io::Result<()> {
    let wanted = (2 * system_bytes).next_power_of_two().max(LEAST_ADDRESSES_EACH);
    let each = wanted.min(MOST_ADDRESSES / shards.next_power_of_two());
    let mut mapping = Mapping::new(shards * each)?;
    let (start, len) = (mapping.start().addr(), mapping.len());
    let locked_heap = |remote_frees| {
        let heap = ShardHeap::new(mapping.split_off_front(each), backing, remote_frees)?.into();
        Ok(LockedHeap { lock: Mutex::new(()), holder: 0.into(), heap })
    };
    let by_shard = REMOTE_FREES[..shards].iter().map(locked_heap).collect::<io::Result<_>>()?;
    let heaps = Heaps { start, len, shift: each.ilog2(), by_shard };
    HEAPS.set(heaps).map_err(|_| io::ErrorKind::AlreadyExists.into())
}

#[inline]
fn locked_heap(shard: ShardId) -> Option<&'static LockedHeap> {
    HEAPS.get()?.by_shard.get(shard.index())
}

/// While this lives, its thread holds a shard's heap.
#[must_use]
pub struct Entered(Option<(&'static LockedHeap, MutexGuard<'static, ()>)>);

/// Makes this thread's blocks come from a shard's heap, after waiting for any other thread to
/// leave it. Any thread may read and free them. Several heaps are entered in the order of their
/// shards, and none twice.
#[inline]
pub fn enter(shard: ShardId) -> Entered {
    Entered(locked_heap(shard).map(|locked| {
        let guard = lock(&locked.lock);
        locked.holder.store(thread_token(), Relaxed);
        CURRENT.set(locked.heap.get());
        (locked, guard)
    }))
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if let Some((locked, _)) = self.0 {
            locked.holder.store(0, Relaxed);
            CURRENT.set(ptr::null_mut());
        }
    }
}

/// For work whose blocks are soon freed elsewhere. Each would otherwise be a new one, and miss the
/// cache, until the page is used up.
#[inline]
pub fn reuse_remote_frees() {
    with_current(ShardHeap::take_back_recent);
}

#[inline]
fn held(shard: ShardId) -> Option<*mut ShardHeap> {
    let held = locked_heap(shard).filter(|one| one.holder.load(Relaxed) == thread_token());
    held.map(|one| one.heap.get())
}

/// Of the heaps that this thread has entered, makes its blocks come from this one.
#[inline(never)]
pub fn prefer(shard: ShardId) {
    held(shard).inspect(|heap| CURRENT.set(*heap));
}

/// The index of the shard whose heap this thread's blocks come from.
pub(super) fn current_shard() -> Option<usize> {
    HEAPS.get()?.by_shard.iter().position(|one| one.heap.get() == CURRENT.get())
}

/// `act` must not allocate or free.
fn with_held<R: Default>(shard: ShardId, act: impl FnOnce(&mut ShardHeap) -> R) -> R {
    // SAFETY: this thread has the lock, and the heap is otherwise borrowed only inside the allocator.
    held(shard).map(|heap| act(unsafe { &mut *heap })).unwrap_or_default()
}

/// `act` must not allocate or free.
#[inline]
fn with_current<R>(act: impl FnOnce(&mut ShardHeap) -> R) -> Option<R> {
    // SAFETY: by the invariant this thread has the lock, and no other borrow spans this call.
    unsafe { CURRENT.get().as_mut() }.map(act)
}

/// Makes a shard's memory come from the NUMA node that this thread runs on.
pub fn settle_here(shard: ShardId) -> io::Result<()> {
    let _entered = enter(shard);
    with_current(ShardHeap::prefer_this_node).unwrap_or(Ok(()))
}

/// Whether shards have heaps, which then want a [`review`] about once a second.
pub fn is_open() -> bool {
    HEAPS.get().is_some()
}

/// Decides what [`keep_up`] does next. Both need the heap to have been entered.
pub fn review(shard: ShardId) {
    with_held(shard, ShardHeap::review);
}

/// Does not wait for the next [`review`] if much has been freed.
pub fn review_if_shrunk(shard: ShardId, is_freeing: bool) {
    with_held(shard, |heap| heap.review_if_shrunk(is_freeing));
}

/// Makes [`keep_up`] give back every vacant page.
pub fn purge(shard: ShardId) {
    with_held(shard, ShardHeap::purge);
}

/// One bounded step of taking back blocks, giving back pages and choosing pages to empty.
pub fn keep_up(shard: ShardId) -> Upkeep {
    with_held(shard, ShardHeap::keep_up)
}

/// The answer to [`Upkeep::Moving`].
pub fn end_moving(shard: ShardId) {
    with_held(shard, ShardHeap::end_moving);
}

/// Zeros unless the heap has been entered.
pub fn figures(shard: ShardId) -> Figures {
    with_held(shard, |heap| heap.figures())
}

/// Whether a block with `size` bytes at `address` would be better placed if allocated anew.
#[inline]
pub fn should_move<T>(address: *const T, size: usize) -> bool {
    (1..=LARGEST).contains(&size)
        && with_current(|heap| heap.is_misplaced(address.cast())).unwrap_or(false)
}

/// What [`should_move`] has said since the last call.
#[inline]
pub fn take_moves() -> Moves {
    with_current(|heap| std::mem::take(&mut heap.moves)).unwrap_or_default()
}

/// A block from the current heap, if there is one and it has such blocks. `size` is not zero.
#[inline]
pub(super) fn allocate(size: usize) -> Option<NonNull<u8>> {
    if size > LARGEST { None } else { with_current(|heap| heap.allocate(size))? }
}

#[inline]
pub(super) fn owner_of(block: *const u8) -> Option<usize> {
    let Heaps { start, len, shift, .. } = HEAPS.get()?;
    let offset = block.addr().wrapping_sub(*start);
    (offset < *len).then_some(offset >> shift)
}

/// Frees a block if it is from any shard's heap, and says whether it was.
///
/// # Safety
/// `block` must be live, and not be used again if it is freed.
#[inline]
pub(super) unsafe fn free(block: *mut u8) -> bool {
    // SAFETY: by the contract, and its address shows whose it is.
    unsafe {
        with_current(|heap| heap.has(block).then(|| heap.free(block)))
            .flatten()
            .or_else(|| owner_of(block).map(|owner| REMOTE_FREES[owner].push(block)))
            .is_some()
    }
}
