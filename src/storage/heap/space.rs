//! Which pages of a mapping are vacant, and which of those the kernel still backs.
#![expect(unsafe_code, reason = "it gives memory back to the kernel")]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use super::mapping::{self, Backing, HUGE_PAGE, Mapping};

/// Pages in a group, which is one huge page.
const GROUP: usize = 32;
pub(super) const PAGE: usize = HUGE_PAGE / GROUP;

/// A heap's first groups become transparent huge pages only once they are nearly full. Otherwise
/// the unused end of the last one would be too large a share of it.
const SMALL_GROUPS: usize = 32;
/// A few pages come and go with what commands borrow.
const NEARLY_FULL: usize = GROUP * 7 / 8;
/// Each group that is split can add two mappings, of the 65,530 that a process may usually have.
const MOST_SPLIT: usize = 8192;

static SPLIT_GROUPS: AtomicUsize = AtomicUsize::new(0);

/// `taken` and `spare` have a bit for each page.
#[derive(Clone, Copy)]
struct Group {
    taken: u32,
    /// Vacant, but resident.
    spare: u32,
    /// Its memory is set aside for huge pages, so nothing is gained by giving it back.
    is_reserved: bool,
    /// Kept in small pages, or the kernel would soon fill in the part that was given back.
    is_split: bool,
    /// One of the first `SMALL_GROUPS`, and now a huge page.
    is_promoted: bool,
}

/// Pages are taken lowest first, so that the highest groups empty.
pub(super) struct Space {
    pub(super) mapping: Mapping,
    backing: Backing,
    groups: &'static mut [Group],
    /// No later group has been used.
    opened: usize,
    /// No earlier group has a vacant page.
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
}

impl Space {
    pub(super) fn new(mapping: Mapping, backing: Backing) -> io::Result<Self> {
        if backing != Backing::SmallPages {
            mapping.want_huge_pages(SMALL_GROUPS * HUGE_PAGE..mapping.len(), true);
        }
        Ok(Self {
            // SAFETY: zeros are a group that has never been used.
            groups: unsafe { Mapping::zeroed(mapping.len() / HUGE_PAGE)? },
            mapping,
            backing,
            opened: 0,
            lowest_vacant: 0,
            taken: 0,
            spare: 0,
            vacated: 0,
            least_spare: 0,
            to_release: 0,
            release_cursor: 0,
            splits: false,
        })
    }

    /// No page from this one on has been used.
    pub(super) fn extent(&self) -> usize {
        self.opened * GROUP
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
        let full = self.groups[self.lowest_vacant..].iter().position(|one| one.taken != u32::MAX);
        let index = self.lowest_vacant + full?;
        self.lowest_vacant = index;
        if index == self.opened {
            self.open_group()?;
        }
        let is_huge = self.is_huge(index);
        let group = &mut self.groups[index];
        if is_huge && group.taken | group.spare == 0 {
            group.spare = u32::MAX;
            self.spare += GROUP;
        }
        let page = group.taken.trailing_ones();
        self.spare -= (group.spare >> page & 1) as usize;
        group.taken |= 1 << page;
        group.spare &= !(1 << page);
        (self.taken, self.vacated) = (self.taken + 1, self.vacated.saturating_sub(1));
        self.least_spare = self.least_spare.min(self.spare);
        self.rejoin_if_whole(index);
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
        let start = self.mapping.start().wrapping_add(index * HUGE_PAGE);
        mapping::include_in_dumps(ptr::slice_from_raw_parts(start, HUGE_PAGE));
        mapping::include_in_dumps(&self.groups[index..=index]);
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
        for index in first..first + count {
            self.groups[index].is_reserved = false;
            self.mapping.want_huge_pages(bytes_of(index), index >= SMALL_GROUPS);
        }
        self.backing = Backing::Transparent;
        Some(())
    }

    fn is_huge(&self, group: usize) -> bool {
        let Group { is_reserved, is_split, is_promoted, .. } = self.groups[group];
        is_reserved
            || self.backing != Backing::SmallPages
                && (group >= SMALL_GROUPS || is_promoted)
                && !is_split
    }

    /// Moves one of the first groups to a huge page if it is due, and says whether it did.
    pub(super) fn promote_some(&mut self) -> bool {
        let is_due = |group: &Group| {
            self.backing != Backing::SmallPages
                && !(group.is_promoted || group.is_reserved)
                && group.taken.count_ones() as usize >= NEARLY_FULL
        };
        let Some(index) = self.groups[..SMALL_GROUPS.min(self.opened)].iter().position(is_due)
        else {
            return false;
        };
        let group = &mut self.groups[index];
        self.spare += (group.taken | group.spare).count_zeros() as usize;
        (group.spare, group.is_promoted) = (!group.taken, true);
        self.mapping.collapse(bytes_of(index));
        true
    }

    /// Whether part of a group may be given back, after breaking up its huge page if that is due.
    fn make_releasable(&mut self, index: usize) -> bool {
        let Group { taken, is_promoted, .. } = self.groups[index];
        if !is_promoted && (taken == 0 || !self.is_huge(index)) {
            return true;
        }
        let taken = taken.count_ones() as usize;
        let is_sparse = self.splits && taken <= GROUP * 3 / 4 || is_promoted && taken <= GROUP / 2;
        // A promoted group only goes back to small pages, which the limit does not count.
        let one_more = |count| (count < MOST_SPLIT).then_some(count + 1);
        let splits = is_sparse
            && (is_promoted || SPLIT_GROUPS.try_update(Relaxed, Relaxed, one_more).is_ok());
        if splits {
            (self.groups[index].is_promoted, self.groups[index].is_split) = (false, !is_promoted);
            self.mapping.want_huge_pages(bytes_of(index), false);
        }
        splits
    }

    /// Lets a split group be a huge page again, once all of it is taken or given back.
    fn rejoin_if_whole(&mut self, index: usize) {
        let group = &mut self.groups[index];
        if group.is_split && (group.taken == u32::MAX || group.taken | group.spare == 0) {
            group.is_split = false;
            SPLIT_GROUPS.fetch_sub(1, Relaxed);
            self.mapping.want_huge_pages(bytes_of(index), true);
        }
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
            let Group { taken, is_reserved, .. } = self.groups[*at];
            self.is_huge(*at) && taken != 0 && !is_reserved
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

    /// A large heap keeps a huge page, or it would give back the one that it is just reaching into.
    fn kept_pages(&self, least_bytes: usize) -> usize {
        (least_bytes / PAGE).max(GROUP.min(self.taken / SMALL_GROUPS))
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

    /// Gives back about a huge page's worth, and says whether more is to follow.
    pub(super) fn release_some(&mut self) -> bool {
        let mut budget = GROUP;
        while self.to_release > 0 && budget > 0 && self.release_cursor > 0 {
            let index = self.release_cursor - 1;
            let Group { spare, is_reserved, .. } = self.groups[index];
            if spare == 0 || is_reserved || !self.make_releasable(index) {
                self.release_cursor = index;
                continue;
            }
            let first = spare.trailing_zeros() as usize;
            let count = ((spare >> first).trailing_ones() as usize).min(GROUP);
            let start = self.mapping.start().wrapping_add((index * GROUP + first) * PAGE);
            // SAFETY: these pages are vacant, and part of the mapping.
            unsafe { mapping::release(start, count * PAGE) };
            self.groups[index].spare &= !(u32::MAX >> (GROUP - count) << first);
            (self.spare, self.vacated) = (self.spare - count, self.vacated.saturating_sub(count));
            self.rejoin_if_whole(index);
            self.least_spare = self.least_spare.min(self.spare);
            (self.to_release, budget) =
                (self.to_release.saturating_sub(count), budget.saturating_sub(count));
        }
        self.to_release > 0 && self.release_cursor > 0
    }
}

/// Where a group lies in its mapping.
fn bytes_of(group: usize) -> std::ops::Range<usize> {
    group * HUGE_PAGE..(group + 1) * HUGE_PAGE
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn a_first_group_is_a_huge_page_from_when_it_is_nearly_full_until_it_is_sparse() {
        let mapping = Mapping::new(64 * HUGE_PAGE);
        let mut space = Space::new(mapping.unwrap(), Backing::Transparent).unwrap();
        (0..3 * GROUP + 1).for_each(|_| _ = space.take());
        for page in (0..GROUP / 2).chain([GROUP]) {
            // SAFETY: it was taken, and never used.
            unsafe { space.vacate(page) };
        }
        while space.promote_some() {}
        assert_eq!([0, 1, 2, 3].map(|group| space.is_huge(group)), [false, true, true, false]);
        assert_eq!(space.spare(), GROUP / 2 + 1);

        // SAFETY: likewise.
        (2 * GROUP..2 * GROUP + GROUP / 2).for_each(|page| unsafe { space.vacate(page) });
        space.release_spare_now(0);
        while space.release_some() {}
        assert_eq!([1, 2].map(|group| space.is_huge(group)), [true, false]);
        assert_eq!(space.spare(), 1);
    }
}
