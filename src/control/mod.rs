//! What an operator sets for the server as a whole, as one immutable value.

pub mod acl;
pub mod config;
mod libraries;
mod shard_use;
mod topology;

use std::sync::Arc;

pub use self::config::Config;
pub use self::libraries::{Confinement, Function, Libraries, Library, ScriptFacts, ScriptFlags};
pub use self::shard_use::{Cause, ShardUse};
pub use self::topology::{Member, Topology};
use crate::base::Slot;

#[derive(Debug, Clone)]
pub struct Control {
    pub config: Config,
    pub users: acl::Users,
    pub libraries: Libraries,
    /// In cluster mode.
    pub topology: Option<Arc<Topology>>,
}

impl Control {
    pub fn new(config: Config) -> Self {
        let users = acl::Users::new(&config.requirepass);
        Self { config, users, libraries: Libraries::default(), topology: None }
    }

    /// Whether the slot is this node's or its primary's. Outside a cluster every slot is.
    pub fn serves(&self, slot: Slot) -> bool {
        self.topology.as_ref().is_none_or(|topology| topology.has(slot))
    }
}
