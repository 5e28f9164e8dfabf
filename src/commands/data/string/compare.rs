//! Tests of a string's value, by which `SET` and `DELEX` compare and swap.

use xxhash_rust::xxh3::xxh3_64;

use crate::engine::error::{CmdError, CmdResult};

const DIGEST_LEN: usize = 16;

/// What `DIGEST` replies.
pub(super) fn digest_of(value: &[u8]) -> String {
    format!("{:0DIGEST_LEN$x}", xxh3_64(value))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    DigestEqual,
    DigestNotEqual,
}

impl Comparison {
    /// The test that an upper-case option stands for.
    pub(super) fn of_option(option: &[u8]) -> Option<Self> {
        match option {
            b"IFEQ" => Some(Self::Equal),
            b"IFNE" => Some(Self::NotEqual),
            b"IFDEQ" => Some(Self::DigestEqual),
            b"IFDNE" => Some(Self::DigestNotEqual),
            _ => None,
        }
    }

    /// A missing value equals nothing, and the operand is then not checked.
    pub(super) fn passes(self, value: Option<&[u8]>, operand: &[u8]) -> CmdResult<bool> {
        let equal = match (value, self) {
            (None, _) => false,
            (Some(value), Self::Equal | Self::NotEqual) => value == operand,
            (Some(value), _) if operand.len() == DIGEST_LEN => {
                operand.eq_ignore_ascii_case(digest_of(value).as_bytes())
            }
            _ => return Err(CmdError::Text("ERR must be exactly 16 hexadecimal characters")),
        };
        Ok(equal == matches!(self, Self::Equal | Self::DigestEqual))
    }
}
