//! The moves of slots that a Redis or Valkey primary reports to its replicas.

use super::bus::bus;
use crate::base::{Slot, integer};
use crate::engine::context::AllShards;
use crate::services::cluster::membership::SlotRanges;
use crate::services::persistence::Loaded;

/// Redis has one migration at a time, so each takes the place of the last.
pub const REDIS_MOVE: &[u8] = b"";

pub fn slot_of_word(word: &[u8]) -> Option<Slot> {
    Slot::new(integer::parse(word)?)
}

pub fn parse_ranges<'a>(ends: impl Iterator<Item = &'a [u8]>) -> Option<SlotRanges> {
    let ends = ends.map(slot_of_word).collect::<Option<Vec<_>>>()?;
    Some(ends.as_chunks().0.iter().map(|[first, last]| *first..=*last).collect())
}

/// The slots of `id:source:target:operation:state:ranges` whose keys may be only copies. After an
/// export that completed, or an import that failed, they stay until `TRIMSLOTS`.
pub fn slots_of_task(task: &[u8]) -> SlotRanges {
    match Vec::from_iter(task.split(|byte| *byte == b':'))[..] {
        [_, _, _, b"import", b"completed", ..] | [_, _, _, b"migrate", b"failed", ..] => Vec::new(),
        [_, _, _, _, _, ranges, ..] => {
            parse_ranges(ranges.split(|byte| b" -".contains(byte))).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// For the snapshot of a full sync, which may have been cut in the middle of a move.
pub fn adopt_slot_moves(ctx: &mut AllShards, loaded: &mut Loaded) {
    let Ok(bus) = bus(ctx) else { return };
    let cluster = &mut *bus.lock();
    cluster.forget_primary_moves();
    cluster.on_primary_moved(REDIS_MOVE, slots_of_task(&loaded.slot_task));
    for (name, slots) in loaded.slot_imports.drain(..) {
        cluster.on_primary_moved(&name, slots);
    }
}
