//! The keys of single slots.

use crate::base::{Slot, SlotSet};
use crate::engine::context::{AllShards, ServerCtx};
use crate::engine::keyspace::Event;

pub fn count_keys_in(ctx: &ServerCtx, slot: Slot) -> usize {
    ctx.db
        .table_in(ctx.db.shard_map().shard_of_slot(slot), 0)
        .map_or(0, |table| table.count_in(slot))
}

pub fn keys_in(ctx: &mut ServerCtx, slot: Slot, limit: usize) -> Vec<Vec<u8>> {
    let Some(table) = ctx.db.table(ctx.db.shard_map().shard_of_slot(slot)) else {
        return Vec::new();
    };
    table.find_in(slot, limit).into_iter().map(|at| table.at(at).key().into()).collect()
}

/// Deletes a key that is another server's now.
pub(super) fn remove_moved(ctx: &mut AllShards, key: &[u8]) {
    if ctx.db.delete(key).unwrap_or(false) {
        ctx.db.changed(key, Event::Generic("del"));
        ctx.db.journal_as(|record| record.word("DEL").word(key));
    }
}

/// Deletes in one step, since the next command of the stream may write to these slots again.
pub fn clear_slots(ctx: &mut AllShards, slots: &SlotSet) {
    let selected = ctx.db.number();
    if ctx.db.shard_map().is_striped() {
        ctx.db.select(0);
        for slot in slots.iter() {
            keys_in(ctx, slot, usize::MAX).iter().for_each(|key| remove_moved(ctx, key));
        }
    } else {
        for db in ctx.databases_with_keys() {
            ctx.db.select(db);
            let keys = ctx.db.tables().flat_map(|table| table.iter()).map(|entry| entry.key());
            let keys = keys.filter(|key| slots.contains(Slot::of(key))).map(<[u8]>::to_vec);
            Vec::from_iter(keys).iter().for_each(|key| remove_moved(ctx, key));
        }
    }
    ctx.db.select(selected);
}
