//! Hello messages, by which sentinels find each other and spread the newest configuration.

use std::sync::Arc;

use super::Sentinel;
use super::address::{Address, Lookup};
use super::election::Peer;
use super::group::{Group, MAX_PEERS, Member};
use super::local::{Epoch, Importance, Local};

pub(super) const HELLO_CHANNEL: &str = "__sentinel__:hello";
/// More are dropped. They are sent again in any case.
const MAX_UNRESOLVED: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Hello {
    sender: Address,
    id: String,
    epoch: Epoch,
    group: String,
    primary: Address,
    config_epoch: Epoch,
}

pub(super) fn is_id(word: &str) -> bool {
    word.len() == 40 && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

impl Hello {
    pub fn parse(message: &str) -> Option<Self> {
        let fields: Vec<_> = message.splitn(9, ',').collect();
        let [host, port, id, epoch, group, primary_host, primary_port, config_epoch] = fields[..]
        else {
            return None;
        };
        Some(Self {
            sender: Address::parse(host, port)?,
            id: is_id(id).then(|| id.into())?,
            epoch: epoch.parse().ok()?,
            group: group.into(),
            primary: Address::parse(primary_host, primary_port)?,
            config_epoch: config_epoch.parse().ok()?,
        })
    }
}

impl Sentinel {
    pub(super) fn on_hello(&mut self, mut hello: Hello) {
        let local = &mut self.local;
        let Some(group) = self.groups.get_mut(&*hello.group).filter(|_| hello.id != local.id)
        else {
            return;
        };
        let lookups = [&mut hello.sender, &mut hello.primary].map(|at| local.resolve(at));
        if lookups.contains(&Lookup::Pending) {
            if local.unresolved_hellos.len() < MAX_UNRESOLVED {
                local.unresolved_hellos.push(hello);
            }
            return;
        }
        let sender =
            (lookups[0] == Lookup::Found).then(|| group.record_peer(&hello, local)).flatten();
        group.raise_epoch(hello.epoch.max(hello.config_epoch), local);
        let is_usable = lookups[1] == Lookup::Found || local.options.resolve_hostnames;
        if hello.config_epoch > group.config_epoch && is_usable {
            group.adopt(hello, sender, local);
            self.to_advance.insert(Arc::clone(&group.name));
        }
    }
}

impl Group {
    /// Records the sender among the peers, and says where.
    fn record_peer(&mut self, hello: &Hello, local: &mut Local) -> Option<usize> {
        // Two entries for one process would count its vote twice.
        let is_displaced =
            |peer: &Peer| peer.id != hello.id && peer.contact.address.is_same(&hello.sender);
        while let Some(index) = self.peers.iter().position(is_displaced) {
            self.note("+sentinel-invalid-addr", Member::Peer(index), local);
            self.peers.remove(index).contact.link.close(local);
            local.must_save = true;
        }
        let Some(index) = self.peers.iter().position(|peer| peer.id == hello.id) else {
            if self.peers.len() >= MAX_PEERS {
                log::warn!("{} has over {MAX_PEERS} sentinels; see SENTINEL RESET", self.name);
                return None;
            }
            self.peers.push(Peer::new(hello.id.clone(), hello.sender.clone(), local.now));
            local.must_save = true;
            self.note("+sentinel", Member::Peer(self.peers.len() - 1), local);
            return Some(self.peers.len() - 1);
        };
        let peer = &mut self.peers[index];
        peer.last_hello = local.now;
        if !peer.contact.address.is_same(&hello.sender) {
            peer.contact.link.close(local);
            peer.contact.address = hello.sender.clone();
            local.must_save = true;
            let group = self.describe(Member::Primary, local);
            let Address { host, port, .. } = &hello.sender;
            let message = format!("{group} ip {host} port {port} for {}", hello.id);
            local.announce(Importance::Notice, "+sentinel-address-switch", message);
        }
        Some(index)
    }

    fn adopt(&mut self, hello: Hello, sender: Option<usize>, local: &mut Local) {
        self.config_epoch = hello.config_epoch;
        local.must_save = true;
        let old = self.primary.address().clone();
        if !old.is_same(&hello.primary) {
            if let Some(index) = sender {
                self.warn("+config-update-from", Member::Peer(index), local);
            }
            self.switch_primary(hello.primary, local);
            self.run_reconfig_script("observer", &old, self.primary.address(), local);
        } else if self.failover.is_some_and(|failover| failover.epoch <= hello.config_epoch) {
            self.end_failover();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_needs_all_eight_fields_in_their_form() {
        let good = ["::1", "26379", &"a".repeat(40), "3", "main", "db.internal", "6379", "2"];
        let hello = Hello::parse(&good.join(",")).unwrap();
        assert_eq!((hello.epoch, hello.config_epoch, &*hello.primary.host), (3, 2, "db.internal"));
        let faults =
            [(0, "a b"), (1, "0"), (2, "abc"), (3, "x"), (4, "a,b"), (6, "65536"), (7, "")];
        for (index, field) in faults {
            let mut fields = good;
            fields[index] = field;
            assert_eq!(Hello::parse(&fields.join(",")), None, "{fields:?}");
        }
    }
}
