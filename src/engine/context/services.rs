//! What the engine asks of the services, which are built on top of it.

use std::any::Any;
use std::sync::Arc;

use super::jobs::Job;
use super::names::Names;
use super::reporting::Call;
use super::row::Row;
use super::server::ServerCtx;
use super::state::ServerState;
use crate::base::{MonoMillis, ShardId};
use crate::control::Config;
use crate::control::ScriptFacts;
use crate::engine::basis::Basis;
use crate::engine::error::CmdError;
use crate::engine::host::{HangUp, Host};
use crate::engine::keyspace::Feed;
use crate::engine::session::Session;
use crate::engine::session::{ClientInfo, Role};
use crate::engine::spike::Spike;
use crate::protocol::resp::Args;

/// The engine sees each through one narrow trait. Code above it asks for a service by its type.
pub struct Services {
    pub scripting: Box<dyn ScriptingHooks>,
    pub persistence: Box<dyn PersistenceHooks>,
    pub replication: Box<dyn ReplicationHooks>,
    pub telemetry: Box<dyn TelemetryHooks>,
    /// Those that the engine never calls.
    pub others: Vec<Box<dyn Any + Send + Sync>>,
}

impl Services {
    #[inline]
    pub(super) fn get<T: Any>(&self) -> &T {
        let cast = <dyn Any>::downcast_ref;
        cast(&*self.scripting)
            .or_else(|| cast(&*self.telemetry))
            .or_else(|| cast(&*self.persistence))
            .or_else(|| cast(&*self.replication))
            .or_else(|| self.others.iter().find_map(|other| cast(&**other)))
            .expect("every service is assembled at start-up")
    }
}

pub trait ScriptingHooks: Any + Send + Sync {
    /// A script has run past `busy-reply-threshold`.
    fn is_busy(&self) -> bool;

    fn busy_refusal(&self) -> CmdError;

    /// `word` is a script's source or its SHA-1, and `core` is the one that is planning it.
    fn facts(&self, word: &[u8], source: bool, core: ShardId, names: &Names)
    -> Option<ScriptFacts>;
}

pub trait PersistenceHooks: Any + Send + Sync {
    /// Where shards put the keys of a snapshot.
    fn feed(&self) -> Arc<Feed>;

    fn has_save_failed(&self) -> bool;
}

pub trait ReplicationHooks: Any + Send + Sync {
    fn is_link_up(&self) -> bool;

    /// Whether a key that is missing here may well exist on the primary.
    fn has_lost_data(&self) -> bool;

    /// What a command gets from a replica that may not serve its data.
    fn stale_refusal(&self) -> CmdError;

    /// The connection to the primary has become a client, which can be listed and killed. Only
    /// now is the link up.
    fn on_linked(&self, generation: u64, hang_up: Option<HangUp>, now: MonoMillis);

    fn on_primary_heard(&self, time: MonoMillis);

    /// A connection with a role other than a client's has closed.
    fn on_closed(&self, server: &ServerState, info: &ClientInfo, role: Role, now: MonoMillis);

    /// The primary has sent something that cannot be run.
    fn on_primary_refused(&self, job: Job, basis: &Basis, command: &[u8], error: &[u8]);

    /// A command of the primary has run, and has failed.
    fn on_primary_failed(&self, job: Job, basis: &Basis, row: &Row, error: &[u8]);
}

pub trait TelemetryHooks: Any + Send + Sync {
    fn weighs_keys(&self, host: &dyn Host) -> bool;

    /// Shares the cost of a command among its keys. Its reply begins at `start`.
    fn weigh_keys(&self, ctx: &mut ServerCtx, row: &Row, args: Args, nanos: u64, start: usize);

    /// A command that runs others calls this itself, first, and is flagged `SkipMonitor`.
    fn tell_monitors(&self, ctx: &mut ServerCtx, row: &Row, args: Args);

    /// The call comes with its microseconds.
    fn log_as_slow(&self, job: Job, call: (Call, u64), session: Option<&Session>, config: &Config);

    fn note_spike(&self, spike: Spike, millis: u64, host: &dyn Host);
}
