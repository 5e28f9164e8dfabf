//! Which pages of a mapping are vacant, and which of those the kernel still backs.
#![expect(unsafe_code, reason = "it gives memory back to the kernel")]

use std::ops::Range;
use std::{io, ptr};

use super::mapping::{self, Backing, HUGE_PAGE, Mapping, RELEASED_AT_ONCE};
use super::pager::{MOST_ORDERS, Order, Orders, Task};

/// Pages in a group, which is one huge page.
const GROUP: usize = 32;
pub(super) const PAGE: usize = HUGE_PAGE / GROUP;

/// A heap's first groups become transparent huge pages only once they are nearly full. Otherwise
/// the unused end of the last one would be too large a share of it.
const SMALL_GROUPS: usize = 32;
/// A few pages come and go with what commands borrow.
const NEARLY_FULL: usize = GROUP * 7 / 8;
/// A growing heap has a huge page filled ahead for every so many groups, up to `MOST_AHEAD`.
const GROUPS_PER_AHEAD: usize = 128;
const MOST_AHEAD: usize = 4;
/// For so many reviews, a heap keeps what was filled ahead, and does not ask for what was refused.
const PATIENCE: u8 = 10;

/// `taken` and `spare` have a bit for each page.
#[derive(Clone, Copy)]
struct Group {
    taken: u32,
    /// Vacant, but resident.
    spare: u32,
    /// Its memory is set aside for huge pages, so nothing is gained by giving it back.
    is_reserved: bool,
    /// All of it is resident, in one huge page.
    is_huge: bool,
    /// The pager has it. None of it is given back meanwhile, and none taken if it is being filled.
    is_ordered: bool,
    is_being_filled: bool,
}

/// Pages are taken lowest first, so that the highest groups empty.
pub(super) struct Space {
    pub(super) mapping: Mapping,
    backing: Backing,
    groups: &'static mut [Group],
    /// No later group has been used.
    opened: usize,
    /// The groups before this one are in core dumps.
    dumped: usize,
    /// No earlier group has a page that can be taken.
    lowest_vacant: usize,
    taken: usize,
    spare: usize,
    /// How many of the spare pages were in use since they were backed, or a few more.
    vacated: usize,
    /// The fewest spare pages since the last review.
    least_spare: usize,
    /// How many pages are to be given back, and the group before which to go on looking for them.
    to_release: usize,
    release_cursor: usize,
    /// Whether the release may break up huge pages that are at least a quarter vacant.
    splits: bool,
    pub(super) orders: &'static Orders,
    /// How many have been placed and not collected.
    open_orders: usize,
    /// For how many more reviews it counts as growing.
    growing_for: u8,
    /// A refusal cancels the later orders, so the next ones begin after a group that was refused.
    first_to_collapse: usize,
    /// By task, for how many more reviews it places no such order.
    paused_for: [u8; 2],
}

impl Space {
    pub(super) fn new(mapping: Mapping, backing: Backing) -> io::Result<Self> {
        Ok(Self {
            // SAFETY: zeros are a group that has never been used.
            groups: unsafe { Mapping::zeroed(mapping.len() / HUGE_PAGE)? },
            orders: Box::leak(Box::new(Orders::new(&mapping))),
            mapping,
            backing,
            opened: 0,
            dumped: 0,
            lowest_vacant: 0,
            taken: 0,
            spare: 0,
            vacated: 0,
            least_spare: 0,
            to_release: 0,
            release_cursor: 0,
            splits: false,
            open_orders: 0,
            growing_for: 0,
            first_to_collapse: 0,
            paused_for: [0; 2],
        })
    }

    /// No page from this one on has been used.
    pub(super) fn extent(&self) -> usize {
        self.opened * GROUP
    }

    /// The pages before this one are in core dumps.
    pub(super) fn dumped(&self) -> usize {
        self.dumped * GROUP
    }

    pub(super) fn taken(&self) -> usize {
        self.taken
    }

    pub(super) fn spare(&self) -> usize {
        self.spare
    }

    pub(super) fn vacated(&self) -> usize {
        self.vacated.min(self.spare)
    }

    pub(super) fn take(&mut self) -> Option<usize> {
        self.collect_orders();
        let has_room = |group: &Group| group.taken != u32::MAX && !group.is_being_filled;
        let index =
            self.lowest_vacant + self.groups[self.lowest_vacant..].iter().position(has_room)?;
        self.lowest_vacant = index;
        if index == self.opened {
            self.open_group()?;
        }
        let group = &mut self.groups[index];
        let page = group.taken.trailing_ones();
        self.spare -= (group.spare >> page & 1) as usize;
        group.taken |= 1 << page;
        group.spare &= !(1 << page);
        (self.taken, self.vacated) = (self.taken + 1, self.vacated.saturating_sub(1));
        self.least_spare = self.least_spare.min(self.spare);
        if group.taken.count_ones() as usize == GROUP / 4 && index + 1 >= SMALL_GROUPS {
            self.order_ahead_of(index);
        }
        Some(index * GROUP + page as usize)
    }

    fn open_group(&mut self) -> Option<()> {
        let index = self.opened;
        if self.backing == Backing::Reserved {
            self.reserve_from(index);
            if self.groups[index].is_reserved && !self.mapping.claim_reserved(index * HUGE_PAGE) {
                self.unreserve_from(index)?;
            }
        }
        self.opened += 1;
        if self.groups[index].is_reserved {
            self.note_huge(index);
        }
        if self.opened > self.dumped {
            // Many at a time, since each call waits for the process's mmap lock.
            self.dumped = self.groups.len().min(self.opened + self.opened / 4);
            let start = self.mapping.start().wrapping_add(index * HUGE_PAGE);
            let len = (self.dumped - index) * HUGE_PAGE;
            mapping::include_in_dumps(ptr::slice_from_raw_parts(start, len));
            mapping::include_in_dumps(&self.groups[index..self.dumped]);
        }
        Some(())
    }

    /// No group from `first` on may have been used.
    fn reserve_from(&mut self, first: usize) {
        if self.groups[first].is_reserved {
            return;
        }
        // More at a time as the heap grows, since a process may have only so many mappings.
        for count in [(1 + first / 64).min(self.groups.len() - first), 1] {
            // SAFETY: these groups have never been used, and each is one huge page.
            if unsafe { self.mapping.back_with_reserved(first * HUGE_PAGE, count * HUGE_PAGE) } {
                return self.groups[first..][..count].iter_mut().for_each(|g| g.is_reserved = true);
            }
        }
    }

    /// Undoes `reserve_from`, for good: a cgroup that has refused one page would refuse the next.
    fn unreserve_from(&mut self, first: usize) -> Option<()> {
        let count = self.groups[first..].iter().take_while(|group| group.is_reserved).count();
        // SAFETY: these groups have never been used, and each is one huge page.
        unsafe { self.mapping.back_with_ordinary(first * HUGE_PAGE, count * HUGE_PAGE) }
            .then_some(())?;
        self.groups[first..][..count].iter_mut().for_each(|group| group.is_reserved = false);
        self.backing = Backing::Transparent;
        Some(())
    }

    fn note_huge(&mut self, index: usize) {
        let group = &mut self.groups[index];
        self.spare += (group.taken | group.spare).count_zeros() as usize;
        (group.spare, group.is_huge) = (!group.taken, true);
    }

    /// How many huge pages it wants ready while it grows.
    fn ahead(&self) -> usize {
        MOST_AHEAD.min(1 + self.taken / GROUP / GROUPS_PER_AHEAD)
    }

    /// Has the next vacant groups filled. If they are late, the heap goes on in small pages.
    fn order_ahead_of(&mut self, current: usize) {
        if self.groups[current].is_reserved || self.spare >= (self.ahead() + 1) * GROUP {
            return;
        }
        self.growing_for = PATIENCE;
        let filling = self.groups[..self.opened].iter().filter(|group| group.is_being_filled);
        let mut wanted = self.ahead().saturating_sub(filling.count());
        for index in current + 1..self.groups.len() {
            let may_go_on = wanted > 0 && self.may_order(Task::Fill);
            if !may_go_on || index == self.opened && self.open_group().is_none() {
                return;
            }
            let Group { taken, spare, is_ordered, .. } = self.groups[index];
            if taken == 0 && !is_ordered {
                wanted -= 1;
                if spare == 0 {
                    self.order(Task::Fill, index);
                }
            }
        }
    }

    /// Has those groups collapsed that are nearly full, and whose pages are `well_used`.
    pub(super) fn order_collapses(&mut self, well_used: impl Fn(Range<usize>) -> bool) {
        let first = self.first_to_collapse.min(self.opened);
        for index in (first..self.opened).chain(0..first) {
            if !self.may_order(Task::Collapse) || self.open_orders + MOST_AHEAD >= MOST_ORDERS {
                return;
            }
            let Group { taken, is_huge, is_ordered, .. } = self.groups[index];
            if !is_huge
                && !is_ordered
                && taken.count_ones() as usize >= NEARLY_FULL
                && well_used(index * GROUP..(index + 1) * GROUP)
            {
                self.order(Task::Collapse, index);
            }
        }
    }

    fn may_order(&self, task: Task) -> bool {
        self.backing != Backing::SmallPages
            && self.paused_for[task as usize] == 0
            && self.open_orders < MOST_ORDERS
    }

    fn order(&mut self, task: Task, index: usize) {
        let group = &mut self.groups[index];
        (group.is_ordered, group.is_being_filled) = (true, task == Task::Fill);
        self.open_orders += 1;
        // SAFETY: it is in the mapping. Only vacant groups are filled, and `take` now skips it.
        unsafe { self.orders.place(task, index) };
    }

    pub(super) fn collect_orders(&mut self) {
        while let Some(Order { task, group, is_granted }) = self.orders.collect() {
            let index = group as usize;
            (self.groups[index].is_ordered, self.groups[index].is_being_filled) = (false, false);
            self.open_orders -= 1;
            self.lowest_vacant = self.lowest_vacant.min(index);
            if is_granted {
                self.note_huge(index);
            } else {
                self.paused_for[task as usize] = PATIENCE;
                if task == Task::Collapse {
                    self.first_to_collapse = index + 1;
                }
            }
        }
    }

    /// Whether a group's spare pages may be given back, even if that breaks up its huge page.
    fn is_releasable(&self, index: usize) -> bool {
        let Group { taken, spare, is_reserved, is_huge, is_ordered, .. } = self.groups[index];
        let taken = taken.count_ones() as usize;
        let is_sparse =
            self.splits && taken <= GROUP * 3 / 4 || index < SMALL_GROUPS && taken <= GROUP / 2;
        spare != 0 && !is_reserved && !is_ordered && (!is_huge || taken == 0 || is_sparse)
    }

    /// # Safety
    /// The page must have been taken, and nothing in it be in use.
    pub(super) unsafe fn vacate(&mut self, page: usize) {
        let group = &mut self.groups[page / GROUP];
        group.taken &= !(1 << (page % GROUP));
        group.spare |= 1 << (page % GROUP);
        (self.taken, self.spare) = (self.taken - 1, self.spare + 1);
        self.vacated += 1;
        self.lowest_vacant = self.lowest_vacant.min(page / GROUP);
    }

    /// How many spare pages share a huge page with one that is taken.
    pub(super) fn stranded(&self) -> usize {
        let is_shared = |at: &usize| {
            let Group { taken, is_reserved, is_huge, .. } = self.groups[*at];
            is_huge && taken != 0 && !is_reserved
        };
        (0..self.opened)
            .filter(is_shared)
            .map(|at| self.groups[at].spare.count_ones() as usize)
            .sum()
    }

    /// Decides to give back the pages that have not been needed since the last call, beyond `kept` bytes.
    pub(super) fn review(&mut self, kept: usize, splits: bool) {
        let unneeded = std::mem::replace(&mut self.least_spare, self.spare);
        self.to_release = unneeded.saturating_sub(self.kept_pages(kept));
        (self.release_cursor, self.splits) = (self.opened, splits);
    }

    /// Follows each second.
    pub(super) fn age(&mut self) {
        for count in self.paused_for.iter_mut().chain([&mut self.growing_for]) {
            *count = count.saturating_sub(1);
        }
    }

    /// A large heap keeps a huge page, or it would give back the one that it is just reaching into.
    fn kept_pages(&self, least_bytes: usize) -> usize {
        let ahead = if self.growing_for > 0 { self.ahead() * GROUP } else { 0 };
        (least_bytes / PAGE).max(GROUP.min(self.taken / SMALL_GROUPS)) + ahead
    }

    /// Decides to give back what is spare now beyond `kept` bytes, without waiting to see whether it
    /// is needed.
    pub(super) fn release_spare_now(&mut self, kept: usize) {
        self.to_release = self.spare.saturating_sub(self.kept_pages(kept));
        (self.least_spare, self.release_cursor) = (self.spare, self.opened);
    }

    /// Decides to give back every spare page that can be.
    pub(super) fn purge(&mut self) {
        (self.to_release, self.release_cursor, self.splits) = (self.spare, self.opened, true);
    }

    /// Gives back one huge page or a few small ones, and says whether more is to follow.
    pub(super) fn release_some(&mut self) -> bool {
        let mut budget = RELEASED_AT_ONCE / PAGE;
        while self.to_release > 0 && budget > 0 && self.release_cursor > 0 {
            let index = self.release_cursor - 1;
            if !self.is_releasable(index) {
                self.release_cursor = index;
                continue;
            }
            let Group { taken, spare, is_huge, .. } = self.groups[index];
            let most = if is_huge && taken == 0 { GROUP } else { budget.min(self.to_release) };
            self.groups[index].is_huge = false;
            let first = spare.trailing_zeros() as usize;
            let count = ((spare >> first).trailing_ones() as usize).min(most);
            let start = self.mapping.start().wrapping_add((index * GROUP + first) * PAGE);
            // SAFETY: these pages are vacant, and part of the mapping.
            unsafe { mapping::release(start, count * PAGE) };
            self.groups[index].spare &= !(u32::MAX >> (GROUP - count) << first);
            (self.spare, self.vacated) = (self.spare - count, self.vacated.saturating_sub(count));
            self.least_spare = self.least_spare.min(self.spare);
            (self.to_release, budget) =
                (self.to_release.saturating_sub(count), budget.saturating_sub(count));
        }
        self.to_release > 0 && self.release_cursor > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::heap::pager::Pager;

    #[test]
    fn reserved_pages_that_are_refused_at_first_touch_give_way_to_ordinary_ones() {
        let mapping = Mapping::new(4 * HUGE_PAGE);
        let mut space = Space::new(mapping.unwrap(), Backing::Reserved).unwrap();
        let start = space.mapping.start();
        // Like pages over a cgroup's limit, these are mapped, and a write to them is fatal.
        // SAFETY: nothing uses them.
        assert_eq!(unsafe { libc::mprotect(start.cast(), 2 * HUGE_PAGE, libc::PROT_READ) }, 0);
        space.groups[..2].iter_mut().for_each(|group| group.is_reserved = true);
        for page in 0..3 * GROUP {
            assert_eq!(space.take(), Some(page));
            // SAFETY: it has just been taken.
            unsafe { start.add(page * PAGE).write(1) };
        }
        assert!(space.groups.iter().all(|group| !group.is_reserved));
    }

    fn transparent_space() -> Space {
        Space::new(Mapping::new(64 * HUGE_PAGE).unwrap(), Backing::Transparent).unwrap()
    }

    fn ordered(space: &Space) -> Vec<usize> {
        (0..space.opened).filter(|index| space.groups[*index].is_ordered).collect()
    }

    #[test]
    fn a_first_group_is_a_huge_page_from_when_it_is_nearly_full_until_it_is_sparse() {
        let mut space = transparent_space();
        (0..4 * GROUP + 1).for_each(|_| _ = space.take());
        for page in (0..GROUP / 2).chain([GROUP]) {
            // SAFETY: it was taken, and never used.
            unsafe { space.vacate(page) };
        }
        space.order_collapses(|pages| pages.start != 3 * GROUP);
        assert_eq!(ordered(&space), [1, 2]);
        space.orders.grant_all();
        space.collect_orders();

        // SAFETY: likewise.
        (2 * GROUP..2 * GROUP + GROUP / 2).for_each(|page| unsafe { space.vacate(page) });
        space.purge();
        while space.release_some() {}
        assert_eq!([1, 2].map(|group| space.groups[group].is_huge), [true, false]);
        assert_eq!(space.spare(), 1);
    }

    #[test]
    fn a_growing_heap_passes_over_a_group_until_the_pager_has_filled_it() {
        let mut space = transparent_space();
        (0..SMALL_GROUPS * GROUP).for_each(|_| _ = space.take());
        assert_eq!(ordered(&space), [SMALL_GROUPS]);
        for page in 0..GROUP / 2 {
            assert_eq!(space.take(), Some((SMALL_GROUPS + 1) * GROUP + page));
        }
        assert_eq!(ordered(&space), [SMALL_GROUPS]);

        assert!(Pager::new().unwrap().serve(space.orders, Task::Fill));
        assert_eq!(space.take(), Some(SMALL_GROUPS * GROUP));
        // The kernel may have had no huge page to give.
        let is_huge = space.groups[SMALL_GROUPS].is_huge;
        assert_eq!(space.spare(), if is_huge { GROUP - 1 } else { 0 });
        assert_eq!(space.may_order(Task::Fill), is_huge);
    }
}
