//! Pages, each cut into the blocks of one class.
#![expect(unsafe_code, reason = "an allocator")]

use std::io;
use std::ptr::{self, NonNull};

use super::classes::{CLASSES, class_of, size_class};
use super::mapping::{self, Backing, Mapping};
use super::space::{PAGE, Space};
use crate::base::cache::prefetch;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum State {
    Vacant = 0,
    /// It has room, and is in its class's list.
    Open,
    Full,
    /// It gives out no blocks, and those in it should move.
    Emptying,
}

/// Kept apart from the page, so that blocks fill all of that.
#[repr(align(32))]
pub(super) struct Page {
    /// The blocks that were freed. Each starts with the address of the next.
    freed: *mut u8,
    previous: u32,
    next: u32,
    pub(super) used: u16,
    /// No block from this one on has been given out.
    fresh: u16,
    pub(super) capacity: u16,
    pub(super) class: u8,
    pub(super) state: State,
}

#[derive(Clone, Copy)]
pub(super) struct Class {
    /// The head of its list of open pages.
    open: u32,
    /// Zero until it has had a block.
    pub(super) size: u32,
    pub(super) blocks: usize,
}

pub(super) struct Slabs {
    pub(super) pages: &'static mut [Page],
    pub(super) space: Space,
    pub(super) classes: [Class; CLASSES],
    /// The bytes of the pages that were marked to be emptied, and have been.
    pub(super) emptied: usize,
}

impl Slabs {
    pub(super) fn new(mapping: Mapping, backing: Backing) -> io::Result<Self> {
        Ok(Self {
            // SAFETY: zeros are a vacant page.
            pages: unsafe { Mapping::zeroed(mapping.len() / PAGE)? },
            space: Space::new(mapping, backing)?,
            classes: [Class { open: NONE, size: 0, blocks: 0 }; CLASSES],
            emptied: 0,
        })
    }

    /// A block from an open page, if there is one. It is aligned to any power of two that divides
    /// `size`.
    #[inline]
    pub(super) fn allocate(&mut self, size: usize) -> Option<NonNull<u8>> {
        let class = &mut self.classes[class_of(size)];
        let index = class.open as usize;
        let page = self.pages.get_mut(index)?;
        let mut block = page.freed;
        if block.is_null() {
            let offset = usize::from(page.fresh) * class.size as usize;
            block = self.space.mapping.start().wrapping_add(index * PAGE + offset);
            page.fresh += 1;
        } else {
            // SAFETY: `free` wrote the link, and nothing has had the block since.
            page.freed = unsafe { block.cast::<*mut u8>().read() };
            // The next block has usually left the cache. A null address would cost a search for its page.
            prefetch(if page.freed.is_null() { block } else { page.freed });
        }
        page.used += 1;
        class.blocks += 1;
        if page.used == page.capacity {
            self.set_state(index, State::Full);
        }
        NonNull::new(block)
    }

    /// Opens a vacant page for blocks of `size`, unless the space is used up.
    pub(super) fn grow(&mut self, size: usize) -> Option<()> {
        let dumped = self.space.dumped();
        let (index, class, size) = (self.space.take()?, class_of(size), size_class(size));
        if self.space.dumped() > dumped {
            mapping::include_in_dumps(&self.pages[dumped..self.space.dumped()]);
        }
        self.classes[class].size = size as u32;
        let page = &mut self.pages[index];
        (page.freed, page.used, page.fresh, page.class) = (ptr::null_mut(), 0, 0, class as u8);
        page.capacity = (PAGE / size) as u16;
        self.set_state(index, State::Open);
        Some(())
    }

    /// # Safety
    /// `block` must have come from [`Self::allocate`] of these slabs, and not be used again.
    #[inline]
    pub(super) unsafe fn free(&mut self, block: *mut u8) {
        let index = self.page_of(block);
        let page = &mut self.pages[index];
        // SAFETY: by the contract it is ours, and every block holds an aligned word.
        unsafe { block.cast::<*mut u8>().write(page.freed) };
        (page.freed, page.used) = (block, page.used - 1);
        self.classes[usize::from(page.class)].blocks -= 1;
        if page.state == State::Full {
            self.set_state(index, State::Open);
        } else if page.used == 0 {
            // A class's only open page stays, or one block that comes and goes would take it each time.
            let is_only = page.state == State::Open && page.previous & page.next == NONE;
            if !is_only {
                self.vacate_if_empty(index);
            }
        }
    }

    #[inline]
    pub(super) fn page_of(&self, block: *const u8) -> usize {
        (block.addr() - self.space.mapping.start().addr()) / PAGE
    }

    #[inline(never)]
    pub(super) fn vacate_if_empty(&mut self, index: usize) {
        if self.pages.get(index).is_some_and(|page| page.state != State::Vacant && page.used == 0) {
            let was_emptying = self.pages[index].state == State::Emptying;
            self.emptied += usize::from(was_emptying) * PAGE;
            self.set_state(index, State::Vacant);
            // SAFETY: it was taken, and all its blocks have come back.
            unsafe { self.space.vacate(index) };
        }
    }

    /// Gives up the empty pages that classes have kept.
    pub(super) fn vacate_idle_pages(&mut self) {
        (0..CLASSES).for_each(|class| self.vacate_if_empty(self.classes[class].open as usize));
    }

    /// Also keeps the class's list of open pages. A page may be open only while it has room.
    #[inline(never)]
    pub(super) fn set_state(&mut self, index: usize, state: State) {
        let Page { previous, next, class, state: before, .. } = self.pages[index];
        let head = &mut self.classes[usize::from(class)].open;
        if before == State::Open {
            *self.pages.get_mut(previous as usize).map_or(&mut *head, |page| &mut page.next) = next;
            self.pages.get_mut(next as usize).into_iter().for_each(|page| page.previous = previous);
        }
        if state == State::Open {
            let next = std::mem::replace(head, index as u32);
            (self.pages[index].previous, self.pages[index].next) = (NONE, next);
            self.pages
                .get_mut(next as usize)
                .into_iter()
                .for_each(|one| one.previous = index as u32);
        }
        self.pages[index].state = state;
    }

    /// Asks for huge pages where they would add little to what is resident. In a small heap most
    /// pages are the only one of their class, and are barely touched.
    pub(super) fn order_collapses(&mut self) {
        let size = |page: &Page| self.classes[usize::from(page.class)].size as usize;
        self.space.order_collapses(|range| {
            let pages = &self.pages[range];
            let used: usize = pages.iter().map(|page| usize::from(page.used) * size(page)).sum();
            used >= pages.len() * PAGE / 4 * 3
        });
    }

    pub(super) fn live_bytes(&self) -> usize {
        self.classes.iter().map(|class| class.blocks * class.size as usize).sum()
    }

    /// How many pages its blocks would take if they were packed.
    pub(super) fn pages_needed(&self) -> usize {
        let per_page = |class: &Class| PAGE / class.size as usize;
        let in_use = self.classes.iter().filter(|class| class.blocks > 0);
        in_use.map(|class| class.blocks.div_ceil(per_page(class))).sum()
    }
}
