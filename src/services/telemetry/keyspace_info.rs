//! The sections of `INFO` with a line for each database.

use std::collections::BTreeMap;

use crate::engine::context::ServerCtx;
use crate::engine::keyspace::{DatabaseReport, Sizes, Survey};
use crate::protocol::Report;
use crate::storage::table::Kind;

const DISTRIBUTIONS: [(Kind, &str); 5] = [
    (Kind::String, "strings_sizes"),
    (Kind::List, "lists_items"),
    (Kind::Set, "sets_items"),
    (Kind::SortedSet, "zsets_items"),
    (Kind::Hash, "hashes_items"),
];

/// The shards' parts of each database that has keys.
fn databases(survey: &Survey) -> BTreeMap<usize, Vec<&DatabaseReport>> {
    let mut databases = BTreeMap::<_, Vec<_>>::new();
    for part in survey.databases().filter(|part| part.keys > 0) {
        databases.entry(part.number).or_default().push(part);
    }
    databases
}

pub(super) fn keyspace(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let now = ctx.db.now();
    for (db, parts) in databases(survey) {
        let total = |of: fn(&DatabaseReport) -> usize| parts.iter().map(|it| of(it)).sum::<usize>();
        let (keys, volatile, hashes) =
            (total(|it| it.keys), total(|it| it.volatile_keys), total(|it| it.timed_hashes));
        let time_to_live = |part: &&DatabaseReport| {
            let average = part.average_deadline.map_or(0, |at| at.0.saturating_sub(now.0));
            average.max(0) as u128 * part.volatile_keys as u128
        };
        let average = parts.iter().map(time_to_live).sum::<u128>() / volatile.max(1) as u128;
        out.field(
            format!("db{db}"),
            format_args!("keys={keys},expires={volatile},avg_ttl={average},subexpiry={hashes}"),
        );
    }
}

pub(super) fn key_sizes(_: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let bin = |(least, keys): (u64, usize)| {
        let unit = least.max(1).ilog2() / 10;
        format!(
            "{}{}={keys}",
            least >> (10 * unit),
            ["", "K", "M", "G", "T", "P", "E"][unit as usize]
        )
    };
    for (db, parts) in databases(survey) {
        let mut sizes = Sizes::default();
        parts.iter().for_each(|part| sizes.add(&part.sizes));
        for (kind, name) in DISTRIBUTIONS {
            let bins = Vec::from_iter(sizes.of_kind(kind).map(bin));
            if !bins.is_empty() {
                out.field(format!("db{db}_distrib_{name}"), bins.join(","));
            }
        }
    }
}
