//! Blocks that are too large for a slab: which arena each comes from, and which shard it counts for.
//!
//! Each arena has a lock of its own, which costs little next to filling such a block. So any thread
//! may take from any arena, and one shard's free memory serves another before the process grows.
#![expect(unsafe_code, reason = "an allocator")]

use std::io;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicUsize};

use super::arena::Arena;
use super::classes::{LARGEST_SMALL, size_class};
use super::mapping::{self, Mapping, RELEASED_AT_ONCE};
use crate::base::sync::lock;

/// Blocks start and end at multiples of this, as their size classes do.
pub(super) const GRAIN: usize = LARGEST_SMALL / 4;
/// So many arenas lend to each other. More would take too long to look through.
const NEIGHBOURS: usize = 16;
/// Neighbours with more spare bytes than this, and than a sixteenth of those in use, give some
/// back whenever they grow.
const SPARE_WHILE_GROWING: usize = 4 << 20;
/// What each arena keeps for the next writes, however long it has been spare.
const KEPT: usize = 512 << 10;
const NOBODY: u16 = u16::MAX;

#[repr(align(128))]
struct LockedArena {
    arena: Mutex<Arena>,
    /// Copies of the arena's figures, to be read without the lock.
    longest_spare: AtomicUsize,
    spare: AtomicUsize,
    live: AtomicUsize,
    numa_node: AtomicU32,
    /// The bytes, in any arena, that count for this one's shard.
    owned: AtomicUsize,
}

impl LockedArena {
    fn with<R>(&self, act: impl FnOnce(&mut Arena) -> R) -> R {
        let arena = &mut *lock(&self.arena);
        let result = act(arena);
        self.longest_spare.store(arena.spare.longest(), Relaxed);
        self.spare.store(arena.spare.bytes(), Relaxed);
        self.live.store(arena.live, Relaxed);
        result
    }
}

/// What is known of a block in use.
struct Label {
    grains: AtomicU16,
    owner: AtomicU16,
}

/// An arena's own records are small blocks, which must not come from a heap that is in use further
/// up the stack, nor pin its pages. So callers step out of their heap first.
pub(super) struct Arenas {
    start: usize,
    /// Each arena has two to this power of addresses.
    shift: u32,
    by_shard: Box<[LockedArena]>,
    /// One for every `LARGEST_SMALL` bytes, in which at most one block starts.
    labels: &'static [Label],
}

impl Arenas {
    /// `each` is a power of two.
    pub(super) fn new(shards: usize, each: usize) -> io::Result<Self> {
        let mut mapping = Mapping::new(shards * each)?;
        let start = mapping.start().addr();
        // SAFETY: zeros are numbers.
        let labels = unsafe { Mapping::zeroed(mapping.len() / LARGEST_SMALL) }?;
        let locked_arena = |_| LockedArena {
            arena: Mutex::new(Arena::new(mapping.split_off_front(each))),
            longest_spare: 0.into(),
            spare: 0.into(),
            live: 0.into(),
            numa_node: 0.into(),
            owned: 0.into(),
        };
        let by_shard = (0..shards).map(locked_arena).collect();
        Ok(Self { start, shift: each.ilog2(), by_shard, labels })
    }

    pub(super) fn prefer_this_node(&self, shard: usize) -> io::Result<()> {
        let own = &self.by_shard[shard];
        own.numa_node.store(own.with(|arena| arena.mapping.prefer_this_node())?, Relaxed);
        Ok(())
    }

    #[inline]
    fn label(&self, block: *const u8) -> Option<&Label> {
        self.labels.get(block.addr().wrapping_sub(self.start) / LARGEST_SMALL)
    }

    /// How many bytes a block has room for, if it is from here.
    #[inline]
    pub(super) fn len_of(&self, block: *const u8) -> Option<usize> {
        self.label(block).map(|label| usize::from(label.grains.load(Relaxed)) * GRAIN)
    }

    fn neighbours(&self, shard: usize) -> &[LockedArena] {
        self.by_shard.chunks(NEIGHBOURS).nth(shard / NEIGHBOURS).unwrap_or_default()
    }

    /// A block that counts for no shard yet. `size` is above `LARGEST_SMALL`, up to `LARGEST`.
    pub(super) fn allocate(&self, shard: usize, size: usize) -> Option<NonNull<u8>> {
        let (own, len) = (&self.by_shard[shard], size.next_multiple_of(GRAIN));
        let may_lend = |one: &&LockedArena| {
            one.longest_spare.load(Relaxed) >= len
                && one.numa_node.load(Relaxed) == own.numa_node.load(Relaxed)
        };
        let mut lenders = [own].into_iter().chain(self.neighbours(shard)).filter(may_lend);
        let spare = lenders.find_map(|one| one.with(|arena| arena.take_spare(len)));
        let block = spare.or_else(|| {
            self.make_up_for(shard, len);
            own.with(|arena| self.take_fresh(arena, len))
        })?;
        let label = self.label(block)?;
        label.grains.store((len / GRAIN) as u16, Relaxed);
        label.owner.store(NOBODY, Relaxed);
        NonNull::new(block)
    }

    fn take_fresh(&self, arena: &mut Arena, len: usize) -> Option<*mut u8> {
        let (opened, block) = (arena.opened, arena.take_fresh(len));
        if arena.opened > opened {
            let first = (arena.mapping.start().addr() - self.start) / LARGEST_SMALL;
            mapping::include_in_dumps(&self.labels[first..][..arena.opened / LARGEST_SMALL]);
        }
        block
    }

    /// The process is growing by `len` bytes. If much is spare, it gives back more than that.
    /// Memory that only comes and goes thus costs no system call.
    pub(super) fn make_up_for(&self, shard: usize, len: usize) {
        let near = self.neighbours(shard);
        let total = |of: fn(&LockedArena) -> usize| near.iter().map(of).sum::<usize>();
        let allowed = SPARE_WHILE_GROWING.max(total(|one| one.live.load(Relaxed)) / 16);
        let mut wanted = len + len.min(RELEASED_AT_ONCE);
        while wanted > 0
            && total(|one| one.spare.load(Relaxed)) > allowed
            && let Some(richest) = near.iter().max_by_key(|one| one.spare.load(Relaxed))
        {
            let released = richest.with(|arena| arena.release(wanted.min(RELEASED_AT_ONCE)));
            wanted = wanted.saturating_sub(released.max(LARGEST_SMALL));
        }
    }

    /// Counts a block for a shard, unless it counts for one already. Says whether it is from here.
    pub(super) fn assign(&self, block: *const u8, shard: usize) -> bool {
        let Some((label, len)) = self.label(block).zip(self.len_of(block)) else { return false };
        if label.owner.compare_exchange(NOBODY, shard as u16, Relaxed, Relaxed).is_ok() {
            self.by_shard[shard].owned.fetch_add(size_class(len), Relaxed);
        }
        true
    }

    /// Frees a block if it is from here, and says whether it was.
    ///
    /// # Safety
    /// `block` must be live, and not be used again if it is freed.
    pub(super) unsafe fn free(&self, block: *mut u8) -> bool {
        // SAFETY: by the contract.
        self.label(block).inspect(|_| unsafe { self.shrink(block, 0) }).is_some()
    }

    /// Frees all of a block but its first `size` bytes.
    ///
    /// # Safety
    /// `block` must be a live one from here, and the rest not be used again. `size` is zero, or from
    /// above `LARGEST_SMALL` up to the block's.
    pub(super) unsafe fn shrink(&self, block: *mut u8, size: usize) {
        let Some((label, len)) = self.label(block).zip(self.len_of(block)) else { return };
        let kept = size.next_multiple_of(GRAIN);
        label.grains.store((kept / GRAIN) as u16, Relaxed);
        if let Some(owner) = self.by_shard.get(usize::from(label.owner.load(Relaxed))) {
            owner.owned.fetch_sub(size_class(len) - size_class(kept), Relaxed);
        }
        if kept < len {
            let source = &self.by_shard[(block.addr() - self.start) >> self.shift];
            // SAFETY: by the contract, and its address and label say where it is from.
            source.with(|arena| unsafe { arena.free(block.add(kept), len - kept) });
        }
    }

    pub(super) fn review(&self, shard: usize) {
        self.by_shard[shard].with(|arena| arena.review(KEPT));
    }

    pub(super) fn purge(&self, shard: usize) {
        self.by_shard[shard].with(|arena| arena.to_release = arena.spare.bytes());
    }

    /// One bounded step of what a review or a purge has decided. Says whether more is to follow.
    pub(super) fn release_some(&self, shard: usize) -> bool {
        /// A system call takes about as long as giving back this many bytes.
        const CALL_COST: usize = 32 << 10;
        let mut budget = RELEASED_AT_ONCE;
        self.by_shard[shard].with(|arena| {
            while arena.to_release > 0 && budget > 0 {
                let released = arena.release(budget.min(arena.to_release.next_multiple_of(GRAIN)));
                budget = budget.saturating_sub(released.max(CALL_COST));
            }
            arena.to_release > 0
        })
    }

    /// The bytes that count for a shard, and those that are spare in its arena.
    pub(super) fn figures(&self, shard: usize) -> (usize, usize) {
        let own = &self.by_shard[shard];
        (own.owned.load(Relaxed), own.spare.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use std::slice;

    use super::*;

    const MB: usize = 1 << 20;

    /// Arenas, and their live blocks with the size of each and the byte that fills it.
    struct Model(Arenas, Vec<(*mut u8, usize, u8)>);

    impl Model {
        fn allocate(&mut self, shard: usize, size: usize, byte: u8) -> Option<()> {
            let block = self.0.allocate(shard, size)?.as_ptr();
            assert!(self.0.assign(block, shard) && block.addr().is_multiple_of(GRAIN));
            // SAFETY: the block is new, and this long.
            unsafe { block.write_bytes(byte, size) };
            self.1.push((block, size, byte));
            Some(())
        }

        fn free(&mut self, index: usize) {
            let (block, size, byte) = self.1.swap_remove(index);
            // SAFETY: it is live and initialised, and has left the model.
            unsafe {
                assert!(slice::from_raw_parts(block, size) == vec![byte; size]);
                assert!(self.0.free(block));
            }
        }

        /// As the kernel has it.
        fn resident(&self) -> usize {
            let mut pages = vec![0; (self.0.by_shard.len() << self.0.shift) / mapping::SMALL_PAGE];
            let start = self.0.by_shard[0].with(|arena| arena.mapping.start());
            let len = pages.len() * mapping::SMALL_PAGE;
            // SAFETY: it writes a byte for each page.
            assert_eq!(unsafe { libc::mincore(start.cast(), len, pages.as_mut_ptr()) }, 0);
            pages.iter().filter(|page| **page & 1 == 1).count() * mapping::SMALL_PAGE
        }
    }

    #[test]
    fn blocks_keep_their_contents_and_little_else_stays_resident() {
        let mut model = Model(Arenas::new(3, 256 * MB).unwrap(), Vec::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for (shard, most) in [(0, 12 << 10), (1, 256 << 10), (2, 30 << 10), (0, MB)] {
            for _ in 0..64 * MB / most {
                model.allocate(shard, rng.usize(LARGEST_SMALL + 1..=most), rng.u8(1..)).unwrap();
                while (0..3).map(|shard| model.0.figures(shard).0).sum::<usize>() > 16 * MB {
                    model.free(rng.usize(..model.1.len()));
                }
            }
            assert!(model.resident() < 16 * MB + SPARE_WHILE_GROWING + 3 * MB);
            let owned: usize = (0..3).map(|shard| model.0.figures(shard).0).sum();
            assert_eq!(owned, model.1.iter().map(|(_, size, _)| size_class(*size)).sum::<usize>());
        }
        (0..model.1.len()).for_each(|_| model.free(0));
        for shard in 0..3 {
            model.0.purge(shard);
            while model.0.release_some(shard) {}
        }
        assert_eq!(model.resident(), 0);
    }

    #[test]
    fn one_shard_reuses_what_another_has_freed() {
        let mut model = Model(Arenas::new(2, 8 * MB).unwrap(), Vec::new());
        model.allocate(0, MB, 1).unwrap();
        model.free(0);
        model.allocate(1, MB, 2).unwrap();
        assert_eq!(
            (model.resident(), model.0.figures(0), model.0.figures(1)),
            (MB, (0, 0), (MB, 0))
        );
    }

    #[test]
    fn a_block_that_shrinks_leaves_its_end_to_the_next() {
        let mut model = Model(Arenas::new(1, 8 * MB).unwrap(), Vec::new());
        model.allocate(0, MB, 1).unwrap();
        model.1[0].1 = MB / 4;
        // SAFETY: it is live, and the model has forgotten its end.
        unsafe { model.0.shrink(model.1[0].0, MB / 4) };
        model.allocate(0, MB / 2, 2).unwrap();
        assert_eq!((model.resident(), model.0.figures(0)), (MB, (MB / 4 * 3, MB / 4)));
        model.free(0);
    }

    #[test]
    fn an_arena_without_addresses_refuses_until_blocks_come_back() {
        let mut model = Model(Arenas::new(1, 8 * MB).unwrap(), Vec::new());
        while model.allocate(0, MB, 1).is_some() {}
        assert_eq!(model.1.len(), 8);
        model.free(3);
        assert!(model.allocate(0, MB, 1).is_some());
    }
}
