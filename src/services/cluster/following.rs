//! Making the server what the cluster says that it is.

use std::sync::Arc;

use super::Bus;
use super::bus::bus;
use super::keys::{count_keys_in, keys_in, remove_moved};
use crate::base::sync::Ordering;
use crate::base::{KeySlots, Slot};
use crate::control::Topology;
use crate::engine::basis::Holds;
use crate::engine::context::SlotRequest;
use crate::engine::keyspace::{Notice, Subscriptions, Topic};
use crate::engine::prelude::*;
use crate::protocol::resp::Protocol;
use crate::protocol::spec::Flag;
use crate::services::cluster::membership::{Settings, View};
use crate::services::replication;

/// How many keys of a lost slot one step deletes.
const DELETIONS: usize = 512;

/// Once the data has been loaded at start-up.
pub fn join_cluster(ctx: &mut AllShards) {
    let Ok(bus) = bus(ctx) else { return };
    for slot in Slot::all().filter(|slot| count_keys_in(ctx, *slot) > 0) {
        bus.lock().account_for_keys(slot);
    }
    bus.is_attached.store(true, Ordering::Release);
    follow_cluster(ctx);
}

/// After any setting has changed.
pub fn follow_cluster_settings(ctx: &mut AllShards) {
    if let Ok(bus) = bus(ctx) {
        bus.lock().configure(Settings::of(ctx.config));
        follow_cluster(ctx);
    }
}

/// It needs every shard, and a round to itself. It also gives the bus a turn.
pub fn follow_cluster(ctx: &mut AllShards) {
    let Ok(bus) = bus(ctx) else { return };
    if !bus.is_attached.load(Ordering::Acquire) {
        return bus.wake();
    }
    let (View { topology, primary, pauses_writes }, mut lost) = {
        let state = &mut *bus.lock();
        Bus::note_followed(state);
        (state.view(), state.take_lost_slots())
    };
    bus.wake();
    let is_replica = topology.is_replica;
    if ctx.basis.topology.as_deref() != Some(&topology) {
        redirect_waiters(ctx, &topology);
        ctx.edit_listeners(|ctx, it| drop_shard_subscribers(ctx, &mut it.subscriptions, &topology));
        for shard in ctx.db.shards() {
            shard.command_tally.by_slot.retain(|slot, _| topology.has(*slot));
        }
        ctx.change_control(|control| control.topology = Some(Arc::new(topology)));
    }
    match primary {
        Some(primary) if ctx.config.replicaof.as_ref() != Some(&primary) => {
            replication::become_replica(ctx, primary)
        }
        None if !is_replica && ctx.config.replicaof.is_some() => replication::become_primary(ctx),
        _ => {}
    }
    if pauses_writes != ctx.basis.mode.holds.contains(Holds::HANDOVER) {
        ctx.change_mode(|mode| mode.holds.set(Holds::HANDOVER, pauses_writes));
        let bus = Arc::clone(bus);
        bus.lock().final_offset = None;
        ctx.mark(move |journal| {
            let offset = journal.lock().history.offset();
            bus.lock().final_offset = pauses_writes.then_some(offset);
            bus.wake();
        });
    }
    // A resharding leaves the slots that it has moved empty, and a job costs a thread.
    lost.retain(|slot| count_keys_in(ctx, *slot) > 0);
    if !lost.is_empty() {
        ctx.job().start("trimmer", async move |job| delete_keys_of(job, lost).await);
    }
}

fn redirect_waiters(ctx: &mut AllShards, topology: &Topology) {
    for waiter in ctx.waiters() {
        let (row, slots) =
            (ctx.server.commands.row(waiter.row), KeySlots::One(Slot::of(waiter.keys().at(0))));
        // It has been admitted, so a slot that is being imported stays open to it.
        let caller = crate::engine::keyspace::Caller { is_asking: true, ..waiter.caller };
        if let Err(misroute) = SlotRequest::new(row, slots, row.flags.has(Flag::Write), caller)
            .check(topology, ctx.config)
        {
            ctx.release_with(&waiter, &misroute.error(topology, caller));
        }
    }
}

fn drop_shard_subscribers(
    ctx: &mut AllShards,
    subscriptions: &mut Subscriptions,
    topology: &Topology,
) {
    let gone =
        subscriptions.names(Topic::ShardChannel).filter(|name| !topology.has(Slot::of(name)));
    for name in Vec::from_iter(gone.map(<[u8]>::to_vec)) {
        let audience =
            subscriptions.audience(Topic::ShardChannel, &name).cloned().unwrap_or_default();
        for &member in audience.members() {
            subscriptions.unsubscribe((member, Topic::ShardChannel), [&*name], |_, _| {});
            let mut push = Replies::default();
            push.switch_to(Protocol::Resp3);
            push.push(3);
            push.bulk("sunsubscribe");
            push.bulk(&name);
            push.count(subscriptions.counts_of(member)[Topic::ShardChannel as usize]);
            ctx.db.effects.notify(member, Notice::Unsubscribed(push.into_bytes()));
        }
    }
}

/// Says whether the slot needs no further step.
fn delete_some_keys_of(ctx: &mut AllShards, slot: Slot) -> bool {
    let is_wanted =
        |it: &Arc<Topology>| it.is_replica || it.has(slot) || it.importing.contains(slot);
    if ctx.basis.topology.as_ref().is_some_and(is_wanted) {
        return true;
    }
    for key in keys_in(ctx, slot, DELETIONS) {
        remove_moved(ctx, &key);
    }
    count_keys_in(ctx, slot) == 0
}

async fn delete_keys_of(job: Job<'_>, slots: Vec<Slot>) {
    for slot in slots {
        loop {
            let step = move |ctx: &mut AllShards| {
                ctx.conditions.pause.is_none().then(|| delete_some_keys_of(ctx, slot))
            };
            match job.ask(step).await {
                Some(true) => break,
                Some(false) => {}
                None => job.rest(Millis(10)).await,
            }
        }
    }
}
