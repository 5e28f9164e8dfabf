//! What a router finds out about the server once for each round, so that all its commands agree.

use super::{Host, Pressure, ServerState};
use crate::control::{Control, PauseScope};

/// Below this many microseconds, `slowlog-log-slower-than` may catch even a quick command.
const QUICK_MICROS: i64 = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Conditions {
    pub is_out_of_memory: bool,
    /// Memory is over its limit, and a step of eviction can help.
    pub needs_eviction: bool,
    pub pause: Option<PauseScope>,
    /// A script has run past `busy-reply-threshold`.
    pub is_busy: bool,
    pub is_monitored: bool,
    /// Every command is timed, for the slow log.
    pub times_all: bool,
}

impl Conditions {
    #[inline]
    pub fn now(control: &Control, server: &ServerState, host: &dyn Host) -> Self {
        let config = &control.config;
        let pressure = server.memory.pressure(control);
        Self {
            is_out_of_memory: pressure == Pressure::Full,
            needs_eviction: pressure == Pressure::Relievable,
            pause: control.pause.filter(|pause| host.mono_millis() < pause.until).map(|p| p.scope),
            is_busy: server.busy.is_set(),
            is_monitored: server.listeners.has_monitors(),
            times_all: (0..QUICK_MICROS).contains(&config.slowlog_log_slower_than),
        }
    }

    /// Whether each command must be reported, and so must run whole.
    #[inline]
    pub fn reports_all(self) -> bool {
        self.is_monitored || self.times_all
    }
}
