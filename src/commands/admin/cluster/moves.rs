//! What a Redis or Valkey primary puts in its stream while slots move. No client can send these.
//!
//! The keys of an atomic migration come as ordinary writes. The rest matters only if this replica
//! takes over in the middle, so one that is not in a cluster passes over it.

use super::admin::parse_slot_change;
use crate::base::{Slot, SlotSet};
use crate::commands::prelude::*;
use crate::services::cluster;
use crate::services::cluster::membership::Cluster;
use crate::services::cluster::{REDIS_MOVE, parse_ranges, slot_of_word, slots_of_task};

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::all_shards("trimslots", AtLeast(5), &[Write], trimslots),
    Command::container("cluster", &[
        Command::all_shards("flushslot", AtLeast(3), &[Write], flushslot),
        Command::all_shards("setslot", AtLeast(4), &[], setslot),
        Command::all_shards("syncslots", AtLeast(3), &[], syncslots),
    ]),
];

/// Redis's `TRIMSLOTS RANGES count start end [start end ...]`
fn trimslots(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let ends = args.slice(3..);
    if !args.at(1).eq_ignore_ascii_case(b"ranges") || !ends.len().is_multiple_of(2) {
        return Err(CmdError::Syntax);
    }
    let ranges = parse_ranges(ends).ok_or(CmdError::Syntax)?;
    let slots = ranges.iter().flat_map(|it| Slot::between(*it.start(), *it.end()));
    cluster::clear_slots(ctx, &slots.collect());
    tell(ctx, |cluster| cluster.on_primary_moved(REDIS_MOVE, Vec::new()))
}

/// Valkey's `CLUSTER FLUSHSLOT slot [SYNC | ASYNC]`
fn flushslot(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let slot = slot_of_word(args.at(2)).ok_or(CmdError::Syntax)?;
    cluster::clear_slots(ctx, &SlotSet::from_iter([slot]));
    ctx.ok()
}

/// Valkey's `CLUSTER SETSLOT slot action [node-id] [TIMEOUT milliseconds]`
fn setslot(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let words = args.slice(3..);
    let end = { words }.skip(1).position(|word| word.eq_ignore_ascii_case(b"timeout"));
    let change = parse_slot_change(words.slice(..end.map_or(words.len(), |end| end + 1)))?;
    let slot = slot_of_word(args.at(2)).ok_or(CmdError::Syntax)?;
    tell(ctx, |cluster| cluster.on_primary_set_slot(slot, change))
}

/// Redis's `CLUSTER SYNCSLOTS CONF ASM-TASK task`, and Valkey's `ESTABLISH` and `FINISH`. Other
/// forms are steps of the two primaries' own dialogue, which come along with the keys.
fn syncslots(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let after = |name: &[u8]| {
        let at = args.slice(3..).position(|word| word.eq_ignore_ascii_case(name));
        args.slice(at.map_or(args.len(), |at| at + 4)..)
    };
    let news = match &*keyword(args.at(2)) {
        b"CONF" => after(b"asm-task").get(0).map(|task| (REDIS_MOVE, slots_of_task(task))),
        b"ESTABLISH" => {
            let ends = after(b"slotsrange").take_while(|word| slot_of_word(word).is_some());
            after(b"name").get(0).zip(parse_ranges(ends))
        }
        b"FINISH" => after(b"name").get(0).map(|name| (name, Vec::new())),
        _ => None,
    };
    tell(ctx, |cluster| {
        news.into_iter().for_each(|(name, slots)| cluster.on_primary_moved(name, slots))
    })
}

fn tell(ctx: &mut AllShards, news: impl FnOnce(&mut Cluster)) -> CmdResult<Outcome> {
    if let Ok(bus) = cluster::bus(ctx) {
        news(&mut bus.lock());
    }
    ctx.ok()
}
