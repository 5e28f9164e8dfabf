//! What every file of handlers needs.

pub use super::parse::*;
pub use super::row_parts::*;
pub use crate::base::integer;
pub use crate::engine::context::{Command, Ctx, Family, Merge, Route, Wait};
pub use crate::engine::keyspace::{Event, Intent, Keyspace, ScoreWord, Subjects};
pub use crate::engine::prelude::*;
pub use crate::protocol::resp::Aggregate;
pub use crate::protocol::spec::Arity::*;
pub use crate::protocol::spec::Flag::*;
pub use crate::protocol::spec::KeyFlag::*;
pub use crate::protocol::spec::{Category, Flag, KeySpec, Traits};
