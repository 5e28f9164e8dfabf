//! Addresses of nodes and sentinels, and what their host names were found to mean.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::Action;
use super::local::Local;
use super::settings::Options;
use crate::base::{Millis, MonoMillis};

const MAX_HOST_LEN: usize = 255;
const MAX_NAMES: usize = 16_384;
const MAX_LOOKUPS: usize = 64;
/// After this, the next use of a name has it looked up again.
const NAME_LIFETIME: Millis = Millis(1000);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Address {
    /// A name or an IP address, as it was given.
    pub host: String,
    /// `None` for a name that has not been found.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let is_valid = is_host(host) && port != 0;
        is_valid.then(|| Self { host: host.into(), ip: host.parse().ok(), port })
    }

    pub fn parse(host: &str, port: &str) -> Option<Self> {
        Self::new(host, port.parse().ok()?)
    }

    pub fn is_named(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let same_ip = self.ip.is_some() && self.ip == other.ip;
        self.port == other.port && (same_ip || self.host.eq_ignore_ascii_case(&other.host))
    }

    /// The host, as clients, nodes and other sentinels are told it.
    pub fn shown(&self, options: &Options) -> String {
        let ip = self.ip.filter(|_| !options.announce_hostnames);
        ip.map_or_else(|| self.host.clone(), |ip| ip.to_string())
    }

    pub fn spaced(&self, options: &Options) -> String {
        format!("{} {}", self.shown(options), self.port)
    }

    /// What a replica is called.
    pub fn joined(&self, options: &Options) -> String {
        match self.shown(options) {
            host if host.contains(':') => format!("[{host}]:{}", self.port),
            host => format!("{host}:{}", self.port),
        }
    }
}

/// Whether `host` could be a name or an IP address. Nothing else may get into a hello or the file.
pub(super) fn is_host(host: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".:-_%".contains(&byte);
    (1..=MAX_HOST_LEN).contains(&host.len()) && host.bytes().all(allowed)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookup {
    Found,
    Pending,
    Failed,
}

#[derive(Default)]
pub(super) struct Names {
    known: BTreeMap<String, (Option<IpAddr>, MonoMillis)>,
    asked: Vec<String>,
}

impl Names {
    /// Says whether the name now has another address.
    pub fn learn(&mut self, host: &str, ip: Option<IpAddr>, now: MonoMillis) -> bool {
        self.asked.retain(|asked| asked != host);
        let old = self.known.remove(host).and_then(|(ip, _)| ip);
        if self.known.len() == MAX_NAMES {
            self.known.pop_first();
        }
        // While the name servers are away, the last answer is the best there is.
        self.known.insert(host.into(), (ip.or(old), now));
        ip.is_some() && ip != old
    }
}

impl Local {
    /// Fills in the IP address of a name, as far as it is known.
    pub fn resolve(&mut self, address: &mut Address) -> Lookup {
        if !address.is_named() {
            return Lookup::Found;
        } else if !self.options.resolve_hostnames {
            return Lookup::Failed;
        }
        let known = self.names.known.get(&address.host).copied();
        let is_stale = self.is_due(known.map(|(_, at)| at), NAME_LIFETIME);
        let asked = &mut self.names.asked;
        if is_stale && asked.len() < MAX_LOOKUPS && !asked.contains(&address.host) {
            asked.push(address.host.clone());
            self.act(Action::Resolve(address.host.clone()));
        }
        address.ip = known.and_then(|(ip, _)| ip).or(address.ip);
        match address.ip {
            Some(_) => Lookup::Found,
            None if is_stale => Lookup::Pending,
            None => Lookup::Failed,
        }
    }
}
