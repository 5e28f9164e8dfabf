//! The client's side of RESP2: requests out, replies in.

use super::{Item, take_string};

/// The most that a client accepts in one reply.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub len: usize,
    /// In one array.
    pub items: usize,
    pub depth: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    /// A status or a bulk string.
    Text(String),
    Error(String),
    Integer(i64),
    Null,
    Array(Vec<Reply>),
}

impl Reply {
    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// The pairs of a map, which RESP2 sends flat.
    pub fn pairs(&self) -> impl Iterator<Item = (&Self, &Self)> {
        self.items().as_chunks().0.iter().map(|[name, value]| (name, value))
    }

    pub fn field(&self, wanted: &str) -> &Self {
        let found = self.pairs().find(|(name, _)| name.text() == wanted);
        found.map_or(&Self::Null, |(_, value)| value)
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn count(&self) -> u64 {
        if let Self::Integer(number @ 0..) = self { *number as u64 } else { 0 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    Incomplete,
    Malformed,
}

pub fn request(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut request = Vec::new();
    write_command(&mut request, &Vec::from_iter(words.iter().map(AsRef::as_ref)));
    request
}

/// Appends a command as a client sends it, which is also how the journal holds it.
pub fn write_command(out: &mut Vec<u8>, words: &[&[u8]]) {
    write_header(out, b'*', words.len());
    words.iter().for_each(|word| write_word(out, word));
}

pub(crate) fn write_header(out: &mut Vec<u8>, marker: u8, number: impl itoa::Integer) {
    out.push(marker);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

pub(crate) fn write_word(out: &mut Vec<u8>, word: &[u8]) {
    write_header(out, b'$', word.len());
    out.extend_from_slice(word);
    out.extend_from_slice(b"\r\n");
}

/// Remembers how far a reply has been read, so that one in many pieces costs linear time.
#[derive(Debug, Default)]
pub struct ReplyParser {
    /// Where the next line starts.
    parsed: usize,
    /// How far the end of that line has been looked for.
    searched: usize,
    /// The unfinished arrays and their lengths, outermost first.
    arrays: Vec<(Vec<Reply>, usize)>,
}

impl ReplyParser {
    /// Takes the first reply off `input`. After `Incomplete`, the next call must be for the same one.
    pub fn take(&mut self, input: &mut &[u8], bounds: Bounds) -> Result<Reply, Unreadable> {
        match self.resume(input, bounds) {
            Ok(reply) => {
                *input = &input[std::mem::take(self).parsed..];
                Ok(reply)
            }
            Err(Unreadable::Incomplete) if input.len() > bounds.len => Err(Unreadable::Malformed),
            unreadable => unreadable,
        }
    }

    fn resume(&mut self, input: &[u8], bounds: Bounds) -> Result<Reply, Unreadable> {
        use Unreadable::{Incomplete, Malformed};
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        loop {
            let from = self.searched.max(self.parsed);
            let Some(len) = memchr::memmem::find(&input[from..], b"\r\n") else {
                self.searched = input.len().saturating_sub(1);
                return Err(Incomplete);
            };
            let (line, mut rest) = (&input[self.parsed..from + len], &input[from + len + 2..]);
            let mut whole = match Item::parse(line) {
                Some(Item::Status(line)) => Some(Reply::Text(text(line))),
                Some(Item::Error(line)) => Some(Reply::Error(text(line))),
                Some(Item::Integer(number)) => Some(Reply::Integer(number)),
                Some(Item::Null) => Some(Reply::Null),
                Some(Item::Bulk(len)) => {
                    Some(Reply::Text(text(take_string(&mut rest, len).ok_or(Incomplete)?)))
                }
                Some(Item::Array(len))
                    if len <= bounds.items && self.arrays.len() < bounds.depth =>
                {
                    self.arrays.push((Vec::new(), len));
                    None
                }
                _ => return Err(Malformed),
            };
            self.parsed = input.len() - rest.len();
            while let Some((items, len)) = self.arrays.last_mut() {
                items.extend(whole.take());
                if items.len() < *len {
                    break;
                }
                whole = self.arrays.pop().map(|(items, _)| Reply::Array(items));
            }
            if let Some(reply) = whole {
                return Ok(reply);
            }
        }
    }
}

/// An error up to its first quotation. A server that does not know a command repeats its
/// arguments, which for `AUTH` must not be logged.
pub fn without_echo(error: &str) -> &str {
    error.split(['\'', '`', '"']).next().unwrap_or_default().trim_end()
}
