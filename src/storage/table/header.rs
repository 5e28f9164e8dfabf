//! The bit fields in the first word of an entry.

const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    width: u32,
}

impl Field {
    const fn next(self, width: u32) -> Self {
        Self { shift: self.shift + self.width, width }
    }

    const fn max(self) -> u64 {
        (1 << self.width) - 1
    }
}

/// All ones for a long key, whose length has a word of its own.
const KEY_LEN: Field = Field { shift: 0, width: 8 };
const KIND: Field = KEY_LEN.next(5);
const FORM: Field = KIND.next(2);
const HAS_DEADLINE: Field = FORM.next(1);
const HOLDS_OBJECT: Field = HAS_DEADLINE.next(1);
const MARK: Field = HOLDS_OBJECT.next(1);
const PAYLOAD_LEN: Field = MARK.next(22);
const ACCESS: Field = PAYLOAD_LEN.next(24);
const _: () = assert!(ACCESS.shift + ACCESS.width == u64::BITS);

/// The number of a data type. `types` gives out the numbers, which no file or client sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kind(u8);

impl Kind {
    pub const fn new(index: usize) -> Self {
        assert!(index as u64 <= KIND.max(), "a kind fits its bits");
        Self(index as u8)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Header(u64);

impl Header {
    pub(super) const MAX_PAYLOAD: usize = PAYLOAD_LEN.max() as usize;
    pub(super) const MAX_FORM: u8 = FORM.max() as u8;

    #[inline]
    pub(super) fn new(kind: Kind, key_len: usize, payload_len: usize, has_deadline: bool) -> Self {
        let mut header = Self(0);
        header.set(KEY_LEN, KEY_LEN.max().min(key_len as u64));
        header.set(KIND, kind.0.into());
        header.set_payload_len(payload_len);
        header.set_has_deadline(has_deadline);
        header
    }

    /// `None` if the key is too long for the header.
    #[inline]
    pub(super) fn short_key_len(self) -> Option<usize> {
        let len = self.get(KEY_LEN);
        (len != KEY_LEN.max()).then_some(len as usize)
    }

    /// The offset of the key in the entry.
    #[inline]
    pub(super) fn key_start(self) -> usize {
        WORD * (1 + usize::from(self.has_deadline()) + usize::from(self.short_key_len().is_none()))
    }

    #[inline]
    pub(super) fn payload_len(self) -> usize {
        self.get(PAYLOAD_LEN) as usize
    }

    #[inline]
    pub(super) fn set_payload_len(&mut self, len: usize) {
        assert!(len <= Self::MAX_PAYLOAD, "a value becomes an object before it outgrows its entry");
        self.set(PAYLOAD_LEN, len as u64);
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        Kind(self.get(KIND) as u8)
    }

    #[inline]
    pub(super) fn is(self, kind: Kind) -> bool {
        self.get(KIND) == u64::from(kind.0)
    }

    #[inline]
    pub(super) fn form(self) -> u8 {
        self.get(FORM) as u8
    }

    #[inline]
    pub(super) fn set_form(&mut self, form: u8) {
        assert!(form <= Self::MAX_FORM, "a form fits its bits");
        self.set(FORM, form.into());
    }

    #[inline]
    pub(super) fn access(self) -> u32 {
        self.get(ACCESS) as u32
    }

    #[inline]
    pub(super) fn set_access(&mut self, access: u32) {
        self.set(ACCESS, u64::from(access) & ACCESS.max());
    }

    #[inline]
    pub(super) fn has_deadline(self) -> bool {
        self.get(HAS_DEADLINE) != 0
    }

    #[inline]
    pub(super) fn set_has_deadline(&mut self, has_deadline: bool) {
        self.set(HAS_DEADLINE, has_deadline.into());
    }

    #[inline]
    pub(super) fn holds_object(self) -> bool {
        self.get(HOLDS_OBJECT) != 0
    }

    #[inline]
    pub(super) fn set_holds_object(&mut self, holds_object: bool) {
        self.set(HOLDS_OBJECT, holds_object.into());
    }

    #[inline]
    pub(super) fn mark(self) -> bool {
        self.get(MARK) != 0
    }

    #[inline]
    pub(super) fn set_mark(&mut self, mark: bool) {
        self.set(MARK, mark.into());
    }

    #[inline]
    fn get(self, field: Field) -> u64 {
        (self.0 >> field.shift) & field.max()
    }

    #[inline]
    fn set(&mut self, field: Field, value: u64) {
        self.0 = self.0 & !(field.max() << field.shift) | value << field.shift;
    }
}
