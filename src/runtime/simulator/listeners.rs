//! Subscribers and trackers that come and go, and surveys, while other clients publish and write.

use std::sync::Arc;

use fastrand::Rng;

use super::history::{Client, Receipt};
use super::oracle::{self, SerialCall};
use super::workload::Mix;
use super::world::{Scenario, World};
use crate::base::fault::INJECTED;
use crate::base::sync::lock;
use crate::engine::plan::HANDOVER_PATIENCE;

/// `RENAME` gives a connection a tail. No key has a deadline, since `INFO` would round its average.
pub(super) const VISITS: Mix = Mix::new(
    &[
        "HELLO 3",
        "HELLO 3",
        "SUBSCRIBE K K",
        "UNSUBSCRIBE K",
        "UNSUBSCRIBE",
        "PUBLISH K V",
        "PUBLISH K V",
        "EVAL return~redis.call('PUBLISH',KEYS[1],ARGV[1]) 1 K V",
        "PUBSUB NUMSUB a b c d e f",
        "INFO keyspace",
        "SET K V",
        "MSET K V K V K V",
        "DEL K K",
        "RENAME K K",
    ],
    &[
        "PSUBSCRIBE *",
        "PUNSUBSCRIBE",
        "PUBSUB NUMPAT",
        "SSUBSCRIBE K",
        "SUNSUBSCRIBE",
        "SPUBLISH K V",
        "RESET",
        "MULTI",
        "EXEC",
        "EXEC",
        "SELECT D",
        "CLIENT TRACKING ON",
        "CONFIG SET notify-keyspace-events KE$g",
        "EVAL return~redis.call('INFO','keyspace') 1 K",
    ],
);

/// Nothing expires, so each invalidation has a writer.
const INVALIDATIONS: Mix = Mix::new(
    &[
        "HELLO 3",
        "CLIENT TRACKING ON",
        "MGET a b c d e f",
        "MGET K K K",
        "SET K V",
        "MSET K V K V",
        "COPY K K REPLACE",
    ],
    &["FLUSHALL", "CLIENT TRACKING OFF", "EVAL return~redis.call('INCR',ARGV[1]) 1 K K"],
);

/// Commands that need every shard, and none that needs them at once.
const WITHOUT_MEETINGS: Mix = Mix::new(
    &["SUBSCRIBE K", "PSUBSCRIBE *", "UNSUBSCRIBE", "CLIENT TRACKING ON", "RESET", "HELLO 3"],
    &[
        "INFO",
        "INFO all",
        "CLIENT LIST",
        "MEMORY STATS",
        "SLOWLOG GET",
        "LATENCY DOCTOR",
        "MONITOR",
    ],
);

pub(super) fn without_meetings(seed: u64) {
    let history = World::run(seed, &mut { WITHOUT_MEETINGS });
    let mut shares = history.rounds.iter().flat_map(|round| &round.shares);
    assert!(shares.all(|share| share.tail == share.end), "a visit has held a meeting");
}

/// No writer has its reply before an idle tracker has been sent what that write invalidates.
pub(super) fn invalidations(seed: u64) {
    let history = World::run(seed, &mut { INVALIDATIONS });
    INJECTED.set(None);
    let (calls, clients) = (oracle::check(&history), &history.clients);
    let reply_to =
        |call: &SerialCall| receipt_of(&clients[call.client], call.output[call.client].start + 1);
    for call in &calls {
        let reply = reply_to(call);
        let earlier = clients.iter().flat_map(|client| &client.receipts);
        let written_after =
            earlier.filter(|it| it.at_move < call.sent_at).map(|it| it.at_time).max();
        let may_have_given_up =
            reply.at_time - written_after.unwrap_or_default() >= HANDOVER_PATIENCE;
        for (tracker, pushes) in call.output.iter().enumerate() {
            // Its pushes may be behind a reply of its own that is held.
            let is_waiting = calls
                .iter()
                .filter(|own| own.client == tracker)
                .any(|own| own.sent_at < reply.at_move && reply.at_move <= reply_to(own).at_move);
            if !(pushes.is_empty() || is_waiting || may_have_given_up) {
                let pushed_at = receipt_of(&clients[tracker], pushes.end).at_move;
                assert!(pushed_at < reply.at_move, "a reply has overtaken an invalidation");
            }
        }
    }
}

fn receipt_of(client: &Client, len: usize) -> &Receipt {
    client.receipts.iter().find(|receipt| receipt.received_len >= len).unwrap()
}

/// Clients hang up with their subscriptions, which the oracle cannot follow.
pub(super) struct Departures;

impl Scenario for Departures {
    const HANGS_UP: bool = true;

    fn command(&mut self, rng: &mut Rng) -> String {
        { VISITS }.command(rng)
    }

    fn at_rest(&mut self, world: &World) {
        let (state, newest) = (&world.server.state, world.server.state.listeners.read());
        for cell in &world.server.shards {
            let is_current = Arc::ptr_eq(lock(&cell.shard).observers.listeners(), &newest);
            assert!(is_current, "a shard has missed a change of the listeners");
        }
        let sessions =
            Vec::from_iter(state.clients.all().iter().map(|it| lock(&it.session).clone()));
        let subscribers = sessions.iter().filter(|session| session.is_subscribed()).count();
        let trackers = sessions.iter().filter(|session| session.tracking.is_some()).count();
        let known = (newest.subscriptions.client_count(), newest.trackers.count());
        assert_eq!(known, (subscribers, trackers), "a listener has outlived its connection");
    }
}
