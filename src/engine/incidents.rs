//! The refusals that `ACL LOG` shows and `INFO` counts.

use std::collections::VecDeque;

use crate::base::UnixMillis;
use crate::control::acl::{Denial, Reason, Request, User};
use crate::protocol::resp::Replies;

/// A repeat joins an entry if that is among this many latest, and was updated this recently.
const GROUPING_DEPTH: usize = 10;
const GROUPING_MILLIS: u64 = 60_000;
/// Names are cut here, since those who are refused choose them.
const MAX_NAME_LEN: usize = 1024;

/// Where a refused command came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    TopLevel,
    Transaction,
    Script,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cause {
    Login,
    Denial(Reason),
    /// A client's certificate names no user that is on.
    Certificate,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Incident {
    cause: Cause,
    origin: Origin,
    object: Box<[u8]>,
    username: Box<[u8]>,
}

impl Incident {
    pub fn of_denial(user: &User, denial: Denial, request: Request, origin: Origin) -> Self {
        let object = match denial.reason {
            Reason::Command => request.command.name.as_bytes(),
            Reason::Key | Reason::Channel => request.args.at(denial.index),
        };
        let (object, username) = (shortened(object), shortened(&user.name));
        Self { cause: Cause::Denial(denial.reason), origin, object, username }
    }

    /// `command` is as the client spelt it.
    pub fn of_login(command: &[u8], username: &[u8], origin: Origin) -> Self {
        Self {
            cause: Cause::Login,
            origin,
            object: shortened(command),
            username: shortened(username),
        }
    }

    pub fn of_certificate(name: &[u8]) -> Self {
        Self { cause: Cause::Certificate, ..Self::of_login(b"", name, Origin::TopLevel) }
    }

    fn kind(&self) -> usize {
        match self.cause {
            Cause::Login => 0,
            Cause::Denial(reason) => reason as usize + 1,
            Cause::Certificate => 4,
        }
    }
}

fn shortened(name: &[u8]) -> Box<[u8]> {
    name[..name.len().min(MAX_NAME_LEN)].into()
}

#[derive(Debug)]
struct Entry {
    incident: Incident,
    id: usize,
    count: usize,
    client: String,
    created: UnixMillis,
    updated: UnixMillis,
}

#[derive(Debug, Default)]
pub struct IncidentLog {
    /// The latest first.
    entries: VecDeque<Entry>,
    next_id: usize,
    /// By [`Incident::kind`].
    totals: [u64; 5],
}

impl IncidentLog {
    /// `client` is the connection's line of `CLIENT LIST`.
    pub fn record(&mut self, incident: Incident, client: &str, now: UnixMillis, max_len: usize) {
        self.totals[incident.kind()] += 1;
        let is_repeated = |entry: &Entry| {
            entry.incident == incident && entry.updated.0.abs_diff(now.0) <= GROUPING_MILLIS
        };
        let earlier = self.entries.iter().take(GROUPING_DEPTH).position(is_repeated);
        let (id, count, created) = match earlier.and_then(|at| self.entries.remove(at)) {
            Some(entry) => (entry.id, entry.count + 1, entry.created),
            None => (self.next_id, 1, now),
        };
        self.next_id += usize::from(count == 1 && max_len > 0);
        let client = client.trim_end().into();
        self.entries.push_front(Entry { incident, id, count, client, created, updated: now });
        if count == 1 || max_len == 0 {
            self.entries.truncate(max_len);
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// The latest `count`, as `ACL LOG` gives them.
    pub fn write(&self, reply: &mut Replies, count: usize, now: UnixMillis) {
        reply.array(count.min(self.entries.len()));
        self.entries.iter().take(count).for_each(|entry| entry.write(reply, now));
    }

    /// The fields of `INFO stats`.
    pub fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let names = [
            "acl_access_denied_auth",
            "acl_access_denied_cmd",
            "acl_access_denied_key",
            "acl_access_denied_channel",
            "acl_access_denied_tls_cert",
        ];
        names.into_iter().zip(self.totals)
    }
}

impl Entry {
    fn write(&self, reply: &mut Replies, now: UnixMillis) {
        let Incident { origin, object, username, .. } = &self.incident;
        reply.map(10);
        reply.bulk("count");
        reply.count(self.count);
        for (name, value) in [
            (
                "reason",
                ["auth", "command", "key", "channel", "tls-cert"][self.incident.kind()].as_bytes(),
            ),
            ("context", ["toplevel", "multi", "lua"][*origin as usize].as_bytes()),
            ("object", object),
            ("username", username),
        ] {
            reply.bulk(name);
            reply.bulk(value);
        }
        reply.bulk("age-seconds");
        reply.double((now.0 - self.updated.0) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(&self.client);
        for (name, value) in [
            ("entry-id", self.id as i64),
            ("timestamp-created", self.created.0),
            ("timestamp-last-updated", self.updated.0),
        ] {
            reply.bulk(name);
            reply.integer(value);
        }
    }
}

/// An incident that is yet to be logged.
#[derive(Debug, Clone)]
pub struct Occurrence {
    pub incident: Incident,
    /// The number of the command that was sent, which may have run the refused one.
    pub sent: Option<usize>,
    pub time: UnixMillis,
}
