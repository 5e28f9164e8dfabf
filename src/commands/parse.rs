//! Kinds of argument that many families take.

use std::ops::RangeInclusive;

use crate::base::{Millis, UnixMillis, double, integer};
use crate::control::Config;
use crate::engine::error::{CmdError, CmdResult};

/// The longest word that [`keyword`] can match.
const KEYWORD_LIMIT: usize = 24;

#[inline]
pub fn parse_int(word: &[u8]) -> CmdResult<i64> {
    integer::parse(word).ok_or(CmdError::NotInteger)
}

pub(super) fn parse_int_in(word: &[u8], range: RangeInclusive<i64>) -> CmdResult<i64> {
    let (min, max) = (range.start(), range.end());
    Some(parse_int(word)?).filter(|value| range.contains(value)).ok_or_else(|| {
        CmdError::formatted(format!(
            "ERR value is out of range, value must between {min} and {max}"
        ))
    })
}

/// How many elements to pop, which may be none.
#[inline]
pub(super) fn parse_count(word: &[u8]) -> CmdResult<usize> {
    integer::parse(word).and_then(|count| count.try_into().ok()).ok_or(CmdError::NotPositive)
}

/// A count, with one error for both a malformed word and too low a number.
pub(super) fn parse_at_least(word: &[u8], least: usize, error: &'static str) -> CmdResult<usize> {
    let count = integer::parse(word).and_then(|count| usize::try_from(count).ok());
    count.filter(|count| *count >= least).ok_or(CmdError::Text(error))
}

#[inline]
pub(super) fn parse_double(word: &[u8]) -> CmdResult<f64> {
    double::parse(word).ok_or(CmdError::NotFloat)
}

pub(super) fn parse_database(word: &[u8], config: &Config) -> CmdResult<usize> {
    let number = parse_int_in(word, i32::MIN.into()..=i32::MAX.into())?;
    let exists = (0..i64::from(config.databases)).contains(&number);
    exists.then_some(number as usize).ok_or(CmdError::DatabaseOutOfRange)
}

pub(super) fn refuse_in_cluster(config: &Config, error: &'static str) -> CmdResult {
    if config.cluster_enabled { Err(CmdError::Text(error)) } else { Ok(()) }
}

pub fn is_one_of(word: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// A word in upper case, to match options against: `match &*keyword(word) { b"NX" => ... }`.
#[inline]
pub fn keyword(word: &[u8]) -> Keyword {
    let mut upper = [0; KEYWORD_LIMIT];
    upper.iter_mut().zip(word).for_each(|(upper, byte)| *upper = byte.to_ascii_uppercase());
    Keyword { upper, len: if word.len() <= KEYWORD_LIMIT { word.len() } else { 0 } }
}

pub struct Keyword {
    upper: [u8; KEYWORD_LIMIT],
    len: usize,
}

impl std::ops::Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.upper[..self.len]
    }
}

/// A timeout in seconds, which may have a fraction. Zero is none.
pub(super) fn parse_timeout_seconds(word: &[u8], now: UnixMillis) -> CmdResult<Option<Millis>> {
    let seconds = double::parse(word);
    let seconds = seconds.ok_or(CmdError::Text("ERR timeout is not a float or out of range"))?;
    // The cast saturates, and then fails the check of the range.
    check_timeout((seconds * 1000.0).ceil() as i64, now)
}

/// A timeout in milliseconds. Zero is none.
pub(super) fn parse_timeout_millis(word: &[u8], now: UnixMillis) -> CmdResult<Option<Millis>> {
    let millis = integer::parse(word);
    let millis = millis.ok_or(CmdError::Text("ERR timeout is not an integer or out of range"))?;
    check_timeout(millis, now)
}

fn check_timeout(millis: i64, now: UnixMillis) -> CmdResult<Option<Millis>> {
    let span = u64::try_from(millis).map_err(|_| CmdError::Text("ERR timeout is negative"))?;
    now.0.checked_add(millis).ok_or(CmdError::Text("ERR timeout is out of range"))?;
    Ok((span > 0).then_some(Millis(span)))
}
