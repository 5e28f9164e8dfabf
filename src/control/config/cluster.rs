//! The values of the directives on cluster mode.

use std::net::IpAddr;

use super::Config;
use super::error::ValueError::Rule;
use super::field::{Field, number};
use super::syntax::Canonical;
use crate::base::ShardMap;

const NAME_LIMIT: usize = 255;
/// What fits where a packet of the bus has an IP address.
pub const ANNOUNCED_NAME_LIMIT: usize = 45;

/// What `CLUSTER SLOT-STATS` has besides the counts of keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SlotStatistics {
    pub cpu: bool,
    pub network: bool,
    memory: bool,
}

impl Field for SlotStatistics {
    fn show(&self) -> Vec<u8> {
        let kinds = [("cpu", self.cpu), ("net", self.network), ("mem", self.memory)];
        match Vec::from_iter(kinds.iter().filter(|(_, is_on)| *is_on).map(|(kind, _)| *kind)) {
            chosen if chosen.is_empty() => "no".into(),
            chosen if chosen.len() == kinds.len() => "yes".into(),
            chosen => chosen.join(" ").into(),
        }
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        let has = |kind: &[u8]| {
            value == b"yes" || value.split(|byte| *byte == b' ').any(|word| word == kind)
        };
        Some(Self { cpu: has(b"cpu"), network: has(b"net"), memory: has(b"mem") })
    }
}

impl Config {
    /// As `HELLO` and `INFO` name it.
    pub fn mode(&self) -> &'static str {
        if self.cluster_enabled { "cluster" } else { "standalone" }
    }

    #[inline]
    pub fn shard_map(&self, shards: usize) -> ShardMap {
        match self.cluster_enabled {
            true => ShardMap::striped(shards),
            false => ShardMap::grouped(shards, self.keep_together),
        }
    }
}

pub(super) fn hostname(word: &[u8], _: &[u8]) -> Canonical {
    if word.len() > NAME_LIMIT {
        return Err(Rule("Hostnames must be less than 256 characters"));
    } else if !word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte)) {
        return Err(Rule("Hostnames may only contain alphanumeric characters, hyphens or dots"));
    }
    Ok(word.into())
}

pub(super) fn node_name(word: &[u8], _: &[u8]) -> Canonical {
    let is_plain =
        |byte: &u8| byte.is_ascii_graphic() && !br##"!#$%&()*+,:;<=>?@[]^{|}~"'\"##.contains(byte);
    if word.len() > NAME_LIMIT || !word.iter().all(is_plain) {
        return Err(Rule("Announced human node name contained invalid character"));
    }
    Ok(word.into())
}

pub(super) fn announced_host(word: &[u8], _: &[u8]) -> Canonical {
    if number::<IpAddr>(word).is_some() {
        return Ok(word.into());
    } else if word.len() > ANNOUNCED_NAME_LIMIT {
        return Err(Rule("Hostnames for cluster-announce-ip must be less than 46 characters"));
    }
    hostname(word, b"")
}
