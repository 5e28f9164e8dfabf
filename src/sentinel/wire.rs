//! The client's side of RESP2: requests out, replies in.

use crate::base::integer;
use crate::resp::Replies;

/// Far above the `INFO` of a primary with the most replicas that a sentinel follows.
const MAX_REPLY_LEN: usize = 4 << 20;
const MAX_ITEMS: i64 = 64;
const MAX_DEPTH: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Reply {
    /// A status or a bulk string.
    Text(String),
    Error(String),
    Integer(i64),
    Null,
    Array(Vec<Reply>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unreadable {
    Incomplete,
    Malformed,
}

pub(super) fn request(words: &[&[u8]]) -> Vec<u8> {
    let mut request = Replies::default();
    request.array(words.len());
    words.iter().for_each(|word| request.bulk(word));
    request.to_vec()
}

/// The first reply in `input`, and what follows it.
pub(super) fn reply(input: &[u8]) -> Result<(Reply, &[u8]), Unreadable> {
    match nested(input, MAX_DEPTH) {
        Err(Unreadable::Incomplete) if input.len() > MAX_REPLY_LEN => Err(Unreadable::Malformed),
        outcome => outcome,
    }
}

fn nested(input: &[u8], depth: usize) -> Result<(Reply, &[u8]), Unreadable> {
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
        (b'*', Some(count @ 0..=MAX_ITEMS)) if depth > 0 => {
            let items = (0..count).map(|_| {
                let item;
                (item, rest) = nested(rest, depth - 1)?;
                Ok(item)
            });
            Reply::Array(items.collect::<Result<_, _>>()?)
        }
        _ => return Err(Malformed),
    };
    Ok((reply, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_incomplete_until_its_last_byte() {
        let wire = b"*4\r\n:1\r\n$4\r\na\r\nb\r\n$-1\r\n-ERR x\r\n";
        for len in 0..wire.len() {
            assert_eq!(reply(&wire[..len]), Err(Unreadable::Incomplete), "{len}");
        }
        let (text, error) = (Reply::Text("a\r\nb".into()), Reply::Error("ERR x".into()));
        let whole = Reply::Array(vec![Reply::Integer(1), text, Reply::Null, error]);
        assert_eq!(reply(wire), Ok((whole, &[][..])));
    }

    #[test]
    fn what_no_node_would_send_is_refused() {
        let endless = [b"$9223372036854775807\r\n", &[0; MAX_REPLY_LEN][..]].concat();
        let deep = b"*1\r\n".repeat(9);
        for wire in [&b"\r\n"[..], b"HTTP/1.1 400\r\n", b"$-2\r\n", b"*99\r\n", &deep, &endless] {
            assert_eq!(reply(wire), Err(Unreadable::Malformed));
        }
    }
}
