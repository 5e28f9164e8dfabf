//! Every command: its row in the table, and its handler.
//!
//! A handler checks its arguments, acts on `ctx.db` and writes to `ctx.reply`. It does not know
//! how many shards there are; its row tells the planner which ones it needs.

pub mod acl;
mod awaited;
mod background;
mod blocking;
mod busy;
mod clients;
mod cluster;
mod conditions;
mod config;
mod connection;
mod context;
mod data;
mod error;
mod host;
mod introspection;
#[cfg(test)]
mod journal_tests;
mod keeper;
mod memory_limit;
mod migrate;
mod monitoring;
mod names;
mod parse;
mod persistence;
mod pubsub;
mod replication;
mod reporting;
mod row;
mod scripting;
mod server;
mod session;
mod state;
mod transaction;

pub use awaited::{Awaited, Verdict};
pub use background::{CHORE_CORE, Chore, Job, Work};
pub use blocking::{Errand, Wait, parse_timeout_millis, parse_timeout_seconds};
pub use busy::{Busy, ScriptRun};
pub use clients::{Card, Clients, Peer};
pub use cluster::{Bus, Claim, Spread};
pub use conditions::{Conditions, WriteRefusal};
pub use context::{Ctx, Outcome};
pub use error::CmdError;
pub use host::{Dialling, Host, Process, Uplink, Wire};
pub use memory_limit::{MemoryLimit, Pressure, Relief};
pub use monitoring::{HotKeys, Spike, Spikes, metrics};
pub use names::Names;
pub use row::{Command, Merge, Route, Row, row_by_number, rows};
pub use scripting::{Demands, ScriptKind, Scripts, build_libraries};
pub use server::shutdown::ShutdownRequest;
pub use session::{ReplyMode, Role, Session};
pub use state::{RouterTally, ServerState, Traffic};

use crate::protocol::spec::Group;

/// The release of Redis whose behaviour this server has, as clients are told.
pub const REDIS_VERSION: &str = "8.8.0";

const FAMILIES: &[(Group, &[Command])] = &[
    (Group::Bitmap, data::bitmap::COMMANDS),
    (Group::Cluster, cluster::COMMANDS),
    (Group::Connection, connection::COMMANDS),
    (Group::Connection, connection::client::COMMANDS),
    (Group::Generic, data::key::COMMANDS),
    (Group::Generic, data::key::dump::COMMANDS),
    (Group::Generic, data::key::expiry::COMMANDS),
    (Group::Generic, data::key::object::COMMANDS),
    (Group::Generic, data::key::rename::COMMANDS),
    (Group::Generic, data::key::scan::COMMANDS),
    (Group::Generic, migrate::COMMANDS),
    (Group::Generic, replication::WAITING_COMMANDS),
    (Group::Generic, data::sort::COMMANDS),
    (Group::Geo, data::geo::COMMANDS),
    (Group::Geo, data::geo::search::COMMANDS),
    (Group::HyperLogLog, data::hyperloglog::COMMANDS),
    (Group::List, data::list::blocking::COMMANDS),
    (Group::List, data::list::edit::COMMANDS),
    (Group::List, data::list::ends::COMMANDS),
    (Group::List, data::list::read::COMMANDS),
    (Group::Bloom, data::bloom::COMMANDS),
    (Group::Module, data::throttle::COMMANDS),
    (Group::Hash, data::hash::expiry::COMMANDS),
    (Group::Hash, data::hash::read::COMMANDS),
    (Group::Hash, data::hash::write::COMMANDS),
    (Group::Set, data::set::COMMANDS),
    (Group::Set, data::set::algebra::COMMANDS),
    (Group::Server, data::key::database::COMMANDS),
    (Group::Server, data::key::dump::MIGRATION_COMMANDS),
    (Group::Server, introspection::COMMANDS),
    (Group::Scripting, scripting::eval::COMMANDS),
    (Group::Scripting, scripting::function::COMMANDS),
    (Group::PubSub, pubsub::COMMANDS),
    (Group::Transactions, transaction::COMMANDS),
    (Group::Server, server::COMMANDS),
    (Group::Server, server::memory::COMMANDS),
    (Group::Server, server::modules::COMMANDS),
    (Group::Server, server::slowlog::COMMANDS),
    (Group::Server, monitoring::hot_keys::COMMANDS),
    (Group::Server, monitoring::latency::COMMANDS),
    (Group::Server, persistence::COMMANDS),
    (Group::Server, replication::COMMANDS),
    (Group::Server, config::COMMANDS),
    (Group::Server, acl::COMMANDS),
    (Group::SortedSet, data::sorted_set::add::COMMANDS),
    (Group::SortedSet, data::sorted_set::algebra::COMMANDS),
    (Group::SortedSet, data::sorted_set::members::COMMANDS),
    (Group::SortedSet, data::sorted_set::pop::COMMANDS),
    (Group::SortedSet, data::sorted_set::range::COMMANDS),
    (Group::Stream, data::stream::add::COMMANDS),
    (Group::Stream, data::stream::claim::COMMANDS),
    (Group::Stream, data::stream::group::COMMANDS),
    (Group::Stream, data::stream::info::COMMANDS),
    (Group::Stream, data::stream::read::COMMANDS),
    (Group::Stream, data::stream::remove::COMMANDS),
    (Group::String, data::string::counter::COMMANDS),
    (Group::String, data::string::edit::COMMANDS),
    (Group::String, data::string::get::COMMANDS),
    (Group::String, data::string::lcs::COMMANDS),
    (Group::String, data::string::set::COMMANDS),
];

const PEER_FAMILIES: &[(Group, &[Command])] = &[(Group::Cluster, cluster::moves::COMMANDS)];

/// What every file of handlers needs.
mod prelude {
    pub(super) use super::parse::*;
    pub(super) use super::{CmdError, Command, Ctx, Merge, Outcome, Route};
    pub(super) use crate::engine::keyspace::{Event, Intent};
    pub(super) use crate::protocol::resp::Args;
    pub(super) use crate::protocol::spec::Arity::*;
    pub(super) use crate::protocol::spec::Flag::*;
    pub(super) use crate::protocol::spec::KeyFlag::*;
    pub(super) use crate::protocol::spec::{Category, KeySpec};
}
