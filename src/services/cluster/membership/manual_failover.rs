//! `CLUSTER FAILOVER`: the primary pauses writes until its replica has caught up and taken over.

use super::admin::Refusal::{self, State};
use super::packet::{Beat, Body, Marks};
use super::{Cluster, NodeRef, ServerStatus};
use crate::base::MonoMillis;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailoverMode {
    Agreed,
    /// Without the primary.
    Forced,
    /// Without the primary or a vote.
    Takeover,
}

pub(super) struct ManualFailover {
    /// The primary on a replica, and the replica on a primary.
    other: NodeRef,
    until: MonoMillis,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Asked,
    CatchesUpTo(u64),
    Ready,
    Paused { has_told: bool },
}

impl ManualFailover {
    pub(super) fn is_ready(&self) -> bool {
        self.stage == Stage::Ready
    }

    pub(super) fn involves(&self, key: NodeRef) -> bool {
        self.other == key
    }
}

impl Cluster {
    pub fn fail_over(&mut self, mode: FailoverMode) -> Result<(), Refusal> {
        if !self.me().is_replica {
            return Err(State("You should send CLUSTER FAILOVER to a replica"));
        }
        let other =
            self.me().primary.ok_or(State("I'm a replica but my master is unknown to me"))?;
        let stage = match mode {
            FailoverMode::Agreed if self.nodes[other].has_failed() || !self.is_connected(other) => {
                return Err(State("Master is down or failed, please use CLUSTER FAILOVER FORCE"));
            }
            FailoverMode::Agreed => {
                self.send_to_all(&[other], Body::FailoverRequest, Marks::empty());
                Stage::Asked
            }
            FailoverMode::Forced => Stage::Ready,
            FailoverMode::Takeover => {
                self.raise_epoch();
                self.become_primary();
                return Ok(());
            }
        };
        self.failover = Some(ManualFailover {
            other,
            until: self.now + self.settings.manual_failover_time,
            stage,
        });
        self.election = None;
        Ok(())
    }

    pub(super) fn pauses_writes(&self) -> bool {
        matches!(self.failover, Some(ManualFailover { stage: Stage::Paused { .. }, .. }))
    }

    pub(super) fn on_failover_request(&mut self, replica: NodeRef) {
        if self.nodes[replica].primary == Some(self.myself) {
            log::info!("Manual failover requested by replica {}.", self.nodes[replica].id);
            // Longer than the replica may try, so that no write slips in before the news of its win.
            let allowed = self.settings.manual_failover_time;
            let until = self.now + allowed + allowed;
            let stage = Stage::Paused { has_told: false };
            self.failover = Some(ManualFailover { other: replica, until, stage });
            self.version += 1;
        }
    }

    pub(super) fn on_primary_paused(&mut self, sender: NodeRef, offset: u64) {
        let is_asked = |it: &&mut ManualFailover| it.other == sender && it.stage == Stage::Asked;
        if let Some(failover) = self.failover.as_mut().filter(is_asked) {
            failover.stage = Stage::CatchesUpTo(offset);
        }
    }

    pub(super) fn advance_failover(&mut self, is_tick: bool) {
        if self.failover.take_if(|failover| self.now > failover.until).is_some() {
            log::warn!("Manual failover timed out.");
            self.version += 1;
        }
        let Some(ManualFailover { other, stage, .. }) = &mut self.failover else { return };
        let ServerStatus { is_linked, offset, final_offset, .. } = self.status;
        match *stage {
            Stage::CatchesUpTo(goal) if is_linked && offset >= goal => *stage = Stage::Ready,
            Stage::Paused { has_told } if final_offset.is_some() && (is_tick || !has_told) => {
                *stage = Stage::Paused { has_told: true };
                let replica = *other;
                self.heartbeat_to(replica, Beat::Ping);
            }
            _ => {}
        }
    }

    /// Whether a manual failover is under way, which needs the server's status often.
    pub fn is_failing_over(&self) -> bool {
        self.failover.is_some()
    }
}
