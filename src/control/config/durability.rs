//! The values of the directives on saving, shutting down and replication.

use std::path::PathBuf;

use super::Config;
use super::field::{Field, number};
use crate::base::{Endpoint, words};

/// A snapshot is due after so many seconds, if there have been so many changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SavePoint {
    pub seconds: u64,
    pub changes: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShutdownOptions {
    /// `None` saves if there are save points.
    pub saves: Option<bool>,
    /// Replicas get no time to catch up.
    pub is_immediate: bool,
    /// The server stops even if its data cannot be made safe.
    pub is_forced: bool,
    /// Valkey's `safe`: a cluster's primary that has slots stays up, unless it is forced.
    pub spares_slots: bool,
    /// Valkey's `failover`: a replica in the cluster takes over without waiting for a timeout.
    pub hands_over: bool,
}

impl ShutdownOptions {
    /// `None` for an unknown word, or for both `SAVE` and `NOSAVE`.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let mut options = Self::default();
        for word in words {
            match &word.to_ascii_lowercase()[..] {
                b"save" if options.saves != Some(false) => options.saves = Some(true),
                b"nosave" if options.saves != Some(true) => options.saves = Some(false),
                b"now" => options.is_immediate = true,
                b"force" => options.is_forced = true,
                _ => return None,
            }
        }
        Some(options)
    }
}

impl Config {
    pub fn rdb_path(&self) -> PathBuf {
        self.dir.join(&self.dbfilename)
    }

    /// The port that a primary is told this replica has.
    pub fn announced_port(&self) -> u16 {
        match self.replica_announce_port {
            0 => self.port_for(self.tls.replication),
            port => port,
        }
    }

    /// Whether a snapshot that only replication needed is removed after use.
    pub fn deletes_sync_files(&self) -> bool {
        self.rdb_del_sync_files && self.save.is_empty() && !self.appendonly
    }
}

impl Field for Vec<SavePoint> {
    fn show(&self) -> Vec<u8> {
        let points = self.iter().map(|point| format!("{} {}", point.seconds, point.changes));
        points.collect::<Vec<_>>().join(" ").into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        let point = |[seconds, changes]: &[Vec<u8>; 2]| {
            Some(SavePoint { seconds: number(seconds)?, changes: number(changes)? })
        };
        words::split(value).ok()?.as_chunks().0.iter().map(point).collect::<Option<_>>()
    }
}

impl Field for ShutdownOptions {
    fn show(&self) -> Vec<u8> {
        let words = [
            ("save", self.saves == Some(true)),
            ("nosave", self.saves == Some(false)),
            ("now", self.is_immediate),
            ("force", self.is_forced),
            ("safe", self.spares_slots),
            ("failover", self.hands_over),
            ("default", *self == Self::default()),
        ];
        let chosen = words.iter().filter(|(_, is_set)| *is_set).map(|(word, _)| *word);
        chosen.collect::<Vec<_>>().join(" ").into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        // `SHUTDOWN` itself has only Redis's words.
        let (others, of_command): (Vec<_>, _) = value
            .split(|byte| *byte == b' ')
            .partition(|word| matches!(*word, b"default" | b"safe" | b"failover"));
        let has = |word: &[u8]| others.contains(&word);
        let (spares_slots, hands_over) = (has(b"safe"), has(b"failover"));
        Some(Self { spares_slots, hands_over, ..Self::parse(of_command)? })
    }
}

impl Field for Option<Endpoint> {
    fn show(&self) -> Vec<u8> {
        self.as_ref().map(|at| format!("{} {}", at.host, at.port).into()).unwrap_or_default()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        Some(match str::from_utf8(value).ok()?.rsplit_once(' ') {
            Some((host, port)) => Some(Endpoint { host: host.into(), port: port.parse().ok()? }),
            None => None,
        })
    }
}
