//! Where a command's keys are among its words.

use std::iter::StepBy;
use std::ops::Range;

use super::{FlagSet, KeyFlag};
use crate::base::integer;
use crate::protocol::resp::Args;

/// One group of keys, in the terms of Redis's key specifications.
#[derive(Debug, Clone, Copy)]
pub struct KeySpec {
    pub flags: FlagSet<KeyFlag>,
    pub begin: Begin,
    pub find: Find,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Begin {
    Index(usize),
    /// After the first `word` at or past index `from`. A negative one searches back from the end,
    /// and is only for show: its command has a key finder.
    Keyword {
        word: &'static str,
        from: isize,
    },
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Find {
    /// `last` counts from the first key, or from the end of the command if negative. A `limit`
    /// above 1 keeps only that fraction of the remaining words.
    Range {
        last: isize,
        step: usize,
        limit: usize,
    },
    /// A count of keys, and then the keys.
    Counted {
        step: usize,
    },
    Unknown,
}

/// The words do not have the shape that a [`KeySpec`] expects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed;

impl KeySpec {
    pub const fn new(begin: Begin, find: Find, flags: &[KeyFlag]) -> Self {
        Self { flags: FlagSet::<KeyFlag>::of(flags), begin, find }
    }

    /// One key.
    pub const fn at(index: usize, flags: &[KeyFlag]) -> Self {
        Self::range(index, 0, 1, flags)
    }

    /// Every word from `first` on.
    pub const fn from(first: usize, flags: &[KeyFlag]) -> Self {
        Self::range(first, -1, 1, flags)
    }

    pub const fn range(first: usize, last: isize, step: usize, flags: &[KeyFlag]) -> Self {
        Self::new(Begin::Index(first), Find::Range { last, step, limit: 0 }, flags)
    }

    /// As many keys as the word at `index` says, straight after it.
    pub const fn counted(index: usize, flags: &[KeyFlag]) -> Self {
        Self::new(Begin::Index(index), Find::Counted { step: 1 }, flags)
    }

    /// Whether the keys' places depend on more than the number of words.
    pub fn is_movable(&self) -> bool {
        !matches!((self.begin, self.find), (Begin::Index(_), Find::Range { .. }))
    }

    /// The indexes of the keys. A keyword that is absent has none.
    #[inline]
    pub fn positions(&self, args: Args) -> Result<StepBy<Range<usize>>, Malformed> {
        let first = match self.begin {
            Begin::Index(index) => index,
            Begin::Keyword { word, from } => {
                let from = usize::try_from(from).or(Err(Malformed))?;
                let mut candidates = args.slice(from..args.len().saturating_sub(1));
                match candidates.position(|arg| arg.eq_ignore_ascii_case(word.as_bytes())) {
                    Some(offset) => from + offset + 1,
                    None => return Ok((0..0).step_by(1)),
                }
            }
            Begin::Unknown => return Err(Malformed),
        };
        let remaining = args.len().checked_sub(first).ok_or(Malformed)?;
        let (first, words, step) = match self.find {
            Find::Range { last: last @ 0.., step, .. } => (first, last as usize + 1, step),
            Find::Range { last, step, limit } => {
                let words = (remaining / limit.max(1)).checked_add_signed(last + 1);
                (first, words.ok_or(Malformed)?, step)
            }
            Find::Counted { step } => {
                let count = args.get(first).and_then(integer::parse).ok_or(Malformed)?;
                let count = u32::try_from(count).map_err(|_| Malformed)? as usize;
                (first + 1, (count * step).saturating_sub(step - 1), step)
            }
            Find::Unknown => return Err(Malformed),
        };
        if first + words > args.len() {
            return Err(Malformed);
        }
        Ok((first..first + words).step_by(step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::resp::OwnedArgs;

    fn positions(spec: KeySpec, command: &str) -> Result<Vec<usize>, Malformed> {
        spec.positions(command.split(' ').collect::<OwnedArgs>().args()).map(Iterator::collect)
    }

    #[test]
    fn each_shape_finds_its_keys() {
        let streams = KeySpec::new(
            Begin::Keyword { word: "STREAMS", from: 1 },
            Find::Range { last: -1, step: 1, limit: 2 },
            &[],
        );
        assert_eq!(positions(KeySpec::range(1, -1, 2, &[]), "mset a 1 b 2"), Ok(vec![1, 3]));
        assert_eq!(positions(KeySpec::range(1, -2, 1, &[]), "blpop a b 0"), Ok(vec![1, 2]));
        assert_eq!(positions(KeySpec::counted(1, &[]), "lmpop 2 a b left"), Ok(vec![2, 3]));
        assert_eq!(positions(streams, "xread count 1 streams a b 0 0"), Ok(vec![4, 5]));
        assert_eq!(positions(streams, "xread a b c"), Ok(vec![]));
    }

    #[test]
    fn a_count_that_the_words_cannot_meet_is_malformed() {
        for count in ["3", "-1", "x", "9223372036854775807"] {
            let command = format!("lmpop {count} a b");
            assert_eq!(positions(KeySpec::counted(1, &[]), &command), Err(Malformed));
        }
    }
}
