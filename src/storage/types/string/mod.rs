//! Strings: short ones inside their entry, long ones in a buffer that replies can share.

pub(super) mod codec;
mod wrapped;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ref_cast::RefCast;

use self::wrapped::Wrapped;
use super::Value;
use crate::base::{UnixMillis, integer};
use crate::storage::heap::{self, size_class};
use crate::storage::table::{Entry, Kind, Object};

/// Redis calls a string `embstr` if it and its key together are no longer than this.
const EMBSTR_LIMIT: usize = 41;

/// How the value was last written. All are stored alike; only `OBJECT ENCODING` tells them apart.
#[derive(Clone, Copy)]
enum Form {
    Assigned,
    Edited,
    Text,
}

/// A string value. Invariant: it is inline exactly if it is shorter than [`Str::SHARED_LEN`], unless
/// a checkpoint has wrapped it.
#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct Str(Entry);

impl Value for Str {
    const KIND: Kind = Kind::String;

    fn empty(key: &[u8]) -> Entry {
        Self::entry(key, b"", None)
    }
}

impl Str {
    /// From this length on, a value is replied by reference.
    pub const SHARED_LEN: usize = 16 * 1024;

    #[inline]
    pub fn entry(key: &[u8], value: &[u8], deadline: Option<UnixMillis>) -> Entry {
        if value.len() < Self::SHARED_LEN {
            Entry::inline_until(key, Self::KIND, value, deadline)
        } else {
            Self::long_entry(key, value, None, deadline)
        }
    }

    /// It keeps `source` instead of making a copy, if the value is nearly all of that.
    #[inline(never)]
    pub fn long_entry(
        key: &[u8],
        value: &[u8],
        source: Option<&Arc<Vec<u8>>>,
        deadline: Option<UnixMillis>,
    ) -> Entry {
        let source = source.filter(|source| value.len() >= source.capacity() / 16 * 15);
        let kept = source.and_then(|source| {
            let start = source.element_offset(value.first()?)?;
            heap::adopt(source);
            let tail = source.len() - start - value.len();
            Some(Buffer { bytes: Arc::clone(source), start, tail })
        });
        let buffer = kept.map_or_else(|| Buffer::boxed(value.to_vec()), |kept| Box::new(kept));
        Entry::object(key, Self::KIND, buffer).with_deadline(deadline)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        if self.0.is_inline() { self.0.bytes() } else { self.object_bytes() }
    }

    fn object_bytes(&self) -> &[u8] {
        match self.0.as_object::<Buffer>() {
            Some(buffer) => buffer.as_ref(),
            None => self.wrapped().expect("a string's object is one of the two").bytes(),
        }
    }

    /// A part of the value, to be edited. The value is copied first if a reply still refers to it.
    #[inline]
    pub fn edit(&mut self, range: Range<usize>) -> &mut [u8] {
        self.0.set_form(Form::Edited as u8);
        if self.0.is_inline() { &mut self.0.bytes_mut()[range] } else { self.edit_object(range) }
    }

    fn edit_object(&mut self, range: Range<usize>) -> &mut [u8] {
        if self.wrapped().is_none() {
            return &mut self.buffer_with_room(self.len())[range];
        }
        self.0.as_object_mut::<Wrapped>().expect("it is wrapped").edit(range)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes().len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether [`shared`](Self::shared) has the value.
    #[inline]
    pub fn is_shared(&self) -> bool {
        !self.0.is_inline() && self.len() >= Self::SHARED_LEN
    }

    /// The value without a copy, if it is long. Later writes do not change what this returns.
    #[inline]
    pub fn shared(&self) -> Option<Bytes> {
        let buffer = self.buffer().or_else(|| self.wrapped()?.buffer());
        buffer.map(|buffer| Bytes::from_owner(buffer.clone()))
    }

    /// Replaces the value. The deadline stays.
    #[inline]
    pub fn set(&mut self, value: &[u8]) {
        self.0.set_form(Form::Assigned as u8);
        if value.len() < Self::SHARED_LEN {
            self.0.set_inline(value);
        } else {
            self.0.set_object(Buffer::boxed(value.to_vec()));
        }
    }

    /// As [`set`](Self::set), but never reported as `int`, like the result of `INCRBYFLOAT`.
    pub fn set_text(&mut self, value: &[u8]) {
        self.set(value);
        self.0.set_form(Form::Text as u8);
    }

    pub fn append(&mut self, more: &[u8]) {
        self.0.set_form(Form::Edited as u8);
        let len = self.len();
        if let Some(wrapped) = self.0.as_object_mut::<Wrapped>() {
            wrapped.string.append(more);
        } else if len + more.len() < Self::SHARED_LEN {
            self.0.splice(len..len, more);
        } else {
            self.buffer_with_room(len + more.len()).extend_from_slice(more);
        }
    }

    /// Pads the value with zeros to `len`, unless it is that long already.
    pub fn grow_to(&mut self, len: usize) {
        self.0.set_form(Form::Edited as u8);
        let old_len = self.len();
        if len <= old_len {
            return;
        }
        if let Some(wrapped) = self.0.as_object_mut::<Wrapped>() {
            wrapped.string.grow_to(len);
        } else if len < Self::SHARED_LEN {
            self.0.splice_zeros(old_len..old_len, len - old_len);
        } else {
            self.buffer_with_room(len).resize(len, 0);
        }
    }

    fn wrapped(&self) -> Option<&Self> {
        self.0.as_object().map(|Wrapped { string, .. }| string)
    }

    fn encoding(&self) -> &'static str {
        let form = self.0.form();
        if form == Form::Assigned as u8 && integer::parse(self.bytes()).is_some() {
            "int"
        } else if form != Form::Edited as u8 && self.0.key().len() + self.len() <= EMBSTR_LIMIT {
            "embstr"
        } else {
            "raw"
        }
    }

    #[inline]
    fn buffer(&self) -> Option<&Buffer> {
        self.0.as_object()
    }

    /// The value in a buffer that nothing else refers to, and that can grow to `len` in place.
    fn buffer_with_room(&mut self, len: usize) -> &mut Vec<u8> {
        // Size classes grow geometrically, which makes appending linear overall.
        let capacity = size_class(len);
        let is_own = |it: &Buffer| Arc::strong_count(&it.bytes) == 1 && it.start + it.tail == 0;
        if !self.buffer().is_some_and(is_own) {
            let mut copy = Vec::with_capacity(capacity);
            copy.extend_from_slice(self.bytes());
            self.0.set_object(Buffer::boxed(copy));
        }
        let Buffer { bytes, .. } = self.0.as_object_mut().expect("a long string is a buffer");
        let buffer = Arc::make_mut(bytes);
        if buffer.capacity() < len {
            buffer.reserve_exact(capacity - buffer.len());
        }
        buffer
    }
}

/// A longer buffer is given back to the kernel in slices.
const QUICK_TO_FREE: usize = 4 << 20;

/// The bytes of a long string, shared with replies and copies until one side writes.
#[derive(Clone)]
struct Buffer {
    bytes: Arc<Vec<u8>>,
    /// How many of them come before the string and after it, as the rest of its request.
    start: usize,
    tail: usize,
}

impl Buffer {
    fn boxed(bytes: Vec<u8>) -> Box<dyn Object> {
        Box::new(Self { bytes: Arc::new(bytes), start: 0, tail: 0 })
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.start..self.bytes.len() - self.tail]
    }
}

impl Object for Buffer {
    fn memory_usage(&self) -> usize {
        let counts = 2 * size_of::<usize>();
        size_of::<Self>() + counts + size_of::<Vec<u8>>() + size_class(self.bytes.capacity())
    }

    fn is_slow_to_free(&self) -> bool {
        self.bytes.len() > QUICK_TO_FREE
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        /// The bytes for a unit of `budget`. A step then gives back a megabyte.
        const UNIT: usize = 256;
        let Some(bytes) = Arc::get_mut(&mut self.bytes) else { return true };
        let units = bytes.len().div_ceil(UNIT).min(*budget);
        heap::release_tail(bytes, units * UNIT);
        *budget -= units;
        bytes.is_empty()
    }

    fn compact(&mut self, _: &mut usize, budget: &mut usize) -> bool {
        let Some(bytes) = Arc::get_mut(&mut self.bytes) else { return true };
        if heap::should_move(bytes.as_ptr(), bytes.capacity()) {
            let Some(rest) = budget.checked_sub(1) else { return false };
            *budget = rest.saturating_sub(bytes.len() / 1024);
            heap::compact_vec(bytes);
        }
        if heap::should_move(bytes, size_of::<Vec<u8>>()) {
            self.bytes = Arc::new(std::mem::take(bytes));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn edits_match_a_vector_and_leave_shared_bytes_alone() {
        let mut rng = Rng::with_seed(1);
        let (mut entry, mut model) = (Str::entry(b"key", b"", Some(UnixMillis(5))), Vec::new());
        for _ in 0..3000 {
            let near_limit = Str::SHARED_LEN - 2..Str::SHARED_LEN + 2;
            let lengths = [0..3, 0..100, near_limit, 0..30_000][rng.usize(..4)].clone();
            let bytes = vec![rng.u8(1..); rng.usize(lengths)];
            let before = rng.bool().then(|| (entry.duplicate(b"copy"), model.clone()));
            let string = Str::view_mut(&mut entry);
            let reply = string.shared().filter(|_| rng.bool()).map(|reply| (reply, model.clone()));
            match rng.u32(..4) {
                0 => {
                    string.set(&bytes);
                    model = bytes;
                }
                1 => {
                    string.append(&bytes);
                    model.extend(bytes);
                }
                2 => {
                    string.grow_to(bytes.len());
                    model.resize(model.len().max(bytes.len()), 0);
                }
                _ => {
                    let len = bytes.len().min(model.len());
                    string.edit(0..len).copy_from_slice(&bytes[..len]);
                    model[..len].copy_from_slice(&bytes[..len]);
                }
            }
            assert!(string.bytes() == model);
            assert_eq!(string.shared().is_some(), model.len() >= Str::SHARED_LEN);
            assert!(reply.is_none_or(|(reply, then)| reply == then));
            assert!(before.is_none_or(|(copy, then)| Str::view(&copy).bytes() == then));
            assert_eq!(entry.deadline(), Some(UnixMillis(5)));
        }
    }

    #[test]
    fn appending_moves_the_value_a_logarithmic_number_of_times() {
        let (mut entry, mut moves) = (Str::empty(b"key"), 0);
        let string = Str::view_mut(&mut entry);
        for _ in 0..100_000 {
            let address = string.bytes().as_ptr();
            string.append(b"ten bytes.");
            moves += usize::from(string.bytes().as_ptr() != address);
        }
        assert!(moves < 80, "{moves} moves");
    }

    #[test]
    fn encodings_are_those_of_redis() {
        let mut entry = Str::entry(b"ten bytes.", b"-12", None);
        let string = Str::view_mut(&mut entry);
        assert_eq!(string.encoding(), "int");
        string.append(b"");
        assert_eq!(string.encoding(), "raw");
        string.set_text(b"12");
        assert_eq!(string.encoding(), "embstr");
        for (value, encoding) in [(&b"012"[..], "embstr"), (&[0; 31], "embstr"), (&[0; 32], "raw")]
        {
            string.set(value);
            assert_eq!(string.encoding(), encoding);
        }
    }
}
