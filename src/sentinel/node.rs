//! A primary or a replica: its two links, its last report, and the order to change its role.

use std::net::IpAddr;

use super::ConnectionId;
use super::address::Address;
use super::contact::Contact;
use super::failover::Repointing;
use super::gossip::{HELLO_CHANNEL, Hello};
use super::link::{Link, Request, Route};
use super::local::Local;
use super::report::{Report, Role};
use super::settings::{GroupSettings, times};
use crate::base::{Millis, MonoMillis};
use crate::protocol::resp::client::Reply;

pub(super) struct Node {
    pub contact: Contact,
    /// Subscribed to the hello channel.
    pub hellos: Link,
    pub report: Report,
    pub info: Option<Info>,
    /// `None` makes `INFO` due at once.
    pub info_asked: Option<MonoMillis>,
    pub role_since: MonoMillis,
    /// When the node last changed its role or its primary, or was told to.
    pub assigned_since: MonoMillis,
    /// The node has restarted, and has not answered `PONG` since.
    pub rebooted: Option<MonoMillis>,
    pub repointing: Option<Repointing>,
    sent_script_kill: bool,
}

/// The last reply to `INFO`.
pub(super) struct Info {
    pub text: String,
    pub asked: MonoMillis,
    pub received: MonoMillis,
}

/// What a group has to act on.
#[derive(Default)]
pub(super) struct Changes {
    pub has_reported: bool,
    pub has_rebooted: bool,
    pub has_changed_role: bool,
}

impl Node {
    pub fn new(address: Address, role: Role, now: MonoMillis) -> Self {
        Self {
            contact: Contact::new(address, now),
            hellos: Link::default(),
            report: Report::assumed(role),
            info: None,
            info_asked: None,
            role_since: now,
            assigned_since: now,
            rebooted: None,
            repointing: None,
            sent_script_kill: false,
        }
    }

    pub fn address(&self) -> &Address {
        &self.contact.address
    }

    pub fn has(&self, connection: ConnectionId) -> bool {
        self.contact.link.is(connection) || self.hellos.is(connection)
    }

    /// As in Redis, the loss of either link counts.
    pub fn is_disconnected(&self) -> bool {
        !self.contact.link.is_up() || !self.hellos.is_up() || self.hellos.is_refused
    }

    /// One process can be known under two addresses, and must not be told to follow itself.
    pub fn is_alias_of(&self, other: &Self) -> bool {
        let has_same_id =
            !self.report.run_id.is_empty() && self.report.run_id == other.report.run_id;
        has_same_id || self.address().is_same(other.address())
    }

    pub fn follows(&self, primary: &Address) -> bool {
        self.report.source.as_ref().is_some_and(|source| source.is_same(primary))
    }

    pub fn has_reported_within(&self, span: Millis, local: &Local) -> bool {
        self.info.as_ref().is_some_and(|info| local.since(info.received) <= span)
    }

    /// Whether its report describes a time no earlier than `then`.
    pub fn has_reported_since(&self, then: MonoMillis) -> bool {
        self.info.as_ref().is_some_and(|info| info.asked >= then)
    }

    pub fn disconnect(&mut self, local: &mut Local) {
        self.contact.link.close(local);
        self.hellos.close(local);
    }

    pub fn probe(
        &mut self,
        hello: impl FnOnce(&Local) -> String,
        info_period: Millis,
        route: Route,
        local: &mut Local,
    ) {
        // This sentinel's own hellos come back on this link, so a sound link is never silent.
        self.hellos.close_if_silent(times(local.timings.publish_period, 3), local);
        self.hellos.maintain(&mut self.contact.address, route, local);
        self.contact.probe(hello, route, Some(route.settings), local);
        let link = &mut self.contact.link;
        let is_awaited = link.pending().any(|request| matches!(request, Request::Info { .. }));
        if link.has_room() && !is_awaited && local.is_due(self.info_asked, info_period) {
            self.info_asked = Some(local.now);
            link.send(Request::Info { sent: local.now }, &[b"INFO"], Some(route.settings), local);
        }
    }

    pub fn on_connected(
        &mut self,
        connection: ConnectionId,
        local_ip: IpAddr,
        settings: &GroupSettings,
        local: &mut Local,
    ) {
        if self.hellos.is(connection) {
            self.hellos.greet(local_ip, "pubsub", Some(settings), local);
            let words = [b"SUBSCRIBE", HELLO_CHANNEL.as_bytes()];
            self.hellos.send(Request::Checked("SUBSCRIBE"), &words, Some(settings), local);
        } else {
            self.contact.link.greet(local_ip, "cmd", Some(settings), local);
            self.info_asked = None;
        }
    }

    pub fn on_received(
        &mut self,
        connection: ConnectionId,
        bytes: &[u8],
        settings: &GroupSettings,
        local: &mut Local,
    ) -> Changes {
        let link =
            if self.hellos.is(connection) { &mut self.hellos } else { &mut self.contact.link };
        let mut changes = Changes::default();
        for reply in link.receive(bytes, &self.contact.address, local) {
            match reply {
                (Some(Request::Ping), reply) => self.on_ping_reply(&reply, settings, local),
                (Some(Request::Info { sent }), Reply::Text(text)) => {
                    let info = Info { text, asked: sent, received: local.now };
                    self.on_info(info, &mut changes, local);
                }
                (None, Reply::Array(message)) => {
                    if let [_, _, Reply::Text(hello)] = &message[..] {
                        local.hellos.extend(Hello::parse(hello));
                    }
                }
                _ => {}
            }
        }
        changes
    }

    fn on_ping_reply(&mut self, reply: &Reply, settings: &GroupSettings, local: &mut Local) {
        self.contact.on_ping_reply(reply, local.now);
        let may_kill_script = self.contact.is_down() && !self.sent_script_kill;
        match reply {
            Reply::Text(_) => (self.rebooted, self.sent_script_kill) = (None, false),
            // Ending the script, if it has not written, is cheaper than a failover.
            Reply::Error(error) if error.starts_with("BUSY") && may_kill_script => {
                self.sent_script_kill = true;
                let words: [&[u8]; _] = [b"SCRIPT", b"KILL"];
                self.contact.link.send(Request::Unchecked, &words, Some(settings), local);
            }
            _ => {}
        }
    }

    fn on_info(&mut self, info: Info, changes: &mut Changes, local: &mut Local) {
        let Some(mut report) = self.report.after(&info.text) else { return };
        let named =
            |report: &Report| report.source.clone().map(|source| (source.host, source.port));
        if report.role != self.report.role || named(&report) != named(&self.report) {
            self.assigned_since = local.now;
        }
        if report.role != self.report.role {
            (self.role_since, changes.has_changed_role) = (local.now, true);
        }
        if !self.report.run_id.is_empty() && report.run_id != self.report.run_id {
            (self.rebooted, changes.has_rebooted) = (Some(local.now), true);
        }
        if let Some(source) = &mut report.source {
            local.resolve(source);
        }
        (self.report, self.info, changes.has_reported) = (report, Some(info), true);
    }

    /// Tells the node to follow `primary`, or to be a primary. Says whether that could be sent.
    pub fn repoint(
        &mut self,
        primary: Option<&Address>,
        settings: &GroupSettings,
        local: &mut Local,
    ) -> bool {
        if !self.contact.link.has_room() {
            return false;
        }
        let (host, port) = primary.map_or(("NO".into(), "ONE".into()), |primary| {
            (primary.shown(&local.options), primary.port.to_string())
        });
        // Dropping its clients makes them ask a sentinel where the primary is now.
        let transaction: [&[&[u8]]; _] = [
            &[b"MULTI"],
            &[b"SLAVEOF", host.as_bytes(), port.as_bytes()],
            &[b"CONFIG", b"REWRITE"],
            &[b"CLIENT", b"KILL", b"TYPE", b"normal"],
            &[b"CLIENT", b"KILL", b"TYPE", b"pubsub"],
            &[b"EXEC"],
        ];
        for words in transaction {
            let request = Request::Checked("a change of role");
            self.contact.link.send(request, words, Some(settings), local);
        }
        (self.info_asked, self.assigned_since) = (None, local.now);
        true
    }
}
