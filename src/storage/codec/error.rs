//! Why a file or a payload cannot be read.

use std::{fmt, io};

use crate::base::privacy::UserData;
use crate::base::words;

/// How much of a key's name a message shows.
const NAME_SHOWN: usize = 128;

#[derive(Debug)]
pub enum Cause {
    Io(io::Error),
    Truncated,
    Corrupt(&'static str),
    /// Names something that may be well formed, but that slotwise does not have.
    Unsupported(String),
}

#[derive(Debug)]
pub struct Error {
    /// Where the record starts in the file.
    pub offset: u64,
    pub key: Option<Vec<u8>>,
    pub cause: Cause,
}

/// Fails as corrupt, with `otherwise` as the cause, unless `holds`.
#[inline]
pub fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Cause> {
    if holds { Ok(()) } else { Err(Cause::Corrupt(otherwise)) }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Truncated => f.write_str("the data ends too early"),
            Self::Corrupt(why) => f.write_str(why),
            Self::Unsupported(what) => write!(f, "{what} is not supported"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at offset {}", self.offset)?;
        if let Some(key) = &self.key {
            write!(f, ", key {}", UserData(words::quote(&key[..key.len().min(NAME_SHOWN)])))?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Error {}
