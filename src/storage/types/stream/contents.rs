//! All that a stream holds. Every change goes through here, so that it can be taken back.

use super::group_mut::{GroupNotes, GroupStep};
use super::log::LogStep;
use super::needs::Needs;
use super::producers::ProducerStep;
use super::{Group, GroupMut, Id, Log, Name, NodeLimits, OrderedMap, Producers, Retention, Trim};
use crate::base::UnixMillis;
use crate::protocol::resp::Args;
use crate::storage::table::{Object, Tie, Undo};
use crate::storage::types::chunks::QUICK_TO_FREE;

/// What deleting an entry does about the groups that still refer to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum References {
    Keep,
    Delete,
    /// The entry stays until every group has read and acknowledged it.
    Respect,
}

/// What a command has taken out of a stream, entry by entry.
#[derive(Default)]
pub struct Removals {
    /// With the group in which each was pending.
    pub acknowledged: Vec<(Name, Id)>,
    pub deleted: Vec<Id>,
}

/// How to take a change back.
enum Step {
    Log(LogStep),
    Producers(ProducerStep),
    InGroup(Name, GroupStep),
    GroupAdded(Name),
    GroupRemoved(Name, Box<Group>),
}

impl From<LogStep> for Step {
    fn from(step: LogStep) -> Self {
        Self::Log(step)
    }
}

impl From<ProducerStep> for Step {
    fn from(step: ProducerStep) -> Self {
        Self::Producers(step)
    }
}

/// It starts with the counters.
type StreamUndo = Undo<(Log, Producers), Step>;

impl GroupNotes for StreamUndo {
    fn note(&mut self, group: &Name, step: GroupStep) {
        Undo::note(self, || Step::InGroup(group.clone(), step));
    }
}

#[derive(Clone, Default)]
pub struct Contents {
    pub(super) log: Log,
    pub(super) groups: OrderedMap<Name, Group>,
    pub(super) producers: Producers,
    needs: Needs,
    undo: StreamUndo,
}

impl Contents {
    #[inline]
    pub fn log(&self) -> &Log {
        &self.log
    }

    #[inline]
    pub fn groups(&self) -> &OrderedMap<Name, Group> {
        &self.groups
    }

    #[inline]
    pub fn producers(&self) -> &Producers {
        &self.producers
    }

    /// `id` is above the last, and `pairs` is one or more fields with their values.
    #[inline]
    pub fn push(&mut self, id: Id, pairs: Args, limits: NodeLimits) {
        self.log.push(id, pairs, limits, &mut self.undo);
    }

    /// Whether there was such an entry.
    pub fn remove(&mut self, id: Id) -> bool {
        self.log.remove(id, &mut self.undo)
    }

    pub fn set_ids(&mut self, last_id: Id, max_deleted_id: Id, entries_added: i64) {
        let log = &mut self.log;
        (log.last_id, log.max_deleted_id) = (last_id, max_deleted_id);
        log.entries_added = entries_added;
    }

    /// Says how many entries went. `removals` gets what a trim of the oldest entries would not do.
    pub fn trim(&mut self, trim: Trim, references: References, removals: &mut Removals) -> usize {
        let (groups, needs, mut has_spared) = (&mut self.groups, &mut self.needs, false);
        let consent = |id, undo: &mut _| {
            if references == References::Respect && id > needs.read_by_all(groups) {
                return None;
            }
            let goes = release(groups, needs, undo, id, references, removals);
            removals.deleted.extend((goes && has_spared).then_some(id));
            has_spared |= !goes;
            Some(goes)
        };
        self.log.trim(trim, &mut self.undo, (references != References::Keep).then_some(consent))
    }

    /// Deals with the references to an entry, and says whether it may be deleted.
    pub fn release(&mut self, id: Id, references: References, removals: &mut Removals) -> bool {
        release(&mut self.groups, &mut self.needs, &mut self.undo, id, references, removals)
    }

    #[inline]
    pub fn group_mut(&mut self, name: &[u8]) -> Option<(&Log, GroupMut<'_>)> {
        Some((&self.log, changing(self.groups.pair_mut(name)?, &mut self.needs, &mut self.undo)))
    }

    /// No group has the name.
    pub fn add_group(&mut self, name: Name, group: Group) {
        self.undo.note(|| Step::GroupAdded(name.clone()));
        self.needs.note_group(&name, &group, true);
        self.groups.insert(name, group);
    }

    /// Whether there was such a group.
    pub fn remove_group(&mut self, name: &[u8]) -> bool {
        let Some(group) = self.groups.remove(name) else { return false };
        let name = Name::from(name);
        self.needs.note_group(&name, &group, false);
        self.undo.note(|| Step::GroupRemoved(name, Box::new(group)));
        true
    }

    /// Forgets every token.
    pub fn set_retention(&mut self, retention: Retention) {
        let old = self.producers.set_retention(retention);
        self.undo.note(|| ProducerStep::ForgotAll(Box::new(old)).into());
    }

    /// The entry that a producer has lately added with this token.
    pub fn find_token(&mut self, producer: &[u8], token: &[u8], now: UnixMillis) -> Option<Id> {
        self.producers.find(producer, token, now, &mut self.undo)
    }

    /// [`Self::find_token`] has not found the token.
    pub fn record_token(&mut self, producer: &[u8], token: &[u8], id: Id) {
        self.producers.record(producer, token, id, &mut self.undo);
    }

    pub fn count_duplicate(&mut self) {
        self.producers.duplicates += 1;
    }
}

#[inline]
fn changing<'a>(
    (name, group): (&'a Name, &'a mut Group),
    needs: &'a mut Needs,
    undo: &'a mut StreamUndo,
) -> GroupMut<'a> {
    GroupMut::new(name, group, needs, undo.is_open().then_some(undo as _))
}

fn release(
    groups: &mut OrderedMap<Name, Group>,
    needs: &mut Needs,
    undo: &mut StreamUndo,
    id: Id,
    references: References,
    removals: &mut Removals,
) -> bool {
    match references {
        References::Keep => true,
        References::Respect => {
            id <= needs.read_by_all(groups) && needs.holders(groups, id, 1).is_empty()
        }
        References::Delete => {
            for name in needs.holders(groups, id, usize::MAX) {
                let holder = groups.pair_mut(&name).expect("a holder is one of the groups");
                assert!(changing(holder, needs, undo).acknowledge(id), "a holder has the entry");
                removals.acknowledged.push((name, id));
            }
            true
        }
    }
}

impl Object for Contents {
    fn memory_usage(&self) -> usize {
        let groups = self.groups.memory_usage_with(|(name, it)| name.len() + it.memory_usage());
        let others = self.needs.memory_usage() + self.producers.memory_usage();
        size_of::<Self>() + self.log.memory_usage() + groups + others
    }

    fn is_slow_to_free(&self) -> bool {
        self.log.node_count() > QUICK_TO_FREE
            || !self.groups.is_empty()
            || !self.producers.is_empty()
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.log.free_some(budget)
            && self.needs.free_some(budget)
            && self.groups.free_some(budget, Group::free_some)
            && self.producers.free_some(budget)
    }

    fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        self.log.compact(cursor, budget)
    }

    fn open_checkpoint(&mut self, tie: Tie) -> bool {
        self.undo.open(tie, (self.log.counters(), self.producers.counters()));
        true
    }

    fn tie(&self) -> Option<&Tie> {
        self.undo.tie()
    }

    fn keep_changes(&mut self) {
        self.undo.close();
    }

    fn undo_changes(&mut self) {
        let Some(((log, producers), steps)) = self.undo.close() else { return };
        for step in steps {
            match step {
                Step::Log(step) => self.log.take_back(step),
                Step::Producers(step) => self.producers.take_back(step),
                Step::InGroup(name, step) => {
                    let (_, group) =
                        self.group_mut(&name).expect("later steps have been taken back");
                    group.take_back(step);
                }
                Step::GroupAdded(name) => _ = self.remove_group(&name),
                Step::GroupRemoved(name, group) => self.add_group(name, *group),
            }
        }
        self.log.set_counters(log);
        self.producers.set_counters(producers);
    }
}
