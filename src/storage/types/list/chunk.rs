//! A part of a large list, in a buffer that copies of the list share until one writes to it.

use std::borrow::Cow;
use std::iter::repeat_n;
use std::ops::Range;

use triomphe::Arc;

use super::element::Elements;
use super::run::{Amount, LISTPACK_FRAME, Run};
use super::{Element, End};
use crate::storage::codec::{listpack, lzf};
use crate::storage::heap::{self, size_class};

/// The reference count in front of a buffer.
const BUFFER_HEADER: usize = size_of::<usize>();
/// The most that a buffer grows by, beyond what it needs.
const MOST_SPARE: usize = 2048;
/// Fewer bytes than this are not worth compressing.
const LEAST_COMPRESSED: usize = 48;

/// There is room on both sides of the elements, so that neither end has to move the rest.
///
/// A compressed chunk is a listpack under LZF, which a snapshot takes as it is. It must be expanded
/// before it is used as a [`Run`].
#[derive(Clone)]
pub(super) struct Chunk {
    buffer: Arc<[u8]>,
    /// Where the elements lie in the buffer, or will once it is expanded.
    used: Range<usize>,
    amount: Amount,
    is_compressed: bool,
    /// After a try that saved nothing, the bytes to be written before compression is tried again.
    until_retry: u32,
    /// The position of its first element, from an origin that the list's ends move away from.
    pub(super) position: i64,
}

impl Chunk {
    pub(super) fn new(packed: &[u8], amount: Amount, position: i64) -> Self {
        let (buffer, used) = (packed.into(), 0..packed.len());
        Self { buffer, used, amount, is_compressed: false, until_retry: 0, position }
    }

    #[cfg(test)]
    pub(super) fn is_compressed(&self) -> bool {
        self.is_compressed
    }

    /// Whether [`Self::compress`] would try to.
    pub(super) fn may_compress(&self) -> bool {
        !self.is_compressed && self.until_retry == 0 && self.used.len() >= LEAST_COMPRESSED
    }

    /// The chunk stays plain unless that takes a smaller allocation.
    pub(super) fn compress(&mut self) {
        if !self.may_compress() {
            return;
        }
        let size = self.used.len();
        let mut compressed = Vec::with_capacity(size / 2);
        let mut listpack = listpack::Builder::default();
        Elements(self.packed()).add_to(&mut listpack);
        listpack.finish(|bytes| lzf::compress(bytes, &mut compressed));
        if allocation(compressed.len()) < allocation(size) {
            (self.buffer, self.used, self.is_compressed) = (compressed[..].into(), 0..size, true);
        } else {
            self.until_retry = (size / 4) as u32;
        }
    }

    pub(super) fn expand(&mut self) -> &mut Self {
        if self.is_compressed {
            (self.buffer, self.is_compressed) = (self.decompressed()[..].into(), false);
        }
        self
    }

    /// The packed elements, whether or not the chunk is compressed.
    #[inline]
    pub(super) fn read(&self) -> Cow<'_, [u8]> {
        if self.is_compressed { self.decompressed().into() } else { self.packed().into() }
    }

    #[cold]
    fn decompressed(&self) -> Vec<u8> {
        const IS_OURS: &str = "the chunk was compressed here";
        let listpack = lzf::decompress(&self.buffer, self.listpack_len()).expect(IS_OURS);
        if let Some((packed, _)) = listpack::short_texts(&listpack) {
            return packed;
        }
        let mut packed = vec![0; self.used.len()];
        let mut space = &mut packed[..];
        let pack = |it: Element| it.pack(space.split_off_mut(..it.packed_size()).expect(IS_OURS));
        listpack::visit(&listpack, pack).expect(IS_OURS);
        packed
    }

    /// If it is compressed: its bytes, and how many they stand for.
    pub(super) fn compressed_listpack(&self) -> Option<(&[u8], usize)> {
        self.is_compressed.then(|| (&self.buffer[..], self.listpack_len()))
    }

    fn listpack_len(&self) -> usize {
        LISTPACK_FRAME + self.amount.size
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.amount.count
    }

    #[inline]
    pub(super) fn end_position(&self) -> i64 {
        self.position + self.len() as i64
    }

    /// Moves the elements from `index` on to a new chunk.
    pub(super) fn split_off(&mut self, index: usize) -> Self {
        let (kept, moved) = self.packed().split_at(self.offset(index));
        let rest = Self::new(moved, Amount::of_all(moved), self.position + index as i64);
        *self = Self::new(kept, self.amount - rest.amount, self.position);
        rest
    }

    pub(super) fn append(&mut self, next: &Self) {
        let (end, more, amount) = (self.used.len(), next.read(), self.amount + next.amount);
        self.expand().open(end..end, more.len(), amount).copy_from_slice(&more);
    }

    /// As [`Run::remove_equal`], for a chunk that may be compressed. It is left in the same form.
    pub(super) fn weed(&mut self, unwanted: Element, end: End, most: usize) -> usize {
        if !self.is_compressed {
            let removed = self.remove_equal(unwanted, end, most);
            if self.used.len() < self.memory_usage() / 4 {
                self.shrink_to_fit();
            }
            return removed;
        }
        let mut plain = self.clone();
        let removed = plain.expand().remove_equal(unwanted, end, most);
        if removed > 0 {
            plain.compress();
            plain.shrink_to_fit();
            *self = plain;
        }
        removed
    }

    pub(super) fn shrink_to_fit(&mut self) {
        if allocation(self.used.len()) < self.memory_usage() {
            (self.buffer, self.used) = (self.packed().into(), 0..self.used.len());
        }
    }

    /// Moves its buffer if that is misplaced and not shared. Returns the buffer's length.
    pub(super) fn compact(&mut self) -> usize {
        if heap::should_move(self.buffer.as_ptr().cast::<u8>(), self.buffer.len())
            && self.buffer.is_unique()
        {
            self.buffer = self.buffer[..].into();
        }
        self.buffer.len()
    }

    pub(super) fn memory_usage(&self) -> usize {
        allocation(self.buffer.len())
    }

    /// Opens the gap in a new buffer, with the spare room on the side that is growing.
    #[cold]
    fn reallocate(&mut self, range: Range<usize>, len: usize, at_front: bool) {
        let (before, after) = (&self.packed()[..range.start], &self.packed()[range.end..]);
        let size = before.len() + len + after.len();
        let spare = if size > 16 * MOST_SPARE { 0 } else { size.min(MOST_SPARE) };
        let capacity = if spare == 0 { size } else { allocation(size + spare) - BUFFER_HEADER };
        // The other side keeps some of the room that it had, or pushes at alternate ends would
        // copy the chunk each time.
        let other_side = if at_front { self.buffer.len() - self.used.end } else { self.used.start };
        let other_side = other_side.min((capacity - size) / 2);
        let start = if at_front { capacity - size - other_side } else { other_side };

        let mut buffer: Arc<[u8]> = repeat_n(0, capacity).collect();
        let space = &mut Arc::get_mut(&mut buffer).expect("a new buffer is not shared")[start..];
        space[..before.len()].copy_from_slice(before);
        space[size - after.len()..size].copy_from_slice(after);
        (self.buffer, self.used) = (buffer, start..start + size);
    }
}

fn allocation(capacity: usize) -> usize {
    size_class(BUFFER_HEADER + capacity)
}

impl Run for Chunk {
    #[inline]
    fn packed(&self) -> &[u8] {
        debug_assert!(!self.is_compressed, "a chunk is expanded before it is used as a run");
        &self.buffer[self.used.clone()]
    }

    #[inline]
    fn amount(&self) -> Amount {
        self.amount
    }

    #[inline]
    fn open(&mut self, range: Range<usize>, len: usize, new_amount: Amount) -> &mut [u8] {
        self.amount = new_amount;
        self.until_retry = self.until_retry.saturating_sub(len as u32);
        let Range { start, end } = self.used;
        let gap = start + range.start..start + range.end;
        // Whichever side has less on it moves.
        let at_front = range.start < end - gap.end;
        let (new_start, new_end) = if at_front {
            ((start + range.len()).wrapping_sub(len), end)
        } else {
            (start, end + len - range.len())
        };
        if len == 0 && (gap.start == start || gap.end == end) {
            // Nothing is written, so a pop leaves a shared buffer shared.
            self.used = new_start..new_end;
            return &mut [];
        }
        match Arc::get_mut(&mut self.buffer) {
            Some(buffer) if new_start <= new_end && new_end <= buffer.len() => {
                if at_front {
                    buffer.copy_within(start..gap.start, new_start);
                } else {
                    buffer.copy_within(gap.end..end, gap.start + len);
                }
                self.used = new_start..new_end;
            }
            _ => self.reallocate(range.clone(), len, at_front),
        }
        let buffer = Arc::get_mut(&mut self.buffer).expect("a shared buffer has just been copied");
        &mut buffer[self.used.start + range.start..][..len]
    }
}
