//! One shard's heap of small blocks: its slabs, and the upkeep that keeps them full.
#![expect(unsafe_code, reason = "an allocator")]

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, mem};

use super::evacuation::{self, Selection};
use super::mapping::{Backing, Mapping};
use super::pager::Orders;
use super::slabs::{Slabs, State};
use super::space::PAGE;

/// A heap keeps an eighth of its size in vacant pages, within these bounds, for the next writes.
const LEAST_KEPT: usize = 512 << 10;
const MOST_KEPT: usize = 2 << 20;
/// About what part-used pages waste in any heap whose blocks come and go.
const USUAL_WASTE: usize = 1 << 20;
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
    Selecting(Selection),
    Moving,
    Reopening(usize),
}

pub(super) struct ShardHeap {
    slabs: Slabs,
    remote_frees: &'static RemoteFrees,
    /// Taken from `remote_frees`, and not yet freed.
    collected: *mut u8,
    /// The fewest bytes seen held and unused since that last caused a review.
    least_slack: usize,
    /// The most pages that it has had since the last review.
    most_pages: usize,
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
        mapping: Mapping,
        backing: Backing,
        remote_frees: &'static RemoteFrees,
    ) -> io::Result<Self> {
        Ok(Self {
            slabs: Slabs::new(mapping, backing)?,
            remote_frees,
            collected: ptr::null_mut(),
            least_slack: 0,
            most_pages: 0,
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
        self.numa_node = Some(self.slabs.space.mapping.prefer_this_node()?);
        Ok(())
    }

    pub(super) fn orders(&self) -> &'static Orders {
        self.slabs.space.orders
    }

    #[inline]
    pub(super) fn start(&self) -> *const u8 {
        self.slabs.space.mapping.start()
    }

    /// A block from a page that has room. `size` is from 1 to `LARGEST_SMALL`.
    #[inline]
    pub(super) fn allocate(&mut self, size: usize) -> Option<NonNull<u8>> {
        self.slabs.allocate(size)
    }

    /// It fails only if the heap's address space is used up.
    pub(super) fn make_room_and_allocate(&mut self, size: usize) -> Option<NonNull<u8>> {
        self.take_back(REMOTE_FREES_PER_PAGE);
        let slabs = &mut self.slabs;
        slabs.allocate(size).or_else(|| slabs.grow(size).and_then(|()| slabs.allocate(size)))
    }

    /// By how many bytes it has outgrown its recent size, since the last call.
    pub(super) fn take_growth(&mut self) -> usize {
        let more = self.slabs.space.taken().saturating_sub(self.most_pages);
        self.most_pages += more;
        more * PAGE
    }

    #[inline]
    pub(super) fn has(&self, block: *const u8) -> bool {
        block.addr().wrapping_sub(self.start().addr()) < self.slabs.space.mapping.len()
    }

    /// # Safety
    /// `block` must have come from this heap, and not be used again.
    #[inline]
    pub(super) unsafe fn free(&mut self, block: *mut u8) {
        // SAFETY: by the contract.
        unsafe { self.slabs.free(block) }
    }

    /// Whether a block is in another heap, or in a page that is being emptied.
    #[inline]
    pub(super) fn is_misplaced(&mut self, block: *const u8) -> bool {
        let slabs = &self.slabs;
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

    fn kept(&self) -> usize {
        (self.slabs.live_bytes() / 8).clamp(LEAST_KEPT, MOST_KEPT)
    }

    /// The bytes that compaction could free at best.
    fn waste(&self) -> usize {
        let space = &self.slabs.space;
        (space.taken() - self.slabs.pages_needed() + space.stranded()) * PAGE
    }

    /// Decides what the next steps of upkeep give back, and whether they compact. Memory is given
    /// back once it has been vacant from one review to the next.
    pub(super) fn review(&mut self) {
        self.slabs.space.age();
        self.slabs.space.collect_orders();
        self.review_waste();
        if matches!(self.phase, Phase::Resting) && self.collected.is_null() {
            self.slabs.order_collapses();
        }
    }

    fn review_waste(&mut self) {
        // A compaction that counted on blocks which are already free would seem futile.
        if self.take_back(REMOTE_FREES_PER_STEP) {
            return;
        }
        self.slabs.vacate_idle_pages();
        self.most_pages = self.slabs.space.taken();
        let waste = self.waste();
        self.reviews_since = self.reviews_since.saturating_add(1);
        self.stuck_waste = self.stuck_waste.min(waste);
        let is_wasteful = waste > (USUAL_WASTE + self.kept()).max(self.slabs.live_bytes() / 10);
        let is_promising =
            waste > self.stuck_waste / 4 * 5 || self.reviews_since > REVIEWS_BEFORE_RETRY;
        if is_wasteful && is_promising && matches!(self.phase, Phase::Resting) {
            self.phase = Phase::Selecting(Selection::new(&self.slabs));
            self.waste_at_start = waste;
        }
        // Huge pages are broken up only where moving blocks will not empty them.
        let splits = is_wasteful && matches!(self.phase, Phase::Resting);
        self.slabs.space.review(self.kept(), splits);
    }

    /// Acts at once when a sixteenth more lies unused, since under `maxmemory` another shard or
    /// size is growing by as much. While it `is_freeing`, few pages are empty and none can be emptied.
    pub(super) fn review_if_slack(&mut self, is_freeing: bool) {
        let (live, pages, kept) = (self.slabs.live_bytes(), self.slabs.space.taken(), self.kept());
        // Of a huge page that is still being filled, the rest is no slack.
        let slack = (pages + self.slabs.space.vacated()) * PAGE - live;
        self.least_slack = self.least_slack.min(slack);
        if !is_freeing && slack - self.least_slack > USUAL_WASTE.max(kept).max(live / 16) {
            self.least_slack = slack;
            self.review_waste();
            self.slabs.space.release_spare_now(kept);
        }
    }

    /// Makes the next steps of upkeep give back all that is vacant.
    pub(super) fn purge(&mut self) {
        self.stuck_waste = 0;
        self.slabs.vacate_idle_pages();
        self.slabs.space.collect_orders();
        self.slabs.space.purge();
    }

    /// One bounded step.
    pub(super) fn keep_up(&mut self) -> Upkeep {
        let has_remote_frees = self.take_back(REMOTE_FREES_PER_STEP);
        let slabs = &mut self.slabs;
        let is_paging = slabs.space.release_some();
        match &mut self.phase {
            Phase::Resting if !has_remote_frees && !is_paging => return Upkeep::Done,
            Phase::Resting => {}
            Phase::Moving => return Upkeep::Moving,
            Phase::Selecting(selection) => {
                if selection.advance(slabs) {
                    self.phase = Phase::Moving;
                }
            }
            Phase::Reopening(next_page) => {
                if evacuation::reopen(slabs, next_page) {
                    let was_futile = mem::take(&mut slabs.emptied) < self.waste_at_start / 8;
                    self.stuck_waste = if was_futile { self.waste_at_start } else { 0 };
                    (self.phase, self.reviews_since) = (Phase::Resting, 0);
                    self.compactions += 1;
                    let kept = self.kept();
                    self.slabs.space.release_spare_now(kept);
                }
            }
        }
        Upkeep::Unfinished
    }

    pub(super) fn end_moving(&mut self) {
        self.phase = Phase::Reopening(0);
    }

    pub(super) fn figures(&self) -> Figures {
        let active = self.slabs.space.taken() * PAGE;
        Figures {
            allocated: self.slabs.live_bytes(),
            active,
            held: active + self.slabs.space.spare() * PAGE,
            is_compacting: !matches!(self.phase, Phase::Resting),
            compactions: self.compactions,
            numa_node: self.numa_node,
        }
    }
}
