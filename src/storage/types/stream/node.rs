//! Consecutive entries of a stream, in one buffer.
//!
//! The buffer starts with the field names of the node's first entry. Each entry is then four
//! varints and a body: its time from the node's start, its sequence number, its count of fields
//! (0 if it has the node's names, and so only values), and the length of the body.

use std::num::NonZeroUsize;
use std::ops::Range;

use super::Id;
use crate::protocol::resp::Args;
use crate::storage::codec::Element;
use crate::storage::heap;
use crate::storage::types::packed::{self, Reader, push_varint, read_varint};

/// Whatever the settings, a node ends here, so that a write never copies more.
const MAX_NODE_BYTES: usize = 1 << 20;
/// A listpack's frame, and the three small integers that head one of Redis's nodes.
const LISTPACK_HEADER: usize = 7 + 3 * 2;

/// `stream-node-max-entries` and `stream-node-max-bytes`. Zero is no limit.
#[derive(Debug, Clone, Copy)]
pub struct NodeLimits {
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Clone)]
pub(super) struct Node {
    bytes: Vec<u8>,
    names_len: usize,
    name_count: usize,
    start: Id,
    /// The last ID added, even if that entry is gone.
    pub(super) end: Id,
    /// For readers of the newest entry.
    shortcut: Option<Shortcut>,
    /// How many entries it has.
    pub(super) len: usize,
    /// Redis's count and size, in which deleted entries stay. They decide where a node ends, and
    /// so what an approximate trim removes.
    added: usize,
    listpack_size: usize,
}

/// Where the last entry begins, and an ID that no other entry is above.
#[derive(Clone, Copy)]
struct Shortcut {
    offset: NonZeroUsize,
    skips_to: Id,
}

/// All that adding an entry changes in a node.
pub(super) struct Extent {
    bytes: usize,
    end: Id,
    listpack_size: usize,
}

/// What Redis calls an entry of a stream. Here an `Entry` is a key with its value.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub id: Id,
    pub field_count: usize,
    /// Empty if the body has the names too.
    names: &'a [u8],
    body: &'a [u8],
}

impl<'a> Message<'a> {
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = [&'a [u8]; 2]> + use<'a> {
        let (mut names, mut body) = (Reader::new(self.names), Reader::new(self.body));
        std::iter::from_fn(move || Some([names.next().or_else(|| body.next())?, body.next()?]))
    }

    /// Whether its fields have the names of its node.
    pub(super) fn shares_names(&self) -> bool {
        !self.names.is_empty()
    }

    /// Its values, each after its name unless it shares those.
    pub(super) fn words(&self) -> Reader<'a> {
        Reader::new(self.body)
    }
}

impl Node {
    /// Moves its buffer if that is misplaced, and returns the buffer's length.
    pub(super) fn compact(&mut self) -> usize {
        heap::compact_vec(&mut self.bytes);
        self.bytes.len()
    }

    /// There are one or more `names`.
    pub(super) fn new<'a>(start: Id, names: impl ExactSizeIterator<Item = &'a [u8]>) -> Self {
        let (name_count, mut bytes) = (names.len(), Vec::new());
        let mut listpack_size = LISTPACK_HEADER + integer_size(name_count as u64);
        for name in names {
            packed::push(&mut bytes, name);
            listpack_size += Element::of(name).listpack_size();
        }
        let (names_len, end, shortcut) = (bytes.len(), start, None);
        Self { bytes, names_len, name_count, start, end, shortcut, len: 0, added: 0, listpack_size }
    }

    #[inline]
    pub(super) fn names(&self) -> Reader<'_> {
        Reader::new(&self.bytes[..self.names_len])
    }

    /// Counts entries that were deleted before it was loaded.
    pub(super) fn note_deleted(&mut self, count: usize) {
        self.added += count;
    }

    #[inline]
    pub(super) fn has_room(&self, pairs: Args, limits: NodeLimits) -> bool {
        let most =
            if limits.bytes == 0 { MAX_NODE_BYTES } else { limits.bytes.min(MAX_NODE_BYTES) };
        (limits.entries == 0 || self.added < limits.entries)
            && self.listpack_size + pairs.map(<[u8]>::len).sum::<usize>() < most
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { bytes: self.bytes.len(), end: self.end, listpack_size: self.listpack_size }
    }

    /// Takes back the one entry that has been added since it had `extent`.
    pub(super) fn unpush(&mut self, extent: Extent) {
        self.bytes.truncate(extent.bytes);
        self.shortcut = None;
        (self.end, self.listpack_size) = (extent.end, extent.listpack_size);
        (self.len, self.added) = (self.len - 1, self.added - 1);
    }

    #[inline]
    pub(super) fn push(&mut self, id: Id, pairs: Args) {
        let shares_names = self.names().eq(pairs.groups().map(|[name, _]| name));
        let words = pairs.skip(shares_names.into()).step_by(1 + usize::from(shares_names));
        self.push_words(id, shares_names, words);
    }

    /// Adds an entry whose [`Message::words`] are `words`, with an ID above the others.
    #[inline]
    pub(super) fn push_words<'a>(
        &mut self,
        id: Id,
        shares_names: bool,
        words: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) {
        let offset = NonZeroUsize::new(self.bytes.len());
        self.shortcut = offset.map(|offset| Shortcut { offset, skips_to: self.end });
        let own_names = if shares_names { 0 } else { words.len() as u64 / 2 };
        let body_len: usize = words.clone().map(packed::encoded_len).sum();
        let elapsed = id.ms - self.start.ms;
        for number in [elapsed, id.seq, own_names, body_len as u64] {
            push_varint(&mut self.bytes, number);
        }

        let items = (3 + words.len() + usize::from(!shares_names)) as u64;
        let framing = [0, elapsed, id.seq.wrapping_sub(self.start.seq), items].map(integer_size);
        self.listpack_size += framing.iter().sum::<usize>();
        self.listpack_size += if shares_names { 0 } else { integer_size(own_names) };
        self.bytes.reserve(body_len);
        for word in words {
            packed::push(&mut self.bytes, word);
            self.listpack_size += Element::of(word).listpack_size();
        }
        (self.end, self.len, self.added) = (id, self.len + 1, self.added + 1);
    }

    #[inline]
    pub(super) fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.messages_by(None)
    }

    /// Its entries, less some that are below `start`.
    #[inline]
    pub(super) fn messages_near(&self, start: Id) -> impl Iterator<Item = Message<'_>> {
        self.messages_by(self.shortcut.filter(|shortcut| shortcut.skips_to < start))
    }

    #[inline]
    fn messages_by(&self, shortcut: Option<Shortcut>) -> impl Iterator<Item = Message<'_>> {
        let mut offset = shortcut.map_or(self.names_len, |shortcut| shortcut.offset.get());
        std::iter::from_fn(move || Some(self.read(&mut offset)?.0))
    }

    /// Removes the entries for which `verdict` is true, up to the first for which it is `None`.
    pub(super) fn remove_where(&mut self, mut verdict: impl FnMut(Id) -> Option<bool>) -> usize {
        let (mut offset, mut kept, before) = (self.names_len, self.names_len, self.len);
        while let Some((message, place)) = self.read(&mut offset) {
            match verdict(message.id) {
                Some(true) => self.len -= 1,
                Some(false) if kept == place.start => kept = place.end,
                Some(false) => {
                    self.bytes.copy_within(place.clone(), kept);
                    kept += place.len();
                }
                None => {
                    offset = place.start;
                    break;
                }
            }
        }
        self.bytes.drain(kept..offset);
        self.shortcut = None;
        if self.bytes.len() < self.bytes.capacity() / 4 {
            self.shrink_to_fit();
        }
        before - self.len
    }

    pub(super) fn shrink_to_fit(&mut self) {
        // `realloc` would keep a block that is up to twice too large.
        self.bytes = self.bytes.clone();
    }

    pub(super) fn memory_usage(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity()
    }

    #[inline]
    fn read(&self, offset: &mut usize) -> Option<(Message<'_>, Range<usize>)> {
        let mut rest = self.bytes.get(*offset..).filter(|rest| !rest.is_empty())?;
        let [elapsed, seq, own_names, body_len] = [(); 4].map(|()| read_varint(&mut rest));
        let (body, rest) = rest.split_at(body_len as usize);
        let (field_count, names) = match own_names {
            0 => (self.name_count, &self.bytes[..self.names_len]),
            count => (count as usize, &[][..]),
        };
        let start = std::mem::replace(offset, self.bytes.len() - rest.len());
        let id = Id { ms: self.start.ms + elapsed, seq };
        Some((Message { id, field_count, names, body }, start..*offset))
    }
}

fn integer_size(number: u64) -> usize {
    Element::Integer(number as i64).listpack_size()
}
