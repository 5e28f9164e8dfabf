//! All the connections that can get pushes, as one immutable value.
//!
//! A change makes a new value, which shares nearly all its memory with the last. Each shard keeps the
//! one for its place in the order, so a step reads it without a lock.

use std::sync::Arc;

use super::{Audience, Recipient, Subscriptions, Trackers};
use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};

#[derive(Clone, Default)]
pub struct Listeners {
    pub subscriptions: Subscriptions,
    pub trackers: Trackers,
    pub monitors: Audience,
}

impl Listeners {
    pub fn forget(&mut self, client: Recipient) {
        self.subscriptions.forget(client);
        self.trackers.remove(client.id);
        self.monitors.remove(client);
    }
}

/// The newest value, for whoever has no shard. Some shards may still be before it in the order.
#[derive(Default)]
pub struct SharedListeners {
    /// For routers, which look in every round.
    has_monitors: AtomicBool,
    newest: Mutex<Arc<Listeners>>,
}

impl SharedListeners {
    pub fn read(&self) -> Arc<Listeners> {
        Arc::clone(&lock(&self.newest))
    }

    #[inline]
    pub fn has_monitors(&self) -> bool {
        self.has_monitors.load(Ordering::Acquire)
    }

    pub fn publish(&self, listeners: Arc<Listeners>) {
        let has_monitors = !listeners.monitors.members().is_empty();
        *lock(&self.newest) = listeners;
        // Storing the same value again would still take the line from every router's cache.
        if has_monitors != self.has_monitors() {
            self.has_monitors.store(has_monitors, Ordering::Release);
        }
    }
}
