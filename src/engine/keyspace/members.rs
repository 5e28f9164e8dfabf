//! Loads the members of large collections into the cache, for several commands at once.
//!
//! It follows the [`Prefetcher`](super::Prefetcher), which has found the collections.

use arrayvec::ArrayVec;

use super::prefetch::AHEAD;
use super::{KeyHint, Keyspace};
use crate::base::double;
use crate::protocol::resp::Args;
use crate::storage::table::Position;
use crate::storage::types::Lookahead;
use crate::storage::types::sorted_set::Rescoring;

/// Where a command usually has a member of its key's collection. It is only a hint.
#[derive(Debug, Clone, Copy)]
pub struct MemberWords {
    pub member: u8,
    pub score: ScoreWord,
}

/// What the word before a member does to its score in a sorted set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScoreWord {
    None,
    Sets,
    Adds,
}

impl MemberWords {
    #[inline]
    fn read<'a>(self, args: Args<'a>) -> Option<(&'a [u8], Rescoring)> {
        let member = args.get(self.member.into())?;
        let number = || double::parse(args.at(usize::from(self.member) - 1));
        let rescoring = match self.score {
            ScoreWord::None => Rescoring::None,
            ScoreWord::Sets => Rescoring::Sets(number()?),
            ScoreWord::Adds => Rescoring::Adds(number()?),
        };
        Some((member, rescoring))
    }
}

/// The members that the next few commands want.
#[derive(Default)]
pub struct Members<'k>(ArrayVec<Lookahead<'k>, AHEAD>);

impl<'k> Members<'k> {
    pub const MOST: usize = AHEAD;

    /// `guess` is where prefetching has found the key.
    #[inline]
    pub fn add<'a>(
        &mut self,
        db: &'k Keyspace,
        (key, guess): (&KeyHint, Position),
        words: MemberWords,
        args: impl FnOnce() -> Args<'a>,
    ) {
        let entry = db.table_in(key.shard, key.db.into()).and_then(|table| table.get(guess));
        if let Some(entry) = entry.filter(|entry| !entry.is_inline())
            && let Some((member, rescoring)) = words.read(args())
            && let Some(lookahead) = Lookahead::start(entry, member, rescoring)
        {
            self.0.push(lookahead);
        }
    }

    #[inline]
    pub fn prefetch(&mut self) {
        // A lone look-up has nothing to overlap with.
        if self.0.len() > 1 {
            self.0.iter_mut().for_each(Lookahead::ask_for_member);
            self.0.iter_mut().for_each(Lookahead::ask_for_leaf);
            self.0.iter().for_each(Lookahead::ask_for_pivots);
            self.0.iter().for_each(Lookahead::ask_for_neighbours);
        }
    }
}
