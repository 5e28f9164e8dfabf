//! The entries of a stream, and the counters that describe those that are gone.

use std::collections::VecDeque;

use triomphe::Arc;

use super::node::{Extent, Node};
use super::{Id, Message, NodeLimits};
use crate::protocol::resp::Args;
use crate::storage::table::Undo;

#[derive(Debug, Clone, Copy)]
pub enum Threshold {
    MaxLen(usize),
    MinId(Id),
}

#[derive(Debug, Clone, Copy)]
pub struct Trim {
    pub threshold: Threshold,
    /// Only whole nodes go.
    pub approximate: bool,
    /// The most entries to remove.
    pub limit: usize,
}

/// How to take back a change to the nodes.
pub(super) enum LogStep {
    NodeAdded,
    /// The last node got an entry.
    Pushed(Extent),
    Changed(usize, Arc<Node>),
    Removed(usize, Arc<Node>),
}

fn changed<S: From<LogStep>>(at: usize, node: &Arc<Node>) -> (S, usize) {
    (LogStep::Changed(at, Arc::clone(node)).into(), node.memory_usage())
}

#[derive(Clone, Default)]
pub struct Log {
    pub(super) nodes: VecDeque<Arc<Node>>,
    len: usize,
    pub last_id: Id,
    pub max_deleted_id: Id,
    pub entries_added: i64,
}

impl Log {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// `id` is above [`Self::last_id`], and `pairs` is one or more fields with their values.
    #[inline]
    pub(super) fn push<B, S: From<LogStep>>(
        &mut self,
        id: Id,
        pairs: Args,
        limits: NodeLimits,
        undo: &mut Undo<B, S>,
    ) {
        let last = self.nodes.back_mut();
        // `XSETID` can take the last ID back below deleted entries of the last node.
        if last.as_ref().is_none_or(|node| !node.has_room(pairs, limits) || id <= node.end) {
            last.and_then(Arc::get_mut).map(Node::shrink_to_fit);
            self.lower_ends_to(id, undo);
            undo.note(|| LogStep::NodeAdded.into());
            self.nodes.push_back(Arc::new(Node::new(id, pairs.groups().map(|[name, _]| name))));
        }
        let last = self.nodes.back_mut().expect("there is a node with room");
        undo.note(|| LogStep::Pushed(last.extent()).into());
        Arc::make_mut(last).push(id, pairs);
        (self.last_id, self.len) = (id, self.len + 1);
        self.entries_added = self.entries_added.saturating_add(1);
    }

    /// Some may be empty.
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(|node| &**node)
    }

    /// Adds a loaded node, whose entries are above [`Self::last_id`] and which had `deleted` more.
    pub(super) fn push_node(&mut self, mut node: Node, deleted: usize) {
        node.note_deleted(deleted);
        node.shrink_to_fit();
        (self.last_id, self.len) = (node.end, self.len + node.len);
        self.entries_added += node.len as i64;
        self.nodes.push_back(Arc::new(node));
    }

    /// Keeps the nodes' ends in order, for searching.
    fn lower_ends_to<B, S: From<LogStep>>(&mut self, id: Id, undo: &mut Undo<B, S>) {
        for (at, node) in self.nodes.iter_mut().enumerate().rev().take_while(|it| it.1.end >= id) {
            undo.note_holding(|| changed(at, node));
            Arc::make_mut(node).end = id.previous().unwrap_or(id);
        }
    }

    /// The entries from `start` on.
    pub fn iter_from(&self, start: Id) -> impl Iterator<Item = Message<'_>> {
        let nodes = self.nodes.range(self.node_of(start)..);
        let messages = nodes.flat_map(move |node| node.messages_near(start));
        messages.skip_while(move |message| message.id < start)
    }

    /// The entries from `end` back.
    pub fn iter_back_from(&self, end: Id) -> impl Iterator<Item = Message<'_>> {
        let nodes = self.nodes.range(..self.nodes.len().min(self.node_of(end) + 1)).rev();
        nodes.flat_map(move |node| {
            let mut messages = Vec::with_capacity(node.len);
            messages.extend(node.messages().take_while(|message| message.id <= end));
            messages.into_iter().rev()
        })
    }

    pub fn get(&self, id: Id) -> Option<Message<'_>> {
        self.iter_from(id).next().filter(|message| message.id == id)
    }

    pub fn first(&self) -> Option<Message<'_>> {
        self.nodes.iter().find_map(|node| node.messages().next())
    }

    pub fn last(&self) -> Option<Message<'_>> {
        self.nodes.iter().rev().find_map(|node| node.messages_near(Id::MAX).last())
    }

    /// 0-0 if there are no entries.
    pub fn first_id(&self) -> Id {
        self.first().map_or(Id::MIN, |message| message.id)
    }

    /// Whether there was such an entry.
    pub(super) fn remove<B, S: From<LogStep>>(&mut self, id: Id, undo: &mut Undo<B, S>) -> bool {
        if self.get(id).is_none() {
            return false;
        }
        let at = self.node_of(id);
        if self.nodes[at].len == 1 {
            self.remove_node(at, undo);
        } else {
            undo.note_holding(|| changed(at, &self.nodes[at]));
            Arc::make_mut(&mut self.nodes[at]).remove_where(|it| (it <= id).then_some(it == id));
        }
        (self.len, self.max_deleted_id) = (self.len - 1, self.max_deleted_id.max(id));
        true
    }

    fn remove_node<B, S: From<LogStep>>(&mut self, at: usize, undo: &mut Undo<B, S>) {
        if let Some(node) = self.nodes.remove(at) {
            let bytes = node.memory_usage();
            undo.note_holding(|| (LogStep::Removed(at, node).into(), bytes));
        }
    }

    /// A log of no nodes with the same counters.
    pub(super) fn counters(&self) -> Self {
        Self { nodes: VecDeque::new(), ..*self }
    }

    pub(super) fn set_counters(&mut self, counters: Self) {
        *self = Self { nodes: std::mem::take(&mut self.nodes), ..counters };
    }

    /// It leaves the counters as they are.
    pub(super) fn take_back(&mut self, step: LogStep) {
        match step {
            LogStep::NodeAdded => drop(self.nodes.pop_back()),
            LogStep::Pushed(extent) => {
                let last = self.nodes.back_mut().expect("later steps have been taken back");
                Arc::make_mut(last).unpush(extent);
            }
            LogStep::Changed(at, node) => self.nodes[at] = node,
            LogStep::Removed(at, node) => self.nodes.insert(at, node),
        }
    }

    /// Says how many entries went. If there is a `release`, each one needs its consent.
    pub(super) fn trim<B, S: From<LogStep>>(
        &mut self,
        trim: Trim,
        undo: &mut Undo<B, S>,
        mut release: Option<impl FnMut(Id, &mut Undo<B, S>) -> bool>,
    ) -> usize {
        let (before, mut at) = (self.len, 0);
        while let Some(node) = self.nodes.get_mut(at)
            && before - self.len + node.len <= trim.limit
        {
            let is_wholly_due = match trim.threshold {
                Threshold::MaxLen(most) if self.len <= most => break,
                Threshold::MaxLen(most) => self.len - node.len >= most,
                Threshold::MinId(least) => node.end < least,
            };
            if is_wholly_due && release.is_none() {
                self.len -= node.len;
                self.remove_node(at, undo);
                continue;
            }
            if trim.approximate && release.is_none() {
                break;
            }
            undo.note_holding(|| changed(at, node));
            Arc::make_mut(node).remove_where(|id| {
                let is_due = match trim.threshold {
                    Threshold::MaxLen(most) => self.len > most,
                    Threshold::MinId(least) => id < least,
                };
                let goes =
                    is_due.then(|| release.as_mut().is_none_or(|release| release(id, undo)))?;
                self.len -= usize::from(goes);
                Some(goes)
            });
            match (is_wholly_due, node.len) {
                (false, _) => break,
                (true, 0) => self.remove_node(at, undo),
                (true, _) => at += 1,
            }
        }
        before - self.len
    }

    /// How many entries had been added once `id` was, if the counters can tell.
    pub(super) fn count_up_to(&self, id: Id) -> Option<i64> {
        if self.entries_added == 0 || self.is_empty() && id <= self.last_id {
            return Some(self.entries_added);
        }
        if id != Id::MIN && id < self.max_deleted_id {
            return None;
        }
        if id >= self.last_id {
            return (id == self.last_id).then_some(self.entries_added);
        }
        let first = self.first_id();
        let trimmed = self.entries_added - self.len as i64;
        (id <= first && self.max_deleted_id < first).then_some(trimmed + i64::from(id == first))
    }

    pub(super) fn has_gap_from(&self, id: Id) -> bool {
        !self.is_empty() && self.max_deleted_id != Id::MIN && id <= self.max_deleted_id
    }

    fn node_of(&self, id: Id) -> usize {
        // Most reads are of new entries, and each probe of a search would wait for memory.
        match self.nodes.len().checked_sub(2) {
            Some(at) if self.nodes[at].end < id => {
                at + 1 + usize::from(self.nodes[at + 1].end < id)
            }
            _ => self.nodes.partition_point(|node| node.end < id),
        }
    }
}
