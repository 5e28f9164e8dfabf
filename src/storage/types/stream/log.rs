//! The entries of a stream, and the counters that describe those that are gone.

use std::cell::Cell;
use std::collections::VecDeque;

use triomphe::Arc;

use super::node::{Extent, Node};
use super::{Id, Message, NodeLimits};
use crate::protocol::resp::Args;
use crate::storage::table::Undo;
use crate::storage::types::chunks::{compact_each, compact_shared, left_after_freeing};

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
    nodes: VecDeque<Arc<Node>>,
    /// The memory of the nodes.
    node_bytes: usize,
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
        let last = self.nodes.back();
        // `XSETID` can take the last ID back below deleted entries of the last node.
        if last.is_none_or(|node| !node.has_room(pairs, limits) || id <= node.end) {
            if last.is_some_and(Arc::is_unique) {
                self.edit(self.nodes.len() - 1, Node::shrink_to_fit);
            }
            self.lower_ends_to(id, undo);
            undo.note(|| LogStep::NodeAdded.into());
            let node = Node::new(id, pairs.groups().map(|[name, _]| name));
            self.insert(self.nodes.len(), Arc::new(node));
        }
        self.edit(self.nodes.len() - 1, |last| {
            undo.note(|| LogStep::Pushed(last.extent()).into());
            last.push(id, pairs);
        });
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
        self.insert(self.nodes.len(), Arc::new(node));
    }

    /// This, [`Self::insert`] and [`Self::take`] keep count of the nodes' memory.
    #[inline]
    fn edit(&mut self, at: usize, change: impl FnOnce(&mut Node)) {
        self.node_bytes -= self.nodes[at].memory_usage();
        let node = Arc::make_mut(&mut self.nodes[at]);
        change(node);
        self.node_bytes += node.memory_usage();
    }

    fn insert(&mut self, at: usize, node: Arc<Node>) {
        self.node_bytes += node.memory_usage();
        self.nodes.insert(at, node);
    }

    fn take(&mut self, at: usize) -> Arc<Node> {
        let node = self.nodes.remove(at).expect("the node exists");
        self.node_bytes -= node.memory_usage();
        node
    }

    /// Keeps the nodes' ends in order, for searching.
    fn lower_ends_to<B, S: From<LogStep>>(&mut self, id: Id, undo: &mut Undo<B, S>) {
        for at in self.node_of(id)..self.nodes.len() {
            undo.note_holding(|| changed(at, &self.nodes[at]));
            self.edit(at, |node| node.end = id.previous().unwrap_or(id));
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
            self.edit(at, |node| _ = node.remove_where(|it| (it <= id).then_some(it == id)));
        }
        (self.len, self.max_deleted_id) = (self.len - 1, self.max_deleted_id.max(id));
        true
    }

    fn remove_node<B, S: From<LogStep>>(&mut self, at: usize, undo: &mut Undo<B, S>) {
        let node = self.take(at);
        let bytes = node.memory_usage();
        undo.note_holding(|| (LogStep::Removed(at, node).into(), bytes));
    }

    /// A log of no nodes with the same counters.
    pub(super) fn counters(&self) -> Self {
        Self { nodes: VecDeque::new(), node_bytes: 0, ..*self }
    }

    pub(super) fn set_counters(&mut self, counters: Self) {
        let (nodes, node_bytes) = (std::mem::take(&mut self.nodes), self.node_bytes);
        *self = Self { nodes, node_bytes, ..counters };
    }

    /// It leaves the counters as they are.
    pub(super) fn take_back(&mut self, step: LogStep) {
        match step {
            LogStep::NodeAdded => drop(self.take(self.nodes.len() - 1)),
            LogStep::Pushed(extent) => self.edit(self.nodes.len() - 1, |last| last.unpush(extent)),
            LogStep::Changed(at, node) => {
                self.node_bytes += node.memory_usage();
                self.node_bytes -= std::mem::replace(&mut self.nodes[at], node).memory_usage();
            }
            LogStep::Removed(at, node) => self.insert(at, node),
        }
    }

    /// Says how many entries went. If there is a `release`, each one needs its consent. It gives
    /// `None` if neither that entry nor a later one may go.
    pub(super) fn trim<B, S: From<LogStep>>(
        &mut self,
        trim: Trim,
        undo: &mut Undo<B, S>,
        mut release: Option<impl FnMut(Id, &mut Undo<B, S>) -> Option<bool>>,
    ) -> usize {
        let (before, mut at) = (self.len, 0);
        while let Some(node) = self.nodes.get(at)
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
            let (mut len, mut goes_on) = (self.len, is_wholly_due);
            let verdict = |id| {
                let is_due = match trim.threshold {
                    Threshold::MaxLen(most) => len > most,
                    Threshold::MinId(least) => id < least,
                };
                let goes =
                    is_due.then(|| release.as_mut().map_or(Some(true), |it| it(id, undo)))?;
                goes_on &= goes.is_some();
                len -= usize::from(goes?);
                goes
            };
            self.edit(at, |node| _ = node.remove_where(verdict));
            self.len = len;
            match (goes_on, self.nodes[at].len) {
                (false, _) => break,
                (true, 0) => self.remove_node(at, undo),
                (true, _) => at += 1,
            }
        }
        before - self.len
    }

    pub(super) fn memory_usage(&self) -> usize {
        16 * self.nodes.len() + self.node_bytes
    }

    /// As `Object::free_some`.
    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        let left = left_after_freeing(self.nodes.len(), budget);
        self.node_bytes -= self.nodes.drain(left..).map(|it| it.memory_usage()).sum::<usize>();
        self.nodes.is_empty()
    }

    /// As `Object::compact`.
    pub(super) fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        let node_bytes = Cell::from_mut(&mut self.node_bytes);
        let compact = |node: &mut Arc<Node>| {
            let others = node_bytes.get() - node.memory_usage();
            let len = compact_shared(node).map_or(0, Node::compact);
            node_bytes.set(others + node.memory_usage());
            len
        };
        compact_each(&mut self.nodes, cursor, budget, compact)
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
