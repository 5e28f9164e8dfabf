//! `CLUSTER FAILOVER`: the primary holds writes back, and its replica stands once it has them all.

use super::admin::Refusal;
use super::packet::{Beat, Body, Marks};
use super::{Cluster, Key};
use crate::base::{Millis, MonoMillis};

const TIME_ALLOWED: Millis = Millis(5000);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailoverMode {
    Agreed,
    /// Without the primary.
    Forced,
    /// Without the primary or a vote.
    Takeover,
}

pub(super) struct Handover {
    /// The primary on a replica, and the replica on a primary.
    other: Key,
    until: MonoMillis,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Asked,
    CatchesUpTo(u64),
    Ready,
    Yields { has_told: bool },
}

impl Handover {
    pub(super) fn is_ready(&self) -> bool {
        self.stage == Stage::Ready
    }

    pub(super) fn involves(&self, key: Key) -> bool {
        self.other == key
    }
}

impl Cluster {
    pub fn fail_over(&mut self, mode: FailoverMode) -> Result<(), Refusal> {
        if !self.me().is_replica {
            return Err("You should send CLUSTER FAILOVER to a replica".into());
        }
        let other = self.me().primary.ok_or("I'm a replica but my master is unknown to me")?;
        let stage = match mode {
            FailoverMode::Agreed if self.nodes[other].has_failed() || !self.is_connected(other) => {
                return Err("Master is down or failed, please use CLUSTER FAILOVER FORCE".into());
            }
            FailoverMode::Agreed => {
                self.send_to_all(&[other], Body::HandoverRequest, Marks::empty());
                Stage::Asked
            }
            FailoverMode::Forced => Stage::Ready,
            FailoverMode::Takeover => {
                self.bump_epoch();
                self.lead();
                return Ok(());
            }
        };
        (self.handover, self.election) =
            (Some(Handover { other, until: self.now + TIME_ALLOWED, stage }), None);
        Ok(())
    }

    pub(super) fn pauses_writes(&self) -> bool {
        matches!(self.handover, Some(Handover { stage: Stage::Yields { .. }, .. }))
    }

    pub(super) fn on_handover_request(&mut self, replica: Key) {
        if self.nodes[replica].primary == Some(self.myself) {
            log::info!("Manual failover requested by replica {}.", self.nodes[replica].id);
            // Longer than the replica may try, so that no write slips in before the news of its win.
            let until = self.now + TIME_ALLOWED + TIME_ALLOWED;
            self.handover =
                Some(Handover { other: replica, until, stage: Stage::Yields { has_told: false } });
            self.version += 1;
        }
    }

    pub(super) fn on_primary_paused(&mut self, sender: Key, offset: u64) {
        if let Some(Handover { stage: stage @ Stage::Asked, .. }) =
            self.handover.as_mut().filter(|it| it.other == sender)
        {
            *stage = Stage::CatchesUpTo(offset);
        }
    }

    pub(super) fn advance_handover(&mut self, is_tick: bool) {
        if self.handover.take_if(|handover| self.now > handover.until).is_some() {
            log::warn!("Manual failover timed out.");
            self.version += 1;
        }
        let Some(Handover { other, stage, .. }) = &mut self.handover else { return };
        match *stage {
            Stage::CatchesUpTo(offset) if self.facts.is_linked && self.facts.offset >= offset => {
                *stage = Stage::Ready
            }
            Stage::Yields { has_told }
                if self.facts.final_offset.is_some() && (is_tick || !has_told) =>
            {
                *stage = Stage::Yields { has_told: true };
                let replica = *other;
                self.greet(replica, Beat::Ping);
            }
            _ => {}
        }
    }

    /// Whether it is waiting for the server, and so wants its facts often.
    pub fn is_handing_over(&self) -> bool {
        self.handover.is_some()
    }
}
