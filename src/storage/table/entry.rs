//! A key with its value and all that is known about it, in one allocation.
//!
//! ```text
//! header (8) | deadline (8, if any) | key length (8, if the key is long) | key | payload
//! ```
//!
//! The payload is the value's bytes, or a pointer to an [`Object`]. The allocation is always the
//! size class of the bytes in use, so no capacity is stored.
#![expect(unsafe_code, reason = "a thin pointer to fields of varying size")]

use std::alloc::{self, Layout};
use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::{fmt, mem, slice};

use super::header::Header;
use super::holder::Owned;
use super::{Item, Kind, Object, ShortPointer, Tie};
use crate::base::UnixMillis;
use crate::base::cache;
use crate::base::cache::LINE;
use crate::storage::heap::{self, size_class};

const WORD: usize = size_of::<u64>();
const OBJECT_POINTER: usize = size_of::<*mut dyn Object>();

/// The owner of one key and its value.
///
/// Invariant: the pointer is to a block of `layout(self.size())`, whose first `self.size()` bytes
/// are initialised as the header describes. If it says so, the payload is a leaked `Box<dyn Object>`.
/// The pointer's flag says whether there is a deadline, as the header does.
#[repr(transparent)]
pub struct Entry(ShortPointer, PhantomData<Box<dyn Object>>);

#[inline]
fn layout(size: usize) -> Layout {
    Layout::from_size_align(size_class(size), WORD).expect("a key and a payload fit in memory")
}

impl Entry {
    /// The longest inline value. A type must move to an object before it outgrows this.
    pub const MAX_INLINE: usize = Header::MAX_PAYLOAD;
    /// The largest [`form`](Self::form).
    pub const MAX_FORM: u8 = Header::MAX_FORM;

    /// An entry whose value is a copy of `bytes`.
    #[inline]
    pub fn inline(key: &[u8], kind: Kind, bytes: &[u8]) -> Self {
        Self::inline_until(key, kind, bytes, None)
    }

    /// As [`inline`](Self::inline), with a deadline from the start.
    #[inline]
    pub fn inline_until(
        key: &[u8],
        kind: Kind,
        bytes: &[u8],
        deadline: Option<UnixMillis>,
    ) -> Self {
        let header = Header::new(kind, key.len(), bytes.len(), deadline.is_some());
        let key_start = header.key_start();
        let layout = layout(key_start + key.len() + bytes.len());
        // SAFETY: the layout is not empty and has room for each field at its offset. Fields before
        // the key are whole words, so they are aligned.
        unsafe {
            let block = NonNull::new(alloc::alloc(layout));
            let block = block.unwrap_or_else(|| alloc::handle_alloc_error(layout));
            block.cast().write(header);
            if let Some(deadline) = deadline {
                block.add(WORD).cast().write(deadline);
            }
            if header.short_key_len().is_none() {
                block.add(key_start - WORD).cast().write(key.len());
            }
            let key_start = block.add(key_start).as_ptr();
            key_start.copy_from_nonoverlapping(key.as_ptr(), key.len());
            key_start.add(key.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Self(ShortPointer::new(block, deadline.is_some()), PhantomData)
        }
    }

    /// An entry whose value is `object`.
    pub fn object(key: &[u8], kind: Kind, object: Box<dyn Object>) -> Self {
        let mut entry = Self::inline(key, kind, &[0; OBJECT_POINTER]);
        entry.set_object(object);
        entry
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        // SAFETY: by the invariant, these bytes are in the block and initialised.
        unsafe { slice::from_raw_parts(self.at(self.header().key_start()), self.key_len()) }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        self.header().kind()
    }

    /// Whether [`kind`](Self::kind) is `kind`, in one comparison.
    #[inline]
    pub fn is(&self, kind: Kind) -> bool {
        self.header().is(kind)
    }

    /// Which of its encodings the value's type chose. It starts as 0.
    #[inline]
    pub fn form(&self) -> u8 {
        self.header().form()
    }

    #[inline]
    pub fn set_form(&mut self, form: u8) {
        self.header_mut().set_form(form);
    }

    /// 24 bits for the eviction policy. They start as 0.
    #[inline]
    pub fn access(&self) -> u32 {
        self.header().access()
    }

    /// Keeps the low 24 bits of `access`.
    #[inline]
    pub fn set_access(&mut self, access: u32) {
        self.header_mut().set_access(access);
    }

    /// One bit for a snapshot to tell the entries that it has saved. It starts as false.
    #[inline]
    pub fn mark(&self) -> bool {
        self.header().mark()
    }

    #[inline]
    pub fn set_mark(&mut self, mark: bool) {
        self.header_mut().set_mark(mark);
    }

    #[inline]
    pub fn deadline(&self) -> Option<UnixMillis> {
        // SAFETY: the header says that the second word is a deadline.
        self.header().has_deadline().then(|| unsafe { self.at(WORD).cast::<UnixMillis>().read() })
    }

    #[must_use]
    #[inline]
    pub fn with_deadline(mut self, deadline: Option<UnixMillis>) -> Self {
        self.set_deadline(deadline);
        self
    }

    /// Not public, since a table has to know of every change to the deadlines in it.
    #[inline]
    pub(super) fn set_deadline(&mut self, deadline: Option<UnixMillis>) {
        let width = |present| if present { WORD } else { 0 };
        let (old, new) = (width(self.header().has_deadline()), width(deadline.is_some()));
        // SAFETY: the range is the deadline's field. The header and the field are set to match.
        unsafe {
            if old != new {
                self.resize_range(WORD..WORD + old, new);
                self.header_mut().set_has_deadline(deadline.is_some());
                self.0.set_flag(deadline.is_some());
            }
            if let Some(deadline) = deadline {
                self.at(WORD).cast::<UnixMillis>().write(deadline);
            }
        }
    }

    /// Whether the value is bytes in the entry, as opposed to an object.
    #[inline]
    pub fn is_inline(&self) -> bool {
        !self.header().holds_object()
    }

    /// The value, which must be inline.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: by the invariant, the payload is in the block and initialised.
        unsafe { slice::from_raw_parts(self.at(self.payload_start()), self.inline_len()) }
    }

    /// The value, which must be inline.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` rules out any other borrow.
        unsafe { slice::from_raw_parts_mut(self.at(self.payload_start()), self.inline_len()) }
    }

    /// Replaces `range` of the value, which must be inline.
    #[inline]
    pub fn splice(&mut self, range: Range<usize>, replacement: &[u8]) {
        let gap = self.open_gap(range, replacement.len());
        // SAFETY: the gap has this length, and `&mut self` keeps `replacement` out of the block.
        unsafe { gap.copy_from_nonoverlapping(replacement.as_ptr(), replacement.len()) }
    }

    /// Replaces `range` of the inline value with `len` zeros, and returns them to be filled in.
    pub fn splice_zeros(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        let gap = self.open_gap(range, len);
        // SAFETY: the gap has this length, and is initialised before it is borrowed.
        unsafe {
            gap.write_bytes(0, len);
            slice::from_raw_parts_mut(gap, len)
        }
    }

    /// Makes the value a copy of `bytes`, and drops the object if there was one.
    #[inline]
    pub fn set_inline(&mut self, bytes: &[u8]) {
        self.drop_object();
        self.splice(0..self.inline_len(), bytes);
    }

    /// Makes `object` the value, and drops the one before.
    pub fn set_object(&mut self, object: Box<dyn Object>) {
        self.set_inline(&[0; OBJECT_POINTER]);
        // SAFETY: the payload has just been given the size of the pointer.
        unsafe { self.object_field().write_unaligned(Box::into_raw(object)) };
        self.header_mut().set_holds_object(true);
    }

    /// The value, if it is an object of type `T`.
    #[inline]
    pub fn as_object<T: Object>(&self) -> Option<&T> {
        (self.any_object()? as &dyn Any).downcast_ref()
    }

    #[inline]
    pub fn as_object_mut<T: Object>(&mut self) -> Option<&mut T> {
        (self.any_object_mut()? as &mut dyn Any).downcast_mut()
    }

    /// Takes the value out, if it is an object of type `T`. The entry then needs another.
    pub fn take_object<T: Object>(&mut self) -> Option<Box<T>> {
        self.as_object::<T>()?;
        (self.disown_object()? as Box<dyn Any>).downcast().ok()
    }

    /// The same value, deadline, access data and mark under another key.
    #[must_use]
    pub fn renamed(mut self, key: &[u8]) -> Self {
        let object = self.disown_object();
        let mut entry = self.rebuilt(key, object);
        entry.set_access(self.access());
        entry.set_mark(self.mark());
        entry
    }

    /// A copy of the value and the deadline under another key.
    #[must_use]
    pub fn duplicate(&self, key: &[u8]) -> Self {
        self.rebuilt(key, self.any_object().map(|object| object.duplicate()))
    }

    /// The same key, kind, form and deadline, with room for [`set_object`](Self::set_object).
    #[must_use]
    pub fn with_no_value(&self) -> Self {
        let room = &[0; OBJECT_POINTER];
        let mut entry = Self::inline_until(self.key(), self.kind(), room, self.deadline());
        entry.set_form(self.form());
        entry
    }

    /// Starts loading more of a long entry, whose start should be in the cache.
    #[inline]
    pub fn prefetch_rest(&self) {
        // The processor notices a longer copy by itself.
        let end = self.size().min(1024);
        (2 * LINE..end + LINE).step_by(LINE).for_each(|at| cache::prefetch(self.at(at - 1)));
    }

    /// Bytes of heap that the entry and its object own.
    pub fn memory_usage(&self) -> usize {
        size_class(self.size()) + self.any_object().map_or(0, Object::memory_usage)
    }

    /// Whether to free it by [`free_some`](Self::free_some) instead of dropping it.
    #[inline]
    pub fn is_slow_to_free(&self) -> bool {
        self.any_object().is_some_and(|object| object.is_slow_to_free() && object.tie().is_none())
    }

    /// Frees a part of the value, and returns true once dropping the rest is cheap.
    pub fn free_some(&mut self, budget: &mut usize) -> bool {
        // An object with an open checkpoint must reach its keeper whole.
        self.any_object_mut().is_none_or(|it| it.tie().is_some() || it.free_some(budget))
    }

    /// As [`Object::open_checkpoint`]. False if the value is inline.
    pub fn open_checkpoint(&mut self, tie: Tie) -> bool {
        self.any_object_mut().is_some_and(|object| object.open_checkpoint(tie))
    }

    /// As [`Object::keep_changes`].
    pub fn keep_changes(&mut self) {
        self.any_object_mut().into_iter().for_each(Object::keep_changes);
    }

    /// Lets an object go to its keeper if its notes have become larger than itself, and goes on
    /// with a duplicate.
    #[inline]
    pub fn duplicate_if_notes_outweigh(&mut self) {
        if let Some(object) = self.any_object().filter(|it| it.is_outweighed_by_notes()) {
            self.set_object(object.duplicate());
        }
    }

    /// As [`Object::compact`], for the entry's own block too.
    pub fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        if heap::should_move(self.at(0), self.size()) {
            let (size, layout) = (self.size(), layout(self.size()));
            // SAFETY: the new block has the old one's layout and gets all its bytes in use. The
            // old one is then freed, and its object is not.
            unsafe {
                let block = NonNull::new(alloc::alloc(layout));
                let block = block.unwrap_or_else(|| alloc::handle_alloc_error(layout));
                self.at(0).copy_to_nonoverlapping(block.as_ptr(), size);
                alloc::dealloc(self.move_to(block), layout);
            }
        }
        let Some(object) = self.any_object() else { return true };
        if heap::should_move(std::ptr::from_ref(object).cast::<u8>(), size_of_val(object))
            && let Some(object) = self.disown_object()
        {
            self.set_object(object.rebox());
        }
        self.any_object_mut().is_none_or(|object| object.compact(cursor, budget))
    }

    fn rebuilt(&self, key: &[u8], object: Option<Box<dyn Object>>) -> Self {
        let mut entry = match object {
            Some(object) => Self::object(key, self.kind(), object).with_deadline(self.deadline()),
            None => Self::inline_until(key, self.kind(), self.bytes(), self.deadline()),
        };
        entry.set_form(self.form());
        entry
    }

    #[inline]
    fn header(&self) -> Header {
        // SAFETY: the block starts with a header.
        unsafe { self.0.get().cast::<Header>().read() }
    }

    #[inline]
    fn header_mut(&mut self) -> &mut Header {
        // SAFETY: the block starts with a header, and `&mut self` rules out any other borrow.
        unsafe { &mut *self.0.get().cast() }
    }

    #[inline]
    fn at(&self, offset: usize) -> *mut u8 {
        self.0.get().wrapping_add(offset)
    }

    /// Points to `block`, and gives the block that it pointed to.
    #[inline]
    fn move_to(&mut self, block: NonNull<u8>) -> *mut u8 {
        let moved = ShortPointer::new(block, self.0.flag());
        mem::replace(&mut self.0, moved).get()
    }

    #[inline]
    fn key_len(&self) -> usize {
        let header = self.header();
        // SAFETY: the length of a long key is the word before the key.
        let long = || unsafe { self.at(header.key_start() - WORD).cast::<usize>().read() };
        header.short_key_len().unwrap_or_else(long)
    }

    #[inline]
    fn payload_start(&self) -> usize {
        self.header().key_start() + self.key_len()
    }

    #[inline]
    fn inline_len(&self) -> usize {
        assert!(self.is_inline(), "only an inline value is used as bytes");
        self.header().payload_len()
    }

    #[inline]
    fn size(&self) -> usize {
        self.payload_start() + self.header().payload_len()
    }

    #[inline]
    fn object_field(&self) -> *mut *mut dyn Object {
        self.at(self.payload_start()).cast()
    }

    #[inline]
    fn object_pointer(&self) -> Option<*mut dyn Object> {
        // SAFETY: the header says that the payload is such a pointer.
        (!self.is_inline()).then(|| unsafe { self.object_field().read_unaligned() })
    }

    #[inline]
    fn any_object(&self) -> Option<&dyn Object> {
        // SAFETY: the entry owns the object, so it lives and is unchanged while `self` is borrowed.
        self.object_pointer().map(|object| unsafe { &*object })
    }

    #[inline]
    fn any_object_mut(&mut self) -> Option<&mut dyn Object> {
        // SAFETY: the entry owns the object, and `&mut self` rules out any other borrow.
        self.object_pointer().map(|object| unsafe { &mut *object })
    }

    #[inline]
    fn drop_object(&mut self) {
        if let Some(object) = self.disown_object() {
            object.let_go();
        }
    }

    /// Takes out the object, and leaves the bytes of its address as an inline value.
    #[inline]
    fn disown_object(&mut self) -> Option<Box<dyn Object>> {
        let object = self.object_pointer()?;
        self.header_mut().set_holds_object(false);
        // SAFETY: it came from `Box::into_raw`, and the header no longer claims it.
        Some(unsafe { Box::from_raw(object) })
    }

    /// Turns `range` of the inline value into `len` bytes, which the caller must initialise.
    #[inline]
    fn open_gap(&mut self, range: Range<usize>, len: usize) -> *mut u8 {
        let (start, old_len) = (self.payload_start(), self.inline_len());
        assert!(range.start <= range.end && range.end <= old_len, "an edit is inside the value");
        if len != range.len() {
            let mut header = self.header();
            header.set_payload_len((old_len - range.len()).saturating_add(len));
            // SAFETY: the range is in the payload, and the new header accounts for the change.
            unsafe { self.resize_range(start + range.start..start + range.end, len) };
            *self.header_mut() = header;
        }
        self.at(start + range.start)
    }

    /// Moves what follows `range` of the block so that the range becomes `len` bytes long.
    ///
    /// # Safety
    /// `range` must lie in the bytes in use, after the header. The caller must then initialise
    /// the new range and make the header describe the new size.
    unsafe fn resize_range(&mut self, range: Range<usize>, len: usize) {
        let size = self.size();
        let tail = size - range.end;
        let (old, new) = (layout(size), layout(range.start + len + tail));
        // SAFETY: both blocks have room for what is copied, by the sizes just computed. The old
        // one is freed with its own layout after its last use.
        unsafe {
            if old == new {
                return self.at(range.end).copy_to(self.at(range.start + len), tail);
            }
            // `realloc` would keep a block that is up to twice too large, and copy the tail twice.
            let block = NonNull::new(alloc::alloc(new));
            let block = block.unwrap_or_else(|| alloc::handle_alloc_error(new));
            self.at(0).copy_to_nonoverlapping(block.as_ptr(), range.start);
            self.at(range.end).copy_to_nonoverlapping(block.add(range.start + len).as_ptr(), tail);
            alloc::dealloc(self.move_to(block), old);
        }
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        self.drop_object();
        // SAFETY: by the invariant this is the block's layout, and nothing uses it afterwards.
        unsafe { alloc::dealloc(self.at(0), layout(self.size())) }
    }
}

impl Item for Entry {
    type Holder = Owned<Self>;

    const HAS_SLOT: bool = true;

    #[inline]
    fn key(&self) -> &[u8] {
        self.key()
    }

    #[inline]
    fn prefetch(&self) {
        // The size is unknown until the header arrives. This covers any entry of up to 64 bytes,
        // and asks for just one line if the entry starts on one.
        self.0.prefetch(0);
        self.0.prefetch(LINE - WORD);
    }

    fn memory_usage(&self) -> usize {
        self.memory_usage()
    }

    #[inline]
    fn has_deadline(&self) -> bool {
        self.0.flag()
    }

    #[inline]
    fn deadline(&self) -> Option<UnixMillis> {
        self.deadline()
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.free_some(budget)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("key", &format_args!("\"{}\"", self.key().escape_ascii()))
            .field("kind", &self.kind())
            .field("deadline", &self.deadline())
            .finish_non_exhaustive()
    }
}
