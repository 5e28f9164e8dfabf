//! The arguments that `LMPOP`, `ZMPOP` and their blocking forms share.

use crate::commands::prelude::*;

pub(super) struct MultiPop<'a, End> {
    pub(super) keys: Args<'a>,
    pub(super) end: End,
    pub(super) count: usize,
}

impl<'a, End> MultiPop<'a, End> {
    /// Reads `numkeys key [key ...] end [COUNT count]`.
    pub(super) fn parse(
        words: Args<'a>,
        parse_end: fn(&[u8]) -> CmdResult<End>,
    ) -> CmdResult<Self> {
        let keys = parse_at_least(words.at(0), 1, "ERR numkeys should be greater than 0")?;
        let mut rest = words.slice(1 + keys..);
        let (end, mut count) = (parse_end(rest.next().ok_or(CmdError::Syntax)?)?, None);
        while let Some(option) = rest.next() {
            let expected = count.is_none() && option.eq_ignore_ascii_case(b"COUNT");
            let value = rest.next().filter(|_| expected).ok_or(CmdError::Syntax)?;
            count = Some(parse_at_least(value, 1, "ERR count should be greater than 0")?);
        }
        Ok(Self { keys: words.slice(1..=keys), end, count: count.unwrap_or(1) })
    }
}
