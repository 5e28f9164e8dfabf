//! Which thread holds each shard's heap, and which heap a thread allocates from.
#![expect(unsafe_code, reason = "an allocator cannot take a lock for each block")]

use std::alloc::Layout;
use std::cell::{Cell, UnsafeCell};
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::arenas::{Arenas, GRAIN};
use super::classes::{LARGEST, LARGEST_SMALL};
use super::mapping::{Backing, Mapping};
use super::pager::{Orders, Pager};
use super::shard_heap::{Figures, Moves, RemoteFrees, ShardHeap, Upkeep};
use crate::base::ShardId;
use crate::base::sync::lock;

/// All heaps together take at most a quarter of the address space.
const MOST_ADDRESSES: usize = 1 << 45;
const LEAST_ADDRESSES_EACH: usize = 1 << 30;

struct Heaps {
    start: usize,
    len: usize,
    /// Each heap's slabs have two to this power of addresses.
    shift: u32,
    by_shard: Box<[LockedHeap]>,
    arenas: Arenas,
    pager: Pager,
    orders: Box<[&'static Orders]>,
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
    /// The shard whose arena this thread uses while it is in no heap.
    static HOME: Cell<Option<usize>> = const { Cell::new(None) };
}

fn thread_token() -> usize {
    CURRENT.with(|current| ptr::from_ref(current).addr())
}

/// Sets up a heap for each shard, with addresses for all of `system_bytes` in blocks of any one
/// size. Until then, and if this fails, all blocks come from mimalloc.
pub fn open(shards: usize, system_bytes: usize, backing: Backing) -> io::Result<()> {
    let wanted = (2 * system_bytes).next_power_of_two().max(LEAST_ADDRESSES_EACH);
    let each = wanted.min(MOST_ADDRESSES / shards.next_power_of_two()) / 2;
    let mut mapping = Mapping::new(shards * each)?;
    let (start, len) = (mapping.start().addr(), mapping.len());
    let mut orders = Vec::new();
    let locked_heap = |remote_frees| {
        let mapping = mapping.split_off_front(each);
        let heap = ShardHeap::new(mapping, backing, remote_frees)?;
        orders.push(heap.orders());
        Ok(LockedHeap { lock: Mutex::new(()), holder: 0.into(), heap: heap.into() })
    };
    let by_shard = REMOTE_FREES[..shards].iter().map(locked_heap).collect::<io::Result<_>>()?;
    let (arenas, pager, orders) = (Arenas::new(shards, each)?, Pager::new()?, orders.into());
    let heaps = Heaps { start, len, shift: each.ilog2(), by_shard, arenas, pager, orders };
    HEAPS.set(heaps).map_err(|_| io::ErrorKind::AlreadyExists.into())
}

/// The work of the thread that makes the heaps' transparent huge pages. It may start before [`open`].
pub fn make_huge_pages() -> ! {
    let Heaps { pager, orders, .. } = HEAPS.wait();
    pager.run(orders)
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
    owner_of(with_current(|heap| heap.start())?)
}

/// Steps out of the current heap meanwhile, as [`Arenas`] asks.
#[inline]
fn with_arenas<R: Default>(act: impl FnOnce(&Arenas) -> R) -> R {
    let current = CURRENT.replace(ptr::null_mut());
    let result = HEAPS.get().map(|heaps| act(&heaps.arenas));
    CURRENT.set(current);
    result.unwrap_or_default()
}

/// Makes this thread's larger blocks come from a shard's arena even while it is in no heap. A core
/// reads requests into such blocks, and `SET` keeps them.
pub fn make_home(shard: ShardId) {
    HOME.set(Some(shard.index()));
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
    with_arenas(|arenas| Some(arenas.prefer_this_node(shard.index()))).transpose()?;
    with_current(ShardHeap::prefer_this_node).unwrap_or(Ok(()))
}

/// Whether shards have heaps, which then want a [`review`] about once a second.
pub fn is_open() -> bool {
    HEAPS.get().is_some()
}

/// Decides what [`keep_up`] does next. Both need the heap to have been entered.
pub fn review(shard: ShardId) {
    with_held(shard, ShardHeap::review);
    with_arenas(|arenas| arenas.review(shard.index()));
}

/// Does not wait for the next [`review`] if much has been freed.
pub fn review_if_slack(shard: ShardId, is_freeing: bool) {
    with_held(shard, |heap| heap.review_if_slack(is_freeing));
}

/// Makes [`keep_up`] give back every vacant page.
pub fn purge(shard: ShardId) {
    with_held(shard, ShardHeap::purge);
    with_arenas(|arenas| arenas.purge(shard.index()));
}

/// One bounded step of taking back blocks, giving back pages and choosing pages to empty.
pub fn keep_up(shard: ShardId) -> Upkeep {
    let is_releasing = with_arenas(|arenas| arenas.release_some(shard.index()));
    match with_held(shard, ShardHeap::keep_up) {
        Upkeep::Done if is_releasing => Upkeep::Unfinished,
        upkeep => upkeep,
    }
}

/// The answer to [`Upkeep::Moving`].
pub fn end_moving(shard: ShardId) {
    with_held(shard, ShardHeap::end_moving);
}

/// Zeros unless the heap has been entered.
pub fn figures(shard: ShardId) -> Figures {
    let (owned, spare) = with_arenas(|arenas| arenas.figures(shard.index()));
    with_held(shard, |heap| {
        let small = heap.figures();
        Figures {
            allocated: small.allocated + owned,
            active: small.active + owned,
            held: small.held + owned + spare,
            ..small
        }
    })
}

/// Whether a block with `size` bytes at `address` would be better placed if allocated anew.
#[inline]
pub fn should_move<T>(address: *const T, size: usize) -> bool {
    (1..=LARGEST_SMALL).contains(&size)
        && with_current(|heap| heap.is_misplaced(address.cast())).unwrap_or(false)
}

/// What [`should_move`] has said since the last call.
#[inline]
pub fn take_moves() -> Moves {
    with_current(|heap| std::mem::take(&mut heap.moves)).unwrap_or_default()
}

/// A block from the current heap or the thread's arena, if there is one and it has such blocks.
/// The layout is padded to its alignment, and not empty.
#[inline]
pub(super) fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    if layout.size() > LARGEST_SMALL {
        return allocate_in_arena(layout);
    }
    with_current(|heap| heap.allocate(layout.size()))?
        .or_else(|| allocate_in_new_page(layout.size()))
}

#[cold]
fn allocate_in_new_page(size: usize) -> Option<NonNull<u8>> {
    let shard = current_shard()?;
    let (block, growth) =
        with_current(|heap| (heap.make_room_and_allocate(size), heap.take_growth()))?;
    if growth > 0 {
        with_arenas(|arenas| arenas.make_up_for(shard, growth));
    }
    block
}

#[inline(never)]
fn allocate_in_arena(layout: Layout) -> Option<NonNull<u8>> {
    let (owner, fits) = (current_shard(), layout.size() <= LARGEST && layout.align() <= GRAIN);
    let shard = owner.or(HOME.get()).filter(|_| fits)?;
    with_arenas(|arenas| {
        let block = arenas.allocate(shard, layout.size())?;
        owner.inspect(|owner| _ = arenas.assign(block.as_ptr(), *owner));
        Some(block)
    })
}

/// Counts a block for the current shard if it is from an arena, and says whether it is.
pub(super) fn assign_here(block: *const u8) -> bool {
    current_shard().is_some_and(|shard| with_arenas(|arenas| arenas.assign(block, shard)))
}

/// How many bytes a block has room for, if it is from an arena.
#[inline]
pub(super) fn len_in_arena(block: *const u8) -> Option<usize> {
    HEAPS.get()?.arenas.len_of(block)
}

/// The shard whose slabs have a block.
#[inline]
pub(super) fn owner_of(block: *const u8) -> Option<usize> {
    let Heaps { start, len, shift, .. } = HEAPS.get()?;
    let offset = block.addr().wrapping_sub(*start);
    (offset < *len).then_some(offset >> shift)
}

/// Frees a block if it is from any shard's slabs, and says whether it was.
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

/// As [`free`], for the arenas.
///
/// # Safety
/// As for [`free`].
pub(super) unsafe fn free_in_arena(block: *mut u8) -> bool {
    // SAFETY: by the contract.
    with_arenas(|arenas| unsafe { arenas.free(block) })
}

/// # Safety
/// As for [`Arenas::shrink`].
pub(super) unsafe fn shrink_in_arena(block: *mut u8, size: usize) {
    // SAFETY: by the contract.
    with_arenas(|arenas| unsafe { arenas.shrink(block, size) });
}
