//! Which node is the primary, which are its replicas, and putting back those that stray.

use std::mem;

use super::address::{Address, Lookup};
use super::election::Candidacy;
use super::group::{Group, MAX_REPLICAS, Member};
use super::local::Local;
use super::node::Node;
use super::report::Role;
use super::settings::times;

impl Group {
    pub fn discover_replicas(&mut self, local: &mut Local) {
        for mut address in self.primary.report.replicas.clone() {
            let is_usable = local.resolve(&mut address) == Lookup::Found;
            if !is_usable || self.nodes().any(|node| node.address().is_same(&address)) {
                continue;
            } else if self.replicas.len() >= MAX_REPLICAS {
                let name = &self.name;
                return log::warn!("{name} has over {MAX_REPLICAS} replicas; see SENTINEL RESET");
            }
            self.replicas.push(Node::new(address, Role::Replica, local.now));
            local.must_save = true;
            self.note("+slave", Member::Replica(self.replicas.len() - 1), local);
        }
    }

    /// Acts on a replica's fresh report.
    pub fn correct_replica(&mut self, index: usize, local: &mut Local) {
        let (primary, replica) = (&self.primary, &mut self.replicas[index]);
        let primary_is_sound = primary.contact.is_reachable()
            && primary.report.role == Role::Primary
            && primary.has_reported_within(times(local.timings.info_period, 2), local);
        let may_act = !local.is_tilted() && self.failover.is_none() && primary_is_sound;
        if !may_act || replica.is_alias_of(primary) {
            return;
        }
        // It may be this sentinel that is out of date. So it leaves time for a newer configuration
        // to arrive, and for another leader to move the replicas at its own pace.
        let (event, grace) = match replica.report.role {
            Role::Primary => ("+convert-to-slave", times(local.timings.publish_period, 4)),
            Role::Replica if replica.follows(primary.address()) => return,
            Role::Replica => ("+fix-slave-config", self.settings.failover_timeout),
        };
        let steady_for = local.since(replica.assigned_since.max(replica.contact.up_since));
        if !replica.contact.is_down()
            && steady_for > grace
            && replica.repoint(Some(primary.address()), &self.settings, local)
        {
            self.note(event, Member::Replica(index), local);
        }
    }

    /// Makes the node at `address` the primary, and the old one a replica.
    pub fn switch_primary(&mut self, address: Address, local: &mut Local) {
        let [old, new] = [self.primary.address(), &address].map(|at| at.spaced(&local.options));
        self.notify("+switch-master", format!("{} {old} {new}", self.name), local);
        self.end_failover();
        let node = match self.replicas.iter().position(|node| node.address().is_same(&address)) {
            Some(index) => self.replicas.remove(index),
            None => Node::new(address, Role::Primary, local.now),
        };
        let mut former = mem::replace(&mut self.primary, node);
        // The writes that it took as a primary must not rank it above the replicas.
        former.report.offset = 0;
        if self.replicas.len() < MAX_REPLICAS {
            self.replicas.push(former);
        } else {
            former.disconnect(local);
        }
        for node in self.nodes() {
            (node.role_since, node.assigned_since) = (local.now, local.now);
            // A node that is still down is announced again, in its new role.
            (node.info_asked, node.rebooted, node.contact.down_since) = (None, None, None);
        }
        self.peers.iter_mut().for_each(|peer| peer.forget_opinion(local));
        (self.agreed_down_since, self.candidacy) = (None, Candidacy::default());
        local.must_save = true;
        (0..self.replicas.len())
            .for_each(|index| self.note("+slave", Member::Replica(index), local));
    }

    /// `role` is this sentinel's part in the failover.
    pub fn run_reconfig_script(&self, role: &str, from: &Address, to: &Address, local: &mut Local) {
        let [from, to] = [from, to].map(|at| [at.shown(&local.options), at.port.to_string()]);
        let arguments =
            [&self.name, role, "start"].map(String::from).into_iter().chain(from).chain(to);
        local.queue_script(&self.settings.reconfig_script, arguments);
    }
}
