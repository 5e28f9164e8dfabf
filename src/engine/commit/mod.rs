//! The one stage through which effects leave, in serial order.

mod entries;
mod handover;
mod prefixes;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use self::entries::add_to_journal;
pub use self::entries::assemble;
use self::handover::ask_for_handover;
use self::prefixes::PrefixChanges;
use crate::base::sync::lock;
use crate::base::{Clock, Inbox, ShardId, ShardSet};
use crate::engine::journal::Journal;
use crate::engine::keyspace::{Audience, Effect, Invalidation, Notice, Recipient};
use crate::engine::plan::{Handover, Round, is_between_commands};
use crate::storage::heap::Exemption;

/// From this length, subscribers share a message instead of each having a copy.
pub const SHARED_PUSH_LEN: usize = 4096;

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
    /// The journal has moved on, which this core's replicas or held replies wait for.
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

    /// Whether it only gives its core a turn.
    pub fn is_signal(&self) -> bool {
        matches!(self, Self::Stream(_) | Self::HandedOver(_))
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
    pub fn post(&self, mut deliveries: Deliveries) -> ShardSet {
        deliveries.sort_by_key(Delivery::core);
        let (mut queued, mut cores) = (deliveries.into_iter(), ShardSet::default());
        while let Some(core) = queued.as_slice().first().map(Delivery::core) {
            let count = queued.as_slice().iter().take_while(|it| it.core() == core).count();
            self.inbox(core).post(queued.by_ref().take(count));
            cores.insert(core);
        }
        cores
    }

    /// Journals the writes of a round that has been assembled, and returns its other effects.
    pub fn commit(
        &self,
        (round, position): (&Round, u64),
        journal: &Journal,
        clock: &dyn Clock,
    ) -> Deliveries {
        let assembly = &mut *lock(&round.assembly);
        let mut exemption = std::mem::take(&mut assembly.exemption);
        assembly.has_evictions = exemption.bytes() > 0;
        let (mut deliveries, mut writers) = (Deliveries::new(), Vec::new());
        let mut prefixes = None::<PrefixChanges>;
        for (rank, effect) in assembly.others.drain(..) {
            match effect {
                Effect::Journal { .. } | Effect::Mark(_) => {
                    unreachable!("these are assembled apart")
                }
                Effect::PrefixChange(change) => {
                    writers.extend(change.writer.filter(|id| change.group.reaches_beyond(*id)));
                    prefixes.get_or_insert_default().add(change);
                }
                Effect::Notify(recipient, notice) => {
                    if let Notice::Invalidate(invalidation) = &notice {
                        writers.extend(invalidation.writer);
                    }
                    let delivery = Delivery::Notice(recipient, notice);
                    if exemption.bytes() > 0 && is_between_commands(rank) {
                        exemption.add(delivery.invalidation_bytes());
                    }
                    deliveries.push(delivery)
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
        prefixes.into_iter().for_each(|prefixes| prefixes.deliver(&mut deliveries));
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
        let cores = add_to_journal((round, position), assembly, journal, clock);
        deliveries.extend(cores.iter().map(Delivery::Stream));
        deliveries
    }
}
