//! One operand of a union, an intersection or a difference.

use crate::command::prelude::*;
use crate::store::Keyspace;
use crate::table::Kind;
use crate::types::sorted_set::Pair;
use crate::types::{SortedSet, Value};

pub(super) enum Input<'a> {
    Missing,
    Sorted(&'a SortedSet),
}

impl<'a> Input<'a> {
    pub(super) fn read_all(db: &'a mut Keyspace, keys: Args) -> Result<Vec<Self>, CmdError> {
        for key in keys {
            let kind = db.entry(key, Intent::Read)?.map(|entry| entry.kind());
            if !matches!(kind, None | Some(Kind::SortedSet)) {
                return Err(CmdError::WrongType);
            }
        }
        let db = &*db;
        keys.map(|key| {
            Ok(db.peek_entry(key)?.map_or(Self::Missing, |it| Self::Sorted(SortedSet::view(it))))
        })
        .collect()
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Missing => 0,
            Self::Sorted(set) => set.len(),
        }
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Missing => None,
            Self::Sorted(set) => set.score(member),
        }
    }

    pub(super) fn pairs(&self) -> Box<dyn Iterator<Item = Pair<'_>> + '_> {
        match self {
            Self::Missing => Box::new(std::iter::empty()),
            Self::Sorted(set) => Box::new(set.iter()),
        }
    }
}
