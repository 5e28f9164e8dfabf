//! What a Redis or Valkey primary puts in its stream while slots move. No client can send these.
//!
//! The keys of an atomic migration come as ordinary writes. The rest matters only if this replica
//! takes over in the middle, so one that is not in a cluster passes over it.

use super::admin::parse_slot_change;
use crate::base::{Slot, SlotSet, integer};
use crate::commands::prelude::*;
use crate::services::cluster::membership::{Cluster, SlotRanges};
use crate::services::persistence::Loaded;

/// Redis has one migration at a time, so each takes the place of the last.
const REDIS_MOVE: &[u8] = b"";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("trimslots", AtLeast(5), &[Write], trimslots).route(Route::AllShards),
    Command::container("cluster", &[
        Command::new("flushslot", AtLeast(3), &[Write], flushslot).route(Route::AllShards),
        Command::new("setslot", AtLeast(4), &[], setslot).route(Route::AllShards),
        Command::new("syncslots", AtLeast(3), &[], syncslots).route(Route::AllShards),
    ]),
];

/// Redis's `TRIMSLOTS RANGES count start end [start end ...]`
fn trimslots(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let ends = args.slice(3..);
    if !args.at(1).eq_ignore_ascii_case(b"ranges") || !ends.len().is_multiple_of(2) {
        return Err(CmdError::Syntax);
    }
    let ranges = parse_ranges(ends).ok_or(CmdError::Syntax)?;
    ctx.clear_slots(&ranges.iter().flat_map(|it| Slot::between(*it.start(), *it.end())).collect());
    tell(ctx, |cluster| cluster.on_primary_moved(REDIS_MOVE, Vec::new()))
}

/// Valkey's `CLUSTER FLUSHSLOT slot [SYNC | ASYNC]`
fn flushslot(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    ctx.clear_slots(&SlotSet::from_iter([slot(args.at(2)).ok_or(CmdError::Syntax)?]));
    ctx.reply.ok();
    Ok(Outcome::Done)
}

/// Valkey's `CLUSTER SETSLOT slot action [node-id] [TIMEOUT milliseconds]`
fn setslot(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let words = args.slice(3..);
    let end = { words }.skip(1).position(|word| word.eq_ignore_ascii_case(b"timeout"));
    let change = parse_slot_change(words.slice(..end.map_or(words.len(), |end| end + 1)))?;
    let slot = slot(args.at(2)).ok_or(CmdError::Syntax)?;
    tell(ctx, |cluster| cluster.on_primary_set_slot(slot, change))
}

/// Redis's `CLUSTER SYNCSLOTS CONF ASM-TASK task`, and Valkey's `ESTABLISH` and `FINISH`. Other
/// forms are steps of the two primaries' own dialogue, which come along with the keys.
fn syncslots(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let after = |name: &[u8]| {
        let at = args.slice(3..).position(|word| word.eq_ignore_ascii_case(name));
        args.slice(at.map_or(args.len(), |at| at + 4)..)
    };
    let news = match &*keyword(args.at(2)) {
        b"CONF" => after(b"asm-task").get(0).map(|task| (REDIS_MOVE, slots_of_task(task))),
        b"ESTABLISH" => {
            let ends = after(b"slotsrange").take_while(|word| slot(word).is_some());
            after(b"name").get(0).zip(parse_ranges(ends))
        }
        b"FINISH" => after(b"name").get(0).map(|name| (name, Vec::new())),
        _ => None,
    };
    tell(ctx, |cluster| {
        news.into_iter().for_each(|(name, slots)| cluster.on_primary_moved(name, slots))
    })
}

fn tell(ctx: &mut Ctx, news: impl FnOnce(&mut Cluster)) -> Result<Outcome, CmdError> {
    if let Ok(bus) = ctx.bus() {
        news(&mut bus.lock());
    }
    ctx.reply.ok();
    Ok(Outcome::Done)
}

fn slot(word: &[u8]) -> Option<Slot> {
    Slot::new(integer::parse(word)?)
}

fn parse_ranges<'a>(ends: impl Iterator<Item = &'a [u8]>) -> Option<SlotRanges> {
    let ends = ends.map(slot).collect::<Option<Vec<_>>>()?;
    Some(ends.as_chunks().0.iter().map(|[first, last]| *first..=*last).collect())
}

/// The slots of `id:source:target:operation:state:ranges` whose keys may be only copies. After an
/// export that completed, or an import that failed, they stay until `TRIMSLOTS`.
fn slots_of_task(task: &[u8]) -> SlotRanges {
    match Vec::from_iter(task.split(|byte| *byte == b':'))[..] {
        [_, _, _, b"import", b"completed", ..] | [_, _, _, b"migrate", b"failed", ..] => Vec::new(),
        [_, _, _, _, _, ranges, ..] => {
            parse_ranges(ranges.split(|byte| b" -".contains(byte))).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

impl Ctx<'_> {
    /// For the snapshot of a full sync, which may have been cut in the middle of a move.
    pub fn adopt_slot_moves(&mut self, loaded: &mut Loaded) {
        let Ok(bus) = self.bus() else { return };
        let cluster = &mut *bus.lock();
        cluster.forget_primary_moves();
        cluster.on_primary_moved(REDIS_MOVE, slots_of_task(&loaded.slot_task));
        for (name, slots) in loaded.slot_imports.drain(..) {
            cluster.on_primary_moved(&name, slots);
        }
    }

    /// Deletes in one step, since the next command of the stream may write to these slots again.
    fn clear_slots(&mut self, slots: &SlotSet) {
        let selected = self.db.number();
        if self.db.shard_map().is_striped() {
            self.db.select(0);
            for slot in slots.iter() {
                self.keys_in(slot, usize::MAX).iter().for_each(|key| self.remove_moved(key));
            }
        } else {
            let databases = self.db.shards().iter().map(|shard| shard.databases().len()).max();
            for db in 0..databases.unwrap_or(0) {
                self.db.select(db);
                let keys = self.db.tables().flat_map(|table| table.iter()).map(|entry| entry.key());
                let keys = keys.filter(|key| slots.contains(Slot::of(key))).map(<[u8]>::to_vec);
                Vec::from_iter(keys).iter().for_each(|key| self.remove_moved(key));
            }
        }
        self.db.select(selected);
    }
}
