//! A buffer of encoded replies.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::client::write_header;
use crate::base::double;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    /// As `HELLO` names it.
    pub fn number(self) -> usize {
        if self == Self::Resp2 { 2 } else { 3 }
    }
}

/// A reply that holds others. RESP2 has only arrays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Array,
    Set,
    /// The length counts pairs.
    Map,
    /// Members with scores or values: an array of two-element arrays in RESP3, and flat in RESP2.
    /// The length counts pairs, and each begins with [`Replies::pair`].
    Pairs,
}

/// Replies, one after another. Large values are attached by reference instead of being copied.
#[derive(Debug)]
pub struct Replies {
    bytes: Vec<u8>,
    /// Each value with the place in `bytes` where it belongs, in order.
    attached: Vec<(usize, Bytes)>,
    protocol: Protocol,
    /// Past this many bytes, strings are dropped: their connection is over its output limit.
    ceiling: usize,
}

/// Counts the names of a map for [`Replies::fields`].
pub struct Fields<'a> {
    reply: &'a mut Replies,
    count: usize,
}

impl Fields<'_> {
    pub fn field(&mut self, name: &str) -> &mut Replies {
        self.count += 1;
        self.reply.field(name)
    }
}

impl Default for Replies {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            attached: Vec::new(),
            protocol: Protocol::Resp2,
            ceiling: usize::MAX,
        }
    }
}

impl Replies {
    /// Starts a reply that will be thrown away if it is larger than `room`, and says where.
    #[inline]
    pub fn begin(&mut self, room: usize) -> usize {
        self.ceiling = self.bytes.len().saturating_add(room);
        self.position()
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    #[inline]
    pub fn switch_to(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.bytes.len()
    }

    /// Whether the reply has passed its connection's output limit. A command that only reads may
    /// then stop early.
    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.bytes.len() > self.ceiling
    }

    /// How many more bytes the reply may take before it passes that limit.
    pub fn room(&self) -> usize {
        self.ceiling.saturating_sub(self.bytes.len())
    }

    /// How many bytes the replies from `position` on take on the wire.
    pub fn size_from(&self, position: usize) -> usize {
        let attached = self.attached.iter().rev().take_while(|(at, _)| *at > position);
        self.bytes.len() - position + attached.map(|(_, value)| value.len()).sum::<usize>()
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to(2 * self.bytes.len());
    }

    pub fn truncate(&mut self, position: usize) {
        self.bytes.truncate(position);
        while self.attached.pop_if(|(at, _)| *at > position).is_some() {}
    }

    /// Forgets the replies, and gives back what a huge one made it allocate.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(1 << 20);
        self.attached.clear();
    }

    #[inline]
    pub fn ok(&mut self) {
        self.bytes.extend_from_slice(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` starts with its code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        match usize::try_from(value) {
            Ok(value) => self.count(value),
            Err(_) => write_header(&mut self.bytes, b':', value),
        }
    }

    /// An integer reply.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.header(b':', value);
    }

    /// An integer reply of 1 or 0, in RESP3 too.
    #[inline]
    pub fn flag(&mut self, value: bool) {
        self.count(value.into());
    }

    pub fn boolean(&mut self, value: bool) {
        match self.protocol {
            Protocol::Resp2 => self.flag(value),
            Protocol::Resp3 => self.line(b'#', if value { b"t" } else { b"f" }),
        }
    }

    #[inline(always)]
    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        if !self.is_over_limit() {
            self.header(b'$', value.len());
            self.bytes.extend_from_slice(value);
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    pub fn bulk_or_null(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None => self.null(),
        }
    }

    /// A bulk string that is sent from where it is stored.
    pub fn shared(&mut self, value: Bytes) {
        self.header(b'$', value.len());
        self.attached.push((self.bytes.len(), value));
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// A bulk string of decimal digits.
    #[inline]
    pub fn bulk_integer(&mut self, value: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    #[inline]
    pub fn double(&mut self, value: f64) {
        self.double_text(double::Text::of(value).as_bytes());
    }

    /// A double that the caller has formatted.
    #[inline]
    pub fn double_text(&mut self, text: &[u8]) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.line(b',', text),
        }
    }

    /// Opens pairs that describe the reply after them. Only RESP3 has these.
    pub fn attribute(&mut self, pairs: usize) {
        self.header(b'|', pairs);
    }

    /// Text for people to read, such as `INFO`.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        self.verbatim_as(b"txt", text.as_ref());
    }

    /// `format` is cut or padded to three bytes.
    pub fn verbatim_as(&mut self, format: &[u8], text: &[u8]) {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        let format: [u8; 3] = std::array::from_fn(|at| format.get(at).copied().unwrap_or(b' '));
        self.header(b'=', text.len() + 4);
        for piece in [&format[..], b":", text, b"\r\n"] {
            self.bytes.extend_from_slice(piece);
        }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(Vec::from_iter(on_one_line(digits))),
            Protocol::Resp3 => self.line(b'(', digits),
        }
    }

    #[inline]
    pub fn null(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.bytes.extend_from_slice(b"$-1\r\n"),
            Protocol::Resp3 => self.bytes.extend_from_slice(b"_\r\n"),
        }
    }

    pub fn null_array(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.bytes.extend_from_slice(b"*-1\r\n"),
            Protocol::Resp3 => self.null(),
        }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    #[inline]
    pub fn set(&mut self, len: usize) {
        self.open(Aggregate::Set, len);
    }

    #[inline]
    pub fn map(&mut self, pairs: usize) {
        self.open(Aggregate::Map, pairs);
    }

    /// Something that the client did not ask for. RESP2 sends it as an array.
    pub fn push(&mut self, len: usize) {
        self.header(if self.protocol == Protocol::Resp3 { b'>' } else { b'*' }, len);
    }

    /// Begins an element of [`Aggregate::Pairs`].
    #[inline]
    pub fn pair(&mut self) {
        if self.protocol == Protocol::Resp3 {
            self.bytes.extend_from_slice(b"*2\r\n");
        }
    }

    #[inline]
    pub fn open(&mut self, aggregate: Aggregate, len: usize) {
        match (aggregate, self.protocol) {
            (Aggregate::Map | Aggregate::Pairs, Protocol::Resp2) => self.header(b'*', len * 2),
            (Aggregate::Map, Protocol::Resp3) => self.header(b'%', len),
            (Aggregate::Set, Protocol::Resp3) => self.header(b'~', len),
            _ => self.header(b'*', len),
        }
    }

    /// Makes an aggregate of what was written since `position`, for when its length is only known
    /// afterwards.
    pub fn enclose(&mut self, position: usize, aggregate: Aggregate, len: usize) {
        let end = self.bytes.len();
        self.open(aggregate, len);
        let header_len = self.bytes.len() - end;
        self.bytes[position..].rotate_right(header_len);
        for (at, _) in self.attached.iter_mut().rev().take_while(|(at, _)| *at > position) {
            *at += header_len;
        }
    }

    /// Writes a name in a map, for its value to follow.
    pub fn field(&mut self, name: &str) -> &mut Self {
        self.bulk(name);
        self
    }

    /// Writes a map whose length is known only at its end.
    pub fn fields(&mut self, write: impl FnOnce(&mut Fields)) {
        let start = self.position();
        let mut fields = Fields { reply: self, count: 0 };
        write(&mut fields);
        let count = fields.count;
        self.enclose(start, Aggregate::Map, count);
    }

    /// Writes an array of strings.
    pub fn bulks(
        &mut self,
        values: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        let values = values.into_iter();
        self.array(values.len());
        values.for_each(|value| self.bulk(value));
    }

    fn line(&mut self, marker: u8, text: &[u8]) {
        self.bytes.push(marker);
        self.bytes.extend(on_one_line(text));
        self.bytes.extend_from_slice(b"\r\n");
    }

    #[inline(always)]
    fn header(&mut self, marker: u8, value: usize) {
        let digit = |value: usize| b'0' + (value % 10) as u8;
        let (line, len) = match value {
            0..10 => ([marker, digit(value), b'\r', b'\n', 0, 0, 0, 0], 4),
            10..100 => ([marker, digit(value / 10), digit(value), b'\r', b'\n', 0, 0, 0], 5),
            100..1000 => (
                [marker, digit(value / 100), digit(value / 10), digit(value), b'\r', b'\n', 0, 0],
                6,
            ),
            _ => return write_header(&mut self.bytes, marker, value),
        };
        // One store of a whole word. A copy of a few bytes just written would wait for them.
        let end = self.bytes.len() + len;
        self.bytes.extend(u64::from_le_bytes(line).to_le_bytes());
        self.bytes.truncate(end);
    }
}

/// Line breaks become spaces, so that a client's words cannot forge a reply.
fn on_one_line(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if byte == b'\r' || byte == b'\n' { b' ' } else { byte })
}

/// A stretch of replies as it goes on the wire.
pub enum Piece<'a> {
    Copied(&'a [u8]),
    Shared(&'a Bytes),
}

/// Takes ranges of positions out of [`Replies`], from front to back.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reader {
    next_attached: usize,
}

impl Reader {
    #[inline]
    pub fn read<'a>(
        &mut self,
        replies: &'a Replies,
        mut range: Range<usize>,
        mut take: impl FnMut(Piece<'a>),
    ) {
        while let Some((at, value)) = replies.attached.get(self.next_attached)
            && *at < range.end
        {
            self.next_attached += 1;
            if *at > range.start {
                take(Piece::Copied(&replies.bytes[range.start..*at]));
                take(Piece::Shared(value));
                range.start = *at;
            }
        }
        take(Piece::Copied(&replies.bytes[range]));
    }
}

impl Replies {
    /// The bytes in `range`, without any attached value.
    #[inline]
    pub fn peek(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }

    /// Removes the replies from `position` on, and gives them as they go on the wire.
    pub fn split_off(&mut self, position: usize) -> Vec<u8> {
        let wire = self.wire_from(position);
        self.truncate(position);
        wire
    }

    /// Everything, as it goes on the wire.
    pub fn to_vec(&self) -> Vec<u8> {
        self.wire_from(0)
    }

    /// Like [`Self::to_vec`], with no copy unless a value is attached.
    #[inline]
    pub fn wire(&self) -> Cow<'_, [u8]> {
        if self.attached.is_empty() { Cow::Borrowed(&self.bytes) } else { self.to_vec().into() }
    }

    /// Without spare room, since output limits count only the length.
    pub fn into_bytes(self) -> Bytes {
        let wire = if self.attached.is_empty() { self.bytes } else { self.to_vec() };
        wire.into_boxed_slice().into()
    }

    fn wire_from(&self, position: usize) -> Vec<u8> {
        let mut wire = Vec::new();
        Reader::default().read(self, position..self.position(), |piece| match piece {
            Piece::Copied(bytes) => wire.extend_from_slice(bytes),
            Piece::Shared(bytes) => wire.extend_from_slice(bytes),
        });
        wire
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(protocol: Protocol, write: impl Fn(&mut Replies)) -> String {
        let mut replies = Replies::default();
        replies.switch_to(protocol);
        write(&mut replies);
        String::from_utf8(replies.to_vec()).unwrap().replace("\r\n", "|")
    }

    #[test]
    fn each_protocol_has_its_own_forms() {
        let write = |replies: &mut Replies| {
            replies.map(1);
            replies.integer(-120);
            replies.null();
            replies.open(Aggregate::Pairs, 1);
            replies.pair();
            replies.boolean(true);
            replies.double(1.5);
            replies.verbatim("hi");
        };
        assert_eq!(written(Protocol::Resp2, write), "*2|:-120|$-1|*2|:1|$3|1.5|$2|hi|");
        assert_eq!(written(Protocol::Resp3, write), "%1|:-120|_|*1|*2|#t|,1.5|=6|txt:hi|");
    }

    #[test]
    fn enclosing_and_truncating_keep_attached_values_in_place() {
        let wire = written(Protocol::Resp2, |replies| {
            replies.shared("a".into());
            let start = replies.position();
            replies.shared("bb".into());
            replies.enclose(start, Aggregate::Array, 1);
            assert_eq!(replies.size_from(start), "*1..$2..bb..".len());
            let end = replies.position();
            replies.shared("dropped".into());
            replies.truncate(end);
        });
        assert_eq!(wire, "$1|a|*1|$2|bb|");
    }

    #[test]
    fn shared_bytes_keep_no_spare_room() {
        let mut replies = Replies::default();
        [&[b'x'; 100_000][..], b"more"].into_iter().for_each(|value| replies.bulk(value));
        let wire = replies.into_bytes().try_into_mut().unwrap();
        assert_eq!(wire.capacity(), wire.len());
    }

    #[test]
    fn an_error_stays_on_one_line() {
        assert_eq!(written(Protocol::Resp2, |r| r.error("ERR a\r\n+OK")), "-ERR a  +OK|");
    }
}
