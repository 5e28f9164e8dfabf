//! A queue that any core can post to, and that costs its owner one load while it is empty.

use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};

#[repr(align(128))]
pub struct Inbox<T> {
    has_items: AtomicBool,
    items: Mutex<Vec<T>>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { has_items: AtomicBool::new(false), items: Mutex::default() }
    }
}

impl<T> Inbox<T> {
    /// The owner must be alerted afterwards, in case it sleeps.
    pub fn post(&self, new: impl IntoIterator<Item = T>) {
        let mut items = lock(&self.items);
        items.extend(new);
        self.has_items.store(true, Ordering::Release);
    }

    /// Says whether the inbox was empty. If it was not, its owner has been alerted already.
    pub fn post_first(&self, item: T) -> bool {
        let mut items = lock(&self.items);
        items.push(item);
        self.has_items.store(true, Ordering::Release);
        items.len() == 1
    }

    #[inline]
    pub fn has_items(&self) -> bool {
        self.has_items.load(Ordering::Acquire)
    }

    #[inline]
    pub fn take(&self) -> Vec<T> {
        if !self.has_items() {
            return Vec::new();
        }
        let mut items = lock(&self.items);
        self.has_items.store(false, Ordering::Relaxed);
        std::mem::take(&mut items)
    }
}
