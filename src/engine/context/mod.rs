//! What a command can reach.

mod access;
mod blocking;
mod conditions;
mod jobs;
mod names;
mod reporting;
mod row;
mod server;
mod slots;
mod state;

pub use self::access::{Occurrence, catalog, restrictions};
pub use self::blocking::{Errand, Wait, parse_timeout_millis, parse_timeout_seconds};
pub use self::conditions::Conditions;
pub use self::jobs::{Answer, CHORE_CORE, Chore, Job, Work};
pub use self::names::Names;
pub use self::row::{Command, Handler, Merge, Route, Row, row_by_number, rows};
pub use self::server::{Ctx, Outcome};
pub use self::slots::{Claim, Spread};
pub use self::state::{RouterTally, ServerState, Traffic};
