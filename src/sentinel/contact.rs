//! What a sentinel does with every node and peer alike: pings, hellos, and the down verdict.

use super::address::Address;
use super::gossip::HELLO_CHANNEL;
use super::link::{Link, Request, Route};
use super::local::Local;
use super::settings::GroupSettings;
use crate::base::{Millis, MonoMillis};
use crate::protocol::resp::client::Reply;

pub(super) struct Contact {
    pub address: Address,
    pub link: Link,
    /// The time of the oldest ping without a good reply, or of the loss of the link.
    pub unanswered_since: Option<MonoMillis>,
    pub last_reply: MonoMillis,
    pub last_good_reply: MonoMillis,
    /// Since when this sentinel itself has held the node to be down: Redis's `sdown`.
    pub down_since: Option<MonoMillis>,
    /// When the node last went down or came up, or else when it was first known.
    pub up_since: MonoMillis,
    pinged: Option<MonoMillis>,
    /// `None` makes a hello due at once.
    pub hello_sent: Option<MonoMillis>,
}

impl Contact {
    pub fn new(address: Address, now: MonoMillis) -> Self {
        Self {
            address,
            link: Link::default(),
            unanswered_since: Some(now),
            last_reply: now,
            last_good_reply: now,
            down_since: None,
            up_since: now,
            pinged: None,
            hello_sent: None,
        }
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn is_reachable(&self) -> bool {
        self.link.is_up() && !self.is_down()
    }

    pub fn unanswered_for(&self, local: &Local) -> Millis {
        self.unanswered_since.map(|since| local.since(since)).unwrap_or_default()
    }

    /// `hello` is the part of the message that is the same on every link.
    pub fn probe(
        &mut self,
        hello: impl FnOnce(&Local) -> String,
        route: Route,
        renames: Option<&GroupSettings>,
        local: &mut Local,
    ) {
        let down_after = route.settings.down_after;
        let timeout = Millis(down_after.0 / 2);
        if self.unanswered_for(local) > timeout {
            self.link.close_if_silent(timeout, local);
        }
        self.link.maintain(&mut self.address, route, local);
        let Some(local_ip) = self.link.local_ip else {
            self.unanswered_since.get_or_insert(local.now);
            (self.pinged, self.hello_sent) = (None, None);
            return;
        };
        if !self.link.has_room() {
            return;
        }
        if local.is_due(self.pinged, down_after.min(local.timings.ping_period)) {
            self.pinged = Some(local.now);
            self.unanswered_since.get_or_insert(local.now);
            self.link.send(Request::Ping, &[b"PING"], renames, local);
        }
        if local.is_due(self.hello_sent, local.timings.publish_period) {
            self.hello_sent = Some(local.now);
            let options = &local.options;
            let host = Some(options.announce_ip.clone()).filter(|host| !host.is_empty());
            let host = host.unwrap_or_else(|| local_ip.to_string());
            let port = Some(options.announce_port).filter(|port| *port != 0);
            let port = port.unwrap_or(local.config.port_for(local.config.tls.replication));
            let message = format!("{host},{port},{}", hello(local));
            let words = [b"PUBLISH", HELLO_CHANNEL.as_bytes(), message.as_bytes()];
            self.link.send(Request::Unchecked, &words, renames, local);
        }
    }

    pub fn on_ping_reply(&mut self, reply: &Reply, now: MonoMillis) {
        self.last_reply = now;
        let is_good = match reply {
            Reply::Text(text) => text == "PONG",
            // The node is alive, and will serve again by itself.
            Reply::Error(error) => error.starts_with("LOADING") || error.starts_with("MASTERDOWN"),
            _ => false,
        };
        if is_good {
            (self.unanswered_since, self.last_good_reply) = (None, now);
        }
    }

    /// Gives the event, if the verdict has changed.
    pub fn update_down(
        &mut self,
        is_unfit: bool,
        down_after: Millis,
        local: &Local,
    ) -> Option<&'static str> {
        let is_down = is_unfit || self.unanswered_for(local) > down_after;
        if is_down == self.is_down() {
            return None;
        }
        (self.down_since, self.up_since) = (is_down.then_some(local.now), local.now);
        Some(if is_down { "+sdown" } else { "-sdown" })
    }
}
