//! A replica that knows that it lacks its primary's data, and so must not take its place.
//!
//! Sentinels and nodes of any make learn that from what they already read: a priority of 0 in
//! `INFO`, and on the bus an offset of 0 and the flag `nofailover`.

use crate::command::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortfall {
    /// It became a replica with no keys, and has had no sync yet. As in Redis, it answers reads.
    Unsynced,
    /// A full sync has removed its data, and not yet put other data in its place.
    Emptied,
    Unloadable,
    Halted,
}

impl Shortfall {
    /// Whether it has lost data or given up on some, as opposed to waiting for the first.
    pub fn is_loss(self) -> bool {
        self != Self::Unsynced
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Unsynced => "it has not had its first sync",
            Self::Emptied => "a full sync has not finished",
            Self::Unloadable => "its primary's snapshot does not load",
            Self::Halted => "its primary sent a command that it cannot apply",
        }
    }

    #[cold]
    pub fn error(self, code: &str) -> CmdError {
        CmdError::formatted(format!("{code} This replica lacks data, since {}.", self.cause()))
    }
}

impl Ctx<'_> {
    /// For a request to take over without losing a write.
    pub(in crate::command) fn refuse_after_loss(&self) -> Result<(), CmdError> {
        let loss = self.server.link.shortfall().filter(|shortfall| shortfall.is_loss());
        loss.map_or(Ok(()), |loss| Err(loss.error("ERR")))
    }

    /// A sentinel may choose by an `INFO` that is ten seconds old, so the priority is not enough.
    /// It sends its order in a transaction. By itself the command is left as the operator's last
    /// resort.
    pub(super) fn check_promotion(&self) -> Result<(), CmdError> {
        let Some(shortfall) = self.server.link.shortfall() else { return Ok(()) };
        let name = self.session.as_ref().and_then(|session| session.name.as_deref());
        let is_sentinel = name.is_some_and(|name| name.starts_with("sentinel-"));
        if self.is_nested && (is_sentinel || shortfall.is_loss()) {
            log::warn!("Refusing to become a primary, since {}", shortfall.cause());
            return Err(shortfall.error("ERR"));
        }
        Ok(())
    }
}
