//! The lines that replies are made of, read without copying.

use crate::base::integer;

/// One line of a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Item<'a> {
    Status(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    /// In either of RESP2's forms.
    Null,
    /// This many bytes follow, and then a line end.
    Bulk(usize),
    /// This many replies follow.
    Array(usize),
    /// A line of RESP3 or a malformed one, as its marker and the rest.
    Other(u8, &'a [u8]),
}

impl<'a> Item<'a> {
    /// Decodes a line without its CRLF. An empty line gives `None`.
    #[inline(always)]
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (&marker, text) = line.split_first()?;
        Some(match marker {
            b'+' => Self::Status(text),
            b'-' => Self::Error(text),
            _ => match (marker, integer::parse(text)) {
                (b':', Some(number)) => Self::Integer(number),
                (b'$' | b'*', Some(-1)) => Self::Null,
                (b'$', Some(len @ 0..)) => Self::Bulk(len as usize),
                (b'*', Some(len @ 0..)) => Self::Array(len as usize),
                _ => Self::Other(marker, text),
            },
        })
    }

    /// Takes the first line off replies that this server wrote, whose lines hold no other CR.
    #[inline(always)]
    pub fn take(wire: &mut &'a [u8]) -> Option<Self> {
        let len = wire.iter().position(|byte| *byte == b'\r')?;
        Self::parse(take_string(wire, len)?)
    }
}

/// Takes `len` bytes and a line end off `wire`, if they have all arrived.
#[inline]
pub fn take_string<'a>(wire: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    wire.split_off(..len + 2).map(|bytes| &bytes[..len])
}
