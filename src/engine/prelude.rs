//! What nearly every handler and service needs of the engine and the modules below it.

pub use super::basis::Basis;
pub use super::context::{AllShards, Job, Outcome, Row, ServerCtx};
pub use super::error::{CmdError, CmdResult};
pub use crate::base::sync::lock;
pub use crate::base::{Millis, MonoMillis, UnixMillis};
pub use crate::control::Config;
pub use crate::protocol::resp::{Args, Replies};
