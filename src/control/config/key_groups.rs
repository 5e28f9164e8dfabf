//! The value of `keep-together`.

use super::checks::repeatable;
use super::error::ValueError::Rule;
use super::field::Field;
use super::syntax::{Canonical, join};
use crate::base::{KeyGroups, words};

/// Each key without a hash tag is compared with the patterns in turn.
const PATTERN_LIMIT: usize = 64;
const PATTERN_LEN_LIMIT: usize = 256;

/// Patterns are never freed, so that a `ShardMap` can be copied freely. Only start-up reads any.
impl Field for Option<&'static KeyGroups> {
    fn show(&self) -> Vec<u8> {
        let patterns = self.iter().flat_map(|groups| groups.patterns());
        join(&Vec::from_iter(patterns.map(Vec::from))).into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        let patterns = words::split(value).ok()?;
        Some((!patterns.is_empty()).then(|| &*Box::leak(KeyGroups::new(&patterns).into())))
    }
}

/// An empty value clears the patterns of earlier lines.
pub(super) fn patterns(patterns: &[Vec<u8>], earlier: &[u8]) -> Canonical {
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    for pattern in patterns {
        if pattern.len() > PATTERN_LEN_LIMIT {
            return Err(Rule("a pattern can be at most 256 bytes long"));
        } else if pattern.iter().all(|byte| *byte == b'*') {
            return Err(Rule("a pattern needs more than *, or all keys would share one shard"));
        } else if pattern.iter().any(|byte| b"?[\\".contains(byte)) {
            return Err(Rule("* is the only wildcard, so a pattern cannot have ?, [ or \\"));
        } else if pattern.starts_with(b"#") {
            return Err(Rule("a pattern cannot begin with #"));
        }
    }
    if words::split(earlier).unwrap_or_default().len() + patterns.len() > PATTERN_LIMIT {
        return Err(Rule("there can be at most 64 patterns"));
    }
    repeatable(patterns, earlier)
}
