//! The ID of a stream entry.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub ms: u64,
    pub seq: u64,
}

impl Id {
    pub const MIN: Self = Self { ms: 0, seq: 0 };
    pub const MAX: Self = Self { ms: u64::MAX, seq: u64::MAX };

    #[inline]
    pub fn next(self) -> Option<Self> {
        self.number().checked_add(1).map(Self::of_number)
    }

    pub fn previous(self) -> Option<Self> {
        self.number().checked_sub(1).map(Self::of_number)
    }

    #[inline]
    pub fn text(self) -> IdText {
        let (mut text, mut digits) = (IdText { bytes: [b'-'; 41], len: 0 }, itoa::Buffer::new());
        for (gap, part) in [(0, self.ms), (1, self.seq)] {
            let part = digits.format(part).as_bytes();
            text.bytes[text.len + gap..][..part.len()].copy_from_slice(part);
            text.len += gap + part.len();
        }
        text
    }

    fn number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    fn of_number(number: u128) -> Self {
        Self { ms: (number >> 64) as u64, seq: number as u64 }
    }
}

pub struct IdText {
    bytes: [u8; 41],
    len: usize,
}

impl AsRef<[u8]> for IdText {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
