//! What a command can reach.

mod access;
mod all_shards;
mod blocking;
mod conditions;
mod data;
mod description;
mod jobs;
mod names;
mod reporting;
mod row;
mod scripts;
mod server;
mod services;
mod slots;
mod state;
mod table;

pub use self::access::restrictions;
pub use self::all_shards::AllShards;
pub use self::blocking::WaiterTask;
pub use self::conditions::{Conditions, WriteRefusal};
pub use self::data::{Ctx, Outcome, Wait};
pub use self::description::{describe, redirect_id};
pub use self::jobs::{Answer, EXCLUSIVE_CORE, ExclusiveTask, Job};
pub use self::names::Names;
pub use self::row::{AllShardsHandler, Command, Handler, Merge, Route, Row, ScriptKind};
pub use self::server::ServerCtx;
pub use self::services::{
    PersistenceHooks, ReplicationHooks, ScriptingHooks, Services, TelemetryHooks,
};
pub use self::slots::SlotRequest;
pub use self::state::{RouterTally, ServerState, Traffic};
pub use self::table::{CommandTable, Families, Family};
