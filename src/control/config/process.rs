//! The values of the directives on the process and its host.

use super::field::{Field, number};
use super::{OomScoreAdjustment, SyslogFacility};

with_defaults! {
    /// A field has the name of its directive.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct ProcessSettings {
        pub syslog_enabled: bool = false,
        pub syslog_ident: Vec<u8> = "redis".into(),
        pub syslog_facility: SyslogFacility = SyslogFacility::Local0,
        pub hide_user_data_from_log: bool = false,
        pub crash_log_enabled: bool = true,
        pub use_exit_on_panic: bool = false,
        /// In milliseconds; zero turns it off.
        pub watchdog_period: u32 = 0,
        pub set_proc_title: bool = true,
        pub proc_title_template: Vec<u8> = Self::DEFAULT_TITLE.into(),
        pub oom_score_adj: OomScoreAdjustment = OomScoreAdjustment::No,
        pub oom_score_adj_values: OomScores = OomScores { primary: 0, replica: 200, child: 800 },
        /// Zero for none.
        pub socket_mark_id: u32 = 0,
        /// Empty for that of the environment.
        pub locale_collate: Vec<u8> = Vec::new(),
    }
}

/// Redis's `*-cpulist` directives. As there, any text is taken, and shown as it was given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CpuLists {
    pub server: Vec<u8>,
    pub bio: Vec<u8>,
    pub aof_rewrite: Vec<u8>,
    pub bgsave: Vec<u8>,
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

impl Field for OomScores {
    fn show(&self) -> Vec<u8> {
        format!("{} {} {}", self.primary, self.replica, self.child).into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        let mut scores = value.split(|byte| *byte == b' ').map(number);
        Some(Self { primary: scores.next()??, replica: scores.next()??, child: scores.next()?? })
    }
}
