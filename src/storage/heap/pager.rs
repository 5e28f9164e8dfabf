//! Making huge pages, on a thread of its own. Clearing one takes long, and far longer in a virtual
//! machine whose host has yet to back it.
//!
//! A heap's addresses refuse huge pages except while the pager is at work on them, so no other
//! thread ever faults one in, and the kernel never fills in what a heap has given back.
#![expect(unsafe_code, reason = "it writes to memory that a heap has set aside")]

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};

use arrayvec::ArrayVec;

use super::mapping::{self, HUGE_PAGE, Mapping};
use crate::base::sync::lock;

/// How many orders a heap may have placed and not collected.
pub(super) const MOST_ORDERS: usize = 128;

static PAGER: OnceLock<Thread> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    /// Back a group that is not in use, and that the heap leaves alone meanwhile.
    Fill,
    /// Copy a group that is in use from its small pages.
    Collapse,
}

#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) task: Task,
    pub(super) group: u32,
    /// Once it is done: whether the group is a huge page.
    pub(super) is_granted: bool,
}

#[derive(Default)]
struct Lists {
    placed: ArrayVec<Order, MOST_ORDERS>,
    done: ArrayVec<Order, MOST_ORDERS>,
}

/// What passes between one heap and the pager. Nothing here allocates, and the lock is never held
/// across a system call.
pub(super) struct Orders {
    /// Of the heap's first group.
    address: usize,
    lists: Mutex<Lists>,
    has_done: AtomicBool,
}

impl Orders {
    pub(super) fn new(mapping: &Mapping) -> Self {
        let address = mapping.start().expose_provenance();
        Self { address, lists: Mutex::default(), has_done: false.into() }
    }

    /// # Safety
    /// The group must be in the mapping. One to be filled must stay unused until it is collected.
    pub(super) unsafe fn place(&self, task: Task, group: usize) {
        lock(&self.lists).placed.push(Order { task, group: group as u32, is_granted: false });
        PAGER.get().inspect(|pager| pager.unpark());
    }

    pub(super) fn collect(&self) -> Option<Order> {
        if !self.has_done.load(Relaxed) {
            return None;
        }
        let done = &mut lock(&self.lists).done;
        self.has_done.store(done.len() > 1, Relaxed);
        done.pop()
    }

    #[cfg(test)]
    pub(super) fn grant_all(&self) {
        while let Some(order) = self.next(Task::Fill).or_else(|| self.next(Task::Collapse)) {
            self.finish(Order { is_granted: true, ..order });
        }
    }

    fn next(&self, task: Task) -> Option<Order> {
        let placed = &mut lock(&self.lists).placed;
        placed.iter().position(|order| order.task == task).map(|at| placed.remove(at))
    }

    fn finish(&self, order: Order) {
        let done = &mut lock(&self.lists).done;
        done.push(order);
        self.has_done.store(true, Relaxed);
    }
}

pub(super) struct Pager {
    /// One huge page of addresses.
    scratch: Mapping,
}

impl Pager {
    pub(super) fn new() -> std::io::Result<Self> {
        let scratch = Mapping::new(HUGE_PAGE)?;
        mapping::want_huge_pages(scratch.start(), HUGE_PAGE, true);
        Ok(Self { scratch })
    }

    /// Serves the heaps for good, and sleeps while they want nothing.
    pub(super) fn run(&self, heaps: &[&Orders]) -> ! {
        PAGER.get_or_init(thread::current);
        loop {
            // A heap is about to need what it wants filled, so that goes first.
            let serve_all = |task| heaps.iter().filter(|heap| self.serve(heap, task)).count();
            if serve_all(Task::Fill) == 0 && serve_all(Task::Collapse) == 0 {
                thread::park();
            }
        }
    }

    /// Carries out the heap's oldest order of a kind, and says whether there was one.
    pub(super) fn serve(&self, heap: &Orders, task: Task) -> bool {
        let Some(order) = heap.next(task) else { return false };
        let start =
            ptr::with_exposed_provenance_mut(heap.address + order.group as usize * HUGE_PAGE);
        if task == Task::Collapse {
            self.warm_next_huge_page();
        }
        mapping::want_huge_pages(start, HUGE_PAGE, true);
        let is_granted = match task {
            // SAFETY: by the contract of `place` it is a heap's, and unused.
            Task::Fill => unsafe { mapping::fault_in_huge_page(start) },
            Task::Collapse => mapping::collapse(start),
        };
        mapping::want_huge_pages(start, HUGE_PAGE, false);
        heap.finish(Order { is_granted, ..order });
        // The kernel would search for a huge page in vain each time.
        while !is_granted && let Some(next) = heap.next(task) {
            heap.finish(next);
        }
        true
    }

    /// A collapse copies with the process's mmap lock held for writing, so it must not be the first
    /// to touch its huge page. The kernel hands out next the one that was freed last.
    fn warm_next_huge_page(&self) {
        // SAFETY: nothing else has this mapping, and it holds nothing.
        unsafe {
            mapping::fault_in_huge_page(self.scratch.start());
            mapping::release(self.scratch.start(), HUGE_PAGE);
        }
    }
}
