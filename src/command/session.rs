//! The state of a connection that its own commands set.

use std::sync::Arc;

use crate::store::{Caller, Recipient};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    /// Off for the next command only.
    Skip,
}

#[derive(Debug, Clone, Default)]
pub struct Session {
    pub caller: Caller,
    pub authenticated: bool,
    pub reply_mode: ReplyMode,
    pub no_evict: bool,
    /// No further command is read, and the connection closes once its replies are sent.
    pub closing: bool,
    pub name: Option<Arc<str>>,
    pub library_name: Option<Arc<str>>,
    pub library_version: Option<Arc<str>>,
}

impl Session {
    pub fn new(recipient: Recipient, is_local: bool, authenticated: bool) -> Self {
        let caller = Caller { recipient, is_local, ..Caller::default() };
        Self { caller, authenticated, ..Self::default() }
    }
}
