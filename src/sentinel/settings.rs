//! What an operator can set: for the sentinel, for each group, and the protocol's timers.

use std::collections::BTreeMap;

use super::address::is_host;
use crate::base::{Millis, integer};

const MAX_RENAMED_COMMANDS: usize = 64;
const MAX_VALUE_LEN: usize = 4096;

/// Why a setting was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Refused {
    UnknownName,
    /// What the value should have been.
    Value(&'static str),
}

/// The settings of `SENTINEL CONFIG`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub resolve_hostnames: bool,
    pub announce_hostnames: bool,
    /// Empty for the local address of each connection.
    pub announce_ip: String,
    /// Zero for `port`.
    pub announce_port: u16,
    pub credentials: Credentials,
    pub allows_scripts_reconfig: bool,
}

/// An empty part is absent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Credentials {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

impl Options {
    /// Only the file may set it, or a client could allow itself to run programs.
    pub const DENY_SCRIPTS_RECONFIG: &str = "deny-scripts-reconfig";

    pub fn set(&mut self, name: &str, value: &[u8]) -> Result<(), Refused> {
        match name {
            "resolve-hostnames" => self.resolve_hostnames = flag(value)?,
            "announce-hostnames" => self.announce_hostnames = flag(value)?,
            "announce-ip" => {
                let host = str::from_utf8(value).ok().filter(|it| it.is_empty() || is_host(it));
                let host = host.ok_or(Refused::Value("an IP address or a host name"))?;
                self.announce_ip = host.into();
            }
            "announce-port" => self.announce_port = number(value, 0, "a port from 0 to 65535")?,
            "sentinel-user" => self.credentials.user = bounded(value)?.into(),
            "sentinel-pass" => self.credentials.password = bounded(value)?.into(),
            Self::DENY_SCRIPTS_RECONFIG => self.allows_scripts_reconfig = !flag(value)?,
            _ => return Err(Refused::UnknownName),
        }
        Ok(())
    }

    pub fn values(&self) -> [(&'static str, Vec<u8>); 7] {
        let flag = |on| Vec::from(if on { "yes" } else { "no" });
        [
            ("resolve-hostnames", flag(self.resolve_hostnames)),
            ("announce-hostnames", flag(self.announce_hostnames)),
            ("announce-ip", self.announce_ip.clone().into()),
            ("announce-port", self.announce_port.to_string().into()),
            ("sentinel-user", self.credentials.user.clone()),
            ("sentinel-pass", self.credentials.password.clone()),
            (Self::DENY_SCRIPTS_RECONFIG, flag(!self.allows_scripts_reconfig)),
        ]
    }
}

/// The settings of `SENTINEL SET`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct GroupSettings {
    pub quorum: u32,
    pub down_after: Millis,
    pub failover_timeout: Millis,
    pub parallel_syncs: u32,
    /// Zero for never.
    pub reboot_down_after: Millis,
    pub credentials: Credentials,
    /// Empty for none.
    pub notification_script: String,
    pub reconfig_script: String,
    /// What the nodes call a command, by its usual name in upper case.
    pub renamed: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl GroupSettings {
    pub fn new(quorum: u32, timings: &Timings) -> Self {
        Self {
            quorum,
            down_after: timings.default_down_after,
            failover_timeout: timings.default_failover_timeout,
            parallel_syncs: 1,
            ..Self::default()
        }
    }

    pub fn value_count(name: &str) -> usize {
        if name == "rename-command" { 2 } else { 1 }
    }

    pub fn is_script(name: &str) -> bool {
        matches!(name, "notification-script" | "client-reconfig-script")
    }

    pub fn set(&mut self, name: &str, values: &[&[u8]]) -> Result<(), Refused> {
        const COUNT: &str = "a whole number above 0";
        let span = |value| number(value, 1, "a whole number of milliseconds above 0").map(Millis);
        match (name, values) {
            ("quorum", [value]) => self.quorum = number(value, 1, COUNT)?,
            ("parallel-syncs", [value]) => self.parallel_syncs = number(value, 1, COUNT)?,
            ("down-after-milliseconds", [value]) => self.down_after = span(value)?,
            ("failover-timeout", [value]) => self.failover_timeout = span(value)?,
            ("master-reboot-down-after-period" | "primary-reboot-down-after-period", [value]) => {
                self.reboot_down_after =
                    Millis(number(value, 0, "a whole number of milliseconds")?);
            }
            ("auth-user", [value]) => self.credentials.user = bounded(value)?.into(),
            ("auth-pass", [value]) => self.credentials.password = bounded(value)?.into(),
            ("notification-script", [value]) => self.notification_script = path(value)?,
            ("client-reconfig-script", [value]) => self.reconfig_script = path(value)?,
            ("rename-command", [old, new]) => self.rename(bounded(old)?, bounded(new)?)?,
            _ => return Err(Refused::UnknownName),
        }
        Ok(())
    }

    fn rename(&mut self, old: &[u8], new: &[u8]) -> Result<(), Refused> {
        if old.is_empty() || new.is_empty() {
            return Err(Refused::Value("two command names"));
        }
        self.renamed.remove(&old.to_ascii_uppercase());
        if self.renamed.len() == MAX_RENAMED_COMMANDS {
            return Err(Refused::Value("at most 64 commands"));
        } else if !old.eq_ignore_ascii_case(new) {
            self.renamed.insert(old.to_ascii_uppercase(), new.into());
        }
        Ok(())
    }

    /// Each setting but the quorum that is worth a line in the file.
    pub fn lines(&self) -> Vec<(&'static str, Vec<Vec<u8>>)> {
        let digits = |number: u64| if number == 0 { vec![] } else { number.to_string().into() };
        let single = [
            ("down-after-milliseconds", digits(self.down_after.0)),
            ("failover-timeout", digits(self.failover_timeout.0)),
            ("parallel-syncs", digits(self.parallel_syncs.into())),
            ("master-reboot-down-after-period", digits(self.reboot_down_after.0)),
            ("auth-user", self.credentials.user.clone()),
            ("auth-pass", self.credentials.password.clone()),
            ("notification-script", self.notification_script.clone().into()),
            ("client-reconfig-script", self.reconfig_script.clone().into()),
        ];
        let single = single.into_iter().filter(|(_, value)| !value.is_empty());
        let renamed = self.renamed.iter().map(|(old, new)| vec![old.clone(), new.clone()]);
        (single.map(|(name, value)| (name, vec![value])))
            .chain(renamed.map(|names| ("rename-command", names)))
            .collect()
    }
}

macro_rules! timings {
    ($($field:ident $name:literal $default:literal,)+) => {
        /// The settings of `SENTINEL DEBUG`. Other sentinels count on their defaults.
        #[derive(Debug, Clone)]
        pub(super) struct Timings {
            $(pub $field: Millis,)+
        }

        impl Default for Timings {
            fn default() -> Self {
                Self { $($field: Millis($default),)+ }
            }
        }

        impl Timings {
            pub fn by_name(&mut self) -> Vec<(&'static str, &mut Millis)> {
                vec![$(($name, &mut self.$field),)+]
            }
        }
    };
}

timings! {
    info_period "INFO-PERIOD" 10_000,
    ping_period "PING-PERIOD" 1000,
    ask_period "ASK-PERIOD" 1000,
    publish_period "PUBLISH-PERIOD" 2000,
    default_down_after "DEFAULT-DOWN-AFTER" 30_000,
    default_failover_timeout "DEFAULT-FAILOVER-TIMEOUT" 180_000,
    tilt_trigger "TILT-TRIGGER" 2000,
    tilt_period "TILT-PERIOD" 30_000,
    reconf_timeout "SLAVE-RECONF-TIMEOUT" 10_000,
    min_link_age "MIN-LINK-RECONNECT-PERIOD" 15_000,
    election_timeout "ELECTION-TIMEOUT" 10_000,
    script_max_runtime "SCRIPT-MAX-RUNTIME" 60_000,
    script_retry_delay "SCRIPT-RETRY-DELAY" 30_000,
}

pub(super) fn times(span: Millis, factor: u64) -> Millis {
    Millis(span.0.saturating_mul(factor))
}

pub(super) fn number<T: TryFrom<i64>>(
    word: &[u8],
    least: i64,
    expected: &'static str,
) -> Result<T, Refused> {
    let number = integer::parse(word).filter(|number| *number >= least);
    number.and_then(|number| number.try_into().ok()).ok_or(Refused::Value(expected))
}

fn flag(word: &[u8]) -> Result<bool, Refused> {
    match &word.to_ascii_lowercase()[..] {
        b"yes" => Ok(true),
        b"no" => Ok(false),
        _ => Err(Refused::Value("yes or no")),
    }
}

fn bounded(word: &[u8]) -> Result<&[u8], Refused> {
    if word.len() <= MAX_VALUE_LEN { Ok(word) } else { Err(Refused::Value("at most 4096 bytes")) }
}

fn path(word: &[u8]) -> Result<String, Refused> {
    str::from_utf8(bounded(word)?).map(String::from).map_err(|_| Refused::Value("a path in UTF-8"))
}
