//! A string as an array of bits. Bit 0 is the highest bit of the first byte.

mod combine;
mod field;
pub(super) mod simd;

use std::ops::Range;

pub use combine::{Operator, combine};
pub use field::{Field, Overflow};
pub use simd::allow_wide_vectors;

/// Bits past the end are clear.
#[inline]
pub fn get(bytes: &[u8], bit: usize) -> bool {
    bytes.get(bit / 8).is_some_and(|byte| byte & mask(bit) != 0)
}

#[inline]
pub fn flip(bytes: &mut [u8], bit: usize) {
    bytes[bit / 8] ^= mask(bit);
}

#[inline]
fn mask(bit: usize) -> u8 {
    0x80 >> (bit % 8)
}

/// Splits a range into the bits before its whole bytes, those bytes, and the bits after them.
fn split(bits: Range<usize>) -> [Range<usize>; 3] {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let end = (bits.end / 8 * 8).max(start);
    [bits.start..start, start / 8..end / 8, end..bits.end]
}

/// How many of `bits` are set.
pub fn count(bytes: &[u8], bits: Range<usize>) -> usize {
    let [before, whole, after] = split(bits);
    let (words, rest) = bytes[whole].as_chunks();
    let in_words = simd::widest(
        #[inline(always)]
        || {
            let mut ones = 0;
            for word in words {
                ones += u64::from_ne_bytes(*word).count_ones() as usize;
            }
            ones
        },
    );
    let in_rest: usize = rest.iter().map(|byte| byte.count_ones() as usize).sum();
    in_words + in_rest + before.chain(after).filter(|&bit| get(bytes, bit)).count()
}

/// The first of `bits` that equals `wanted`.
pub fn find(bytes: &[u8], bits: Range<usize>, wanted: bool) -> Option<usize> {
    const BLOCK: usize = 64;

    let [before, whole, _] = split(bits.clone());
    let filler = if wanted { 0 } else { u8::MAX };
    let first_in = |mut bits: Range<usize>| bits.find(|&bit| get(bytes, bit) == wanted);
    first_in(before.clone()).or_else(|| {
        let bytes = &bytes[whole];
        let is_filler = |block: &&[u8; BLOCK]| block.iter().fold(0, |a, b| a | (b ^ filler)) == 0;
        let skipped = bytes.as_chunks().0.iter().take_while(is_filler).count() * BLOCK;
        let skipped = skipped + bytes[skipped..].iter().take_while(|&&byte| byte == filler).count();
        first_in(before.end + skipped * 8..bits.end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_and_finding_match_a_walk_bit_by_bit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = vec![[0, u8::MAX][rng.usize(..2)]; rng.usize(1..300)];
            let len = bytes.len() * 8;
            (0..[0, 1, 500][rng.usize(..3)]).for_each(|_| flip(&mut bytes, rng.usize(..len)));
            let start = rng.usize(..=len);
            let longest = [12, len][rng.usize(..2)];
            let bits = start..len.min(start + rng.usize(..=longest));
            let ones = bits.clone().filter(|&bit| get(&bytes, bit)).count();
            assert_eq!(count(&bytes, bits.clone()), ones);
            for wanted in [false, true] {
                let first = bits.clone().find(|&bit| get(&bytes, bit) == wanted);
                assert_eq!(find(&bytes, bits.clone(), wanted), first);
            }
        }
    }
}
