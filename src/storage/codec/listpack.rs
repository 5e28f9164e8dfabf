//! Listpacks: the strings in which Redis keeps small collections and the nodes of large ones.
//!
//! ```text
//! size (4) | count (2) | encoding, data, length of both read backwards | ... | 0xff
//! ```

use super::tags::tag;
use super::{Cause, Element, Input, Source, ensure, old_encodings};
use crate::base::integer;
use crate::storage::heap::ExemptBytes;

const HEADER_LEN: usize = 6;
const END: u8 = 0xff;
/// The count in the header of a listpack that has this many elements or more.
const UNCOUNTED: usize = u16::MAX as usize;

const SHORT_TEXT: u8 = 0x80;
const INTEGER_13: u8 = 0xc0;
const MEDIUM_TEXT: u8 = 0xe0;
const LONG_TEXT: u8 = 0xf0;
const INTEGER_16: u8 = 0xf1;
const INTEGER_32: u8 = 0xf3;
const INTEGER_64: u8 = 0xf4;

/// The elements of a listpack, or of whatever `tag` says that an older Redis had in its place.
pub fn unpack(tag: u8, bytes: &[u8]) -> Result<Vec<Element<'_>>, Cause> {
    match tag {
        tag::HASH_ZIPMAP => old_encodings::zipmap(bytes),
        tag::LIST_ZIPLIST..=tag::LIST_ZIPLISTS => old_encodings::ziplist(bytes),
        _ => parse(bytes),
    }
}

/// Elements that come in pairs or triples.
pub fn groups<'e, 'a, const N: usize>(
    all: &'e [Element<'a>],
) -> Result<&'e [[Element<'a>; N]], Cause> {
    let (groups, rest) = all.as_chunks();
    ensure(rest.is_empty(), "a field or member lacks its value").map(|()| groups)
}

/// The elements of a listpack, which is checked in full.
pub fn parse(bytes: &[u8]) -> Result<Vec<Element<'_>>, Cause> {
    let (count, _) = open(bytes)?;
    let mut elements = Vec::with_capacity(count.min(bytes.len() / 2));
    visit(bytes, |element| elements.push(element))?;
    Ok(elements)
}

/// As [`parse`], for a caller that keeps no elements. It may see some before an error.
#[inline]
pub fn visit<'a>(bytes: &'a [u8], mut each: impl FnMut(Element<'a>)) -> Result<(), Cause> {
    let ((count, mut input), mut seen) = (open(bytes)?, 0);
    while !input.0.is_empty() {
        let before = input.0.len();
        each(element(&mut input)?);
        let len = before - input.0.len();
        check_back_length(&mut input, len)?;
        seen += 1;
    }
    ensure(count == UNCOUNTED || count == seen, "a listpack has the wrong count")
}

/// The reverse of [`Builder::push_short_texts`], with the count. `None` unless the listpack is sound
/// and has only such texts, none of which spells an integer.
pub fn short_texts(bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (count, Input(mut rest)) = open(bytes).ok()?;
    let is_short = |first: &u8| (SHORT_TEXT..INTEGER_13).contains(first);
    let mut framed = rest.first().is_some_and(is_short).then(|| rest.to_vec())?;
    let (mut at, mut seen) = (0, 0);
    while let Some(first) = rest.split_off_first() {
        let len = is_short(first).then(|| first - SHORT_TEXT)?;
        let (text, back) = (rest.split_off(..len.into())?, rest.split_off_first()?);
        if *back != len + 1 || integer::parse(text).is_some() {
            return None;
        }
        (framed[at], framed[at + text.len() + 1]) = (len, len);
        (at, seen) = (at + text.len() + 2, seen + 1);
    }
    (seen == count).then_some((framed, count))
}

/// The count in the header, and the elements.
fn open(bytes: &[u8]) -> Result<(usize, Input<'_>), Cause> {
    let mut input = Input(bytes);
    let size = u32::from_le_bytes(input.array()?) as usize;
    let count = usize::from(u16::from_le_bytes(input.array()?));
    let is_whole = size == bytes.len() && input.0.split_off_last() == Some(&END);
    ensure(is_whole, "a listpack does not end where its header says").map(|()| (count, input))
}

#[inline]
fn element<'a>(input: &mut Input<'a>) -> Result<Element<'a>, Cause> {
    let first = input.byte()?;
    let len = match first {
        ..SHORT_TEXT => return Ok(Element::Integer(first.into())),
        SHORT_TEXT..INTEGER_13 => u64::from(first - SHORT_TEXT),
        INTEGER_13..MEDIUM_TEXT => {
            let bits = i16::from_be_bytes([first, input.byte()?]);
            return Ok(Element::Integer((bits << 3 >> 3).into()));
        }
        MEDIUM_TEXT..LONG_TEXT => u16::from_be_bytes([first - MEDIUM_TEXT, input.byte()?]).into(),
        LONG_TEXT => u32::from_le_bytes(input.array()?).into(),
        INTEGER_16..=INTEGER_32 => {
            return input.signed(u64::from(first - INTEGER_16) + 2).map(Element::Integer);
        }
        INTEGER_64 => return input.signed(8).map(Element::Integer),
        _ => return Err(Cause::Corrupt("a listpack element has an unknown encoding")),
    };
    input.take(len).map(Element::Text)
}

#[inline]
fn check_back_length(input: &mut Input, len: usize) -> Result<(), Cause> {
    // Redis 7 pads the largest length of each width with a zero.
    let width = len.ilog2() / 7 + 1 + u32::from(input.0.first() == Some(&0));
    let groups = input.take(width.into())?.iter();
    let stated = groups.fold(0, |stated, group| stated << 7 | usize::from(group & 0x7f));
    ensure(stated == len, "a listpack element has the wrong length")
}

/// A listpack being written. It must stay under 4 GB.
pub struct Builder {
    bytes: ExemptBytes,
    count: usize,
}

impl Default for Builder {
    fn default() -> Self {
        let mut bytes = ExemptBytes::default();
        bytes.room_for(512).resize(HEADER_LEN, 0);
        Self { bytes, count: 0 }
    }
}

impl Builder {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn text(&mut self, text: &[u8]) {
        self.push(Element::of(text));
    }

    #[inline]
    pub fn number(&mut self, number: u64) {
        self.push(Element::Integer(number as i64));
    }

    #[inline]
    pub fn push(&mut self, element: Element) {
        let out = self.bytes.room_for(element.listpack_size());
        let start = out.len();
        match element {
            Element::Integer(value @ 0..128) => out.push(value as u8),
            Element::Integer(value @ -4096..4096) => {
                out.extend([INTEGER_13 | (value >> 8) as u8 & 0x1f, value as u8]);
            }
            Element::Integer(value) => {
                let (first, width) = match value {
                    -0x8000..0x8000 => (INTEGER_16, 2),
                    -0x80_0000..0x80_0000 => (INTEGER_16 + 1, 3),
                    -0x8000_0000..0x8000_0000 => (INTEGER_32, 4),
                    _ => (INTEGER_64, 8),
                };
                out.push(first);
                out.extend_from_slice(&value.to_le_bytes()[..width]);
            }
            Element::Text(text) => {
                match text.len() {
                    len @ ..64 => out.push(SHORT_TEXT | len as u8),
                    len @ ..4096 => out.extend([MEDIUM_TEXT | (len >> 8) as u8, len as u8]),
                    len => {
                        out.push(LONG_TEXT);
                        out.extend((len as u32).to_le_bytes());
                    }
                }
                out.extend_from_slice(text);
            }
        }
        let len = out.len() - start;
        if len < 128 {
            out.push(len as u8);
        } else {
            let more = len.ilog2() / 7;
            out.push((len >> (7 * more)) as u8);
            out.extend((0..more).rev().map(|group| (len >> (7 * group)) as u8 | 0x80));
        }
        self.count += 1;
    }

    /// Takes texts off the front of `framed` while they are under 64 bytes and have their length on
    /// each side, as in a list. They take the same room here, so one copy moves them all.
    pub fn push_short_texts(&mut self, framed: &mut &[u8]) {
        let Some(..64) = framed.first() else { return };
        let out = self.bytes.room_for(framed.len());
        let start = out.len();
        out.extend_from_slice(framed);
        let (copy, mut at, mut count) = (&mut out[start..], 0, 0);
        while let Some(&len @ ..64) = framed.get(at) {
            let last = at + usize::from(len) + 1;
            (copy[at], copy[last]) = (SHORT_TEXT | len, len + 1);
            (at, count) = (last + 1, count + 1);
        }
        out.truncate(start + at);
        (*framed, self.count) = (&framed[at..], self.count + count);
    }

    /// Passes the finished listpack to `take`, and starts another.
    pub fn finish(&mut self, take: impl FnOnce(&[u8])) {
        let bytes = self.bytes.room_for(1);
        bytes.push(END);
        let (size, count) = (bytes.len() as u32, self.count.min(UNCOUNTED) as u16);
        bytes[..4].copy_from_slice(&size.to_le_bytes());
        bytes[4..HEADER_LEN].copy_from_slice(&count.to_le_bytes());
        take(bytes);
        bytes.truncate(HEADER_LEN);
        self.count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listpack(fill: impl FnOnce(&mut Builder)) -> Vec<u8> {
        let (mut builder, mut bytes) = (Builder::default(), Vec::new());
        fill(&mut builder);
        builder.finish(|finished| bytes.extend(finished));
        bytes
    }

    #[test]
    fn short_texts_are_moved_whole_unless_they_need_a_closer_look() {
        let texts: [&[u8]; 3] = [b"", b"01", &[b'a'; 63]];
        let framed = texts.map(|text| [&[text.len() as u8], text, &[text.len() as u8]].concat());
        let (framed, bytes) =
            (framed.concat(), listpack(|to| texts.iter().for_each(|it| to.text(it))));
        let with_more = [&framed[..], &[64]].concat();
        let mut rest = &with_more[..];
        assert_eq!(listpack(|to| to.push_short_texts(&mut rest)), bytes);
        assert_eq!(rest, [64]);
        assert_eq!(short_texts(&bytes), Some((framed, 3)));

        assert_eq!(short_texts(&listpack(|to| to.push(Element::Text(b"12")))), None);
        for (at, byte) in (0..bytes.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut damaged = bytes.clone();
            damaged[at] = byte;
            assert!(short_texts(&damaged).is_none() || parse(&damaged).is_ok());
        }
    }
}
