//! The ways in which a client spells an entry's ID.

use crate::commands::prelude::*;
use crate::storage::types::stream::Id;

const INVALID: CmdError =
    CmdError::Text("ERR Invalid stream ID specified as stream command argument");
const LONGEST: usize = 127;

/// Redis takes leading zeros, spaces and a sign here, though in no other integer.
pub(super) fn parse_part(text: &[u8]) -> CmdResult<u64> {
    let text = text.split(|byte| *byte == 0).next().unwrap_or_default().trim_ascii_start();
    let text = if text == b"-0" { b"0" } else { text };
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(INVALID)
}

fn parse_with_default(word: &[u8], seq: u64) -> CmdResult<Id> {
    Ok(match word.iter().position(|byte| *byte == b'-') {
        _ if word.len() > LONGEST => return Err(INVALID),
        Some(dash) => Id { ms: parse_part(&word[..dash])?, seq: parse_part(&word[dash + 1..])? },
        None => Id { ms: parse_part(word)?, seq },
    })
}

pub(super) fn parse_id(word: &[u8]) -> CmdResult<Id> {
    parse_with_default(word, 0)
}

pub(super) fn parse_ids(words: Args) -> CmdResult<Vec<Id>> {
    words.map(parse_id).collect()
}

/// Also takes `-` and `+`. `seq` stands in for a missing sequence number.
pub(super) fn parse_bound(word: &[u8], seq: u64) -> CmdResult<Id> {
    match word {
        b"-" => Ok(Id::MIN),
        b"+" => Ok(Id::MAX),
        _ => parse_with_default(word, seq),
    }
}

pub(super) fn parse_start(word: &[u8]) -> CmdResult<Id> {
    let Some(excluded) = word.strip_prefix(b"(") else { return parse_bound(word, 0) };
    parse_id(excluded)?.next().ok_or(CmdError::Text("ERR invalid start ID for the interval"))
}

pub(super) fn parse_end(word: &[u8]) -> CmdResult<Id> {
    let Some(excluded) = word.strip_prefix(b"(") else { return parse_bound(word, u64::MAX) };
    let end = parse_with_default(excluded, u64::MAX)?.previous();
    end.ok_or(CmdError::Text("ERR invalid end ID for the interval"))
}
