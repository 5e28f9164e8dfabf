//! Commands as the engine knows them: their rows, and the contexts that they run in.
//!
//! | Context | Reaches |
//! | --- | --- |
//! | [`Ctx`] | The keyspace, the reply and the settings |
//! | [`ServerCtx`] | Also the connection, the basis and the services |
//! | [`AllShards`] | Also what only a holder of every shard may change |
//! | [`Job`] | The services and the host, off the cores, and the keyspace only by an exclusive task |

mod access;
mod all_shards;
mod blocking;
mod conditions;
mod data;
mod description;
mod jobs;
mod journalling;
mod listing;
mod names;
mod reporting;
mod row;
mod scripts;
mod server;
mod services;
mod slots;
mod state;
mod table;
mod trial;
mod visits;

pub use self::access::restrictions;
pub use self::all_shards::{AllShards, Answer};
pub use self::blocking::WaiterTask;
pub use self::conditions::{Conditions, WriteRefusal};
pub use self::data::{Ctx, Outcome, Wait};
pub use self::description::{describe, redirect_id};
pub use self::jobs::{AllShardsTask, EXCLUSIVE_CORE, ExclusiveTask, Job, ShardTask};
pub use self::names::{Names, RenameError};
pub use self::reporting::Call;
pub use self::row::{
    AllShardsHandler, Command, Handler, Merge, Route, Row, ScriptKind, ServerHandler, Visit,
};
pub use self::scripts::Demand;
pub use self::server::ServerCtx;
pub use self::services::{
    PersistenceHooks, ReplicationHooks, ScriptingHooks, Services, TelemetryHooks,
};
pub use self::slots::SlotRequest;
pub use self::state::{RouterTally, ServerState, Traffic};
pub use self::table::{CommandTable, Families, Family};
pub use self::visits::SurveyTask;
