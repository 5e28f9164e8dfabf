//! One reason that a file would not load.

use std::fmt;

use crate::base::words;
use crate::formats::rdb::RawKey;

/// More of a key's name than this is not kept.
const LONGEST_NAME: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::cli) enum Kind {
    Damage,
    /// The server that wrote it has something which slotwise lacks.
    Unsupported,
    /// As that, in a command of an append-only file.
    Command,
}

#[derive(Debug)]
pub(in crate::cli) struct Fault {
    pub(in crate::cli) offset: u64,
    pub(in crate::cli) db: u64,
    pub(in crate::cli) key: Option<Vec<u8>>,
    pub(in crate::cli) cause: String,
    pub(in crate::cli) kind: Kind,
}

impl Fault {
    pub(in crate::cli) fn of_key(key: RawKey, kind: Kind, cause: String) -> Self {
        Self { offset: key.offset, db: key.db, key: Some(shortened(key.name)), cause, kind }
    }
}

pub(super) fn shortened(name: &[u8]) -> Vec<u8> {
    name[..name.len().min(LONGEST_NAME)].into()
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at offset {}", self.offset)?;
        if let Some(key) = &self.key {
            write!(f, ", key {}", words::quote(key))?;
        }
        if self.db != 0 {
            write!(f, " in database {}", self.db)?;
        }
        write!(f, ": {}", self.cause)
    }
}
