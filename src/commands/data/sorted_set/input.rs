//! One operand of a union, an intersection or a difference.

use std::cell::OnceCell;

use crate::commands::prelude::*;
use crate::storage::table::{Entry, Kind};
use crate::storage::types::sorted_set::Pair;
use crate::storage::types::{Set, SetMember, SortedSet, Value};

/// The score of every member of a plain set.
const PLAIN_SCORE: f64 = 1.0;

pub(super) enum Input<'a> {
    Missing,
    Sorted(&'a SortedSet),
    /// A small set may hold integers, which a result can only borrow once they are spelled out.
    Plain {
        set: &'a Set,
        spelled: OnceCell<Vec<SetMember<'a>>>,
    },
}

impl<'a> Input<'a> {
    pub(super) fn read_all(db: &'a mut Keyspace, keys: Args) -> CmdResult<Vec<Self>> {
        for key in keys {
            Input::of(db.entry(key, Intent::Read)?)?;
        }
        let db = &*db;
        keys.map(|key| Self::of(db.peek_entry(key)?)).collect()
    }

    fn of(entry: Option<&'a Entry>) -> CmdResult<Self> {
        let Some(entry) = entry else { return Ok(Self::Missing) };
        match entry.kind() {
            Kind::SortedSet => Ok(Self::Sorted(SortedSet::view(entry))),
            Kind::Set => Ok(Self::Plain { set: Set::view(entry), spelled: OnceCell::new() }),
            _ => Err(CmdError::WrongType),
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Missing => 0,
            Self::Sorted(set) => set.len(),
            Self::Plain { set, .. } => set.len(),
        }
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Missing => None,
            Self::Sorted(set) => set.score(member),
            Self::Plain { set, .. } => set.contains(member).then_some(PLAIN_SCORE),
        }
    }

    /// A large sorted set starts at its top, so that a `LIMIT` ends after as many probes as Redis's.
    pub(super) fn candidates(&self) -> Box<dyn Iterator<Item = Pair<'_>> + '_> {
        match self {
            Self::Sorted(set) if set.index().is_some() => Box::new(set.iter().rev()),
            _ => self.pairs(),
        }
    }

    pub(super) fn pairs(&self) -> Box<dyn Iterator<Item = Pair<'_>> + '_> {
        match self {
            Self::Missing => Box::new(std::iter::empty()),
            Self::Sorted(set) => Box::new(set.iter()),
            Self::Plain { set, spelled } => match set.dictionary() {
                Some(members) => Box::new(members.iter().map(|it| (it.key(), PLAIN_SCORE))),
                None => {
                    let members = spelled.get_or_init(|| set.iter().collect());
                    Box::new(members.iter().map(|it| (&**it, PLAIN_SCORE)))
                }
            },
        }
    }
}
