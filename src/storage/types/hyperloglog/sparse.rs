//! The sparse encoding: runs of equal registers.
//!
//! ```text
//! 00llllll           1 to 64 zeros
//! 01llllll llllllll  1 to 16384 zeros
//! 1vvvvvll           1 to 4 registers of a value from 1 to 32
//! ```

use std::fmt::Write;
use std::ops::Range;

use super::{Corrupt, HEADER, REGISTERS};
use crate::storage::types::Str;

pub(super) const EMPTY: [u8; 2] = [0x7f, 0xff];
const MAX_RANK: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZEROS: usize = 64;
/// How many runs Redis tries to join after an edit. Another number would give other bytes.
const JOIN_ATTEMPTS: usize = 5;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
    /// Its size in bytes.
    size: usize,
}

impl Run {
    #[inline(always)]
    fn at(bytes: &[u8], at: usize) -> Option<Self> {
        let first = *bytes.get(at)?;
        let low = usize::from(first & 0x3f);
        Some(match first >> 6 {
            0 => Self { rank: 0, len: low + 1, size: 1 },
            1 => {
                let second = bytes.get(at + 1).copied().unwrap_or_default();
                Self { rank: 0, len: (low << 8 | usize::from(second)) + 1, size: 2 }
            }
            _ => Self { rank: (first >> 2 & 0x1f) + 1, len: low % 4 + 1, size: 1 },
        })
    }
}

/// How many registers eight runs cover, unless one of them has two bytes. Taking them one by one
/// would mispredict the kind of every other.
#[inline]
fn span_of_short_runs(bytes: &[u8; 8]) -> Option<usize> {
    const EACH_BYTE: u64 = u64::MAX / 0xff;
    const EACH_PAIR: u64 = u64::MAX / 0xffff;
    let word = u64::from_le_bytes(*bytes);
    let values = word >> 7 & EACH_BYTE;
    let lens = word & (EACH_BYTE * 0x3f - values * 0x3c);
    let pairs = (lens + (lens >> 8)) & (EACH_PAIR * 0xff);
    (word >> 6 & EACH_BYTE & !values == 0)
        .then(|| 8 + (pairs.wrapping_mul(EACH_PAIR) >> 48) as usize)
}

fn runs(body: &[u8]) -> impl Iterator<Item = Run> {
    let mut at = 0;
    std::iter::from_fn(move || Run::at(body, at).inspect(|run| at += run.size))
}

/// Calls back with the registers and the value of each run.
pub(super) fn visit(body: &[u8], mut each: impl FnMut(Range<usize>, u8)) -> Result<(), Corrupt> {
    let covered = runs(body).try_fold(0, |start, Run { rank, len, .. }| {
        (start + len <= REGISTERS).then(|| each(start..start + len, rank))?;
        Some(start + len)
    });
    if covered == Some(REGISTERS) { Ok(()) } else { Err(Corrupt) }
}

pub(super) fn describe(body: &[u8]) -> String {
    let mut text = String::new();
    // One run too many shows that a sketch is corrupt, and bounds the text.
    for Run { rank, len, size } in runs(body).take(REGISTERS + 1) {
        _ = match (rank, size) {
            (0, 1) => write!(text, "z:{len} "),
            (0, _) => write!(text, "Z:{len} "),
            _ => write!(text, "v:{rank},{len} "),
        };
    }
    text.pop();
    text
}

/// The encoding of up to three runs.
#[derive(Default)]
struct Patch {
    bytes: [u8; 5],
    len: usize,
}

impl Patch {
    fn with(mut self, rank: u8, len: usize) -> Self {
        let Some(stored) = len.checked_sub(1) else { return self };
        let bytes: &[u8] = match rank {
            0 if len <= MAX_SHORT_ZEROS => &[stored as u8],
            0 => &(0x4000 | stored as u16).to_be_bytes(),
            _ => &[0x80 | (rank - 1) << 2 | stored as u8],
        };
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        self
    }

    /// Replaces `range` with the patch.
    fn apply(&self, string: &mut Str, range: Range<usize>) {
        let (patch, old) = (&self.bytes[..self.len], string.bytes());
        if patch.len() < range.len() {
            return string.set(&[&old[..range.start], patch, &old[range.end..]].concat());
        }
        let old_len = old.len();
        let len = old_len + patch.len() - range.len();
        string.grow_to(len);
        let rest = string.edit(range.start..len);
        rest.copy_within(range.len()..old_len - range.start, patch.len());
        rest[..patch.len()].copy_from_slice(patch);
    }
}

pub(super) enum Raised {
    Done,
    Already,
    /// Only the dense encoding can hold the new value.
    NoRoom,
}

/// Raises one register of the whole sketch in `string`.
pub(super) fn raise(
    string: &mut Str,
    index: usize,
    rank: u8,
    limit: usize,
) -> Result<Raised, Corrupt> {
    if rank > MAX_RANK {
        return Ok(Raised::NoRoom);
    }
    let bytes = string.bytes();
    // No whole sketch is this long, and each edit would have to move all of it.
    if bytes.len() > HEADER + 2 * REGISTERS {
        return Err(Corrupt);
    }
    let (mut previous, mut at, mut before) = (HEADER, HEADER, index);
    let run = loop {
        let eight = bytes.get(at..).and_then(<[u8]>::first_chunk);
        if let Some(span) = eight.and_then(span_of_short_runs).filter(|span| *span <= before) {
            (previous, at, before) = (at + 7, at + 8, before - span);
            continue;
        }
        let run = Run::at(bytes, at).ok_or(Corrupt)?;
        if before < run.len {
            break run;
        }
        (previous, at, before) = (at, at + run.size, before - run.len);
    };
    if run.rank >= rank {
        return Ok(Raised::Already);
    }
    let after = run.len - before - 1;
    let patch = Patch::default().with(run.rank, before).with(rank, 1).with(run.rank, after);
    if patch.len > run.size && bytes.len() + patch.len - run.size > limit {
        return Ok(Raised::NoRoom);
    }
    patch.apply(string, at..string.len().min(at + run.size));
    join_runs(string, previous);
    Ok(Raised::Done)
}

fn join_runs(string: &mut Str, mut at: usize) {
    for _ in 0..JOIN_ATTEMPTS {
        let Some(run) = Run::at(string.bytes(), at) else { return };
        let next = Run::at(string.bytes(), at + run.size).filter(|next| next.rank == run.rank);
        match next.map(|next| run.len + next.len) {
            Some(len @ ..=MAX_VALUE_RUN) if run.rank > 0 => {
                Patch::default().with(run.rank, len).apply(string, at..at + 2);
            }
            _ => at += run.size,
        }
    }
}
