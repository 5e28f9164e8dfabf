//! A large list: a deque of chunks, each of which knows its position.
//!
//! Chunks fill, split and merge where Redis's nodes do, because a list goes back to being a
//! `listpack` only when it is down to one node.

use std::collections::VecDeque;
use std::ops::Range;

use super::chunk::Chunk;
use super::element::Elements;
use super::run::{Amount, Limit, Run};
use super::{Element, End, MAX_RUN};
use crate::storage::table::{Object, Tie, Undo};
use crate::storage::types::chunks::{QUICK_TO_FREE, compact_each, left_after_freeing};

/// What Redis allows for the framing of an element, when it asks whether one fits a node.
const FRAMING_ESTIMATE: usize = 8;

/// How to take a change back. Chunks get their old bounds, which decide the encoding later on.
enum Step {
    Pushed(End),
    /// Packed elements that left the outermost chunk.
    Cut(End, Box<[u8]>),
    /// From `at` on, `len` chunks stand where these did.
    Replaced {
        at: usize,
        len: usize,
        old: Vec<Chunk>,
    },
}

/// Invariants: no chunk is empty, and each one's position is where the one before it ends. The
/// outermost chunks are never compressed, so pushes and pops need not ask.
#[derive(Clone)]
pub(super) struct Chain {
    pub(super) chunks: VecDeque<Chunk>,
    len: usize,
    /// The settings as they were when the list became large.
    limit: Limit,
    undo: Undo<(), Step>,
}

impl Chain {
    pub(super) fn new(packed: &[u8], amount: Amount, limit: Limit) -> Self {
        let first = (amount.count > 0).then(|| Chunk::new(packed, amount, 0));
        Self {
            chunks: first.into_iter().collect(),
            len: amount.count,
            limit,
            undo: Undo::default(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The chunk that has an element, and the element's index there.
    #[inline]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        let head = &self.chunks[0];
        if index < head.len() {
            return (0, index);
        }
        let (position, last) = (head.position + index as i64, self.chunks.len() - 1);
        if let Ok(index) = usize::try_from(position - self.chunks[last].position) {
            return (last, index);
        }
        let at = self.chunks.partition_point(|chunk| chunk.end_position() <= position);
        (at, (position - self.chunks[at].position) as usize)
    }

    #[inline]
    pub(super) fn push(&mut self, end: End, text: &[u8]) {
        self.undo.note(|| Step::Pushed(end));
        let outermost = self.outermost(end);
        if !self.has_room(outermost, text) {
            return self.push_chunk(end, text);
        }
        let chunk = &mut self.chunks[outermost];
        chunk.insert(if end == End::Head { 0 } else { chunk.len() }, Element::of(text));
        chunk.position -= i64::from(end == End::Head);
        self.len += 1;
    }

    /// Adds a chunk at the tail of a list that is being loaded.
    pub(super) fn push_packed(&mut self, packed: &[u8], amount: Amount) {
        let position = self.chunks.back().map_or(0, Chunk::end_position);
        self.chunks.push_back(Chunk::new(packed, amount, position));
        self.len += amount.count;
        self.settle(0..0, self.chunks.len() - 1);
    }

    #[cold]
    fn push_chunk(&mut self, end: End, text: &[u8]) {
        let outermost = self.outermost(end);
        self.chunks.get_mut(outermost).map(Chunk::shrink_to_fit);
        let at = if end == End::Head { 0 } else { self.chunks.len() };
        self.chunks.insert(at, chunk_of(text));
        self.len += 1;
        self.renumber(at..at + 1);
        self.settle(0..0, self.chunks.len() - 1);
    }

    #[inline]
    pub(super) fn cut(&mut self, end: End, mut count: usize) {
        self.len -= count;
        while count > 0 {
            let outermost = self.outermost(end);
            let chunk = &mut self.chunks[outermost];
            if count < chunk.len() {
                self.undo.note_holding(|| {
                    let packed = &chunk.packed()[chunk.outer_range(end, count)];
                    (Step::Cut(end, packed.into()), packed.len())
                });
                chunk.cut(end, count);
                chunk.position += if end == End::Head { count as i64 } else { 0 };
                return;
            }
            count = self.cut_chunks(end, count);
        }
    }

    /// Drops the whole chunks among `count` elements, without expanding them. Returns the rest.
    #[cold]
    fn cut_chunks(&mut self, end: End, mut count: usize) -> usize {
        let total = self.chunks.len();
        while let outermost = self.outermost(end)
            && let Some(len) = self.chunks.get(outermost).map(Chunk::len)
            && len <= count
        {
            count -= len;
            let old = self.chunks.remove(outermost);
            self.undo.note_holding(|| replaced(outermost, 0, Vec::from_iter(old)));
        }
        self.release_spare_capacity();
        self.settle(0..0, total);
        count
    }

    /// Puts `text` next to the element at `pivot`, on the side towards `side`.
    pub(super) fn insert_beside(&mut self, pivot: usize, side: End, text: &[u8]) {
        let (at, index) = self.locate(pivot);
        let (before, total) = (self.save_around(at), self.chunks.len());
        let after = usize::from(side == End::Tail);
        let (index, element) = (index + after, Element::of(text));
        let neighbour = if side == End::Tail { at + 1 } else { at.wrapping_sub(1) };
        if self.has_room(at, text) {
            self.chunks[at].expand().insert(index, element);
        } else if (1..self.chunks[at].len()).contains(&index) {
            let rest = self.chunks[at].expand().split_off(index);
            self.chunks.insert(at + 1, rest);
            if self.is_oversize(text) {
                self.chunks.insert(at + 1, chunk_of(text));
            } else {
                self.chunks[at + after].insert(if after == 1 { 0 } else { index }, element);
                self.merge_around(at + 1 - after);
            }
        } else if self.has_room(neighbour, text) {
            let chunk = self.chunks[neighbour].expand();
            chunk.insert(if after == 1 { 0 } else { chunk.len() }, element);
        } else {
            self.chunks.insert(at + after, chunk_of(text));
        }
        self.len += 1;
        self.renumber_around(at);
        self.settle(self.around(at), total);
        self.note_replaced(before);
    }

    pub(super) fn replace(&mut self, index: usize, text: &[u8]) {
        let (at, index) = self.locate(index);
        let (before, total) = (self.save_around(at), self.chunks.len());
        let joins_next = self.holds_oversize(at) && self.has_room(at + 1, text);
        let (is_oversize, chunk) = (self.is_oversize(text), &mut self.chunks[at]);
        if joins_next {
            self.chunks.remove(at);
            self.chunks[at].expand().insert(0, Element::of(text));
            self.chunks[at].position -= 1;
        } else if chunk.len() == 1 {
            let position = std::mem::replace(chunk, chunk_of(text)).position;
            chunk.position = position;
        } else if !is_oversize && chunk.expand().packed().len() < MAX_RUN {
            chunk.replace(index, Element::of(text));
        } else {
            let after = chunk.expand().split_off(index + 1);
            chunk.split_off(index);
            self.chunks.insert(at + 1, after);
            self.chunks.insert(at + 1, chunk_of(text));
            self.drop_empty(at..at + 3);
            let centre = at + usize::from(index > 0);
            self.merge_around(centre);
            self.renumber_around(centre);
        }
        self.settle(self.around(at), total);
        self.note_replaced(before);
    }

    pub(super) fn remove_equal(&mut self, unwanted: Element, end: End, most: usize) -> usize {
        let (total, mut visited, mut removed) = (self.chunks.len(), 0, 0);
        let mut old = Vec::new();
        while visited < total && removed < most {
            let at = if end == End::Head { visited } else { total - 1 - visited };
            let chunk = &mut self.chunks[at];
            old.extend(self.undo.is_open().then(|| chunk.clone()));
            removed += chunk.weed(unwanted, end, most - removed);
            visited += 1;
        }
        self.len -= removed;
        let left =
            self.drop_empty(if end == End::Head { 0..visited } else { total - visited..total });
        if removed > 0 {
            self.undo.note_holding(|| {
                if end == End::Tail {
                    old.reverse();
                }
                replaced(left.start, left.len(), old)
            });
        }
        self.renumber(left.clone());
        self.settle(left, total);
        removed
    }

    /// If a checkpoint is open: where the chunks start that an edit at `at` may split or merge,
    /// those chunks, and how many chunks there are besides.
    fn save_around(&self, at: usize) -> Option<(usize, Vec<Chunk>, usize)> {
        let range = self.undo.is_open().then(|| self.around(at))?;
        let others = self.chunks.len() - range.len();
        Some((range.start, self.chunks.range(range).cloned().collect(), others))
    }

    fn note_replaced(&mut self, saved: Option<(usize, Vec<Chunk>, usize)>) {
        if let Some((at, old, others)) = saved {
            self.undo.note_holding(|| replaced(at, self.chunks.len() - others, old));
        }
    }

    fn take_back(&mut self, step: Step) {
        match step {
            Step::Pushed(end) => self.cut(end, 1),
            Step::Cut(end, packed) => {
                let (outermost, more) = (self.outermost(end), Amount::of_all(&packed));
                let chunk = &mut self.chunks[outermost];
                let at = if end == End::Head { 0 } else { chunk.packed().len() };
                chunk.open(at..at, packed.len(), chunk.amount() + more).copy_from_slice(&packed);
                chunk.position -= if end == End::Head { more.count as i64 } else { 0 };
                self.len += more.count;
            }
            Step::Replaced { at, len, old } => {
                let total = self.chunks.len();
                self.len -= self.chunks.drain(at..at + len).map(|it| it.len()).sum::<usize>();
                self.len += old.iter().map(Chunk::len).sum::<usize>();
                let count = old.len();
                // Rotating moves the shorter side, and only once.
                self.chunks.rotate_left(at);
                old.into_iter().rev().for_each(|chunk| self.chunks.push_front(chunk));
                self.chunks.rotate_right(at);
                self.renumber(at..at + count);
                self.settle(at..at + count, total);
            }
        }
    }

    /// Compresses inner chunks and expands outer ones, after edits in `edited` of a chain that had
    /// `old_total` chunks. Any other chunk has changed sides only if it is near a border.
    fn settle(&mut self, edited: Range<usize>, old_total: usize) {
        let (depth, total) = (self.limit.compress_depth as usize, self.chunks.len());
        if depth == 0 {
            return;
        }
        let (inner, shift) = (depth..total.saturating_sub(depth), total.abs_diff(old_total));
        let near = |border: usize| border.saturating_sub(shift)..total.min(border + shift);
        for at in edited.chain(near(inner.start)).chain(near(inner.end)) {
            if inner.contains(&at) {
                self.chunks[at].compress();
            } else {
                self.chunks[at].expand();
            }
        }
    }

    /// The only chunk, unless it is that of an element too large to be packed with others.
    #[inline]
    pub(super) fn sole_chunk(&self) -> Option<&Chunk> {
        let chunk = self.chunks.front().filter(|_| self.chunks.len() == 1)?;
        (chunk.len() > 1 || chunk.packed().len() <= self.limit.size()).then_some(chunk)
    }

    /// With no chunks, this is an index of none.
    #[inline]
    fn outermost(&self, end: End) -> usize {
        if end == End::Head { 0 } else { self.chunks.len().wrapping_sub(1) }
    }

    #[inline]
    fn has_room(&self, at: usize, text: &[u8]) -> bool {
        let more = Amount { count: 1, size: text.len() + FRAMING_ESTIMATE };
        self.chunks.get(at).is_some_and(|chunk| self.limit.allows(chunk.amount() + more))
    }

    fn is_oversize(&self, text: &[u8]) -> bool {
        text.len() > self.limit.size()
    }

    /// Whether a chunk is that of an element too large to be packed with others.
    fn holds_oversize(&self, at: usize) -> bool {
        let is_oversize =
            |element: Element| matches!(element, Element::Text(it) if self.is_oversize(it));
        self.chunks[at].len() == 1 && Elements(&self.chunks[at].read()).any(is_oversize)
    }

    /// Joins what fits together of the two chunks on each side, and then of the centre.
    fn merge_around(&mut self, mut centre: usize) {
        self.merge_with_next(centre + 1);
        centre -= usize::from(centre >= 2 && self.merge_with_next(centre - 2));
        centre -= usize::from(centre >= 1 && self.merge_with_next(centre - 1));
        self.merge_with_next(centre);
    }

    fn merge_with_next(&mut self, at: usize) -> bool {
        let fits = |next: &Chunk| self.limit.allows(self.chunks[at].amount() + next.amount());
        let next = self.chunks.get(at + 1).is_some_and(fits).then(|| self.chunks.remove(at + 1));
        next.flatten().map(|next| self.chunks[at].append(&next)).is_some()
    }

    /// Returns what is left of `range`.
    fn drop_empty(&mut self, range: Range<usize>) -> Range<usize> {
        let mut kept = range.start;
        for at in range.clone() {
            if self.chunks[at].len() > 0 {
                self.chunks.swap(kept, at);
                kept += 1;
            }
        }
        self.chunks.drain(kept..range.end);
        self.release_spare_capacity();
        range.start..kept
    }

    fn release_spare_capacity(&mut self) {
        if self.chunks.capacity() > 8.max(4 * self.chunks.len()) {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
    }

    fn renumber_around(&mut self, at: usize) {
        self.renumber(self.around(at));
    }

    fn around(&self, at: usize) -> Range<usize> {
        at.saturating_sub(3)..self.chunks.len().min(at + 4)
    }

    /// Mends the positions after edits in `edited`, from there to the nearer end.
    fn renumber(&mut self, edited: Range<usize>) {
        if edited.start < self.chunks.len() - edited.end {
            for at in (0..edited.end).rev() {
                let len = self.chunks[at].len() as i64;
                self.chunks[at].position = self.chunks[at + 1].position - len;
            }
        } else {
            for at in edited.start.max(1)..self.chunks.len() {
                self.chunks[at].position = self.chunks[at - 1].end_position();
            }
        }
    }
}

fn replaced(at: usize, len: usize, old: Vec<Chunk>) -> (Step, usize) {
    let bytes = old.iter().map(Chunk::memory_usage).sum();
    (Step::Replaced { at, len, old }, bytes)
}

/// A chunk of one element, which has yet to be given its position.
fn chunk_of(text: &[u8]) -> Chunk {
    let mut chunk = Chunk::new(&[], Amount::default(), 0);
    chunk.insert(0, Element::of(text));
    chunk
}

impl Object for Chain {
    fn memory_usage(&self) -> usize {
        let buffers: usize = self.chunks.iter().map(Chunk::memory_usage).sum();
        size_of::<Self>() + self.chunks.capacity() * size_of::<Chunk>() + buffers
    }

    fn is_slow_to_free(&self) -> bool {
        self.chunks.len() > QUICK_TO_FREE
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.chunks.truncate(left_after_freeing(self.chunks.len(), budget));
        self.chunks.is_empty()
    }

    fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        compact_each(&mut self.chunks, cursor, budget, Chunk::compact)
    }

    fn open_checkpoint(&mut self, tie: Tie) -> bool {
        self.undo.open(tie, ());
        true
    }

    fn tie(&self) -> Option<&Tie> {
        self.undo.tie()
    }

    fn keep_changes(&mut self) {
        self.undo.close();
    }

    fn undo_changes(&mut self) {
        let steps = self.undo.close().into_iter().flat_map(|((), steps)| steps);
        steps.for_each(|step| self.take_back(step));
    }
}
