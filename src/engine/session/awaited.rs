//! Replies that wait for something other than a key. The connection's router keeps watch.

use std::sync::{Arc, OnceLock};

use crate::base::MonoMillis;
use crate::control::Config;
use crate::engine::error::{CmdError, CmdResult};
use crate::engine::journal::{Journal, Offsets};
use crate::engine::keyspace::Listing;
use crate::protocol::resp::{OwnedArgs, Replies};

/// How a job has ended, once it has.
pub type JobResult = Arc<OnceLock<CmdResult>>;

#[derive(Debug, Clone)]
pub enum Awaited {
    Job(JobResult),
    Copies(Copies),
    Listing(Arc<Listing>),
}

/// The command whose reply waits. It counts as a call once it has been answered.
#[derive(Debug)]
pub struct AwaitingCall {
    /// The number of its row.
    pub row: usize,
    pub words: OwnedArgs,
    /// How long its handler took.
    pub nanos: u64,
    /// When that ended, on the stopwatch, if the wait is for the command's own work.
    pub works_since: Option<u64>,
}

/// What `WAIT` or `WAITAOF` asks for.
#[derive(Debug, Clone, Copy)]
pub struct Copies {
    pub of: Offsets,
    pub replicas: i64,
    /// For `WAITAOF`, whether this server's own file must have it.
    pub locally: Option<bool>,
    pub deadline: Option<MonoMillis>,
}

impl Awaited {
    pub fn deadline(&self) -> Option<MonoMillis> {
        if let Self::Copies(copies) = self { copies.deadline } else { None }
    }

    /// Whether its connection counts as a blocked client.
    pub fn is_blocking(&self) -> bool {
        !matches!(self, Self::Listing(_))
    }

    /// `CLIENT UNBLOCK`.
    pub fn interrupt(&mut self, with_error: bool) {
        match self {
            Self::Copies(_) if with_error => {
                *self = Self::Job(Arc::new(Err(CmdError::UNBLOCKED).into()))
            }
            Self::Copies(copies) => copies.deadline = Some(MonoMillis(0)),
            Self::Job(_) | Self::Listing(_) => {}
        }
    }

    /// Writes the reply if it is ready, or if the wait `is_over` anyway. An error is left to the caller.
    pub fn try_reply(
        &self,
        journal: &Journal,
        config: &Config,
        is_over: bool,
        reply: &mut Replies,
    ) -> Option<CmdResult> {
        match self {
            Self::Job(result) => result.get().cloned().map(|end| end.map(|()| reply.ok())),
            // Its router takes the reply in pieces.
            Self::Listing(_) => None,
            Self::Copies(_) if config.replicaof.is_some() => Some(Err(CmdError::ROLE_CHANGED)),
            Self::Copies(copies) if copies.locally == Some(true) && !config.appendonly => {
                Some(Err(Copies::NO_LOCAL_FILE))
            }
            Self::Copies(copies) => copies.try_reply(journal, is_over, reply).then_some(Ok(())),
        }
    }
}

impl Copies {
    pub const NO_LOCAL_FILE: CmdError = CmdError::Text(
        "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
    );

    pub fn try_reply(&self, journal: &Journal, is_over: bool, reply: &mut Replies) -> bool {
        let is_local = journal.durable().is_some_and(|durable| durable.aof >= self.of.aof);
        let replicas = journal.lock().history.count(|replica| match self.locally {
            None => replica.acknowledged >= self.of.stream,
            Some(_) => replica.durable >= Some(self.of.stream),
        });
        let is_met = replicas as i64 >= self.replicas && (is_local || self.locally != Some(true));
        if is_met || is_over {
            if self.locally.is_some() {
                reply.array(2);
                reply.flag(is_local);
            }
            reply.count(replicas);
        }
        is_met || is_over
    }
}
