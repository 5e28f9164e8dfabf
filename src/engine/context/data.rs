//! All that a data handler can reach, and how a handler ends.

use std::ops::Range;

use crate::base::Millis;
use crate::control::Config;
use crate::engine::error::CmdResult;
use crate::engine::keyspace::Keyspace;
use crate::protocol::resp::{OwnedArgs, Replies};
use crate::storage::table::Kind;

/// The longest string that a primary or a file may build, unless `proto-max-bulk-len` is more.
const RECORDED_STRING_LIMIT: usize = 3 << 30;

/// The fields are separate so that a handler can reply from a value that it has borrowed.
pub struct Ctx<'c, 'a> {
    pub db: &'c mut Keyspace<'a>,
    pub reply: &'c mut Replies,
    pub config: &'a Config,
}

impl Ctx<'_, '_> {
    /// Ends a handler with the reply `OK`.
    #[inline]
    pub fn ok(&mut self) -> CmdResult<Outcome> {
        self.reply.ok();
        Ok(Outcome::Done)
    }

    /// How long the caller may make a string. A primary has checked that against its own setting.
    #[inline]
    pub fn string_limit(&self) -> usize {
        let least = if self.db.is_replaying() { RECORDED_STRING_LIMIT } else { 0 };
        self.config.proto_max_bulk_len.max(least)
    }
}

/// How a handler that did not fail has ended.
#[derive(Debug)]
pub enum Outcome {
    /// Its reply is written.
    Done,
    /// It has written nothing, and is to be run again.
    Blocked(Wait),
}

/// What a blocked command waits for.
#[derive(Debug)]
pub struct Wait(pub(super) Box<Terms>);

#[derive(Debug)]
pub(super) struct Terms {
    pub kind: Kind,
    pub keys: Range<usize>,
    pub destination: Option<usize>,
    pub timeout: Option<Millis>,
    pub command: Option<OwnedArgs>,
    pub until_deleted: bool,
    pub polls: bool,
}

impl Wait {
    /// For a change to any of the keys at the indexes in `keys` that leaves it holding `kind`.
    /// With no timeout it waits for ever.
    pub fn new(kind: Kind, keys: Range<usize>, timeout: Option<Millis>) -> Self {
        Self(Box::new(Terms {
            kind,
            keys,
            destination: None,
            timeout,
            command: None,
            until_deleted: false,
            polls: false,
        }))
    }

    /// What to run again instead of the command as it was sent. Its keys have the same indexes.
    pub fn retry_as(mut self, command: OwnedArgs) -> Self {
        self.0.command = Some(command);
        self
    }

    /// The index of a key that it does not wait for, but needs when it runs again.
    pub fn moving_to(mut self, destination: usize) -> Self {
        self.0.destination = Some(destination);
        self
    }

    /// Also for time to pass: it is run again at short intervals.
    pub fn polling(mut self) -> Self {
        self.0.polls = true;
        self
    }

    /// Also for one of the keys to be deleted or to change its type.
    pub fn until_deleted(mut self) -> Self {
        self.0.until_deleted = true;
        self
    }
}
