//! All the connections that can get pushes. There is one set for the whole server. It changes only
//! in a command that holds every shard, so a step on any shard sees it as of that point in the order.

use std::sync::{Arc, RwLockReadGuard, RwLockWriteGuard};

use super::{Audience, Recipient, Subscriptions, Trackers};
use crate::base::sync::{AtomicBool, Ordering, RwLock};

#[derive(Default)]
pub struct Listeners {
    pub subscriptions: Subscriptions,
    pub trackers: Trackers,
    pub monitors: Audience,
}

#[derive(Clone, Default)]
pub struct SharedListeners(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// For routers, which look in every round.
    has_monitors: AtomicBool,
    /// A writer holds every shard, so steps never wait for it.
    listeners: RwLock<Listeners>,
}

impl SharedListeners {
    pub fn read(&self) -> RwLockReadGuard<'_, Listeners> {
        self.0.listeners.read().expect("a panic ends the process")
    }

    /// The command must hold every shard.
    pub fn write(&self) -> RwLockWriteGuard<'_, Listeners> {
        self.0.listeners.write().expect("a panic ends the process")
    }

    #[inline]
    pub fn has_monitors(&self) -> bool {
        self.0.has_monitors.load(Ordering::Acquire)
    }

    pub fn add_monitor(&self, client: Recipient) {
        self.write().monitors.insert(client);
        self.0.has_monitors.store(true, Ordering::Release);
    }

    pub fn forget(&self, client: Recipient) {
        let listeners = &mut *self.write();
        listeners.subscriptions.forget(client);
        listeners.trackers.remove(client.id);
        listeners.monitors.remove(client);
        self.0.has_monitors.store(!listeners.monitors.members().is_empty(), Ordering::Release);
    }
}
