//! Scripts that have run past `busy-reply-threshold`. While there is one, routers refuse commands.

use std::sync::Arc;

use super::CmdError;
use crate::base::sync::{AtomicBool, Mutex, Ordering, lock};

/// One run of a script or a function.
#[derive(Debug, Default)]
pub struct ScriptRun {
    pub is_function: bool,
    /// It can no longer be killed, since that would leave half of its writes.
    pub has_written: AtomicBool,
    pub is_killed: AtomicBool,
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

    pub fn runs(&self) -> Vec<Arc<ScriptRun>> {
        lock(&self.runs).clone()
    }

    pub fn refusal(&self) -> CmdError {
        CmdError::Text(match lock(&self.runs).first().is_some_and(|run| run.is_function) {
            true => {
                "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE."
            }
            false => {
                "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
            }
        })
    }
}
