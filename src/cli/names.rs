//! Which of Redis's programs this one stands in for, by the name that it was started under.

use std::ffi::OsStr;
use std::path::Path;

use super::VERSION;
use crate::protocol::REDIS_VERSION;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    Slotwise,
    Server,
    Sentinel,
    CheckRdb,
    CheckAof,
    Client,
}

const NAMES: [(&str, Program); 5] = [
    ("server", Program::Server),
    ("sentinel", Program::Sentinel),
    ("check-rdb", Program::CheckRdb),
    ("check-aof", Program::CheckAof),
    ("cli", Program::Client),
];

impl Program {
    /// As in Redis, the name may have more around it, such as a version.
    pub(super) fn named(path: &OsStr) -> Self {
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        let has = |end| ["redis", "valkey"].iter().any(|it| name.contains(&format!("{it}-{end}")));
        NAMES.into_iter().find(|&(end, _)| has(end)).map_or(Self::Slotwise, |(_, program)| program)
    }

    /// Launchers take Redis's version from the third word, or from after a `v=`. Some take the last
    /// `v=`, so under Redis's names there is only one.
    pub(super) fn version_line(self) -> String {
        let redis = format!("v={REDIS_VERSION} sha=00000000:0 malloc=slotwise bits=64");
        match self {
            Self::Slotwise => format!("Redis server {redis} slotwise v={VERSION}\n"),
            Self::Server | Self::Sentinel => format!("Redis server {redis} slotwise={VERSION}\n"),
            Self::CheckRdb => format!("redis-check-rdb {redis} slotwise={VERSION}\n"),
            Self::CheckAof => format!("redis-check-aof {redis} slotwise={VERSION}\n"),
            Self::Client => format!("redis-cli {REDIS_VERSION} (slotwise:{VERSION})\n"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_part_of_the_path_counts() {
        for (path, program) in [
            ("/opt/redis-sentinel/slotwise", Program::Slotwise),
            ("", Program::Slotwise),
            ("./redis-sentinel-8.8", Program::Sentinel),
            ("/usr/bin/valkey-check-aof", Program::CheckAof),
        ] {
            assert_eq!(Program::named(path.as_ref()), program, "{path}");
        }
    }
}
