//! Sorted-set commands: arguments and replies. How a set is stored is up to `types::SortedSet`.

pub(in crate::commands) mod add;
mod algebra;
mod bounds;
mod input;
mod members;
mod pop;
mod range;

use crate::commands::prelude::*;
use crate::storage::table::Entry;
use crate::storage::types::SortedSet;
use crate::storage::types::sorted_set::{Pair, sort};

pub const FAMILY: &Family =
    &[add::COMMANDS, algebra::COMMANDS, members::COMMANDS, pop::COMMANDS, range::COMMANDS];

/// A sorted set of distinct members in any order.
pub(super) fn collect(key: &[u8], mut pairs: Vec<Pair>, config: &Config) -> Entry {
    sort(&mut pairs);
    let mut limits = config.value_limits().sorted_set;
    // Converting midway would lose the sign of any -0 before it.
    if pairs.iter().any(|(member, _)| member.len() > limits.string_len) {
        limits.entries = 0;
    }
    SortedSet::entry(key, pairs.into_iter(), limits)
}

fn reply_pairs<'a>(
    reply: &mut Replies,
    pairs: impl ExactSizeIterator<Item = Pair<'a>>,
    with_scores: bool,
) {
    reply.open(if with_scores { Aggregate::Pairs } else { Aggregate::Array }, pairs.len());
    for pair in pairs {
        if with_scores {
            reply.pair();
        }
        reply_pair(reply, pair, with_scores);
    }
}

#[inline]
fn reply_pair(reply: &mut Replies, (member, score): Pair, with_score: bool) {
    reply.bulk(member);
    if with_score {
        reply.double(score);
    }
}

#[inline]
fn reply_score(reply: &mut Replies, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}
