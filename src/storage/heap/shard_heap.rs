//! One shard's heap: two sizes of page, and the upkeep that keeps them full.
#![expect(unsafe_code, reason = "an allocator")]

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, mem};

use super::evacuation::{self, Selection};
use super::mapping::{Backing, Mapping};
use super::slabs::{Slabs, State};

/// Blocks up to this size are in pages of 64 KB, and larger ones in pages of 1 MB.
const LARGEST_SMALL: usize = 8 << 10;
const SMALL_PAGE_SHIFT: u32 = 16;
const LARGE_PAGE_SHIFT: u32 = 20;
/// Compaction starts when it could free this many bytes, and a tenth of those in use.
const WORTH_COMPACTING: usize = 5 << 19;
const LEAST_SHRINKAGE: usize = 1 << 20;
/// How many blocks that other threads freed are taken back in a step, and before taking a page.
const REMOTE_FREES_PER_STEP: usize = 4096;
const REMOTE_FREES_PER_PAGE: usize = 256;
const RECENT_REMOTE_FREES: usize = 64;

/// Blocks that were freed by threads which did not hold their heap. Each starts with a link.
#[repr(align(128))]
pub(super) struct RemoteFrees(AtomicPtr<u8>);

impl RemoteFrees {
    pub(super) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// # Safety
    /// `block` must be from the heap that this list belongs to, and not be used again.
    #[inline]
    pub(super) unsafe fn push(&self, block: *mut u8) {
        self.0.update(Ordering::Release, Ordering::Relaxed, |next| {
            // SAFETY: by the contract it is ours, and every block holds an aligned word.
            unsafe { block.cast::<*mut u8>().write(next) };
            block
        });
    }
}

/// What a heap needs after a step of upkeep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Upkeep {
    #[default]
    Done,
    /// Another step.
    Unfinished,
    /// The shard must move its misplaced blocks, and then call [`end_moving`](super::end_moving).
    Moving,
}

/// How many things compaction has moved, and how many it has left where they were.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moves {
    pub moved: u64,
    pub left: u64,
}

impl Moves {
    #[inline]
    pub fn count(&mut self, is_moved: bool) {
        *(if is_moved { &mut self.moved } else { &mut self.left }) += 1;
    }

    pub fn add(&mut self, more: Self) {
        (self.moved, self.left) = (self.moved + more.moved, self.left + more.left);
    }
}

/// One heap's bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Figures {
    /// In blocks that are in use.
    pub allocated: usize,
    /// In pages that have such blocks.
    pub active: usize,
    /// In those, and in vacant pages that the kernel has not been given back.
    pub held: usize,
    pub is_compacting: bool,
    pub compactions: u64,
    pub numa_node: Option<u32>,
}

#[expect(clippy::large_enum_variant, reason = "an allocator cannot box")]
enum Phase {
    Resting,
    Selecting([Selection; 2]),
    Moving,
    Reopening([usize; 2]),
}

pub(super) struct ShardHeap {
    tiers: [Slabs; 2],
    remote_frees: &'static RemoteFrees,
    /// Taken from `remote_frees`, and not yet freed.
    collected: *mut u8,
    /// The most bytes seen allocated since the heap last shrank.
    high_water: usize,
    phase: Phase,
    waste_at_start: usize,
    /// Waste that the last compaction could do little about. Another needs a quarter more.
    stuck_waste: usize,
    /// Reviews since then. What was in the way, such as a snapshot, may have gone.
    reviews_since: u32,
    compactions: u64,
    /// Since they were last taken.
    pub(super) moves: Moves,
    numa_node: Option<u32>,
}

/// After this many reviews, stuck waste is tried again.
const REVIEWS_BEFORE_RETRY: u32 = 300;

impl ShardHeap {
    pub(super) fn new(
        mut mapping: Mapping,
        backing: Backing,
        remote_frees: &'static RemoteFrees,
    ) -> io::Result<Self> {
        let small = mapping.split_off_front(mapping.len() / 2);
        // A class of large blocks often has few, and huge pages would make its whole page resident.
        let tiers = [
            Slabs::new(small, SMALL_PAGE_SHIFT, backing)?,
            Slabs::new(mapping, LARGE_PAGE_SHIFT, Backing::SmallPages)?,
        ];
        Ok(Self {
            tiers,
            remote_frees,
            collected: ptr::null_mut(),
            high_water: 0,
            phase: Phase::Resting,
            waste_at_start: 0,
            stuck_waste: 0,
            reviews_since: 0,
            compactions: 0,
            moves: Moves::default(),
            numa_node: None,
        })
    }

    pub(super) fn prefer_this_node(&mut self) -> io::Result<()> {
        for tier in &mut self.tiers {
            self.numa_node = Some(tier.space.mapping.prefer_this_node()?);
        }
        Ok(())
    }

    /// `size` is from 1 to `LARGEST`. It fails only if the heap's address space is used up.
    #[inline]
    pub(super) fn allocate(&mut self, size: usize) -> Option<NonNull<u8>> {
        let tier = usize::from(size > LARGEST_SMALL);
        self.tiers[tier].allocate(size).or_else(|| self.make_room_and_allocate(tier, size))
    }

    #[cold]
    fn make_room_and_allocate(&mut self, tier: usize, size: usize) -> Option<NonNull<u8>> {
        self.take_back(REMOTE_FREES_PER_PAGE);
        let slabs = &mut self.tiers[tier];
        slabs.allocate(size).or_else(|| slabs.grow(size).and_then(|()| slabs.allocate(size)))
    }

    #[inline]
    pub(super) fn has(&self, block: *const u8) -> bool {
        let mapping = &self.tiers[0].space.mapping;
        block.addr().wrapping_sub(mapping.start().addr()) < 2 * mapping.len()
    }

    #[inline]
    fn tier_of(&self, block: *const u8) -> usize {
        usize::from(block >= self.tiers[1].space.mapping.start())
    }

    /// # Safety
    /// `block` must have come from this heap, and not be used again.
    #[inline]
    pub(super) unsafe fn free(&mut self, block: *mut u8) {
        // SAFETY: by the contract, and its address gives its tier.
        unsafe { self.tiers[self.tier_of(block)].free(block) }
    }

    /// Whether a block is in another heap, or in a page that is being emptied.
    #[inline]
    pub(super) fn is_misplaced(&mut self, block: *const u8) -> bool {
        let slabs = &self.tiers[self.tier_of(block)];
        let is_misplaced =
            !self.has(block) || slabs.pages[slabs.page_of(block)].state == State::Emptying;
        self.moves.count(is_misplaced);
        is_misplaced
    }

    /// Makes the last few remote frees the next blocks to be used, while they are in the cache.
    #[inline]
    pub(super) fn take_back_recent(&mut self) {
        if !self.remote_frees.0.load(Ordering::Relaxed).is_null() {
            self.take_back(RECENT_REMOTE_FREES);
        }
    }

    /// Frees up to `most` of the remote frees, and says whether there are more.
    fn take_back(&mut self, most: usize) -> bool {
        if self.collected.is_null() && !self.remote_frees.0.load(Ordering::Relaxed).is_null() {
            self.collected = self.remote_frees.0.swap(ptr::null_mut(), Ordering::Acquire);
        }
        for _ in 0..most {
            let block = self.collected;
            if block.is_null() {
                return false;
            }
            // SAFETY: `RemoteFrees::push` was given a block of this heap, and wrote the link.
            unsafe {
                self.collected = block.cast::<*mut u8>().read();
                self.free(block);
            }
        }
        true
    }

    /// The bytes that compaction could free at best.
    fn waste(&self) -> usize {
        let waste = |tier: &Slabs| {
            let pages = tier.space.taken() - tier.pages_needed() + tier.space.stranded();
            pages << tier.space.page_shift
        };
        self.tiers.iter().map(waste).sum()
    }

    /// Decides what the next steps of upkeep give back, and whether they compact. Memory is given
    /// back once it has been vacant from one review to the next.
    pub(super) fn review(&mut self) {
        // A compaction that counted on blocks which are already free would seem futile.
        if self.take_back(REMOTE_FREES_PER_STEP) {
            return;
        }
        self.tiers.iter_mut().for_each(Slabs::vacate_idle_pages);
        let waste = self.waste();
        self.reviews_since = self.reviews_since.saturating_add(1);
        self.stuck_waste = self.stuck_waste.min(waste);
        let is_wasteful = waste > WORTH_COMPACTING.max(self.figures().allocated / 10);
        let is_promising =
            waste > self.stuck_waste / 4 * 5 || self.reviews_since > REVIEWS_BEFORE_RETRY;
        if is_wasteful && is_promising && matches!(self.phase, Phase::Resting) {
            self.phase = Phase::Selecting(self.tiers.each_ref().map(Selection::new));
            self.waste_at_start = waste;
        }
        // Huge pages are broken up only where moving blocks will not empty them.
        let splits = is_wasteful && matches!(self.phase, Phase::Resting);
        self.tiers.iter_mut().for_each(|tier| tier.space.review(splits));
    }

    /// A heap that has shrunk by a sixteenth acts at once, since under `maxmemory` another shard
    /// is growing by as much. While it `is_freeing`, few pages are empty and none can be emptied.
    pub(super) fn review_if_shrunk(&mut self, is_freeing: bool) {
        let allocated = self.figures().allocated;
        self.high_water = self.high_water.max(allocated);
        if !is_freeing && self.high_water - allocated > LEAST_SHRINKAGE.max(self.high_water / 16) {
            self.high_water = allocated;
            self.review();
            self.tiers.iter_mut().for_each(|tier| tier.space.release_spare_now());
        }
    }

    /// Makes the next steps of upkeep give back all that is vacant.
    pub(super) fn purge(&mut self) {
        self.stuck_waste = 0;
        for tier in &mut self.tiers {
            tier.vacate_idle_pages();
            tier.space.purge();
        }
    }

    /// One bounded step.
    pub(super) fn keep_up(&mut self) -> Upkeep {
        let has_remote_frees = self.take_back(REMOTE_FREES_PER_STEP);
        let [small, large] = &mut self.tiers;
        let is_paging = small.space.release_some()
            || large.space.release_some()
            || !has_remote_frees && small.space.promote_some();
        match &mut self.phase {
            Phase::Resting if !has_remote_frees && !is_paging => return Upkeep::Done,
            Phase::Resting => {}
            Phase::Moving => return Upkeep::Moving,
            Phase::Selecting([first, second]) => {
                if first.advance(small) && second.advance(large) {
                    self.phase = Phase::Moving;
                }
            }
            Phase::Reopening([first, second]) => {
                if evacuation::reopen(small, first) && evacuation::reopen(large, second) {
                    let emptied = mem::take(&mut small.emptied) + mem::take(&mut large.emptied);
                    let was_futile = emptied < self.waste_at_start / 8;
                    self.stuck_waste = if was_futile { self.waste_at_start } else { 0 };
                    (self.phase, self.reviews_since) = (Phase::Resting, 0);
                    self.compactions += 1;
                    self.tiers.iter_mut().for_each(|tier| tier.space.release_spare_now());
                }
            }
        }
        Upkeep::Unfinished
    }

    pub(super) fn end_moving(&mut self) {
        self.phase = Phase::Reopening([0; 2]);
    }

    pub(super) fn figures(&self) -> Figures {
        let total = |bytes: fn(&Slabs) -> usize| self.tiers.iter().map(bytes).sum();
        let active = total(|tier| tier.space.taken() << tier.space.page_shift);
        Figures {
            allocated: total(Slabs::live_bytes),
            active,
            held: active + total(|tier| tier.space.spare() << tier.space.page_shift),
            is_compacting: !matches!(self.phase, Phase::Resting),
            compactions: self.compactions,
            numa_node: self.numa_node,
        }
    }
}
