//! The names that nearly all code above the contexts uses.

pub use super::basis::Basis;
pub use super::context::{AllShards, Job, Outcome, Row, ServerCtx};
pub use super::error::{CmdError, CmdResult};
pub use crate::base::sync::lock;
pub use crate::base::{Millis, MonoMillis, UnixMillis};
pub use crate::control::Config;
pub use crate::protocol::resp::{Args, Replies};
