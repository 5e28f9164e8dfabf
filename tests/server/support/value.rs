//! Replies, decoded by code that shares nothing with the server's.

use std::fmt;
use std::io::{self, BufRead, ErrorKind};

/// One RESP2 or RESP3 reply. Replies that differ on the wire are different values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Status(Vec<u8>),
    Error(Vec<u8>),
    Integer(i64),
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    /// RESP2's `$-1`.
    NullBulk,
    /// RESP2's `*-1`.
    NullArray,
    /// RESP3's only null.
    Null,
    Boolean(bool),
    Double(Vec<u8>),
    BigNumber(Vec<u8>),
    /// With its format prefix, such as `txt:`.
    Verbatim(Vec<u8>),
    Map(Vec<(Value, Value)>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Attributed(Vec<(Value, Value)>, Box<Value>),
}

impl Value {
    pub fn ok() -> Self {
        Self::Status(b"OK".into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().into())
    }

    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        if input.read_until(b'\n', &mut line)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::other(format!("malformed reply: {}", line.escape_ascii()));
        let [kind, text @ .., b'\r', b'\n'] = &line[..] else { return Err(malformed()) };
        let integer = || {
            let parsed = String::from_utf8_lossy(text).parse::<i64>().ok();
            parsed.filter(|n| n.to_string().as_bytes() == text).ok_or_else(malformed)
        };
        let length = || usize::try_from(integer()?).map_err(|_| malformed());

        Ok(match (kind, text) {
            (b'$', b"-1") => Self::NullBulk,
            (b'*', b"-1") => Self::NullArray,
            (b'_', b"") => Self::Null,
            (b'#', b"t" | b"f") => Self::Boolean(text == b"t"),
            (b'+', _) => Self::Status(text.into()),
            (b'-', _) => Self::Error(text.into()),
            (b':', _) => Self::Integer(integer()?),
            (b',', _) => Self::Double(text.into()),
            (b'(', _) => Self::BigNumber(text.into()),
            (b'$', _) => Self::Bulk(read_payload(input, length()?)?),
            (b'=', _) => Self::Verbatim(read_payload(input, length()?)?),
            (b'*', _) => Self::Array(read_items(input, length()?)?),
            (b'~', _) => Self::Set(read_items(input, length()?)?),
            (b'>', _) => Self::Push(read_items(input, length()?)?),
            (b'%', _) => Self::Map(read_pairs(input, length()?)?),
            (b'|', _) => Self::Attributed(read_pairs(input, length()?)?, Self::read(input)?.into()),
            _ => return Err(malformed()),
        })
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Self::Integer(integer) = self else { panic!("{self:?} is not an integer") };
        *integer
    }

    /// The content of a status, a bulk string or a verbatim string.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Status(bytes) | Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes["txt:".len()..],
            _ => panic!("{self:?} is not a string"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("the string is UTF-8")
    }

    /// The elements of an array, a set or a push.
    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items,
            _ => panic!("{self:?} is not a sequence"),
        }
    }
}

fn read_payload(input: &mut impl BufRead, length: usize) -> io::Result<Vec<u8>> {
    let mut payload = vec![0; length + 2];
    input.read_exact(&mut payload)?;
    if payload.split_off(length) != b"\r\n" {
        return Err(io::Error::other("a string is longer than its declared length"));
    }
    Ok(payload)
}

fn read_items(input: &mut impl BufRead, count: usize) -> io::Result<Vec<Value>> {
    (0..count).map(|_| Value::read(input)).collect()
}

fn read_pairs(input: &mut impl BufRead, count: usize) -> io::Result<Vec<(Value, Value)>> {
    (0..count).map(|_| Ok((Value::read(input)?, Value::read(input)?))).collect()
}

/// Prints in the notation of transcripts, so that a reply can be pasted into one.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let map = |f: &mut fmt::Formatter<'_>, pairs: &[(Value, Value)]| {
            f.debug_map().entries(pairs.iter().map(|(key, value)| (key, value))).finish()
        };
        match self {
            Self::Status(text) => write!(f, "+\"{}\"", text.escape_ascii()),
            Self::Error(text) => write!(f, "-\"{}\"", text.escape_ascii()),
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(f, "{items:?}"),
            Self::NullBulk => f.write_str("nil"),
            Self::NullArray => f.write_str("nil-array"),
            Self::Null => f.write_str("null"),
            Self::Boolean(truth) => write!(f, "{truth}"),
            Self::Double(text) => write!(f, "double\"{}\"", text.escape_ascii()),
            Self::BigNumber(text) => write!(f, "big\"{}\"", text.escape_ascii()),
            Self::Verbatim(text) => write!(f, "verbatim\"{}\"", text.escape_ascii()),
            Self::Map(pairs) => map(f, pairs),
            Self::Set(items) => write!(f, "set{items:?}"),
            Self::Push(items) => write!(f, "push{items:?}"),
            Self::Attributed(pairs, value) => map(f, pairs).and_then(|()| write!(f, "|{value:?}")),
        }
    }
}
