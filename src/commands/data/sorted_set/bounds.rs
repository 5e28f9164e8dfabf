//! The two ends of a range, by rank, by score or by member.

use std::ops::Range;

use crate::base::double;
use crate::commands::data::index_range;
use crate::commands::prelude::*;
use crate::storage::types::SortedSet;
use crate::storage::types::sorted_set::Boundary;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum By {
    Rank,
    Score,
    Member,
}

#[derive(Clone, Copy)]
pub(super) enum Bounds<'a> {
    /// Both are included, and count from the end if negative.
    Ranks(i64, i64),
    Boundaries(Boundary<'a>, Boundary<'a>),
}

impl<'a> Bounds<'a> {
    pub(super) fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> CmdResult<Self> {
        let (boundaries, error) = match by {
            By::Rank => return Ok(Self::Ranks(parse_int(min)?, parse_int(max)?)),
            By::Score => (
                score_boundary(min, Boundary::BeforeScore, Boundary::AfterScore)
                    .zip(score_boundary(max, Boundary::AfterScore, Boundary::BeforeScore)),
                "ERR min or max is not a float",
            ),
            By::Member => (
                member_boundary(min, Boundary::BeforeMember, Boundary::AfterMember)
                    .zip(member_boundary(max, Boundary::AfterMember, Boundary::BeforeMember)),
                "ERR min or max not valid string range item",
            ),
        };
        boundaries.map(|(from, to)| Self::Boundaries(from, to)).ok_or(CmdError::Text(error))
    }

    pub(super) fn ranks_in(self, set: &SortedSet) -> Range<usize> {
        match self {
            Self::Boundaries(from, to) => set.ranks_between(from, to),
            Self::Ranks(start, stop) => index_range(start, stop, set.len()),
        }
    }
}

fn score_boundary<'a>(
    word: &[u8],
    inclusive: fn(f64) -> Boundary<'a>,
    exclusive: fn(f64) -> Boundary<'a>,
) -> Option<Boundary<'a>> {
    match word {
        [b'(', number @ ..] => lenient_double(number).map(exclusive),
        number => lenient_double(number).map(inclusive),
    }
}

/// Unlike a score, a bound is whatever C's `strtod` takes: it ends at a zero byte, and it may be
/// empty, start with spaces or be out of range.
fn lenient_double(word: &[u8]) -> Option<f64> {
    double::parse(word).or_else(|| match word.split(|&byte| byte == 0).next()? {
        [] => Some(0.0),
        text => double::parse(text.trim_ascii_start()).or_else(|| {
            let number: f64 = str::from_utf8(text.trim_ascii_start()).ok()?.parse().ok()?;
            (!number.is_nan()).then_some(number)
        }),
    })
}

fn member_boundary<'a>(
    word: &'a [u8],
    inclusive: fn(&'a [u8]) -> Boundary<'a>,
    exclusive: fn(&'a [u8]) -> Boundary<'a>,
) -> Option<Boundary<'a>> {
    match word {
        [b'-'] | [b'-', 0, ..] => Some(Boundary::Start),
        [b'+'] | [b'+', 0, ..] => Some(Boundary::End),
        [b'[', member @ ..] => Some(inclusive(member)),
        [b'(', member @ ..] => Some(exclusive(member)),
        _ => None,
    }
}
