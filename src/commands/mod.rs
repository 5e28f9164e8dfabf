//! Every command: its row in the table, and its handler.
//!
//! A handler checks its arguments, acts on `ctx.db` and writes to `ctx.reply`. It does not know
//! how many shards there are; its row tells the planner which ones it needs.

pub mod admin;
mod data;
pub mod parse;

use std::sync::LazyLock;

use crate::engine::context::{CommandTable, Families};
use crate::protocol::spec::Group;

/// The table that the engine is handed.
pub fn table() -> &'static CommandTable {
    static TABLE: LazyLock<CommandTable> =
        LazyLock::new(|| CommandTable::new(FAMILIES, PEER_FAMILIES));
    &TABLE
}

const FAMILIES: &Families = &[
    (Group::Bitmap, data::bitmap::COMMANDS),
    (Group::Cluster, admin::cluster::COMMANDS),
    (Group::Connection, admin::connection::COMMANDS),
    (Group::Connection, admin::connection::client::COMMANDS),
    (Group::Generic, data::key::COMMANDS),
    (Group::Generic, data::key::dump::COMMANDS),
    (Group::Generic, data::key::expiry::COMMANDS),
    (Group::Generic, data::key::object::COMMANDS),
    (Group::Generic, data::key::rename::COMMANDS),
    (Group::Generic, data::key::scan::COMMANDS),
    (Group::Generic, admin::migrate::COMMANDS),
    (Group::Generic, admin::replication::WAITING_COMMANDS),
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
    (Group::Server, admin::database::COMMANDS),
    (Group::Server, data::key::dump::MIGRATION_COMMANDS),
    (Group::Server, admin::introspection::COMMANDS),
    (Group::Scripting, admin::scripting::eval::COMMANDS),
    (Group::Scripting, admin::scripting::function::COMMANDS),
    (Group::PubSub, admin::pubsub::COMMANDS),
    (Group::Transactions, admin::transaction::COMMANDS),
    (Group::Server, admin::server::COMMANDS),
    (Group::Server, admin::server::memory::COMMANDS),
    (Group::Server, admin::server::modules::COMMANDS),
    (Group::Server, admin::slowlog::COMMANDS),
    (Group::Server, admin::hot_keys::COMMANDS),
    (Group::Server, admin::latency::COMMANDS),
    (Group::Server, admin::persistence::COMMANDS),
    (Group::Server, admin::replication::COMMANDS),
    (Group::Server, admin::config::COMMANDS),
    (Group::Server, admin::acl::COMMANDS),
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

const PEER_FAMILIES: &Families = &[(Group::Cluster, admin::cluster::moves::COMMANDS)];

/// What every file of handlers needs.
pub mod prelude {
    pub use super::parse::*;
    pub use crate::engine::context::{AllShards, Command, Ctx, Merge, Outcome, Route, ServerCtx};
    pub use crate::engine::error::CmdError;
    pub use crate::engine::keyspace::{Event, Intent};
    pub use crate::protocol::resp::Args;
    pub use crate::protocol::spec::Arity::*;
    pub use crate::protocol::spec::Flag::*;
    pub use crate::protocol::spec::KeyFlag::*;
    pub use crate::protocol::spec::{Category, KeySpec, Traits};
}
