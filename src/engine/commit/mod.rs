//! The one stage through which effects leave, in serial order.

mod entries;
mod handover;
mod prefixes;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use self::entries::Entries;
use self::handover::ask_for_handover;
use self::prefixes::PrefixChanges;
use crate::base::fault::{Fault, injected};
use crate::base::sync::lock;
use crate::base::{Clock, Inbox, ShardId, ShardSet};
use crate::engine::journal::{Journal, Record};
use crate::engine::keyspace::{Audience, Effect, Invalidation, Notice, Rank, Recipient};
use crate::engine::plan::{Handover, Round, is_between_commands};
use crate::storage::heap::Exemption;

/// From this length, subscribers share a message instead of each having a copy.
pub const SHARED_PUSH_LEN: usize = 4096;
/// About how much more memory effects take while they are sorted and passed on.
const COPIES_OF_EFFECTS: usize = 4;

pub type Deliveries = Vec<Delivery>;

pub enum Delivery {
    Notice(Recipient, Notice),
    /// A push in RESP3, for the part of an audience that one core has.
    Push(Audience, Range<usize>, Bytes),
    /// Likewise, the keys of an invalidation.
    Invalidation(Audience, Range<usize>, Bytes),
    /// The core must confirm it once the invalidations before this are with the kernel.
    Confirm(ShardId, Arc<Handover>),
    /// The reply to a waiter that has just been served must wait for it.
    Hold(Recipient, Arc<Handover>),
    /// A handover that the core waits for is done.
    HandedOver(ShardId),
    /// There is more for the replicas that this core has.
    Stream(ShardId),
    /// It covers the pushes that tell of evictions, until this core has sent them.
    Exemption(ShardId, Arc<Exemption>),
}

impl Delivery {
    fn core(&self) -> ShardId {
        match self {
            Self::Notice(recipient, _) | Self::Hold(recipient, _) => recipient.core,
            Self::Stream(core)
            | Self::Exemption(core, _)
            | Self::Confirm(core, _)
            | Self::HandedOver(core) => *core,
            Self::Push(audience, part, _) | Self::Invalidation(audience, part, _) => {
                audience.members()[part.start].core
            }
        }
    }

    /// What the copies of an invalidation take in its recipients' buffers.
    fn invalidation_bytes(&self) -> usize {
        match self {
            Self::Invalidation(_, part, keys) => copied_bytes(part.len(), keys),
            Self::Notice(_, Notice::Invalidate(Invalidation { keys: Some(keys), .. })) => {
                copied_bytes(1, keys)
            }
            _ => 0,
        }
    }
}

/// Each recipient of a short message gets a copy, in a buffer that may be half empty.
fn copied_bytes(recipients: usize, message: &[u8]) -> usize {
    if message.len() < SHARED_PUSH_LEN { 2 * recipients * message.len() } else { 0 }
}

pub struct CommitStage {
    /// One for each core.
    inboxes: Box<[Inbox<Delivery>]>,
}

impl CommitStage {
    pub fn new(cores: usize) -> Self {
        let inboxes = (0..cores).map(|_| Inbox::default()).collect();
        Self { inboxes }
    }

    pub fn inbox(&self, core: ShardId) -> &Inbox<Delivery> {
        &self.inboxes[core.index()]
    }

    /// Says which cores have been sent something.
    pub fn post(&self, deliveries: Deliveries) -> ShardSet {
        let mut by_core: Vec<(ShardId, Delivery)> =
            deliveries.into_iter().map(|one| (one.core(), one)).collect();
        by_core.sort_by_key(|(core, _)| *core);
        let cores: ShardSet = by_core.iter().map(|(core, _)| *core).collect();
        let mut queued = by_core.into_iter().peekable();
        for core in cores.iter() {
            let own = std::iter::from_fn(|| queued.next_if(|(to, _)| *to == core));
            self.inbox(core).post(own.map(|(_, delivery)| delivery));
        }
        cores
    }

    /// Merges the effects of a finished round by rank, journals its writes and returns the rest.
    pub fn commit(&self, round: &Round, journal: &Journal, clock: &dyn Clock) -> Deliveries {
        let steps = round.shards.iter().map(|shard| &round.steps[shard.index()]);
        let mut sources: Vec<_> =
            steps.flat_map(|step| [lock(&step.results), lock(&step.meeting_results)]).collect();
        // Only a round that fills the log is held although it was skipped.
        if sources.iter().any(|results| results.stale) {
            return Deliveries::new();
        }
        let for_victims = sources.iter().map(|results| results.effects.exemption.bytes());
        let mut exemption = Exemption::of(COPIES_OF_EFFECTS * for_victims.sum::<usize>());
        let mut effects: Vec<(Rank, usize, Effect)> = Vec::new();
        for (source, results) in sources.iter_mut().enumerate() {
            effects.extend(results.effects.list.drain(..).map(|(rank, one)| (rank, source, one)));
        }
        effects.extend(lock(&round.local_effects).list.drain(..).map(|(rank, one)| (rank, 0, one)));
        if !injected(Fault::EffectsInRunOrder) {
            effects.sort_by_key(|(rank, ..)| *rank);
        }

        let (mut deliveries, mut writers) = (Deliveries::new(), Vec::new());
        let time = round.basis.config.aof_timestamp_enabled.then(|| clock.unix_millis());
        let (mut entries, mut prefixes) =
            (Entries::new(journal, effects.len(), time), PrefixChanges::default());
        for (rank, source, effect) in effects {
            match effect {
                Effect::Journal { db, reach, record } => {
                    let command = sources[source].effects.journal.peek(record);
                    #[cfg(test)]
                    round.note_record(rank, db, command);
                    entries.add(rank, Record { db, reach, command });
                }
                Effect::Mark(mark) => entries.pass(mark),
                Effect::PrefixChange(change) => {
                    writers.extend(change.writer.filter(|id| change.group.reaches_beyond(*id)));
                    prefixes.add(change);
                }
                Effect::Notify(recipient, notice) => {
                    if let Notice::Invalidate(invalidation) = &notice {
                        writers.extend(invalidation.writer);
                    }
                    deliveries.push(Delivery::Notice(recipient, notice))
                }
                Effect::Broadcast(audience, push) => {
                    if exemption.bytes() > 0 && is_between_commands(rank) {
                        exemption.add(copied_bytes(audience.members().len(), &push));
                    }
                    let own = |part| Delivery::Push(audience.clone(), part, push.clone());
                    deliveries.extend(audience.by_core().map(own));
                }
            }
        }
        let others = deliveries.len();
        prefixes.deliver(&mut deliveries);
        if exemption.bytes() > 0 {
            exemption.add(deliveries[others..].iter().map(Delivery::invalidation_bytes).sum());
            let cores: ShardSet = deliveries.iter().map(Delivery::core).collect();
            let shared = Arc::new(exemption);
            deliveries
                .extend(cores.iter().map(|core| Delivery::Exemption(core, Arc::clone(&shared))));
        }
        if !writers.is_empty() {
            ask_for_handover(round, writers, &mut deliveries);
        }
        entries.append();
        if let Some(relay) = round.relay() {
            journal.extend(|buffers| {
                buffers.history.relay(relay);
                entries.cores |= buffers.history.cores();
            });
        }
        entries.written.inspect(|offsets| _ = round.written.set(*offsets));
        deliveries.extend(entries.cores.iter().map(Delivery::Stream));
        deliveries
    }
}
