//! The leader's work: choose a replica, promote it, and point the others at it.

use std::cmp::Reverse;

use self::Repointing::{Done, Sent, Syncing};
use super::Action;
use super::election::Outcome;
use super::group::{Group, Member};
use super::local::{Epoch, Local};
use super::node::Node;
use super::report::Role;
use super::settings::times;
use crate::base::{Millis, MonoMillis};

/// The exit status of a simulated crash.
const CRASHED: u8 = 99;

#[derive(Clone, Copy)]
pub(super) struct Failover {
    pub epoch: Epoch,
    pub is_forced: bool,
    pub stage: Stage,
    /// When the stage began.
    pub since: MonoMillis,
}

/// An index is that of the chosen replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Electing,
    Choosing,
    Ordering(usize),
    Promoting(usize),
    Repointing(usize),
}

/// How far one of the other replicas has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Repointing {
    Sent(MonoMillis),
    Syncing,
    Done,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Electing => "wait_start",
            Self::Choosing => "select_slave",
            Self::Ordering(_) => "send_slaveof_noone",
            Self::Promoting(_) => "wait_promotion",
            Self::Repointing(_) => "reconf_slaves",
        }
    }
}

impl Failover {
    pub fn new(epoch: Epoch, is_forced: bool, now: MonoMillis) -> Self {
        Self { epoch, is_forced, stage: Stage::Electing, since: now }
    }

    /// The epoch in which this failover still needs votes.
    pub fn election(&self) -> Option<Epoch> {
        (self.stage == Stage::Electing && !self.is_forced).then_some(self.epoch)
    }

    pub fn chosen(&self) -> Option<usize> {
        match self.stage {
            Stage::Electing | Stage::Choosing => None,
            Stage::Ordering(at) | Stage::Promoting(at) | Stage::Repointing(at) => Some(at),
        }
    }

    pub fn promoted(&self) -> Option<usize> {
        self.chosen().filter(|_| matches!(self.stage, Stage::Repointing(_)))
    }

    /// Whether the next step is likely to come with this replica's next report.
    pub fn awaits(&self, index: usize, replica: &Node, local: &Local) -> bool {
        let is_moving = matches!(replica.repointing, Some(Sent(_) | Syncing));
        (is_moving || self.stage == Stage::Promoting(index))
            && local.since(replica.assigned_since) < local.timings.reconf_timeout
    }
}

impl Group {
    pub fn advance_failover(&mut self, local: &mut Local) {
        while let Some(failover @ Failover { stage, since, .. }) = self.failover {
            let is_late = local.since(since) > self.settings.failover_timeout;
            let next = match stage {
                Stage::Electing => self.await_votes(failover, local),
                Stage::Choosing => self.choose(since, local),
                Stage::Ordering(_) | Stage::Promoting(_) if is_late => {
                    self.abort("-failover-abort-slave-timeout", local)
                }
                Stage::Ordering(index) => self.order_promotion(index, local),
                Stage::Promoting(index) => self.await_promotion(index, failover, local),
                Stage::Repointing(index) => return self.repoint_replicas(index, is_late, local),
            };
            let (Some(next), Some(failover)) = (next, &mut self.failover) else { return };
            (failover.stage, failover.since) = (next, local.now);
            let crashes = match next {
                Stage::Choosing => local.crashes.after_election,
                Stage::Repointing(_) => local.crashes.after_promotion,
                _ => false,
            };
            if crashes {
                log::warn!("Exiting, as SENTINEL SIMULATE-FAILURE asked");
                return local.act(Action::Exit(CRASHED));
            }
        }
    }

    pub fn end_failover(&mut self) {
        self.failover = None;
        self.replicas.iter_mut().for_each(|replica| replica.repointing = None);
    }

    fn abort(&mut self, event: &'static str, local: &mut Local) -> Option<Stage> {
        self.warn(event, Member::Primary, local);
        self.end_failover();
        None
    }

    fn await_votes(&mut self, failover: Failover, local: &mut Local) -> Option<Stage> {
        let Failover { epoch, is_forced, since, .. } = failover;
        let timeout = local.timings.election_timeout.min(self.settings.failover_timeout);
        match if is_forced { Outcome::Won } else { self.tally(epoch, local) } {
            Outcome::Won if self.vote.is_durable => {
                self.warn("+elected-leader", Member::Primary, local);
                self.warn("+failover-state-select-slave", Member::Primary, local);
                self.replicas.iter_mut().for_each(|replica| replica.info_asked = None);
                return Some(Stage::Choosing);
            }
            Outcome::Won | Outcome::Open if local.since(since) <= timeout => return None,
            Outcome::Split => self.retry_soon(local),
            _ => {}
        }
        self.abort("-failover-abort-not-elected", local)
    }

    fn choose(&mut self, since: MonoMillis, local: &mut Local) -> Option<Stage> {
        // Offsets from before the primary went down could favour a replica that has less.
        let moment = self.primary.contact.down_since.unwrap_or(since);
        let is_awaited =
            |node: &Node| node.contact.is_reachable() && !node.has_reported_since(moment);
        let best = self.best_replica(local);
        let is_early = local.since(since) < local.timings.ping_period;
        if is_early && (best.is_none() || self.replicas.iter().any(is_awaited)) {
            return None;
        }
        let Some(index) = best else { return self.abort("-failover-abort-no-good-slave", local) };
        self.warn("+selected-slave", Member::Replica(index), local);
        self.note("+failover-state-send-slaveof-noone", Member::Replica(index), local);
        Some(Stage::Ordering(index))
    }

    /// Of the replicas that are alive and not long out of touch: the lowest priority, then the
    /// highest offset, then the lowest run ID.
    pub fn best_replica(&self, local: &Local) -> Option<usize> {
        let recently = times(local.timings.ping_period, 5);
        // In a TILT, the primary is silent for long before it is judged down.
        let overdue =
            self.primary.contact.unanswered_for(local).0.saturating_sub(self.settings.down_after.0);
        let (report_age, down_for) = match self.primary.contact.down_since {
            Some(since) => (recently, local.since(since).max(Millis(overdue))),
            None => (times(local.timings.info_period, 3), Millis(0)),
        };
        let most_unlinked = down_for.0.saturating_add(times(self.settings.down_after, 10).0);
        let eligible = self.replicas.iter().enumerate().filter(|(_, node)| {
            node.contact.is_reachable()
                && !node.is_alias_of(&self.primary)
                && local.since(node.contact.last_good_reply) <= recently
                && node.has_reported_within(report_age, local)
                && node.report.priority != 0
                && node.report.unlinked_millis.max(0) as u64 <= most_unlinked
        });
        let best = eligible.min_by_key(|(_, Node { report, .. })| {
            (report.priority, Reverse(report.offset), report.run_id.to_ascii_lowercase())
        });
        best.map(|(index, _)| index)
    }

    fn order_promotion(&mut self, index: usize, local: &mut Local) -> Option<Stage> {
        self.replicas[index].repoint(None, &self.settings, local).then(|| {
            self.note("+failover-state-wait-promotion", Member::Replica(index), local);
            Stage::Promoting(index)
        })
    }

    fn await_promotion(&mut self, index: usize, of: Failover, local: &mut Local) -> Option<Stage> {
        let promoted = &self.replicas[index];
        if promoted.report.role != Role::Primary || !promoted.has_reported_since(of.since) {
            return None;
        }
        let address = promoted.address().clone();
        (self.config_epoch, local.must_save) = (of.epoch, true);
        self.warn("+promoted-slave", Member::Replica(index), local);
        self.warn("+failover-state-reconf-slaves", Member::Primary, local);
        self.run_reconfig_script("leader", self.primary.address(), &address, local);
        self.nodes().for_each(|node| node.contact.hello_sent = None);
        self.peers.iter_mut().for_each(|peer| peer.contact.hello_sent = None);
        // Whatever a live old primary accepts from now on is lost, so it is stopped at once.
        if self.primary.contact.is_reachable() {
            self.primary.repoint(Some(&address), &self.settings, local);
        }
        Some(Stage::Repointing(index))
    }

    fn repoint_replicas(&mut self, promoted: usize, is_late: bool, local: &mut Local) {
        let address = self.replicas[promoted].address().clone();
        let is_other = |index: &usize| !self.replicas[*index].is_alias_of(&self.replicas[promoted]);
        let others = Vec::from_iter((0..self.replicas.len()).filter(is_other)).into_iter();
        others.clone().for_each(|index| self.follow_progress(index, promoted, local));
        if is_late {
            self.warn("+failover-end-for-timeout", Member::Primary, local);
        }
        let is_moving = |node: &&Node| {
            !node.contact.is_down() && node.repointing.is_some_and(|step| step != Done)
        };
        let mut moving = self.replicas.iter().filter(is_moving).count();
        for index in others.clone() {
            let replica = &mut self.replicas[index];
            if replica.repointing.is_none()
                && (is_late || moving < self.settings.parallel_syncs as usize)
                && replica.repoint(Some(&address), &self.settings, local)
            {
                replica.repointing = Some(Sent(local.now));
                moving += 1;
                let event = if is_late { "+slave-reconf-sent-be" } else { "+slave-reconf-sent" };
                self.note(event, Member::Replica(index), local);
            }
        }
        let is_settled = |node: &Node| node.contact.is_down() || node.repointing == Some(Done);
        // If the new primary is down too, it takes another failover to get any further.
        if is_late
            || self.replicas[promoted].contact.is_down()
            || others.map(|index| &self.replicas[index]).all(is_settled)
        {
            self.warn("+failover-end", Member::Primary, local);
            self.switch_primary(address, local);
        }
    }

    fn follow_progress(&mut self, index: usize, promoted: usize, local: &mut Local) {
        loop {
            let replica = &self.replicas[index];
            let follows = replica.follows(self.replicas[promoted].address());
            let is_late = |at| local.since(at) > local.timings.reconf_timeout;
            let (step, event) = match replica.repointing {
                Some(Sent(_)) if follows => (Syncing, "+slave-reconf-inprog"),
                Some(Sent(at)) if is_late(at) => (Done, "-slave-reconf-sent-timeout"),
                Some(Syncing) if replica.report.is_linked => (Done, "+slave-reconf-done"),
                _ => return,
            };
            self.replicas[index].repointing = Some(step);
            self.note(event, Member::Replica(index), local);
        }
    }
}
