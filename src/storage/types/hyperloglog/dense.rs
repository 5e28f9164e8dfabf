//! The dense encoding: six bits a register, lowest bits first, so four to every three bytes.

use std::arch::x86_64::*;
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

#[expect(unsafe_code, reason = "calls code that needs a feature detected at run time")]
pub(super) fn merge_into(body: &[u8], registers: &mut Registers) {
    if simd::has_avx2() {
        // SAFETY: the processor has the feature.
        return unsafe { merge_with_avx2(body, registers) };
    }
    for (index, register) in registers.0.iter_mut().enumerate() {
        *register = get(body, index).max(*register);
    }
}

/// The compiler finds no quick way to widen groups of three bytes.
#[target_feature(enable = "avx2")]
#[expect(unsafe_code, reason = "vector loads and stores")]
fn merge_with_avx2(body: &[u8], registers: &mut Registers) {
    // Each group gets a word. The upper half is loaded from byte 8, so its groups start at 4.
    #[rustfmt::skip]
    let groups = _mm256_setr_epi8(
        0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1,
        4, 5, 6, -1, 7, 8, 9, -1, 10, 11, 12, -1, 13, 14, 15, -1,
    );
    let keep =
        |words, nth: u32| _mm256_and_si256(words, _mm256_set1_epi32((MASK << (8 * nth)) as i32));
    for (bytes, ranks) in body.as_chunks::<24>().0.iter().zip(registers.0.as_chunks_mut::<32>().0) {
        // SAFETY: each half reads 16 of the 24 bytes.
        let halves =
            unsafe { _mm256_loadu2_m128i(bytes[8..].as_ptr().cast(), bytes.as_ptr().cast()) };
        let words = _mm256_shuffle_epi8(halves, groups);
        let spread = _mm256_or_si256(
            _mm256_or_si256(keep(words, 0), keep(_mm256_slli_epi32::<2>(words), 1)),
            _mm256_or_si256(
                keep(_mm256_slli_epi32::<4>(words), 2),
                keep(_mm256_slli_epi32::<6>(words), 3),
            ),
        );
        let ranks = ranks.as_mut_ptr().cast();
        // SAFETY: `ranks` is 32 bytes, and neither call needs them aligned.
        unsafe { _mm256_storeu_si256(ranks, _mm256_max_epu8(_mm256_loadu_si256(ranks), spread)) };
    }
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
