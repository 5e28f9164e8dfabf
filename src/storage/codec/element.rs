//! One element of a list or a listpack.

use crate::base::integer;

/// Text that spells an integer is always `Integer`, so equal texts are equal elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element<'a> {
    Integer(i64),
    Text(&'a [u8]),
}

impl<'a> Element<'a> {
    #[inline]
    pub fn of(text: &'a [u8]) -> Self {
        integer::parse(text).map_or(Self::Text(text), Self::Integer)
    }

    #[inline]
    pub fn text<'b>(self, digits: &'b mut itoa::Buffer) -> &'b [u8]
    where
        'a: 'b,
    {
        match self {
            Self::Integer(value) => digits.format(value).as_bytes(),
            Self::Text(text) => text,
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        self.text(&mut itoa::Buffer::new()).to_vec()
    }

    /// The bytes that it takes in one of Redis's listpacks, in which the settings are measured.
    #[inline]
    pub fn listpack_size(self) -> usize {
        let body = match self {
            Self::Integer(0..128) => 1,
            Self::Integer(-4096..4096) => 2,
            Self::Integer(value) => match integer_width(value) {
                width @ ..=4 => 1 + width,
                _ => 9,
            },
            Self::Text(text) => match text.len() {
                len @ ..64 => 1 + len,
                len @ ..4096 => 2 + len,
                len => 5 + len,
            },
        };
        body + body.ilog2() as usize / 7 + 1
    }
}

/// The fewest bytes that hold `value` with its sign.
#[inline]
pub fn integer_width(value: i64) -> usize {
    let magnitude = if value < 0 { !value } else { value };
    (i64::BITS - magnitude.leading_zeros()) as usize / 8 + 1
}
