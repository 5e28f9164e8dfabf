//! What a command can reach.

mod access;
mod blocking;
mod conditions;
mod description;
mod jobs;
mod names;
mod reporting;
mod row;
mod server;
mod slots;
mod state;
mod table;

pub use self::access::restrictions;
pub use self::blocking::{Errand, Wait, parse_timeout_millis, parse_timeout_seconds};
pub use self::conditions::{Conditions, WriteRefusal};
pub use self::description::{describe, redirect_id};
pub use self::jobs::{Answer, CHORE_CORE, Chore, Job, Work};
pub use self::names::Names;
pub use self::row::{Command, Handler, Merge, Route, Row, ScriptKind};
pub use self::server::{Ctx, Outcome};
pub use self::slots::Claim;
pub use self::state::{RouterTally, ServerState, Traffic};
pub use self::table::{CommandTable, Families};
