//! Why a file or a payload cannot be read.

use std::io;

use crate::base::privacy::UserData;
use crate::base::words;

/// How much of a key's name a message shows.
const NAME_SHOWN: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the data ends too early")]
    Truncated,
    #[error("{0}")]
    Corrupt(&'static str),
    #[error("{0} has a field of the wrong kind")]
    WrongModuleField(&'static str),
    /// Names something that may be well formed, but that slotwise does not have.
    #[error("{0} is not supported")]
    Unsupported(String),
}

#[derive(Debug, thiserror::Error)]
#[error("at offset {offset}{}: {cause}", key.as_deref().map(mention).unwrap_or_default())]
pub struct Error {
    /// Where the record starts in the file.
    pub offset: u64,
    pub key: Option<Vec<u8>>,
    pub cause: Cause,
}

fn mention(key: &[u8]) -> String {
    format!(", key {}", UserData(words::quote(&key[..key.len().min(NAME_SHOWN)])))
}

/// Fails as corrupt, with `otherwise` as the cause, unless `holds`.
#[inline]
pub fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Cause> {
    if holds { Ok(()) } else { Err(Cause::Corrupt(otherwise)) }
}
