//! The keys and the load of single slots.

use std::cmp::Reverse;

use super::parse_slot;
use crate::base::{ShardMap, ShardSet, Slot};
use crate::commands::prelude::*;
use crate::engine::keyspace::SlotUsage;
use crate::services::cluster;

const DEFAULT_LIMIT: usize = 16;

pub(super) fn keyslot(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    cluster::bus(ctx)?;
    ctx.reply.count(Slot::of(args.at(2)).index());
    Ok(Outcome::Done)
}

pub(super) fn shard_of_slot(args: Args, map: ShardMap) -> ShardSet {
    parse_slot(args.at(2)).map(|slot| map.shard_of_slot(slot)).into_iter().collect()
}

pub(super) fn countkeysinslot(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    cluster::bus(ctx)?;
    let slot = Slot::new(parse_int(args.at(2))?).ok_or(CmdError::Text("ERR Invalid slot"))?;
    ctx.reply.count(cluster::count_keys_in(ctx, slot));
    Ok(Outcome::Done)
}

pub(super) fn getkeysinslot(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    cluster::bus(ctx)?;
    let (Some(slot), Ok(limit)) =
        (Slot::new(parse_int(args.at(2))?), parse_int(args.at(3))?.try_into())
    else {
        return Err(CmdError::Text("ERR Invalid slot or number of keys"));
    };
    let keys = cluster::keys_in(ctx, slot, limit);
    ctx.reply.bulks(keys.iter());
    Ok(Outcome::Done)
}

/// A name, and its figure from a slot's count of keys and its usage.
type Metric = (&'static str, fn(usize, SlotUsage) -> u64);

/// `CLUSTER SLOT-STATS <SLOTSRANGE start end | ORDERBY metric [LIMIT limit] [ASC | DESC]>`
pub(super) fn slot_stats(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    cluster::bus(ctx)?;
    let enabled = ctx.config.cluster_slot_stats_enabled;
    let metrics: [(bool, Metric); _] = [
        (true, ("key-count", |keys, _| keys as u64)),
        (enabled.cpu, ("cpu-usec", |_, usage| usage.nanos / 1000)),
        (enabled.network, ("network-bytes-in", |_, usage| usage.bytes_in)),
        (enabled.network, ("network-bytes-out", |_, usage| usage.bytes_out)),
    ];
    let metrics =
        Vec::from_iter(metrics.into_iter().filter(|(is_on, _)| *is_on).map(|(_, metric)| metric));
    let (survey, basis, map) = (ctx.survey(args)?, ctx.basis, ctx.db.shard_map());
    let own = Slot::all()
        .filter(|slot| basis.topology.as_ref().is_some_and(|topology| topology.has(*slot)));
    let mut rows = Vec::from_iter(own.map(|slot| {
        let shard = &survey.0[map.shard_of_slot(slot).index()];
        let usage = shard.command_tally.by_slot.get(&slot).copied();
        let found = shard.keys_by_slot.binary_search_by_key(&slot, |(slot, _)| *slot);
        (slot, found.map_or(0, |at| shard.keys_by_slot[at].1), usage.unwrap_or_default())
    }));
    match &*keyword(args.at(2)) {
        b"SLOTSRANGE" if args.len() == 5 => {
            let (first, last) = (parse_slot(args.at(3))?, parse_slot(args.at(4))?);
            if first > last {
                return Err(CmdError::formatted(format!(
                    "ERR Start slot number {first} is greater than end slot number {last}"
                )));
            }
            rows.retain(|(slot, ..)| (first..=last).contains(slot));
        }
        b"ORDERBY" => {
            let metric =
                metrics.iter().find(|(name, _)| args.at(3).eq_ignore_ascii_case(name.as_bytes()));
            let (_, figure) =
                metric.ok_or(CmdError::Text("ERR Unrecognized sort metric for ORDERBY."))?;
            let (limit, ascends) = parse_order(args.slice(4..))?;
            match ascends {
                true => rows.sort_by_key(|(_, keys, usage)| figure(*keys, *usage)),
                false => rows.sort_by_key(|(_, keys, usage)| Reverse(figure(*keys, *usage))),
            }
            rows.truncate(limit);
        }
        _ => return Err(CmdError::subcommand_syntax(args)),
    }
    ctx.reply.array(rows.len());
    for (slot, keys, usage) in rows {
        ctx.reply.array(2);
        ctx.reply.count(slot.index());
        ctx.reply.map(metrics.len());
        for (name, figure) in &metrics {
            ctx.reply.bulk(name);
            ctx.reply.count(figure(keys, usage) as usize);
        }
    }
    Ok(Outcome::Done)
}

/// The limit, and whether the order ascends.
fn parse_order(mut words: Args) -> CmdResult<(usize, bool)> {
    const OUT_OF_RANGE: CmdError =
        CmdError::Text("ERR Limit has to lie in between 1 and 16384 (maximum number of slots).");
    let (mut limit, mut ascends) = (None, None);
    while let Some(word) = words.next() {
        let is_repeated = match &*keyword(word) {
            b"LIMIT" if let Some(number) = words.next() => {
                let number = parse_int_in(number, 1..=Slot::COUNT as i64).or(Err(OUT_OF_RANGE))?;
                limit.replace(number as usize).is_some()
            }
            order @ (b"ASC" | b"DESC") => ascends.replace(order == b"ASC").is_some(),
            _ => return Err(CmdError::Syntax),
        };
        if is_repeated {
            return Err(CmdError::Text("ERR Multiple filters of the same type are disallowed."));
        }
    }
    Ok((limit.unwrap_or(DEFAULT_LIMIT), ascends.unwrap_or(false)))
}
