//! The types that describe a command: its arity, flags, keys and ACL categories.
//!
//! The rows themselves sit beside their handlers, in `commands`.

mod flags;
mod keys;
mod traits;

pub use flags::{Category, Flag, FlagSet, Group, KeyFlag};
pub use keys::{Begin, Find, KeySpec, Malformed};
pub use traits::Traits;

/// How many words a command takes, counting its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

impl Arity {
    #[inline]
    pub fn allows(self, words: usize) -> bool {
        match self {
            Self::Exactly(count) => words == count,
            Self::AtLeast(count) => words >= count,
        }
    }

    /// As `COMMAND INFO` gives it: negative for a minimum.
    pub fn signed(self) -> i64 {
        match self {
            Self::Exactly(count) => count as i64,
            Self::AtLeast(count) => -(count as i64),
        }
    }
}
