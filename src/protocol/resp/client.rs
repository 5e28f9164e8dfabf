//! The client's side of RESP2: requests out, replies in.

use super::Replies;
use crate::base::integer;

/// The most that a client accepts in one reply.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub len: usize,
    /// In one array.
    pub items: i64,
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
    let mut request = Replies::default();
    request.array(words.len());
    words.iter().for_each(|word| request.bulk(word));
    request.to_vec()
}

/// The first reply in `input`, and what follows it.
pub fn reply(input: &[u8], bounds: Bounds) -> Result<(Reply, &[u8]), Unreadable> {
    match nested(input, bounds) {
        Err(Unreadable::Incomplete) if input.len() > bounds.len => Err(Unreadable::Malformed),
        outcome => outcome,
    }
}

fn nested(input: &[u8], bounds: Bounds) -> Result<(Reply, &[u8]), Unreadable> {
    use Unreadable::{Incomplete, Malformed};
    let end = memchr::memmem::find(input, b"\r\n").ok_or(Incomplete)?;
    let (marker, line) = input[..end].split_first().ok_or(Malformed)?;
    let mut rest = &input[end + 2..];
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let reply = match (marker, integer::parse(line)) {
        (b'+', _) => Reply::Text(text(line)),
        (b'-', _) => Reply::Error(text(line)),
        (b':', Some(number)) => Reply::Integer(number),
        (b'$' | b'*', Some(-1)) => Reply::Null,
        (b'$', Some(len @ 0..)) => {
            let len = len as usize;
            let (bulk, after) = rest.split_at_checked(len + 2).ok_or(Incomplete)?;
            rest = after;
            Reply::Text(text(&bulk[..len]))
        }
        (b'*', Some(count @ 0..)) if count <= bounds.items && bounds.depth > 0 => {
            let items = (0..count).map(|_| {
                let item;
                (item, rest) = nested(rest, Bounds { depth: bounds.depth - 1, ..bounds })?;
                Ok(item)
            });
            Reply::Array(items.collect::<Result<_, _>>()?)
        }
        _ => return Err(Malformed),
    };
    Ok((reply, rest))
}

/// An error up to its first quotation. A server that does not know a command repeats its
/// arguments, which for `AUTH` must not be logged.
pub fn without_echo(error: &str) -> &str {
    error.split(['\'', '`', '"']).next().unwrap_or_default().trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUNDS: Bounds = Bounds { len: 1000, items: 64, depth: 3 };

    #[test]
    fn a_reply_is_incomplete_until_its_last_byte() {
        let wire = b"*4\r\n:1\r\n$4\r\na\r\nb\r\n$-1\r\n-ERR x\r\n";
        for len in 0..wire.len() {
            assert_eq!(reply(&wire[..len], BOUNDS), Err(Unreadable::Incomplete), "{len}");
        }
        let (text, error) = (Reply::Text("a\r\nb".into()), Reply::Error("ERR x".into()));
        let whole = Reply::Array(vec![Reply::Integer(1), text, Reply::Null, error]);
        assert_eq!(reply(wire, BOUNDS), Ok((whole, &[][..])));
    }

    #[test]
    fn what_is_malformed_or_out_of_bounds_is_refused() {
        let endless = [b"$9223372036854775807\r\n", &[0; BOUNDS.len][..]].concat();
        let deep = b"*1\r\n".repeat(9);
        for wire in [&b"\r\n"[..], b"HTTP/1.1 400\r\n", b"$-2\r\n", b"*99\r\n", &deep, &endless] {
            assert_eq!(reply(wire, BOUNDS), Err(Unreadable::Malformed));
        }
    }
}
