//! Choosing the pages whose blocks should move, so that the rest are full and lie together.

use super::classes::CLASSES;
use super::slabs::{Slabs, State};

/// How many pages one step looks at.
const PAGES_PER_STEP: usize = 8192;

/// A pass over the pages, lowest first. Each class keeps as many as its blocks need.
pub(super) struct Selection {
    next_page: usize,
    /// By class, the blocks that the pages kept so far have no room for.
    unplaced: [usize; CLASSES],
    /// Packed, the blocks would all lie before this page.
    frontier: usize,
    /// Vacant pages that have been passed, and are not yet spoken for.
    holes: usize,
}

impl Selection {
    pub(super) fn new(slabs: &Slabs) -> Self {
        let unplaced = slabs.classes.map(|class| class.blocks);
        Self { next_page: 0, unplaced, frontier: slabs.pages_needed(), holes: 0 }
    }

    /// Marks some pages to be emptied, and returns true once it has seen all.
    pub(super) fn advance(&mut self, slabs: &mut Slabs) -> bool {
        for index in next_pages(&mut self.next_page, slabs) {
            slabs.vacate_if_empty(index);
            let page = &slabs.pages[index];
            if page.state == State::Vacant {
                self.holes += usize::from(index < self.frontier);
                continue;
            }
            let unplaced = &mut self.unplaced[usize::from(page.class)];
            let is_needed = *unplaced > 0;
            *unplaced = unplaced.saturating_sub(page.capacity.into());
            let fills_hole = is_needed && index >= self.frontier && self.holes > 0;
            self.holes -= usize::from(fills_hole);
            if !is_needed || fills_hole {
                slabs.set_state(index, State::Emptying);
            }
        }
        self.next_page == slabs.space.extent()
    }
}

/// Puts some pages that could not be emptied back to use, and returns true once it has seen all.
pub(super) fn reopen(slabs: &mut Slabs, next_page: &mut usize) -> bool {
    for index in next_pages(next_page, slabs) {
        let page = &slabs.pages[index];
        if page.state == State::Emptying {
            let state = if page.used < page.capacity { State::Open } else { State::Full };
            slabs.set_state(index, state);
        }
    }
    *next_page == slabs.space.extent()
}

fn next_pages(next_page: &mut usize, slabs: &Slabs) -> std::ops::Range<usize> {
    let end = slabs.space.extent().min(*next_page + PAGES_PER_STEP);
    std::mem::replace(next_page, end)..end
}
