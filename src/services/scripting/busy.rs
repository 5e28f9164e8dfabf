//! Scripts that have run past `busy-reply-threshold`. While there is one, routers refuse commands.

use std::sync::{Arc, OnceLock};

use crate::base::sync::{AtomicBool, Mutex, Ordering};
use crate::engine::prelude::*;
use crate::protocol::resp::OwnedArgs;
use crate::services::scripting::interpreter::Purpose;

/// One run of a script or a function.
#[derive(Debug)]
pub struct ScriptRun {
    pub purpose: Purpose,
    pub name: Box<[u8]>,
    pub command: OwnedArgs,
    pub started: MonoMillis,
    /// Whichever comes first rules out the other, since a kill must not leave half of its writes.
    fate: OnceLock<Fate>,
}

#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Writing,
    Killed,
}

impl ScriptRun {
    pub fn new(purpose: Purpose, name: &[u8], command: Args, started: MonoMillis) -> Self {
        let (name, command) = (name.into(), command.into());
        Self { purpose, name, command, started, fate: OnceLock::new() }
    }

    /// False if it has been killed.
    pub(super) fn begin_writing(&self) -> bool {
        *self.fate.get_or_init(|| Fate::Writing) == Fate::Writing
    }

    /// False if it has written.
    fn kill(&self) -> bool {
        *self.fate.get_or_init(|| Fate::Killed) == Fate::Killed
    }

    pub fn has_written(&self) -> bool {
        self.fate.get() == Some(&Fate::Writing)
    }

    pub fn is_killed(&self) -> bool {
        self.fate.get() == Some(&Fate::Killed)
    }

    /// The command whose `KILL` ends it.
    pub fn command_name(&self) -> &'static str {
        match self.purpose {
            Purpose::Eval => "SCRIPT",
            Purpose::Functions => "FUNCTION",
        }
    }
}

#[derive(Debug, Default)]
pub struct Busy {
    is_set: AtomicBool,
    /// Scripts on different shards can be busy at the same time.
    runs: Mutex<Vec<Arc<ScriptRun>>>,
}

impl Busy {
    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    pub fn enter(&self, run: &Arc<ScriptRun>) {
        let mut runs = lock(&self.runs);
        runs.push(Arc::clone(run));
        self.is_set.store(true, Ordering::Release);
    }

    pub fn leave(&self, run: &Arc<ScriptRun>) {
        let mut runs = lock(&self.runs);
        runs.retain(|other| !Arc::ptr_eq(other, run));
        self.is_set.store(!runs.is_empty(), Ordering::Release);
    }

    /// Ends all that it can, and says whether there were any. One that has left is not killed.
    pub fn kill(&self, purpose: Purpose) -> bool {
        lock(&self.runs).iter().filter(|run| run.purpose == purpose && run.kill()).count() > 0
    }

    pub fn runs(&self) -> Vec<Arc<ScriptRun>> {
        lock(&self.runs).clone()
    }

    pub fn refusal(&self) -> CmdError {
        let command = lock(&self.runs).first().map_or("SCRIPT", |run| run.command_name());
        CmdError::formatted(format!(
            "BUSY Redis is busy running a script. You can only call {command} KILL or SHUTDOWN NOSAVE."
        ))
    }
}
