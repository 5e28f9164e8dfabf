//! Moving keys to another server.
//!
//! The command takes copies of its keys, which share their memory, and a job sends them. Until the
//! target has answered, the keys can be read here and writes to them wait. No other key waits.

mod exchange;
mod senders;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use self::exchange::MigrateOptions;
use self::exchange::{Connection, Item};
pub use self::senders::Migrations;
use crate::base::Slot;
use crate::base::sync::{Mutex, MutexGuard};
use crate::engine::basis::Transit;
use crate::engine::host::Host;
use crate::engine::keyspace::{Intent, Recipient, Watch};
use crate::engine::prelude::*;
use crate::engine::session::{Awaited, JobResult};
use crate::services::cluster::keys::remove_moved;

/// One `MIGRATE` on its way.
struct Migration {
    options: MigrateOptions,
    batch: Arc<Batch>,
    caller: Recipient,
    result: JobResult,
    /// How often it has been sent, and the first error so far.
    attempts: usize,
    outcome: CmdResult,
    /// It has been sent, and a pause has kept it from being settled.
    is_held: bool,
}

struct Batch {
    /// The mode has them too, unless they are only copied.
    keys: Arc<Transit>,
    is_copy: bool,
    /// Locked during an exchange.
    items: Mutex<Vec<Item>>,
}

impl Batch {
    fn is_empty(&self) -> bool {
        lock(&self.items).is_empty()
    }

    /// Blocks until an exchange that is under way has ended, and keeps the next from beginning.
    fn hold(&self, host: &dyn Host, deadline: MonoMillis) -> CmdResult<MutexGuard<'_, Vec<Item>>> {
        loop {
            match self.items.try_lock() {
                Ok(items) => return Ok(items),
                Err(_) if host.mono_millis() < deadline => host.pause(Duration::from_millis(1)),
                Err(_) => {
                    return Err(CmdError::Text("IOERR another MIGRATE is still sending the key"));
                }
            }
        }
    }
}

/// Replies at once, or leaves the caller waiting for the job that sends the keys.
pub fn migrate(ctx: &mut AllShards, keys: Transit, options: MigrateOptions) -> CmdResult<Outcome> {
    if ctx.is_nested {
        return migrate_at_once(ctx, &keys, &options);
    }
    let items = pack_existing(ctx, &keys)?;
    if items.is_empty() {
        ctx.reply.status("NOKEY");
        return Ok(Outcome::Done);
    }
    let (keys, result, is_copy) = (Arc::new(keys), JobResult::default(), options.copies);
    let batch = Arc::new(Batch { keys: Arc::clone(&keys), is_copy, items: Mutex::new(items) });
    let migration = Migration {
        options,
        batch,
        caller: ctx.caller.recipient,
        result: result.clone(),
        attempts: 0,
        outcome: Ok(()),
        is_held: false,
    };
    ctx.service::<Migrations>().send(ctx.job(), migration)?;
    if !is_copy {
        ctx.change_mode(|mode| mode.in_transit.push(keys));
    }
    ctx.session()?.awaited = Some(Awaited::Job(result));
    Ok(Outcome::Done)
}

/// A transaction or a script cannot be put aside, so here the server waits, as Redis does. An earlier
/// `MIGRATE` of the same keys must not overwrite or take back what this one delivers. So it goes first
/// if it is already sending them, and otherwise second.
fn migrate_at_once(
    ctx: &mut AllShards,
    keys: &Transit,
    options: &MigrateOptions,
) -> CmdResult<Outcome> {
    let (batches, deadline) =
        (ctx.service::<Migrations>().batches_with(keys), ctx.host.mono_millis() + options.timeout);
    let held = batches.iter().map(|batch| Ok((batch.is_copy, batch.hold(ctx.host, deadline)?)));
    let (mut copied, mut earlier): (Vec<_>, Vec<_>) =
        held.collect::<CmdResult<Vec<_>>>()?.into_iter().partition(|(is_copy, _)| *is_copy);
    for item in copied.iter_mut().flat_map(|(_, items)| items.iter_mut()) {
        if keys.keys.contains(&item.key) && ctx.db.peek_entry(&item.key)?.is_some() {
            *item = pack(ctx, &item.key);
        }
    }
    for (_, items) in &mut earlier {
        let has_moved =
            |it: &mut Item| keys.keys.contains(&it.key) && it.has_arrived && !it.watch.is_broken();
        items.extract_if(.., has_moved).for_each(|it| remove_moved(ctx, &it.key));
    }
    let mut items = pack_existing(ctx, keys)?;
    if items.is_empty() {
        ctx.reply.status("NOKEY");
        return Ok(Outcome::Done);
    }
    let outcome = Connection::default().exchange(ctx.job(), options, &mut items);
    let moved = items.iter().filter(|item| item.has_arrived && !options.copies);
    let moved = BTreeSet::from_iter(moved.map(|item| &item.key));
    moved.iter().for_each(|key| remove_moved(ctx, key));
    earlier.iter_mut().for_each(|(_, items)| items.retain(|it| !moved.contains(&it.key)));
    outcome?;
    ctx.reply.ok();
    Ok(Outcome::Done)
}

fn pack_existing(ctx: &mut AllShards, keys: &Transit) -> CmdResult<Vec<Item>> {
    let mut items = Vec::new();
    for key in &keys.keys {
        if ctx.db.entry(key, Intent::Read)?.is_some() {
            items.push(pack(ctx, key));
        }
    }
    Ok(items)
}

/// A key as it is now, which may be missing.
fn pack(ctx: &mut AllShards, key: &[u8]) -> Item {
    let (watch, db) = (Arc::<Watch>::default(), ctx.db.number());
    ctx.db
        .observers_of(key)
        .into_iter()
        .for_each(|observers| observers.watches.add(db, key, &watch));
    let value = ctx.db.peek_entry(key).ok().flatten().map(|entry| entry.duplicate(key));
    Item { key: key.into(), value, watch, has_arrived: false }
}

/// Deletes the keys that have arrived. A script can write to a key that it has not declared,
/// and a key can expire, so one that has changed is kept to be sent again.
fn delete_arrived(ctx: &mut AllShards, batch: &Batch) -> CmdResult {
    ctx.db.select(batch.keys.db as usize);
    let items = &mut *lock(&batch.items);
    for item in std::mem::take(items).into_iter().filter(|it| it.has_arrived) {
        if ctx.config.replicaof.is_some() && ctx.config.replica_read_only {
            return Err(CmdError::Text(
                "IOERR this server became a replica meanwhile, so the target only has copies",
            ));
        }
        match item.watch.is_broken() && !has_lost_slot_of(ctx, &item.key) {
            true => items.push(pack(ctx, &item.key)),
            false => remove_moved(ctx, &item.key),
        }
    }
    Ok(())
}

/// Its keys are then being cleared out here, which is no deletion to pass on.
fn has_lost_slot_of(ctx: &ServerCtx, key: &[u8]) -> bool {
    let slot = Slot::of(key);
    ctx.basis.topology.as_ref().is_some_and(|it| !it.has(slot) && !it.importing.contains(slot))
}
