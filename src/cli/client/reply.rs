//! A reply in either version of the protocol, with its bytes as they came.

use std::io::{self, BufRead, ErrorKind, Read};

/// Deeper than any command nests its reply, and far from the end of the stack.
const MAX_DEPTH: usize = 256;
/// For a line such as a status. Strings come with their length, and have no limit.
const LONGEST_LINE: u64 = 64 << 20;

pub(super) enum Reply {
    /// A status, or a verbatim string.
    Text(Vec<u8>),
    Bulk(Vec<u8>),
    Error(Vec<u8>),
    /// What a terminal calls its kind, and its digits.
    Number(&'static str, Vec<u8>),
    Boolean(bool),
    Null,
    /// A map's names and values alternate.
    Many(Shape, Vec<Reply>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Array,
    Map,
    Set,
    Push,
}

impl Reply {
    pub(super) fn read(input: &mut impl BufRead) -> io::Result<Self> {
        Self::read_at(input, 0)
    }

    fn read_at(input: &mut impl BufRead, depth: usize) -> io::Result<Self> {
        let mut line = Vec::new();
        input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        let [marker, text @ .., b'\r', b'\n'] = &line[..] else {
            return Err(if line.is_empty() {
                ErrorKind::UnexpectedEof.into()
            } else {
                malformed()
            });
        };
        let len = || String::from_utf8_lossy(text).parse::<u64>().or(Err(malformed()));
        let mut many = |shape, count: u64| match depth {
            MAX_DEPTH => Err(malformed()),
            _ => {
                let items = (0..count).map(|_| Self::read_at(input, depth + 1));
                Ok(Self::Many(shape, items.collect::<io::Result<_>>()?))
            }
        };
        Ok(match marker {
            b'+' => Self::Text(text.into()),
            b'-' => Self::Error(text.into()),
            b':' => Self::Number("integer", text.into()),
            b',' => Self::Number("double", text.into()),
            b'(' => Self::Number("big number", text.into()),
            b'#' => Self::Boolean(text == b"t"),
            b'_' => Self::Null,
            b'$' | b'*' if text == b"-1" => Self::Null,
            b'$' => Self::Bulk(string(input, len()?)?),
            b'!' => Self::Error(string(input, len()?)?),
            // It starts with its format, such as `txt:`.
            b'=' => Self::Text(string(input, len()?)?.get(4..).ok_or(malformed())?.into()),
            b'*' => many(Shape::Array, len()?)?,
            b'~' => many(Shape::Set, len()?)?,
            b'>' => many(Shape::Push, len()?)?,
            b'%' => many(Shape::Map, len()?.saturating_mul(2))?,
            _ => return Err(malformed()),
        })
    }
}

fn string(input: &mut impl BufRead, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len).read_to_end(&mut bytes)?;
    input.read_exact(&mut [0; 2]).map(|()| bytes)
}

fn malformed() -> io::Error {
    io::Error::other("Protocol error, the reply is not RESP")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_no_server_should_send_is_an_error() {
        let deep = "*1\r\n".repeat(100_000);
        let huge = ["$", "*", "%"].map(|marker| format!("{marker}{}\r\n", u64::MAX));
        let short = ["", "\r\n", "+OK", "$3\r\nab", "=1\r\na\r\n", "*-2\r\n", "HTTP/1.1 400\r\n"];
        for input in huge.iter().map(String::as_str).chain(short).chain([&*deep]) {
            assert!(Reply::read(&mut input.as_bytes()).is_err(), "{input:.20}");
        }
    }
}
