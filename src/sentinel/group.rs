//! A watched primary, with its replicas and the other sentinels that watch it.

use std::iter;
use std::net::IpAddr;
use std::sync::Arc;

use super::ConnectionId;
use super::address::Address;
use super::election::{Candidacy, Peer, Vote};
use super::failover::Failover;
use super::link::Route;
use super::local::{Epoch, Importance, Local};
use super::node::Node;
use super::report::Role;
use super::settings::{GroupSettings, times};
use crate::base::{Millis, MonoMillis};

pub(super) const MAX_GROUPS: usize = 4096;
pub(super) const MAX_REPLICAS: usize = 1024;
pub(super) const MAX_PEERS: usize = 256;
const MAX_NAME_LEN: usize = 512;
/// How often a node is asked for `INFO` while something is amiss, and while a failover waits for it.
const TROUBLED_INFO_PERIOD: Millis = Millis(1000);
const AWAITED_INFO_PERIOD: Millis = Millis(50);
/// A group gets quick ticks from this long before its primary is down until this long after.
const URGENT_BEFORE: Millis = Millis(150);
pub(super) const URGENT_AFTER: Millis = Millis(2000);

/// A member of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Member {
    Primary,
    Replica(usize),
    Peer(usize),
}

pub(super) struct Group {
    pub name: Arc<str>,
    pub settings: GroupSettings,
    /// The epoch of the failover that chose the primary. The highest wins everywhere.
    pub config_epoch: Epoch,
    pub primary: Node,
    /// During a failover no replica is removed, so the failover can keep an index.
    pub replicas: Vec<Node>,
    pub peers: Vec<Peer>,
    /// Since when a quorum has agreed that the primary is down.
    pub agreed_down_since: Option<MonoMillis>,
    pub vote: Vote,
    pub candidacy: Candidacy,
    pub failover: Option<Failover>,
}

/// What the file keeps of a group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SavedGroup {
    pub settings: GroupSettings,
    pub primary: Address,
    pub config_epoch: Epoch,
    pub vote_epoch: Epoch,
    pub replicas: Vec<Address>,
    pub peers: Vec<(String, Address)>,
}

impl SavedGroup {
    pub fn new(primary: Address, settings: GroupSettings) -> Self {
        Self { settings, primary, config_epoch: 0, vote_epoch: 0, replicas: vec![], peers: vec![] }
    }
}

/// A name has no spaces, which would break up events, and no commas, which would break up hellos.
pub(super) fn parse_name(word: &[u8]) -> Option<&str> {
    let breaks = |c: char| c.is_whitespace() || c.is_control() || c == ',';
    let name = str::from_utf8(word).ok()?;
    ((1..=MAX_NAME_LEN).contains(&name.len()) && !name.contains(breaks)).then_some(name)
}

impl Group {
    pub fn new(name: Arc<str>, saved: SavedGroup, local: &mut Local) -> Self {
        let now = local.now;
        let replicas = saved.replicas.into_iter().map(|at| Node::new(at, Role::Replica, now));
        let group = Self {
            name,
            settings: saved.settings,
            config_epoch: saved.config_epoch,
            primary: Node::new(saved.primary, Role::Primary, now),
            replicas: replicas.collect(),
            peers: saved.peers.into_iter().map(|(id, at)| Peer::new(id, at, now)).collect(),
            agreed_down_since: None,
            vote: Vote { epoch: saved.vote_epoch, leader: None, is_durable: true },
            candidacy: Candidacy::default(),
            failover: None,
        };
        group.warn_with("+monitor", &format!("quorum {}", group.settings.quorum), local);
        group
    }

    pub fn nodes(&mut self) -> impl Iterator<Item = &mut Node> {
        iter::once(&mut self.primary).chain(&mut self.replicas)
    }

    /// The primary that clients are sent to, which changes before the failover has ended.
    pub fn announced_primary(&self) -> &Address {
        let promoted = self.failover.as_ref().and_then(Failover::promoted);
        promoted.map_or(&self.primary, |index| &self.replicas[index]).address()
    }

    pub fn disconnect(&mut self, local: &mut Local) {
        self.nodes().for_each(|node| node.disconnect(local));
        self.peers.iter_mut().for_each(|peer| peer.contact.link.close(local));
    }

    /// Forgets all that was discovered. The vote stays, or it could be given again.
    pub fn reset(&mut self, local: &mut Local) {
        self.disconnect(local);
        self.primary = Node::new(self.announced_primary().clone(), Role::Primary, local.now);
        (self.replicas, self.peers) = (Vec::new(), Vec::new());
        (self.failover, self.agreed_down_since) = (None, None);
        self.candidacy = Candidacy::default();
        local.must_save = true;
        self.warn("+reset-master", Member::Primary, local);
    }

    pub fn advance(&mut self, local: &mut Local) {
        if !local.is_tilted() {
            self.update_down(local);
            self.count_opinions(local);
            self.start_failover_if_due(local);
            self.advance_failover(local);
            self.ask_peers(local);
        }
        self.probe(local);
    }

    pub fn is_urgent(&self, local: &Local) -> bool {
        let contact = &self.primary.contact;
        let left = self.settings.down_after.0.saturating_sub(contact.unanswered_for(local).0);
        match contact.down_since {
            Some(since) => local.since(self.agreed_down_since.unwrap_or(since)) < URGENT_AFTER,
            None => contact.unanswered_since.is_some() && left < URGENT_BEFORE.0,
        }
    }

    fn probe(&mut self, local: &mut Local) {
        let (name, config_epoch) = (&self.name, self.config_epoch);
        let primary = self.announced_primary().clone();
        let hello = |local: &Local| {
            let Local { id, epoch, options, .. } = local;
            format!(
                "{id},{epoch},{name},{},{},{config_epoch}",
                primary.shown(options),
                primary.port
            )
        };
        let route = Route { group: name, settings: &self.settings };
        let calm = local.timings.info_period;
        let troubled = calm.min(TROUBLED_INFO_PERIOD);
        let is_troubled = self.primary.contact.is_down() || self.failover.is_some();
        let period = if self.primary.report.role == Role::Primary { calm } else { troubled };
        self.primary.probe(hello, period, route, local);
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            let period = if self.failover.is_some_and(|it| it.awaits(index, replica, local)) {
                AWAITED_INFO_PERIOD
            } else if is_troubled || !replica.report.is_linked || !replica.follows(&primary) {
                troubled
            } else {
                calm
            };
            replica.probe(hello, period, route, local);
        }
        self.peers.iter_mut().for_each(|peer| peer.contact.probe(hello, route, None, local));
    }

    /// Updates this sentinel's own view of who is down.
    pub fn update_down(&mut self, local: &mut Local) {
        let GroupSettings { down_after, reboot_down_after, .. } = self.settings;
        let primary = &mut self.primary;
        let overdue = primary.role_since + down_after + times(local.timings.info_period, 2);
        let is_demoted = primary.report.role == Role::Replica && local.now > overdue;
        let is_slow_to_load = reboot_down_after != Millis(0)
            && primary.rebooted.is_some_and(|at| local.since(at) > reboot_down_after);
        let is_unfit = is_demoted || is_slow_to_load;
        if let Some(event) = primary.contact.update_down(is_unfit, down_after, local) {
            // The replicas' offsets will decide which of them takes over.
            self.replicas.iter_mut().for_each(|replica| replica.info_asked = None);
            self.warn(event, Member::Primary, local);
        }
        for index in 0..self.replicas.len() {
            let contact = &mut self.replicas[index].contact;
            if let Some(event) = contact.update_down(false, down_after, local) {
                self.warn(event, Member::Replica(index), local);
            }
        }
        for index in 0..self.peers.len() {
            if let Some(event) = self.peers[index].contact.update_down(false, down_after, local) {
                self.warn(event, Member::Peer(index), local);
            }
        }
    }

    fn member_with(&self, connection: ConnectionId) -> Option<Member> {
        let replica = || self.replicas.iter().position(|replica| replica.has(connection));
        let peer = || self.peers.iter().position(|peer| peer.contact.link.is(connection));
        (self.primary.has(connection).then_some(Member::Primary))
            .or_else(|| replica().map(Member::Replica))
            .or_else(|| peer().map(Member::Peer))
    }

    pub fn on_connected(&mut self, connection: ConnectionId, local_ip: IpAddr, local: &mut Local) {
        let node = match self.member_with(connection) {
            Some(Member::Primary) => &mut self.primary,
            Some(Member::Replica(index)) => &mut self.replicas[index],
            Some(Member::Peer(index)) => return self.peers[index].on_connected(local_ip, local),
            None => return,
        };
        node.on_connected(connection, local_ip, &self.settings, local);
    }

    pub fn on_received(&mut self, connection: ConnectionId, bytes: &[u8], local: &mut Local) {
        let Some(member) = self.member_with(connection) else { return };
        let (node, expected) = match member {
            Member::Primary => (&mut self.primary, Role::Primary),
            Member::Replica(index) => (&mut self.replicas[index], Role::Replica),
            Member::Peer(index) => return self.peers[index].on_received(bytes, local),
        };
        let changes = node.on_received(connection, bytes, &self.settings, local);
        let role = node.report.role;
        if changes.has_rebooted {
            self.note("+reboot", member, local);
        }
        if changes.has_changed_role {
            let event = if role == expected { "+role-change" } else { "-role-change" };
            let message =
                format!("{} new reported role is {}", self.describe(member, local), role.name());
            local.announce(Importance::Notice, event, message);
        }
        match member {
            _ if !changes.has_reported => {}
            Member::Replica(index) => self.correct_replica(index, local),
            _ => self.discover_replicas(local),
        }
    }

    pub fn on_closed(&mut self, connection: ConnectionId, local: &mut Local) {
        let Self { primary, replicas, peers, .. } = self;
        let of_nodes = iter::once(primary).chain(replicas);
        let of_nodes = of_nodes.flat_map(|node| [&mut node.contact.link, &mut node.hellos]);
        let links = of_nodes.chain(peers.iter_mut().map(|peer| &mut peer.contact.link));
        links.filter(|link| link.is(connection)).for_each(|link| link.close(local));
    }

    /// A name has a new address.
    pub fn on_resolved(&mut self, host: &str, ip: Option<IpAddr>, local: &mut Local) {
        for node in self.nodes() {
            let report = &node.report;
            if report.replicas.iter().chain(&report.source).any(|other| other.host == host) {
                node.info_asked = None;
            }
            if node.address().host == host {
                node.contact.address.ip = ip;
                node.disconnect(local);
            }
        }
        for peer in self.peers.iter_mut().filter(|peer| peer.contact.address.host == host) {
            peer.contact.address.ip = ip;
            peer.contact.link.close(local);
        }
    }

    /// How events name a member.
    pub fn describe(&self, member: Member, local: &Local) -> String {
        let options = &local.options;
        let group = format!("{} {}", self.name, self.primary.address().spaced(options));
        match member {
            Member::Primary => format!("master {group}"),
            Member::Replica(index) => {
                let address = self.replicas[index].address();
                format!("slave {} {} @ {group}", address.joined(options), address.spaced(options))
            }
            Member::Peer(index) => {
                let Peer { id, contact, .. } = &self.peers[index];
                format!("sentinel {id} {} @ {group}", contact.address.spaced(options))
            }
        }
    }

    pub fn note(&self, event: &'static str, member: Member, local: &mut Local) {
        local.announce(Importance::Notice, event, self.describe(member, local));
    }

    pub fn warn(&self, event: &'static str, member: Member, local: &mut Local) {
        self.notify(event, self.describe(member, local), local);
    }

    /// An event about the primary.
    pub fn warn_with(&self, event: &'static str, detail: &str, local: &mut Local) {
        self.notify(event, format!("{} {detail}", self.describe(Member::Primary, local)), local);
    }

    pub fn notify(&self, event: &'static str, message: String, local: &mut Local) {
        local.queue_script(&self.settings.notification_script, [event.into(), message.clone()]);
        local.announce(Importance::Warning, event, message);
    }
}
