//! The queue of notification and reconfiguration scripts.

use std::collections::BTreeMap;
use std::iter;

use super::Action;
use super::local::{Importance, Local};
use super::settings::times;
use crate::base::MonoMillis;

const MAX_QUEUED: usize = 256;
const MAX_RUNNING: usize = 16;
const MAX_RUNS: u32 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScriptId(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// 1 asks for another run, and anything higher is final.
    Status(i32),
    Signal(i32),
}

#[derive(Default)]
pub(super) struct Scripts {
    pub jobs: BTreeMap<ScriptId, Job>,
    queued: u64,
}

pub(super) struct Job {
    pub command: Vec<String>,
    pub state: State,
    pub pid: u32,
    pub runs: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Waiting { until: MonoMillis },
    Running { since: MonoMillis, is_killed: bool },
}

impl Scripts {
    pub fn running(&self) -> usize {
        self.jobs.values().filter(|job| matches!(job.state, State::Running { .. })).count()
    }
}

impl Local {
    /// An empty `path` is no script.
    pub fn queue_script(&mut self, path: &str, arguments: impl IntoIterator<Item = String>) {
        if path.is_empty() {
            return;
        }
        let Scripts { jobs, queued } = &mut self.scripts;
        let command = iter::once(path.into()).chain(arguments).collect();
        *queued += 1;
        let state = State::Waiting { until: self.now };
        jobs.insert(ScriptId(*queued), Job { command, state, pid: 0, runs: 0 });
        if jobs.len() > MAX_QUEUED {
            log::warn!("{MAX_QUEUED} scripts are queued, so the oldest is dropped");
            let oldest = jobs.iter().find(|(_, job)| matches!(job.state, State::Waiting { .. }));
            oldest.map(|(id, _)| *id).and_then(|id| jobs.remove(&id));
        }
    }

    pub fn run_scripts(&mut self) {
        let (now, mut running) = (self.now, self.scripts.running());
        let mut overdue = Vec::new();
        for (&id, job) in &mut self.scripts.jobs {
            match &mut job.state {
                State::Waiting { until } if now >= *until && running < MAX_RUNNING => {
                    job.state = State::Running { since: now, is_killed: false };
                    job.runs += 1;
                    running += 1;
                    self.actions.push_back(Action::RunScript(id, job.command.clone()));
                }
                State::Running { since, is_killed: is_killed @ false }
                    if now - *since > self.timings.script_max_runtime =>
                {
                    *is_killed = true;
                    overdue.push(format!("{} {}", job.command[0], job.pid));
                    self.actions.push_back(Action::KillScript(id));
                }
                _ => {}
            }
        }
        for message in overdue {
            self.announce(Importance::Warning, "-script-timeout", message);
        }
    }

    pub fn on_script_started(&mut self, id: ScriptId, pid: u32) {
        self.scripts.jobs.entry(id).and_modify(|job| job.pid = pid);
        self.announce(Importance::Debug, "+script-child", pid.to_string());
    }

    pub fn on_script_ended(&mut self, id: ScriptId, exit: Exit) {
        let Some(job) = self.scripts.jobs.remove(&id) else { return };
        let (signal, status) = match exit {
            Exit::Status(status) => (0, status),
            Exit::Signal(signal) => (signal, 0),
        };
        self.announce(Importance::Debug, "-script-child", format!("{} {status} {signal}", job.pid));
        if (signal != 0 || status == 1) && job.runs < MAX_RUNS {
            let until = self.now + times(self.timings.script_retry_delay, 1 << (job.runs - 1));
            self.scripts.jobs.insert(id, Job { state: State::Waiting { until }, pid: 0, ..job });
        } else if exit != Exit::Status(0) {
            let message = format!("{} {signal} {status}", job.command[0]);
            self.announce(Importance::Warning, "-script-error", message);
        }
    }
}
