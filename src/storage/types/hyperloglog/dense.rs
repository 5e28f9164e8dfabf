//! The dense encoding: six bits a register, lowest bits first, so four to every three bytes.

use std::ops::Range;

use super::{REGISTERS, Registers};
use crate::storage::types::bits::simd;

pub(super) const LEN: usize = REGISTERS / 4 * 3;
const MASK: u32 = 0x3f;

#[inline(always)]
fn word([low, middle, high]: [u8; 3]) -> u32 {
    u32::from(low) | u32::from(middle) << 8 | u32::from(high) << 16
}

#[inline(always)]
fn group(word: u32) -> [u8; 3] {
    [word as u8, (word >> 8) as u8, (word >> 16) as u8]
}

#[inline]
pub(super) fn get(body: &[u8], index: usize) -> u8 {
    (word(body.as_chunks().0[index / 4]) >> (index % 4 * 6) & MASK) as u8
}

/// The three bytes that hold a register, in a string whose registers begin at `start`.
#[inline]
pub(super) fn group_range(start: usize, index: usize) -> Range<usize> {
    start + index / 4 * 3..start + index / 4 * 3 + 3
}

/// `bytes` are those at the register's [`group_range`].
#[inline]
pub(super) fn set(bytes: &mut [u8], index: usize, rank: u8) {
    let (bytes, shift) = (&mut bytes.as_chunks_mut().0[0], index % 4 * 6);
    *bytes = group(word(*bytes) & !(MASK << shift) | u32::from(rank) << shift);
}

pub(super) fn merge_into(body: &[u8], registers: &mut Registers) {
    simd::widest(
        #[inline(always)]
        || {
            // Two passes, since the compiler vectorises each better than both together.
            let mut unpacked = [[0; 4]; REGISTERS / 4];
            for (four, bytes) in unpacked.iter_mut().zip(body.as_chunks().0) {
                let word = word(*bytes);
                let spread = |nth: u32| (word >> (6 * nth) & MASK) << (8 * nth);
                *four = (spread(0) | spread(1) | spread(2) | spread(3)).to_le_bytes();
            }
            for (register, rank) in registers.0.iter_mut().zip(unpacked.as_flattened()) {
                *register = *rank.max(register);
            }
        },
    );
}

pub(super) fn pack(registers: &Registers, body: &mut [u8]) {
    simd::widest(
        #[inline(always)]
        || {
            for (bytes, four) in body.as_chunks_mut().0.iter_mut().zip(registers.0.as_chunks().0) {
                let word = u32::from_le_bytes(*four);
                let gather = |nth: u32| (word >> (8 * nth) & MASK) << (6 * nth);
                *bytes = group(gather(0) | gather(1) | gather(2) | gather(3));
            }
        },
    );
}
