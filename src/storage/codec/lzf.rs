//! LZF, the compression of strings in RDB files and of the inner chunks of lists.
//!
//! ```text
//! 000LLLLL bytes                 L + 1 literal bytes
//! LLLDDDDD DDDDDDDD              L + 2 bytes from D + 1 back, for L from 1 to 6
//! 111DDDDD LLLLLLLL DDDDDDDD     L + 9 bytes from D + 1 back
//! ```

const LONGEST_LITERAL: usize = 32;
const LONGEST_MATCH: usize = 264;
const WINDOW: usize = 8192;
/// Three bytes stand for the longest match at best.
const BEST_RATIO: usize = LONGEST_MATCH / 3;

/// Appends the compressed form of `input`, which may be the longer of the two.
pub fn compress(input: &[u8], out: &mut Vec<u8>) {
    // Clearing a large table would cost more than compressing a short string.
    match input.len() {
        ..=128 => compress_with::<128>(input, out),
        129..=2048 => compress_with::<1024>(input, out),
        _ => compress_with::<8192>(input, out),
    }
}

fn compress_with<const BUCKETS: usize>(input: &[u8], out: &mut Vec<u8>) {
    // The low 16 bits of where each hash was last seen. A stale one only fails the comparison.
    let mut seen = [0u16; BUCKETS];
    let word_at = |at: usize| input.get(at..)?.first_chunk().map(|word| u32::from_le_bytes(*word));
    let (mut at, mut unwritten) = (1, 0);
    while let Some(word) = word_at(at) {
        let bucket = (word.wrapping_mul(0x9e37_79b1) >> (32 - BUCKETS.ilog2())) as usize;
        let distance = usize::from((at as u16).wrapping_sub(seen[bucket]));
        seen[bucket] = at as u16;
        if !(1..=WINDOW).contains(&distance) || word_at(at - distance) != Some(word) {
            // Data that has not compressed for a while is sampled ever more thinly.
            at += 1 + (at - unwritten) / 64;
            continue;
        }
        let ahead = &input[at..input.len().min(at + LONGEST_MATCH)];
        let len = common_prefix(ahead, &input[at - distance..]);
        push_literals(&input[unwritten..], at - unwritten, out);
        let [high, low] = (distance as u16 - 1).to_be_bytes();
        match len - 2 {
            short @ ..7 => out.extend_from_slice(&[(short as u8) << 5 | high, low]),
            long => out.extend_from_slice(&[7 << 5 | high, (long - 7) as u8, low]),
        }
        at += len;
        unwritten = at;
    }
    push_literals(&input[unwritten..], input.len() - unwritten, out);
}

#[inline(always)]
fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    while let (Some(a), Some(b)) = (a[len..].first_chunk(), b[len..].first_chunk()) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return len + difference.trailing_zeros() as usize / 8;
        }
        len += 8;
    }
    len + a[len..].iter().zip(&b[len..]).take_while(|(a, b)| a == b).count()
}

/// Writes the first `len` of `bytes`.
#[inline(always)]
fn push_literals(bytes: &[u8], len: usize, out: &mut Vec<u8>) {
    // Copying a fixed length needs no call.
    if let (1..=8, Some(word)) = (len, bytes.first_chunk::<8>()) {
        out.push(len as u8 - 1);
        out.extend_from_slice(word);
        return out.truncate(out.len() - 8 + len);
    }
    for run in bytes[..len].chunks(LONGEST_LITERAL) {
        out.push(run.len() as u8 - 1);
        out.extend_from_slice(run);
    }
}

/// `None` unless `input` is well formed and stands for exactly `len` bytes.
pub fn decompress(mut input: &[u8], len: usize) -> Option<Vec<u8>> {
    if len / BEST_RATIO > input.len() {
        return None;
    }
    // Copying a fixed length needs no call, and what it writes too many is overwritten.
    const BLOCK: usize = LONGEST_LITERAL;
    let (mut out, mut at) = (vec![0; len + BLOCK], 0);
    while let Some(&control) = input.split_off_first() {
        let (control, room) = (usize::from(control), len - at);
        if control < LONGEST_LITERAL {
            let block = input.first_chunk::<BLOCK>();
            let run = input.split_off(..=control).filter(|run| run.len() <= room)?;
            match block {
                Some(block) => out[at..at + BLOCK].copy_from_slice(block),
                None => out[at..at + run.len()].copy_from_slice(run),
            }
            at += run.len();
            continue;
        }
        let extra = if control >> 5 == 7 { *input.split_off_first()? } else { 0 };
        let count = (control >> 5) + usize::from(extra) + 2;
        let distance = ((control & 31) << 8 | usize::from(*input.split_off_first()?)) + 1;
        let (start, end) = (at.checked_sub(distance).filter(|_| count <= room)?, at + count);
        if count <= distance.min(BLOCK) {
            out.copy_within(start..start + BLOCK, at);
            at = end;
        }
        // A match that overlaps its own output repeats, and so can be copied in doubling pieces.
        while at < end {
            let piece = (at - start).min(end - at);
            out.copy_within(start..start + piece, at);
            at += piece;
        }
    }
    out.truncate(len);
    (at == len).then_some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..300).chain([2048, 2049, 8200, 70_000, 140_000]) {
            for top in [0, 1, 7, 255] {
                let input: Vec<u8> = (0..len).map(|_| rng.u8(..=top)).collect();
                let mut packed = Vec::new();
                compress(&input, &mut packed);
                assert!(top > 0 || packed.len() <= 8 + len / 80);
                assert_eq!(decompress(&packed, len).unwrap(), input);
                assert_eq!(decompress(&packed, len + 1), None);
            }
        }
    }

    #[test]
    fn a_match_must_stay_inside_the_output() {
        assert_eq!(decompress(&[1, b'a', b'b', 0x60, 1], 7).unwrap(), b"abababa");
        assert_eq!(decompress(&[1, b'a', b'b', 0x60, 2], 7), None);
        assert_eq!(decompress(&[1, b'a', b'b', 0x60, 1], 6), None);
        assert_eq!(decompress(&[0, b'a'], usize::MAX), None);
    }
}
