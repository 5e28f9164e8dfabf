//! A replica's election to replace its primary, and the primaries' votes.
//!
//! Invariant: a node votes once in an epoch, so at most one replica wins it.

use std::collections::BTreeSet;

use super::packet::{Body, Marks, Packet};
use super::{Cluster, NodeRef};
use crate::base::fault::{Fault, injected};
use crate::base::{Millis, MonoMillis};

/// Time for replicas to learn each other's offsets. Up to as much again is added by chance.
const BASE_DELAY: u64 = 200;
/// For each replica that has more of the data.
const DELAY_PER_RANK: u64 = 1000;
const SHORTEST_ELECTION: Millis = Millis(2000);

#[derive(Default)]
pub(super) struct Election {
    starts_at: MonoMillis,
    rank: u64,
    /// Set once votes have been asked for.
    epoch: Option<u64>,
    voters: BTreeSet<NodeRef>,
}

impl Election {
    pub(super) fn start(&self) -> Option<MonoMillis> {
        self.epoch.is_none().then_some(self.starts_at)
    }
}

impl Cluster {
    pub(super) fn advance_election(&mut self) {
        let Some(primary) = self.me().primary.filter(|key| self.nodes[*key].slot_count > 0) else {
            return;
        };
        let is_ordered = self.failover.as_ref().is_some_and(|failover| failover.is_ready())
            && !self.status.has_loss;
        if !(is_ordered || self.nodes[primary].has_failed() && self.may_fail_over()) {
            self.election.take_if(|election| election.epoch.is_none());
            return;
        }
        let (now, rank) = (self.now, if is_ordered { 0 } else { self.rank(primary) });
        let length = self.settings.timeouts(2).max(SHORTEST_ELECTION);
        // Voters refuse the same shard for two timeouts, so an earlier retry would be in vain.
        self.election.take_if(|it| now - it.starts_at > Millis(length.0.saturating_mul(2)));
        if self.election.is_none() {
            let delay = if is_ordered { 0 } else { BASE_DELAY + self.rng.u64(..BASE_DELAY) };
            let starts_at = now + Millis(delay);
            self.election = Some(Election { starts_at, ..Election::default() });
            self.announce_to(|node| node.primary == Some(primary));
        }
        let Some(election) = &mut self.election else { return };
        match election.epoch {
            // Other replicas' offsets may come in during the delay.
            None if rank > election.rank => {
                let delay = Millis((rank - election.rank) * DELAY_PER_RANK);
                (election.starts_at, election.rank) = (election.starts_at + delay, rank);
            }
            None if now >= election.starts_at => {
                self.current_epoch = self.current_epoch.saturating_add(1);
                (election.epoch, self.must_save) = (Some(self.current_epoch), true);
                log::info!("Starting a failover election for epoch {}.", self.current_epoch);
                let marks = if is_ordered { Marks::FORCED } else { Marks::empty() };
                let all = self.nodes.keys(|_, _| true);
                // A voter that had not heard of the failure would refuse.
                if !is_ordered {
                    self.send_to_all(&all, Body::Failed(self.nodes[primary].id), marks);
                }
                self.send_to_all(&all, Body::VoteRequest, marks);
            }
            Some(epoch)
                if now - election.starts_at <= length
                    && election.voters.len() >= self.nodes.majority() =>
            {
                log::warn!("Failover election won: I'm the new master.");
                self.nodes[self.myself].epoch = self.me().epoch.max(epoch);
                self.become_primary();
            }
            _ => {}
        }
    }

    fn may_fail_over(&self) -> bool {
        // The primary's failure took a timeout to find, which is no fault of the data.
        let timeout = self.settings.node_timeout;
        let age = self.status.data_age.map(|age| Millis(age.0.saturating_sub(timeout.0)));
        let is_fresh =
            self.settings.oldest_data.is_none_or(|oldest| age.is_some_and(|age| age <= oldest));
        is_fresh && !self.settings.no_failover && !self.status.lacks_data
    }

    /// How many replicas should go first. Ties go by ID, so as not to split votes.
    fn rank(&self, primary: NodeRef) -> u64 {
        let (me, replicas) = (self.me(), self.nodes.replicas_of(primary));
        let rivals = replicas.filter(|node| !node.no_failover && !node.has_failed());
        rivals.filter(|node| (node.offset, me.id) > (me.offset, node.id)).count() as u64
    }

    pub(super) fn on_vote_request(&mut self, candidate: NodeRef, request: &Packet) {
        let Some(primary) = self.nodes[candidate].primary.filter(|_| self.me().has_vote()) else {
            return;
        };
        let (now, node) = (self.now, &self.nodes[primary]);
        let is_outdated = |slot| {
            !self.disclaimed.contains(slot)
                && self.owner(slot).is_some_and(|it| self.nodes[it].epoch > request.epoch)
        };
        let refusal = if request.current_epoch < self.current_epoch {
            "its epoch is over"
        } else if injected(Fault::VotesTwice) {
            ""
        } else if self.last_vote_epoch == self.current_epoch {
            "this node has voted in its epoch"
        } else if !node.has_failed() && !request.marks.contains(Marks::FORCED) {
            "its primary is up"
        } else if node.voted_at.is_some_and(|time| now - time < self.settings.timeouts(2)) {
            "this node has just voted for a replica of its primary"
        } else if request.slots.iter().any(is_outdated) {
            "some of its slots have a newer owner"
        } else {
            ""
        };
        if !refusal.is_empty() {
            return log::info!("Failover auth denied to {}: {refusal}", request.sender);
        }
        log::info!("Failover auth granted to {} for epoch {}", request.sender, self.current_epoch);
        (self.last_vote_epoch, self.must_save) = (self.current_epoch, true);
        self.nodes[primary].voted_at = Some(now);
        self.send_to_all(&[candidate], Body::Vote, Marks::empty());
    }

    pub(super) fn on_vote(&mut self, voter: NodeRef, epoch: u64) {
        if let Some(election) = &mut self.election
            && election.epoch.is_some_and(|asked| epoch >= asked)
            && self.nodes[voter].has_vote()
        {
            election.voters.insert(voter);
        }
    }
}
