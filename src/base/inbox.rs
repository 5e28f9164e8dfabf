//! A queue that any core can post to, and that costs its owner one load while it is empty.

use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};

#[repr(align(128))]
pub struct Mailbox<T> {
    has_mail: AtomicBool,
    mail: Mutex<Vec<T>>,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self { has_mail: AtomicBool::new(false), mail: Mutex::default() }
    }
}

impl<T> Mailbox<T> {
    /// The owner must be alerted afterwards, in case it sleeps.
    pub fn post(&self, items: impl IntoIterator<Item = T>) {
        let mut mail = lock(&self.mail);
        mail.extend(items);
        self.has_mail.store(true, Ordering::Release);
    }

    /// Says whether it was empty. If not, its owner has been alerted already.
    pub fn post_first(&self, item: T) -> bool {
        let mut mail = lock(&self.mail);
        mail.push(item);
        self.has_mail.store(true, Ordering::Release);
        mail.len() == 1
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire)
    }

    #[inline]
    pub fn take(&self) -> Vec<T> {
        if !self.has_mail() {
            return Vec::new();
        }
        let mut mail = lock(&self.mail);
        self.has_mail.store(false, Ordering::Relaxed);
        std::mem::take(&mut mail)
    }
}
