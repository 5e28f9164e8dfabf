//! Reads the lengths and strings that every record is made of.

use std::ops::Deref;

use arrayvec::ArrayVec;

use super::tags::prefix;
use super::{Cause, Element, ensure, lzf};

/// Members and fields keep their lengths in 32 bits.
const LONGEST_STRING: u64 = u32::MAX as u64;

/// A string, in whichever way it was stored.
pub enum Text<'a> {
    Stored(&'a [u8]),
    Digits(ArrayVec<u8, 20>),
    Expanded(Vec<u8>),
}

impl<'a> From<Element<'a>> for Text<'a> {
    #[inline]
    fn from(element: Element<'a>) -> Self {
        match element {
            Element::Text(text) => Self::Stored(text),
            Element::Integer(value) => {
                Self::Digits(itoa::Buffer::new().format(value).bytes().collect())
            }
        }
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Digits(digits) => digits,
            Self::Expanded(bytes) => bytes,
        }
    }
}

/// What the start of a string says about the rest.
pub enum Head {
    Plain(u64),
    Integer(u64),
    Compressed { stored: u64, len: u64 },
}

/// Bytes in memory, or bytes that are still arriving.
pub trait Source {
    fn bytes(&mut self, len: u64) -> Result<&[u8], Cause>;

    #[inline]
    fn skip(&mut self, len: u64) -> Result<(), Cause> {
        self.bytes(len).map(drop)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        Ok(*self.bytes(N as u64)?.first_chunk().expect("a source gives all that is asked for"))
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, Cause> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    fn millis(&mut self) -> Result<i64, Cause> {
        self.array().map(i64::from_le_bytes)
    }

    #[inline]
    fn length(&mut self) -> Result<u64, Cause> {
        let first = self.byte()?;
        self.length_after(first)
    }

    #[inline]
    fn length_after(&mut self, first: u8) -> Result<u64, Cause> {
        match first {
            ..prefix::LENGTH_14 => Ok(first.into()),
            prefix::LENGTH_14..prefix::LENGTH_32 => {
                Ok(u16::from_be_bytes([first - prefix::LENGTH_14, self.byte()?]).into())
            }
            prefix::LENGTH_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            prefix::LENGTH_64 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(Cause::Corrupt("a length has an unknown encoding")),
        }
    }

    #[inline]
    fn head(&mut self) -> Result<Head, Cause> {
        Ok(match self.byte()? {
            width @ prefix::INTEGER_8..=prefix::INTEGER_32 => Head::Integer(1 << (width & 3)),
            prefix::COMPRESSED => Head::Compressed { stored: self.length()?, len: self.length()? },
            first => Head::Plain(self.length_after(first)?),
        })
    }

    #[inline]
    fn skip_string(&mut self) -> Result<(), Cause> {
        let (Head::Plain(stored) | Head::Integer(stored) | Head::Compressed { stored, .. }) =
            self.head()?;
        self.skip(stored)
    }

    fn skip_lengths(&mut self, count: usize) -> Result<(), Cause> {
        (0..count).try_for_each(|_| self.length().map(drop))
    }

    /// Reads a count, and then that many items. Each takes bytes, so a false count soon fails.
    #[inline]
    fn each(&mut self, mut item: impl FnMut(&mut Self) -> Result<(), Cause>) -> Result<(), Cause> {
        (0..self.length()?).try_for_each(|_| item(self))
    }
}

/// The bytes not yet read.
pub struct Input<'a>(pub &'a [u8]);

impl Source for Input<'_> {
    #[inline]
    fn bytes(&mut self, len: u64) -> Result<&[u8], Cause> {
        self.take(len)
    }
}

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, len: u64) -> Result<&'a [u8], Cause> {
        match self.0.split_off(..len as usize) {
            Some(bytes) => Ok(bytes),
            None => Err(Cause::Truncated),
        }
    }

    /// Reads a count, and then gives that many items.
    pub fn counted<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Cause>,
    ) -> Result<impl ExactSizeIterator<Item = Result<T, Cause>>, Cause> {
        let count = self.length()? as usize;
        ensure(count <= self.0.len(), "a collection is shorter than its count")?;
        Ok((0..count).map(move |_| item(self)))
    }

    /// A little-endian integer of one to eight bytes.
    #[inline]
    pub fn signed(&mut self, width: u64) -> Result<i64, Cause> {
        let bytes = self.take(width)?.iter();
        let high = bytes.fold(0, |bits, &byte| bits >> 8 | u64::from(byte) << 56);
        Ok(high as i64 >> (64 - 8 * width))
    }

    #[inline]
    pub fn string(&mut self) -> Result<Text<'a>, Cause> {
        let check = |len| ensure(len <= LONGEST_STRING, "a string is longer than 4 GB");
        match self.head()? {
            Head::Plain(len) => check(len).and_then(|()| self.take(len)).map(Text::Stored),
            Head::Integer(width) => Ok(Element::Integer(self.signed(width)?).into()),
            Head::Compressed { stored, len } => {
                check(len)?;
                let bytes = lzf::decompress(self.take(stored)?, len as usize);
                bytes.map(Text::Expanded).ok_or(Cause::Corrupt("a compressed string is damaged"))
            }
        }
    }
}

/// As `collect`, which would not use the count.
pub fn gather<T>(items: impl ExactSizeIterator<Item = Result<T, Cause>>) -> Result<Vec<T>, Cause> {
    let mut all = Vec::with_capacity(items.len());
    for item in items {
        all.push(item?);
    }
    Ok(all)
}
