//! An outgoing connection, which is made again whenever it is lost, and its unanswered requests.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use super::address::Address;
use super::local::{Epoch, Local};
use super::settings::{Credentials, GroupSettings, times};
use super::{Action, ConnectionId};
use crate::base::privacy::UserData;
use crate::base::{Millis, MonoMillis};
use crate::protocol::resp::client::{self, Bounds, Reply, ReplyParser, Unreadable};

/// Far above the `INFO` of a primary with the most replicas that a sentinel follows.
pub(super) const BOUNDS: Bounds = Bounds { len: 4 << 20, items: 64, depth: 3 };
/// Past this many unanswered requests, no more of the regular ones are sent.
const MAX_PENDING: usize = 100;
/// The pause between attempts doubles from this up to the period of pings.
const FIRST_RETRY: Millis = Millis(50);

/// What a reply is the answer to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    Ping,
    Info {
        sent: MonoMillis,
    },
    /// Whether the primary is down, and perhaps for a vote in an epoch.
    Opinion {
        vote_in: Option<Epoch>,
    },
    /// Only an error reply matters, and is logged under this name.
    Checked(&'static str),
    Unchecked,
}

/// What a link needs to know of its group.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub group: &'a Arc<str>,
    pub settings: &'a GroupSettings,
}

#[derive(Default)]
pub(super) struct Link {
    connection: Option<ConnectionId>,
    /// Known once the connection is established.
    pub local_ip: Option<IpAddr>,
    last_attempt: Option<MonoMillis>,
    last_heard: MonoMillis,
    /// Attempts since anything was last heard.
    attempts: u32,
    /// `SUBSCRIBE` was refused, so the connection is open but of no use.
    pub is_refused: bool,
    pending: VecDeque<Request>,
    input: Vec<u8>,
    parser: ReplyParser,
}

impl Link {
    pub fn is(&self, connection: ConnectionId) -> bool {
        self.connection == Some(connection)
    }

    pub fn is_up(&self) -> bool {
        self.local_ip.is_some()
    }

    pub fn has_room(&self) -> bool {
        self.is_up() && self.pending.len() < MAX_PENDING
    }

    pub fn pending(&self) -> impl ExactSizeIterator<Item = Request> {
        self.pending.iter().copied()
    }

    /// Connects when the next attempt is due, and gives up on an attempt that gets no answer.
    pub fn maintain(&mut self, address: &mut Address, route: Route, local: &mut Local) {
        let period = local.timings.ping_period;
        if !self.is_up() && local.is_due(self.last_attempt, times(period, 3)) {
            self.close(local);
        }
        let longest = period.min(Millis(route.settings.down_after.0 / 4));
        let pause = times(FIRST_RETRY, 1 << self.attempts.min(16)).min(longest.max(FIRST_RETRY));
        if self.connection.is_some() || !local.is_due(self.last_attempt, pause) {
            return;
        }
        local.resolve(address);
        let Some(ip) = address.ip else { return };
        let connection = local.new_connection();
        local.owners.insert(connection, Arc::clone(route.group));
        let host = address.host.clone();
        local.act(Action::Connect { connection, address: (ip, address.port).into(), host });
        self.connection = Some(connection);
        (self.last_attempt, self.last_heard) = (Some(local.now), local.now);
        self.attempts = self.attempts.saturating_add(1);
    }

    /// TCP takes many minutes to notice that the other end is gone.
    pub fn close_if_silent(&mut self, timeout: Millis, local: &mut Local) {
        let is_old = local.is_due(self.last_attempt, local.timings.min_link_age);
        if is_old && local.since(self.last_heard) > timeout {
            self.close(local);
        }
    }

    pub fn close(&mut self, local: &mut Local) {
        if let Some(connection) = self.connection {
            local.owners.remove(&connection);
            local.act(Action::Close(connection));
            let Self { last_attempt, attempts, .. } = *self;
            *self = Self { last_attempt, attempts, ..Self::default() };
        }
    }

    /// Logs in on a new connection and names it. `renames` is `None` towards a sentinel.
    pub fn greet(
        &mut self,
        local_ip: IpAddr,
        purpose: &str,
        renames: Option<&GroupSettings>,
        local: &mut Local,
    ) {
        self.local_ip = Some(local_ip);
        let Credentials { user, password } = match renames {
            Some(settings) => settings.credentials.clone(),
            None if local.options.credentials.password.is_empty() => {
                Credentials { user: Vec::new(), password: local.config.requirepass.clone() }
            }
            None => local.options.credentials.clone(),
        };
        if !password.is_empty() {
            let mut words = vec![&b"AUTH"[..], &user, &password];
            words.retain(|word| !word.is_empty());
            self.send(Request::Checked("AUTH"), &words, renames, local);
        }
        let name = format!("sentinel-{}-{purpose}", &local.id[..8]);
        self.send(Request::Unchecked, &[b"CLIENT", b"SETNAME", name.as_bytes()], renames, local);
    }

    pub fn send(
        &mut self,
        request: Request,
        words: &[&[u8]],
        renames: Option<&GroupSettings>,
        local: &mut Local,
    ) {
        let Some(connection) = self.connection.filter(|_| self.is_up()) else { return };
        let mut words = words.to_vec();
        if let Some(name) = renames.and_then(|settings| settings.renamed.get(words[0])) {
            words[0] = name;
        }
        self.pending.push_back(request);
        let bytes = client::request(&words);
        match local.actions.back_mut() {
            Some(Action::Send(last, earlier)) if *last == connection => earlier.extend(bytes),
            _ => local.act(Action::Send(connection, bytes)),
        }
    }

    /// The replies that `bytes` complete. A message on a subscription answers no request.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        from: &Address,
        local: &mut Local,
    ) -> Vec<(Option<Request>, Reply)> {
        self.input.extend_from_slice(bytes);
        self.last_heard = local.now;
        let (mut replies, mut rest) = (Vec::new(), &self.input[..]);
        let end = loop {
            match self.parser.take(&mut rest, BOUNDS) {
                Ok(reply) => replies.push((self.pending.pop_front(), reply)),
                Err(end) => break end,
            }
        };
        self.input.drain(..self.input.len() - rest.len());
        for reply in &replies {
            match reply {
                (Some(Request::Checked(what)), Reply::Error(error)) => {
                    self.is_refused |= *what == "SUBSCRIBE";
                    let error = if *what == "AUTH" { client::without_echo(error) } else { error };
                    let from = from.joined(&local.options);
                    log::warn!("{from} refused {what}: {}", UserData(error));
                }
                (_, Reply::Error(_)) => {}
                _ => self.attempts = 0,
            }
        }
        if end == Unreadable::Malformed {
            log::debug!("{} does not speak RESP2", from.joined(&local.options));
            self.close(local);
        }
        replies
    }
}
