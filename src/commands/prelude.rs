//! What every file of handlers needs.

pub use super::parse::*;
pub use super::row_parts::*;
pub use crate::engine::context::{
    AllShards, Command, Ctx, Family, Merge, Outcome, Route, ServerCtx,
};
pub use crate::engine::error::CmdError;
pub use crate::engine::keyspace::{Event, Intent};
pub use crate::protocol::resp::Args;
pub use crate::protocol::spec::Arity::*;
pub use crate::protocol::spec::Flag::*;
pub use crate::protocol::spec::KeyFlag::*;
pub use crate::protocol::spec::{Category, KeySpec, Traits};
