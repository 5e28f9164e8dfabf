//! Integers of any width at any bit of a string.

use std::ops::Range;

/// What to store when a result does not fit its field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

/// A big-endian integer of 1 to 64 bits, or at most 63 if it is unsigned.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub offset: usize,
    pub width: usize,
    pub signed: bool,
}

impl Field {
    /// The bytes that it touches, nine at most.
    pub fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// Bits past the end of `bytes` are clear.
    pub fn get(self, bytes: &[u8]) -> i64 {
        self.wrap((self.window(bytes) >> self.shift()) as i128)
    }

    pub fn set(self, bytes: &mut [u8], value: i64) {
        let mask = ((1 << self.width) - 1) << self.shift();
        let window = self.window(bytes) & !mask | (value as u128) << self.shift() & mask;
        bytes[self.bytes()].copy_from_slice(&window.to_be_bytes()[..self.bytes().len()]);
    }

    /// The value to store for `wanted`, if any.
    pub fn fit(self, wanted: i128, overflow: Overflow) -> Option<i64> {
        let max = (1 << (self.width - usize::from(self.signed))) - 1;
        let nearest = wanted.clamp(if self.signed { -max - 1 } else { 0 }, max);
        match overflow {
            Overflow::Wrap => Some(self.wrap(wanted)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == wanted).then_some(nearest as i64),
        }
    }

    fn wrap(self, value: i128) -> i64 {
        let spare = 64 - self.width;
        let high = (value as i64) << spare;
        if self.signed { high >> spare } else { (high as u64 >> spare) as i64 }
    }

    /// The field's bytes, at the top of a word.
    fn window(self, bytes: &[u8]) -> u128 {
        let mut window = [0; 16];
        let present = bytes.iter().take(self.bytes().end).skip(self.bytes().start);
        window.iter_mut().zip(present).for_each(|(copy, byte)| *copy = *byte);
        u128::from_be_bytes(window)
    }

    fn shift(self) -> usize {
        128 - self.offset % 8 - self.width
    }
}

#[cfg(test)]
mod tests {
    use super::super::get;
    use super::*;

    #[test]
    fn a_field_holds_its_value_and_leaves_other_bits_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let signed = rng.bool();
            let width = rng.usize(1..64 + usize::from(signed));
            let field = Field { offset: rng.usize(..=64), width, signed };
            let before = rng.u128(..).to_be_bytes();
            let value = field.fit(rng.i64(..).into(), Overflow::Wrap).unwrap();
            let mut after = before;
            field.set(&mut after, value);
            assert_eq!(field.get(&after), value);
            for bit in 0..128 {
                let expected = match (field.offset + width - 1).checked_sub(bit) {
                    Some(place) if place < width => value >> place & 1 == 1,
                    _ => get(&before, bit),
                };
                assert_eq!(get(&after, bit), expected);
            }
        }
    }
}
