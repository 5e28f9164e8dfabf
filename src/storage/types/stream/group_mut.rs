//! Changes to a consumer group, noted so that they can be taken back.
//!
//! A group cannot keep its own notes: it lies in a page that a copy of the stream may take over.

use std::ops::Deref;

use super::group::Progress;
use super::needs::Needs;
use super::{Consumer, Group, Id, Log, Name, Pending};
use crate::base::UnixMillis;

/// What a part of a group was before a change.
pub(super) enum GroupStep {
    Progress(Progress),
    Pending(Id, Option<Pending>),
    ConsumerAdded(Name),
    ConsumerTimes(Name, UnixMillis, Option<UnixMillis>),
    ConsumerRemoved(Box<Consumer>),
}

/// Where the steps of a group go, with the group's name.
pub(super) trait GroupNotes {
    fn note(&mut self, group: &Name, step: GroupStep);
}

/// A group that is being changed. Its methods are those of [`Group`].
pub struct GroupMut<'a> {
    name: &'a Name,
    group: &'a mut Group,
    needs: &'a mut Needs,
    /// Only while a checkpoint is open.
    notes: Option<&'a mut dyn GroupNotes>,
}

impl Deref for GroupMut<'_> {
    type Target = Group;

    #[inline]
    fn deref(&self) -> &Group {
        self.group
    }
}

impl<'a> GroupMut<'a> {
    #[inline]
    pub(super) fn new(
        name: &'a Name,
        group: &'a mut Group,
        needs: &'a mut Needs,
        notes: Option<&'a mut dyn GroupNotes>,
    ) -> Self {
        let mut this = Self { name, group, needs, notes };
        this.note(|group| Some(GroupStep::Progress(group.progress())));
        this
    }

    pub fn set_position(&mut self, last_id: Id, entries_read: Option<i64>) {
        self.needs.note_move(self.last_id, last_id);
        (self.group.last_id, self.group.entries_read) = (last_id, entries_read);
    }

    #[inline]
    pub fn advance(&mut self, id: Id, log: &Log) {
        self.needs.note_move(self.last_id, id);
        self.group.advance(id, log);
    }

    #[inline]
    pub fn touch_consumer(&mut self, name: &[u8], now: UnixMillis) -> (Name, bool) {
        self.note_times(name);
        let (name, is_new) = self.group.touch_consumer(name, now);
        self.note(|_| is_new.then(|| GroupStep::ConsumerAdded(name.clone())));
        (name, is_new)
    }

    #[inline]
    pub fn note_activity(&mut self, name: &[u8], now: UnixMillis) {
        self.note_times(name);
        self.group.note_activity(name, now);
    }

    /// Says how many pending entries went with it.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.group.take_consumer(name)?;
        consumer.pending.iter().for_each(|(id, ())| _ = self.acknowledge(*id));
        let count = consumer.pending.len();
        self.note(|_| Some(GroupStep::ConsumerRemoved(Box::new(consumer))));
        Some(count)
    }

    #[inline]
    pub fn assign(&mut self, id: Id, owner: Option<&Name>, at: UnixMillis, deliveries: i64) {
        let old = self.group.assign(id, owner, at, deliveries);
        if old.is_none() {
            self.needs.note_pending(id, self.name, true);
        }
        self.note(|_| Some(GroupStep::Pending(id, old)));
    }

    /// Whether the entry was pending.
    #[inline]
    pub fn acknowledge(&mut self, id: Id) -> bool {
        let Some(old) = self.group.acknowledge(id) else { return false };
        self.needs.note_pending(id, self.name, false);
        self.note(|_| Some(GroupStep::Pending(id, Some(old))));
        true
    }

    #[inline]
    fn note_times(&mut self, name: &[u8]) {
        self.note(|group| {
            let Consumer { name, seen_at, active_at, .. } = group.consumers().get(name)?;
            Some(GroupStep::ConsumerTimes(name.clone(), *seen_at, *active_at))
        });
    }

    #[inline]
    fn note(&mut self, step: impl FnOnce(&Group) -> Option<GroupStep>) {
        if let Some(notes) = &mut self.notes
            && let Some(step) = step(self.group)
        {
            notes.note(self.name, step);
        }
    }

    pub(super) fn take_back(self, step: GroupStep) {
        let Self { name, group, needs, .. } = self;
        match step {
            GroupStep::Progress(progress) => {
                let from = group.last_id;
                group.set_progress(progress);
                needs.note_move(from, group.last_id);
            }
            GroupStep::Pending(id, old) => {
                needs.note_pending(id, name, old.is_some());
                group.acknowledge(id);
                if let Some(old) = old {
                    group.link(id, old);
                }
            }
            GroupStep::ConsumerAdded(name) => _ = group.take_consumer(&name),
            GroupStep::ConsumerTimes(name, seen_at, active_at) => {
                let consumer = group.consumer_mut(&name).expect("later steps have been taken back");
                (consumer.seen_at, consumer.active_at) = (seen_at, active_at);
            }
            GroupStep::ConsumerRemoved(consumer) => group.put_consumer(*consumer),
        }
    }
}
