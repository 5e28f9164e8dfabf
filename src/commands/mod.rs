//! Every command: its row in the table, and its handler.
//!
//! A handler checks its arguments, acts on `ctx.db` or calls a service, and writes to `ctx.reply`.
//! It does not know how many shards there are; its row tells the planner which ones it needs.

pub mod admin;
mod data;
pub mod parse;
pub mod prelude;
mod row_parts;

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
    (Group::Bitmap, &[data::bitmap::COMMANDS]),
    (Group::Cluster, &[admin::cluster::COMMANDS]),
    (Group::Connection, admin::connection::FAMILY),
    (Group::Generic, data::key::FAMILY),
    (Group::Generic, &[admin::migrate::COMMANDS, admin::replication::WAITING_COMMANDS]),
    (Group::Generic, &[data::sort::COMMANDS]),
    (Group::Geo, data::geo::FAMILY),
    (Group::HyperLogLog, &[data::hyperloglog::COMMANDS]),
    (Group::List, data::list::FAMILY),
    (Group::Bloom, &[data::bloom::COMMANDS]),
    (Group::Throttle, &[data::throttle::COMMANDS]),
    (Group::Hash, data::hash::FAMILY),
    (Group::Set, data::set::FAMILY),
    (Group::Server, &[admin::database::COMMANDS, data::key::dump::MIGRATION_COMMANDS]),
    (Group::Server, &[admin::introspection::COMMANDS]),
    (Group::Scripting, admin::scripting::FAMILY),
    (Group::PubSub, &[admin::pubsub::COMMANDS]),
    (Group::Transactions, &[admin::transaction::COMMANDS]),
    (Group::Server, admin::server::FAMILY),
    (Group::Server, &[admin::slowlog::COMMANDS, admin::hot_keys::COMMANDS]),
    (Group::Server, &[admin::latency::COMMANDS, admin::persistence::COMMANDS]),
    (Group::Server, &[admin::replication::COMMANDS, admin::config::COMMANDS, admin::acl::COMMANDS]),
    (Group::SortedSet, data::sorted_set::FAMILY),
    (Group::Stream, data::stream::FAMILY),
    (Group::String, data::string::FAMILY),
];

const PEER_FAMILIES: &Families = &[(Group::Cluster, &[admin::cluster::moves::COMMANDS])];
