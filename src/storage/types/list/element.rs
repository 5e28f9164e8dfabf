//! One element of a list, packed so that it can be read from either end.
//!
//! ```text
//! 0 to 79             tag
//! other integer       tag | 1 to 8 bytes | tag
//! up to 127 bytes     tag | bytes | tag
//! up to 8191 bytes    tag | low byte of length | bytes | low byte of length | tag
//! longer              tag | length (4) | bytes | length (4) | tag
//! ```

use crate::storage::codec::{Element, integer_width, listpack};

const MEDIUM: u8 = 128;
const INTEGER: u8 = 160;
const LONG: u8 = 168;
const TINY: u8 = 176;

const MEDIUM_LIMIT: usize = ((INTEGER - MEDIUM) as usize) << 8;
const TINY_LIMIT: i64 = 256 - TINY as i64;

/// How a list packs its elements.
impl<'a> Element<'a> {
    #[inline]
    pub(super) fn packed_size(self) -> usize {
        match self {
            Self::Integer(0..TINY_LIMIT) => 1,
            Self::Integer(value) => 2 + integer_width(value),
            Self::Text(text) => text.len() + 2 * frame_width(text.len()),
        }
    }

    /// `space` is as long as [`Self::packed_size`].
    #[inline]
    pub(super) fn pack(self, space: &mut [u8]) {
        let last = space.len() - 1;
        let tag = match self {
            Self::Integer(value @ 0..TINY_LIMIT) => TINY + value as u8,
            Self::Integer(value) => {
                space[1..last].copy_from_slice(&value.to_le_bytes()[..last - 1]);
                INTEGER + (last - 2) as u8
            }
            Self::Text(text) => {
                let (len, frame) = (text.len(), frame_width(text.len()));
                space[frame..frame + len].copy_from_slice(text);
                if frame > 1 {
                    let low_bytes = &len.to_le_bytes()[..frame - 1];
                    space[1..frame].copy_from_slice(low_bytes);
                    space[frame + len..last].copy_from_slice(low_bytes);
                }
                match frame {
                    1 => len as u8,
                    2 => MEDIUM + (len >> 8) as u8,
                    _ => LONG,
                }
            }
        };
        (space[0], space[last]) = (tag, tag);
    }

    #[inline(always)]
    fn unpack(packed: &'a [u8]) -> Self {
        let inside = |frame| &packed[frame..packed.len() - frame];
        match packed[0] {
            ..MEDIUM => Self::Text(inside(1)),
            MEDIUM..INTEGER => Self::Text(inside(2)),
            INTEGER..LONG => {
                let sign = i64::from(packed[packed.len() - 2] as i8 >> 7);
                let bytes = inside(1).iter().rev();
                Self::Integer(bytes.fold(sign, |value, byte| value << 8 | i64::from(*byte)))
            }
            LONG..TINY => Self::Text(inside(5)),
            tag => Self::Integer((tag - TINY).into()),
        }
    }
}

/// The bytes on each side of a text.
#[inline]
fn frame_width(len: usize) -> usize {
    match len {
        ..128 => 1,
        128..MEDIUM_LIMIT => 2,
        _ => 5,
    }
}

/// The packed size of an element. `beside` gives that many bytes from next to its tag.
#[inline(always)]
fn size_by_tag<'a>(tag: u8, beside: impl FnOnce(usize) -> &'a [u8]) -> usize {
    match tag {
        ..MEDIUM => usize::from(tag) + 2,
        MEDIUM..INTEGER => (usize::from(tag - MEDIUM) << 8 | usize::from(beside(1)[0])) + 4,
        INTEGER..LONG => usize::from(tag - INTEGER) + 3,
        LONG..TINY => beside(4).iter().rfold(0, |len, byte| len << 8 | usize::from(*byte)) + 10,
        _ => 1,
    }
}

/// The elements in some packed bytes.
#[derive(Clone)]
pub(super) struct Elements<'a>(pub(super) &'a [u8]);

impl<'a> Elements<'a> {
    /// Where the element at `index` of these `count` starts, or the last one ends.
    #[inline]
    pub(super) fn offset(mut self, index: usize, count: usize) -> usize {
        let (size, after) = (self.0.len(), count - index);
        if index <= after {
            (0..index).for_each(|_| _ = self.skip_front());
            size - self.0.len()
        } else {
            (0..after).for_each(|_| _ = self.skip_back());
            self.0.len()
        }
    }

    pub(super) fn add_to(mut self, listpack: &mut listpack::Builder) {
        listpack.push_short_texts(&mut self.0);
        self.for_each(|element| listpack.push(element));
    }

    #[inline(always)]
    pub(super) fn skip_front(&mut self) -> Option<&'a [u8]> {
        let (tag, rest) = self.0.split_first()?;
        self.0.split_off(..size_by_tag(*tag, |len| &rest[..len]))
    }

    #[inline(always)]
    pub(super) fn skip_back(&mut self) -> Option<&'a [u8]> {
        let (tag, rest) = self.0.split_last()?;
        let size = size_by_tag(*tag, |len| &rest[rest.len() - len..]);
        self.0.split_off(self.0.len() - size..)
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        self.skip_front().map(Element::unpack)
    }
}

impl DoubleEndedIterator for Elements<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.skip_back().map(Element::unpack)
    }
}
