//! Everything that must hear when one of a shard's keys changes.

use std::sync::Arc;

use super::trial::Observation;
use super::{Effects, Listeners, Topic, TrackedKeys, Waiters, Watches};
use crate::base::fault::{Fault, injected};
use crate::control::Config;

/// What happened to a key: its class of keyspace notification, and the event's name there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Generic(&'static str),
    String(&'static str),
    List(&'static str),
    Set(&'static str),
    Hash(&'static str),
    SortedSet(&'static str),
    Stream(&'static str),
    Module(&'static str),
    Expired,
    Evicted,
    New,
    Overwritten,
    TypeChanged,
    Miss,
    /// A change that Redis raises no notification for.
    Unannounced,
}

impl Event {
    /// Its letter in `notify-keyspace-events`, and its name.
    fn class_and_name(self) -> (u8, &'static str) {
        match self {
            Self::Generic(name) => (b'g', name),
            Self::String(name) => (b'$', name),
            Self::List(name) => (b'l', name),
            Self::Set(name) => (b's', name),
            Self::Hash(name) => (b'h', name),
            Self::SortedSet(name) => (b'z', name),
            Self::Stream(name) => (b't', name),
            Self::Module(name) => (b'd', name),
            Self::Expired => (b'x', "expired"),
            Self::Evicted => (b'e', "evicted"),
            Self::New => (b'n', "new"),
            Self::Overwritten => (b'o', "overwritten"),
            Self::TypeChanged => (b'c', "type_changed"),
            Self::Miss => (b'm', "keymiss"),
            Self::Unannounced => (0, ""),
        }
    }
}

#[derive(Default)]
pub struct Observers {
    pub waiters: Waiters,
    pub watches: Watches,
    pub tracked: TrackedKeys,
    /// As of the shard's place in the order.
    pub(super) listeners: Arc<Listeners>,
    /// Some tracker is in broadcast mode.
    has_prefixes: bool,
    /// A bit for each letter of `notify-keyspace-events`, or none if nothing would be sent.
    classes: u128,
    /// What storing a value did to its key, to be announced ahead of the command's own event.
    deferred: Vec<(usize, Box<[u8]>, Event)>,
}

impl Observers {
    pub fn configure(&mut self, config: &Config) {
        let bits =
            |letters: &[u8]| letters.iter().fold(0, |bits, letter| bits | 1 << (letter & 127));
        self.classes = bits(&config.notify_keyspace_events);
        if self.announces(b'A') {
            self.classes |= bits(b"g$lshzxetd");
        }
        if !self.announces(b'K') && !self.announces(b'E') && !self.announces_fields() {
            self.classes = 0;
        }
    }

    #[inline]
    pub fn listeners(&self) -> &Arc<Listeners> {
        &self.listeners
    }

    pub fn adopt_listeners(&mut self, listeners: &Arc<Listeners>) {
        self.has_prefixes = listeners.trackers.prefix_count() > 0;
        self.listeners = Arc::clone(listeners);
    }

    #[inline]
    fn has_trackers(&self) -> bool {
        self.tracked.key_count() > 0 || self.has_prefixes
    }

    /// Whether no change to any key matters to anyone.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
            && self.watches.is_empty()
            && !self.has_trackers()
            && self.classes == 0
    }

    pub fn on_changed(&mut self, db: usize, key: &[u8], event: Event, effects: &mut Effects) {
        if !injected(Fault::TrialIsObserved)
            && effects.withholds(key, Observation::Change { db, event })
        {
            return;
        }
        self.waiters.on_changed(db, key, effects);
        self.watches.on_changed(db, key, event);
        if self.has_trackers() {
            // Expiry is nobody's own doing, even if their command found it out.
            let writer = effects.client.filter(|_| {
                !matches!(event, Event::Expired | Event::Evicted | Event::Hash("hexpired"))
            });
            self.tracked.invalidate(key, writer, &self.listeners.trackers, effects);
            self.listeners.trackers.announce_change(key, writer, effects);
        }
        self.announce(db, key, event, effects);
    }

    #[inline]
    pub(super) fn defer(&mut self, db: usize, key: &[u8], event: Event) {
        if self.announces(event.class_and_name().0) {
            self.deferred.push((db, key.into(), event));
        }
    }

    #[inline]
    pub(super) fn announce_deferred(&mut self, effects: &mut Effects) {
        if self.deferred.is_empty() {
            return;
        }
        for (db, key, event) in std::mem::take(&mut self.deferred) {
            self.announce(db, &key, event, effects);
        }
    }

    #[inline]
    pub(super) fn announces_fields(&self) -> bool {
        self.announces(b'h') && b"STIV".iter().any(|class| self.announces(*class))
    }

    /// Publishes the notifications that name the fields of a hash which an event touched.
    pub(super) fn announce_fields(
        &self,
        db: usize,
        key: &[u8],
        event: &str,
        fields: &[&[u8]],
        effects: &mut Effects,
    ) {
        let subscriptions = &self.listeners.subscriptions;
        let counted = |word: &[u8]| [format!("{}:", word.len()).as_bytes(), word].concat();
        let listed = fields.iter().map(|field| counted(field)).collect::<Vec<_>>().join(&b',');
        let mut send = |class, space, subject: &[&[u8]], message: &[&[u8]]| {
            if self.announces(class) {
                let channel =
                    [format!("__subkey{space}@{db}__:").as_bytes(), &subject.concat()].concat();
                subscriptions.publish(Topic::Channel, &channel, &message.concat(), effects);
            }
        };
        let event = event.as_bytes();
        send(b'S', "space", &[key], &[event, b"|", &listed]);
        send(b'T', "event", &[event], &[&counted(key), b"|", &listed]);
        // A line feed parts the key from the field, so a key cannot have one of its own.
        for field in fields.iter().filter(|_| !key.contains(&b'\n')) {
            send(b'I', "spaceitem", &[key, b"\n", field], &[event]);
        }
        send(b'V', "spaceevent", &[event, b"|", key], &[&listed]);
    }

    /// Publishes a keyspace notification, if its class is on.
    #[inline]
    pub fn announce(&self, db: usize, key: &[u8], event: Event, effects: &mut Effects) {
        let (class, name) = event.class_and_name();
        if self.announces(class) {
            self.publish(db, key, name.as_bytes(), effects);
        }
    }

    #[inline(never)]
    fn publish(&self, db: usize, key: &[u8], name: &[u8], effects: &mut Effects) {
        let subscriptions = &self.listeners.subscriptions;
        for (class, space, subject, message) in
            [(b'K', "keyspace", key, name), (b'E', "keyevent", name, key)]
        {
            if self.announces(class) && subscriptions.client_count() > 0 {
                let channel = [format!("__{space}@{db}__:").as_bytes(), subject].concat();
                subscriptions.publish(Topic::Channel, &channel, message, effects);
            }
        }
    }

    #[inline]
    fn announces(&self, class: u8) -> bool {
        self.classes & 1 << class != 0
    }
}
