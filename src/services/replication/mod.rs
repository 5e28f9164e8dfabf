//! Both sides of replication: a replica's link, full syncs, changes of role and `FAILOVER`.
//!
//! The stream itself is the engine's journal, and routers carry it.

mod error;
mod failover;
mod failures;
mod follow;
mod handshake;
pub mod info;
mod link;
mod resync;
mod role;
mod schedule;
mod shortfall;
mod transfer;

pub use self::failover::{Failover, FailoverTerms, abort_failover, begin_failover};
pub use self::link::{Link, Stage};
pub use self::role::{become_primary, become_replica, start_following};
pub use self::schedule::{follow_replication_settings, tend_replicas};
pub use self::shortfall::{check_promotion, read_shortfall, refuse_after_loss, resume_shortfall};
pub use self::transfer::accept_replica;
use crate::engine::context::{ReplicationHooks, ServerState};
use crate::engine::host::HangUp;
use crate::engine::prelude::*;
use crate::engine::session::{ClientInfo, Role};
use crate::services::scheduler::Scheduler;

impl ReplicationHooks for Link {
    fn is_link_up(&self) -> bool {
        self.is_up()
    }

    fn has_lost_data(&self) -> bool {
        self.has_loss()
    }

    fn stale_refusal(&self) -> CmdError {
        self.loss().map_or(CmdError::PRIMARY_DOWN, |loss| loss.error("MASTERDOWN"))
    }

    fn on_linked(&self, generation: u64, hang_up: Option<HangUp>, now: MonoMillis) {
        self.start_streaming(generation, hang_up, now);
    }

    fn on_primary_heard(&self, time: MonoMillis) {
        self.state().heard_at = time;
    }

    fn on_closed(&self, server: &ServerState, info: &ClientInfo, role: Role, now: MonoMillis) {
        if let Role::Primary(generation) = role {
            self.enter(generation, Stage::Idle, now);
            return self.news.wake();
        }
        log::info!("Connection with replica {} lost.", info.peer.address);
        server.journal.lock().history.remove(info.recipient.id);
        server.service::<Scheduler>().nudge();
    }

    fn on_primary_refused(&self, job: Job, basis: &Basis, command: &[u8], error: &[u8]) {
        failures::stop_following(job, basis, command, error);
    }

    fn on_primary_failed(&self, job: Job, basis: &Basis, row: &Row, error: &[u8]) {
        failures::on_primary_failed(job, basis, row, error);
    }
}
