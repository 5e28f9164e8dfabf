//! Making the server what the cluster says that it is.

use std::sync::Arc;

use super::Bus;
use crate::base::sync::Ordering;
use crate::base::{Millis, Slot, Spread};
use crate::commands::prelude::*;
use crate::control::Topology;
use crate::engine::basis::Holds;
use crate::engine::context::{Claim, Job};
use crate::engine::keyspace::{Notice, Topic};
use crate::protocol::resp::{Protocol, Replies};
use crate::services::cluster::membership::{Settings, View};

/// How many keys of a lost slot one step deletes.
const DELETIONS: usize = 512;

impl Ctx<'_> {
    /// Once the data has been loaded at start-up.
    pub fn join_cluster(&mut self) {
        let Ok(bus) = self.bus() else { return };
        for slot in Slot::all().filter(|slot| self.count_in(*slot) > 0) {
            bus.lock().account_for_keys(slot);
        }
        bus.is_attached.store(true, Ordering::Release);
        self.follow_cluster();
    }

    /// After any setting has changed.
    pub fn follow_cluster_settings(&mut self) {
        if let Ok(bus) = self.bus() {
            bus.lock().configure(Settings::of(self.config));
            self.follow_cluster();
        }
    }

    /// It needs every shard, and a round to itself.
    pub fn follow_cluster(&mut self) {
        let Some(bus) = self.server.bus.get().filter(|bus| bus.is_attached.load(Ordering::Acquire))
        else {
            return;
        };
        let (View { topology, primary, pauses_writes }, lost) = {
            let state = &mut *bus.lock();
            Bus::note_followed(state);
            (state.view(), state.take_lost_slots())
        };
        bus.wake();
        let is_replica = topology.is_replica;
        if self.basis.topology.as_deref() != Some(&topology) {
            self.redirect_waiters(&topology);
            self.drop_shard_subscribers(&topology);
            for shard in self.db.shards() {
                shard.command_tally.by_slot.retain(|slot, _| topology.has(*slot));
            }
            self.change_control(|control| control.topology = Some(Arc::new(topology)));
        }
        match primary {
            Some(primary) if self.config.replicaof.as_ref() != Some(&primary) => {
                self.become_replica(primary)
            }
            None if !is_replica && self.config.replicaof.is_some() => self.become_primary(),
            _ => {}
        }
        if pauses_writes != self.basis.mode.holds.contains(Holds::HANDOVER) {
            self.change_mode(|mode| mode.holds.set(Holds::HANDOVER, pauses_writes));
            let bus = Arc::clone(bus);
            bus.lock().final_offset = None;
            self.mark(move |journal| {
                let offset = journal.tail().history.offset();
                bus.lock().final_offset = pauses_writes.then_some(offset);
                bus.wake();
            });
        }
        if !lost.is_empty() {
            self.job().start("trimmer", async move |job| job.delete_keys_of(lost).await);
        }
    }

    fn redirect_waiters(&mut self, topology: &Topology) {
        let shards = self.db.shards().iter();
        let waiters =
            shards.flat_map(|shard| shard.observers.waiters.by_client.values().map(Arc::clone));
        for waiter in Vec::from_iter(waiters) {
            let (row, slots) =
                (self.server.commands.row(waiter.row), Spread::One(Slot::of(waiter.keys().at(0))));
            // It has been admitted, so a slot that is being imported stays open to it.
            let caller = crate::engine::keyspace::Caller { is_asking: true, ..waiter.caller };
            if let Err(misroute) =
                Claim::new(row, slots, waiter.consumes, caller).check(topology, self.config)
            {
                self.release_with(&waiter, &misroute.error(topology, caller));
            }
        }
    }

    fn drop_shard_subscribers(&mut self, topology: &Topology) {
        let subscriptions = &mut self.server.listeners.write().subscriptions;
        let gone =
            subscriptions.names(Topic::ShardChannel).filter(|name| !topology.has(Slot::of(name)));
        for name in Vec::from_iter(gone.map(<[u8]>::to_vec)) {
            let audience =
                subscriptions.audience(Topic::ShardChannel, &name).cloned().unwrap_or_default();
            for &member in audience.members() {
                subscriptions.unsubscribe(member, Topic::ShardChannel, &name);
                let mut push = Replies::default();
                push.switch_to(Protocol::Resp3);
                push.push(3);
                push.bulk("sunsubscribe");
                push.bulk(&name);
                push.count(subscriptions.counts_of(member)[Topic::ShardChannel as usize]);
                self.db.effects.notify(member, Notice::Unsubscribed(push.into_bytes()));
            }
        }
    }

    /// Says whether the slot needs no further step.
    fn delete_some_keys_of(&mut self, slot: Slot) -> bool {
        let is_wanted =
            |it: &Arc<Topology>| it.is_replica || it.has(slot) || it.importing.contains(slot);
        if self.basis.topology.as_ref().is_some_and(is_wanted) {
            return true;
        }
        for key in self.keys_in(slot, DELETIONS) {
            self.remove_moved(&key);
        }
        self.count_in(slot) == 0
    }
}

impl Job<'_> {
    async fn delete_keys_of(self, slots: Vec<Slot>) {
        for slot in slots {
            loop {
                let step = move |ctx: &mut Ctx| {
                    ctx.conditions.pause.is_none().then(|| ctx.delete_some_keys_of(slot))
                };
                match self.ask(step).get().await {
                    Some(true) => break,
                    Some(false) => {}
                    None => self.rest(Millis(10)).await,
                }
            }
        }
    }
}
