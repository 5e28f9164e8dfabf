//! Every command: its row in the table, and its handler.
//!
//! A handler checks its arguments, acts on `ctx.db` and writes to `ctx.reply`. It does not know
//! how many shards there are; its row tells the planner which ones it needs.

pub mod acl;
mod awaited;
mod background;
mod bitmap;
mod blocking;
mod bloom;
mod busy;
mod clients;
mod cluster;
mod conditions;
mod config;
mod connection;
mod context;
mod deadline;
mod error;
mod geo;
mod hash;
mod host;
mod hyperloglog;
mod introspection;
#[cfg(test)]
mod journal_tests;
mod keeper;
mod key;
mod list;
mod memory_limit;
mod migrate;
mod monitoring;
mod multi_pop;
mod names;
mod parse;
mod persistence;
mod pubsub;
mod replication;
mod reporting;
mod row;
mod sample;
mod scan;
mod scripting;
mod server;
mod session;
mod set;
mod sort;
mod sorted_set;
mod state;
mod stream;
mod string;
mod throttle;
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

use crate::spec::Group;

/// The release of Redis whose behaviour this server has, as clients are told.
pub const REDIS_VERSION: &str = "8.8.0";

const FAMILIES: &[(Group, &[Command])] = &[
    (Group::Bitmap, bitmap::COMMANDS),
    (Group::Cluster, cluster::COMMANDS),
    (Group::Connection, connection::COMMANDS),
    (Group::Connection, connection::client::COMMANDS),
    (Group::Generic, key::COMMANDS),
    (Group::Generic, key::dump::COMMANDS),
    (Group::Generic, key::expiry::COMMANDS),
    (Group::Generic, key::object::COMMANDS),
    (Group::Generic, key::rename::COMMANDS),
    (Group::Generic, key::scan::COMMANDS),
    (Group::Generic, migrate::COMMANDS),
    (Group::Generic, replication::WAITING_COMMANDS),
    (Group::Generic, sort::COMMANDS),
    (Group::Geo, geo::COMMANDS),
    (Group::Geo, geo::search::COMMANDS),
    (Group::HyperLogLog, hyperloglog::COMMANDS),
    (Group::List, list::blocking::COMMANDS),
    (Group::List, list::edit::COMMANDS),
    (Group::List, list::ends::COMMANDS),
    (Group::List, list::read::COMMANDS),
    (Group::Bloom, bloom::COMMANDS),
    (Group::Module, throttle::COMMANDS),
    (Group::Hash, hash::expiry::COMMANDS),
    (Group::Hash, hash::read::COMMANDS),
    (Group::Hash, hash::write::COMMANDS),
    (Group::Set, set::COMMANDS),
    (Group::Set, set::algebra::COMMANDS),
    (Group::Server, key::database::COMMANDS),
    (Group::Server, key::dump::MIGRATION_COMMANDS),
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
    (Group::SortedSet, sorted_set::add::COMMANDS),
    (Group::SortedSet, sorted_set::algebra::COMMANDS),
    (Group::SortedSet, sorted_set::members::COMMANDS),
    (Group::SortedSet, sorted_set::pop::COMMANDS),
    (Group::SortedSet, sorted_set::range::COMMANDS),
    (Group::Stream, stream::add::COMMANDS),
    (Group::Stream, stream::claim::COMMANDS),
    (Group::Stream, stream::group::COMMANDS),
    (Group::Stream, stream::info::COMMANDS),
    (Group::Stream, stream::read::COMMANDS),
    (Group::Stream, stream::remove::COMMANDS),
    (Group::String, string::counter::COMMANDS),
    (Group::String, string::edit::COMMANDS),
    (Group::String, string::get::COMMANDS),
    (Group::String, string::lcs::COMMANDS),
    (Group::String, string::set::COMMANDS),
];

const PEER_FAMILIES: &[(Group, &[Command])] = &[(Group::Cluster, cluster::moves::COMMANDS)];

/// What every file of handlers needs.
mod prelude {
    pub(super) use super::parse::*;
    pub(super) use super::{CmdError, Command, Ctx, Merge, Outcome, Route};
    pub(super) use crate::resp::Args;
    pub(super) use crate::spec::Arity::*;
    pub(super) use crate::spec::Flag::*;
    pub(super) use crate::spec::KeyFlag::*;
    pub(super) use crate::spec::{Category, KeySpec};
    pub(super) use crate::store::{Event, Intent};
}
