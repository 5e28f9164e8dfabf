//! The values of the directives on the process and its host.

use super::field::{Field, number};
use super::{OomScoreAdjustment, SyslogFacility};

/// A field has the name of its directive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProcessSettings {
    pub syslog_enabled: bool,
    pub syslog_ident: Vec<u8>,
    pub syslog_facility: SyslogFacility,
    pub hide_user_data_from_log: bool,
    pub crash_log_enabled: bool,
    pub use_exit_on_panic: bool,
    /// In milliseconds; zero turns it off.
    pub watchdog_period: u32,
    pub set_proc_title: bool,
    pub proc_title_template: Vec<u8>,
    pub oom_score_adj: OomScoreAdjustment,
    pub oom_score_adj_values: OomScores,
    /// Zero for none.
    pub socket_mark_id: u32,
    /// Empty for that of the environment.
    pub locale_collate: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OomScores {
    pub primary: i32,
    pub replica: i32,
    /// Only shown, since nothing forks.
    child: i32,
}

impl ProcessSettings {
    pub const DEFAULT_TITLE: &[u8] = b"{title} {listen-addr} {server-mode}";
}

impl Default for ProcessSettings {
    fn default() -> Self {
        Self {
            syslog_enabled: false,
            syslog_ident: "redis".into(),
            syslog_facility: SyslogFacility::Local0,
            hide_user_data_from_log: false,
            crash_log_enabled: true,
            use_exit_on_panic: false,
            watchdog_period: 0,
            set_proc_title: true,
            proc_title_template: Self::DEFAULT_TITLE.into(),
            oom_score_adj: OomScoreAdjustment::No,
            oom_score_adj_values: OomScores { primary: 0, replica: 200, child: 800 },
            socket_mark_id: 0,
            locale_collate: Vec::new(),
        }
    }
}

impl Field for OomScores {
    fn show(&self) -> Vec<u8> {
        format!("{} {} {}", self.primary, self.replica, self.child).into()
    }

    fn assign(&mut self, value: &[u8]) -> Option<()> {
        let mut scores = value.split(|byte| *byte == b' ').map(number);
        *self = Self { primary: scores.next()??, replica: scores.next()??, child: scores.next()?? };
        Some(())
    }
}
