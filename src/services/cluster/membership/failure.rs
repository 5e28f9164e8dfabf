//! Finding that a node has failed, and whether the cluster can serve.
//!
//! A node *suspects* one that has not answered within the node timeout. It has *failed* once a
//! majority of the primaries suspect it.

use super::node::Node;
use super::packet::{Body, Marks};
use super::{Cluster, NodeId, NodeRef, TICK};
use crate::base::{Millis, MonoMillis, Slot};

/// A primary that has been away serves only after it has had time to hear that it was replaced.
const REJOIN_DELAYS: (Millis, Millis) = (Millis(500), Millis(5000));
pub(super) const RESTART_DELAY: Millis = Millis(2000);

#[derive(Default)]
pub(super) struct Health {
    is_up: bool,
    /// A primary serves nothing before this time.
    pub serves_from: MonoMillis,
    reviewed_version: u64,
}

impl Cluster {
    pub fn is_up(&self) -> bool {
        self.health.is_up
    }

    /// How many primaries suspect a node.
    pub fn report_count(&self, key: NodeRef) -> usize {
        let is_recent = |at| self.now - at <= self.settings.timeouts(2);
        let reports = self.nodes[key].reports.iter();
        reports.filter(|(by, at)| self.nodes[**by].has_vote() && is_recent(**at)).count()
    }

    pub(super) fn suspect_silent_nodes(&mut self) {
        let (now, timeout) = (self.now, self.settings.node_timeout);
        let is_silent = |_, node: &Node| {
            node.is_silent_for(timeout, now) && !node.is_in_doubt() && node.handshake.is_none()
        };
        let silent = self.nodes.keys(is_silent);
        for &key in &silent {
            self.nodes[key].is_suspected = true;
            self.declare_if_agreed(key);
        }
        // The other primaries would otherwise hear only at their next pings.
        let is_suspected_voter = |node: &Node| node.is_suspected && node.has_vote();
        if self.me().has_vote() && silent.iter().any(|key| is_suspected_voter(&self.nodes[*key])) {
            self.announce_to(Node::has_vote);
        }
    }

    pub(super) fn note_report(&mut self, key: NodeRef, by: NodeRef, suspects: bool) {
        let (now, validity) = (self.now, self.settings.timeouts(2));
        self.nodes[key].reports.retain(|other, at| *other != by && now - *at <= validity);
        if suspects && self.nodes[by].has_vote() {
            self.nodes[key].reports.insert(by, now);
            self.declare_if_agreed(key);
        }
    }

    fn declare_if_agreed(&mut self, key: NodeRef) {
        let own = usize::from(self.me().has_vote());
        if self.nodes[key].is_suspected && self.report_count(key) + own >= self.nodes.majority() {
            let id = self.nodes[key].id;
            self.on_failure_declared(id);
            self.send_to_all(&self.nodes.keys(|_, _| true), Body::Failed(id), Marks::empty());
        }
    }

    /// Declares this node's own failure, so that a replica stands at once. False if none could.
    pub fn resign(&mut self) -> bool {
        let could_stand = |node: &Node| !node.no_failover && !node.is_in_doubt();
        let has_heir = self.me().has_vote() && self.nodes.replicas_of(self.myself).any(could_stand);
        if has_heir {
            let (all, id) = (self.nodes.keys(|_, _| true), self.me().id);
            self.send_to_all(&all, Body::Failed(id), Marks::empty());
        }
        has_heir
    }

    pub(super) fn on_failure_declared(&mut self, id: NodeId) {
        let is_news = |key: &NodeRef| *key != self.myself && !self.nodes[*key].has_failed();
        if let Some(key) = self.nodes.find(id).filter(is_news) {
            log::info!("Marking node {id} as failing (quorum reached).");
            (self.nodes[key].failed_at, self.nodes[key].is_suspected) = (Some(self.now), false);
            self.changed();
        }
    }

    pub(super) fn on_answered(&mut self, key: NodeRef) {
        let (now, node) = (self.now, &mut self.nodes[key]);
        (node.answered_at, node.pinged_at, node.is_suspected) = (Some(now), None, false);
        // A primary that is back stays failed for a while, so as not to upset an election under way.
        let delay = if node.has_vote() { self.settings.timeouts(2) } else { Millis(0) };
        if node.failed_at.take_if(|time| now - *time >= delay).is_some() {
            log::info!("Node {} is reachable again", node.id);
            self.changed();
        }
    }

    pub(super) fn review_health(&mut self, is_due: bool) {
        if !is_due && self.health.reviewed_version == self.version {
            return;
        }
        let (now, timeout) = (self.now, self.settings.node_timeout);
        let voters = self.nodes.iter().map(|(_, node)| node).filter(|node| node.has_vote());
        let covered: usize =
            voters.clone().filter(|node| !node.has_failed()).map(|node| node.slot_count).sum();
        // From the last sign of life and not from the ping, so that a node which is cut off stops
        // before the others can have replaced it.
        let is_lost = |node: &Node| {
            let alive_at = node.answered_at.map_or(node.heard_at, |time| time.max(node.heard_at));
            node.is_in_doubt() || node.pinged_at.is_some() && (now + TICK) - alive_at > timeout
        };
        let has_majority =
            voters.clone().filter(|node| !is_lost(node)).count() >= self.nodes.majority();
        if !has_majority && voters.count() > 0 {
            self.health.serves_from = now + timeout.clamp(REJOIN_DELAYS.0, REJOIN_DELAYS.1);
        }
        let is_up = has_majority
            && (covered == Slot::COUNT || !self.settings.needs_full_coverage)
            && (self.me().is_replica || self.health.is_up || now >= self.health.serves_from);
        if std::mem::replace(&mut self.health.is_up, is_up) != is_up {
            log::warn!("Cluster state changed: {}", if is_up { "ok" } else { "fail" });
            self.version += 1;
        }
        self.health.reviewed_version = self.version;
    }
}
