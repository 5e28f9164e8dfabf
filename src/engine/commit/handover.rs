//! Keeps a writer's reply behind the invalidations that its write has caused.
//!
//! A client-side cache looks for pushes without waiting, and then trusts what it has. If the reply
//! came first, a program could read the old value of a key that it has just written.

use std::sync::Arc;

use super::{Deliveries, Delivery};
use crate::base::ShardSet;
use crate::base::fault::{Fault, injected};
use crate::engine::keyspace::{Notice, Recipient};
use crate::engine::plan::{Handover, Round};

/// Follows a round's `deliveries` with a request to confirm them. `writers` are the ids of the
/// clients that have caused an invalidation for another connection.
pub(super) fn ask_for_handover(round: &Round, mut writers: Vec<u64>, deliveries: &mut Deliveries) {
    if injected(Fault::ReplyOvertakesInvalidation) {
        return;
    }
    writers.sort_unstable();
    let has_written = |client: &Recipient| writers.binary_search(&client.id).is_ok();
    // A primary gets no replies.
    let callers = round.callers.iter().filter(|(caller, _)| !caller.is_trusted);
    let mut held = Vec::from_iter(callers.map(|(caller, _)| caller.recipient).filter(has_written));
    held.dedup();
    let (mut cores, mut served) = (ShardSet::default(), Vec::new());
    for delivery in deliveries.iter() {
        match delivery {
            Delivery::Notice(waiter, Notice::Served(_)) if has_written(waiter) => {
                served.push(*waiter)
            }
            Delivery::Notice(_, Notice::Invalidate(_)) | Delivery::Invalidation(..) => {
                cores.insert(delivery.core());
            }
            _ => {}
        }
    }
    if cores.is_empty() || held.is_empty() && served.is_empty() {
        return;
    }
    let homes = held.iter().chain(&served).map(|writer| writer.core).collect();
    let handover = Arc::new(Handover::new(cores.len(), held, homes));
    deliveries.extend(served.into_iter().map(|it| Delivery::Hold(it, Arc::clone(&handover))));
    deliveries.extend(cores.iter().map(|core| Delivery::Confirm(core, Arc::clone(&handover))));
    _ = round.handover.set(handover);
}
