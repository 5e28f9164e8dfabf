//! Incoming connections: their input, their output and its limits, and their subscriptions.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::commands::{self, Names, Row};
use super::local::Local;
use super::{Action, ConnectionId, Sentinel};
use crate::base::glob::Glob;
use crate::base::{Millis, MonoMillis};
use crate::commands::admin::connection::shared::Label;
use crate::control::Config;
use crate::control::acl::UserId;
use crate::engine::plan::STRANGER_LIMIT;
use crate::engine::router::{PROTECTED, TOO_MANY_CLIENTS};
use crate::engine::session::{Peer, ReplyMode};
use crate::protocol::resp::{Limits, Parsed, Parser, Protocol, Replies, Words};

const MAX_WORD_LEN: usize = 64 << 10;
const MAX_INPUT_LEN: usize = 16 << 20;
/// With this much output unsent, a client's further requests wait.
const OUTPUT_PAUSE: usize = 1 << 20;
/// So that one client's pipeline cannot hold up the pings.
const COMMANDS_PER_TURN: usize = 256;

pub(super) type ByName<T> = BTreeMap<Vec<u8>, T>;

#[derive(Default)]
pub(super) struct Client {
    pub id: ConnectionId,
    pub peer: Peer,
    /// `None` until it has logged in.
    pub user: Option<UserId>,
    pub protocol: Protocol,
    pub name: Label,
    pub library_name: Label,
    pub library_version: Label,
    pub reply_mode: ReplyMode,
    pub channels: ByName<()>,
    pub patterns: ByName<Glob>,
    pub connected: MonoMillis,
    pub active: MonoMillis,
    pub last_row: Option<&'static Row>,
    pub wait: Option<Wait>,
    /// The connection closes once its output is sent.
    pub is_closing: bool,
    pub input: Vec<u8>,
    input_has_ended: bool,
    parser: Parser,
    output: Vec<u8>,
    /// Handed to the socket, which has not taken it yet.
    unsent: usize,
    over_soft_limit_since: Option<MonoMillis>,
}

/// Why a client's next request is not run yet.
pub(super) enum Wait {
    /// The last request gets one of two replies, depending on whether the file can be saved.
    Save { saved: Vec<u8>, unsaved: Vec<u8> },
    /// The last request is run again after a name has been looked up.
    Lookup,
}

#[derive(Default)]
pub(super) struct Totals {
    pub connections: u64,
    pub rejected_connections: u64,
    pub commands: u64,
    pub errors: u64,
    pub input_bytes: usize,
    pub output_bytes: usize,
    pub reads: u64,
    pub writes: u64,
    pub input_limit_closures: u64,
    pub output_limit_closures: u64,
}

#[derive(Default)]
pub(super) struct Clients {
    /// Every client but the one whose command is running.
    pub all: BTreeMap<ConnectionId, Box<Client>>,
    pub names: Names,
    pub totals: Totals,
    pub paused_until: MonoMillis,
    /// Clients that may have a request to run: in this turn, in the next, and after the pause.
    ready: BTreeSet<ConnectionId>,
    postponed: BTreeSet<ConnectionId>,
    paused: BTreeSet<ConnectionId>,
    waiting: BTreeSet<ConnectionId>,
    with_output: BTreeSet<ConnectionId>,
}

impl Client {
    pub fn subscriptions(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    pub fn last_command(&self) -> &'static str {
        self.last_row.map_or("NULL", |row| &row.full_name)
    }

    pub fn backlog(&self) -> usize {
        self.unsent + self.output.len()
    }

    fn is_over_limit(&mut self, local: &Local) -> bool {
        let limits = &local.config.client_output_buffer_limit;
        let limit = if self.subscriptions() > 0 { limits.pubsub } else { limits.normal };
        let [is_hard, is_soft] = [limit.hard, limit.soft].map(|at| at != 0 && self.backlog() >= at);
        let since = self.over_soft_limit_since.unwrap_or(local.now);
        self.over_soft_limit_since = is_soft.then_some(since);
        is_hard || is_soft && local.since(since) > Millis::from_seconds(limit.soft_seconds.into())
    }
}

impl Clients {
    pub fn new(config: &Config) -> Self {
        Self { names: Names::new(&config.rename_command), ..Self::default() }
    }

    pub fn begin_turn(&mut self) {
        self.ready.append(&mut self.postponed);
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    pub fn on_received(&mut self, id: ConnectionId, bytes: &[u8], local: &mut Local) {
        let Some(client) = self.all.get_mut(&id) else { return };
        client.input.extend_from_slice(bytes);
        client.active = local.now;
        self.totals.input_bytes += bytes.len();
        self.totals.reads += 1;
        self.ready.insert(id);
        let limit = local.config.client_query_buffer_limit.min(MAX_INPUT_LEN);
        if client.input.len() > limit {
            log::warn!("Closing {}: over {limit} bytes of its input wait", client.peer.address);
            self.totals.input_limit_closures += 1;
            self.close(id, local);
        }
    }

    pub fn on_input_ended(&mut self, id: ConnectionId) {
        self.all.entry(id).and_modify(|client| client.input_has_ended = true);
        self.ready.insert(id);
    }

    pub fn on_sent(&mut self, id: ConnectionId, bytes: usize) {
        let Some(client) = self.all.get_mut(&id) else { return };
        client.unsent -= bytes;
        self.totals.output_bytes += bytes;
        self.totals.writes += 1;
        if client.is_closing {
            self.with_output.insert(id);
        } else if client.backlog() + bytes >= OUTPUT_PAUSE {
            self.postponed.insert(id);
        }
    }

    pub fn on_saved(&mut self, is_saved: bool) {
        self.waiting.retain(|id| {
            let Some(client) = self.all.get_mut(id) else { return false };
            let Some(Wait::Save { saved, unsaved }) = &mut client.wait else { return true };
            client.output.append(if is_saved { saved } else { unsaved });
            client.wait = None;
            self.with_output.insert(*id);
            self.postponed.insert(*id);
            false
        });
    }

    pub fn on_resolved(&mut self) {
        self.waiting.retain(|id| {
            let Some(client) = self.all.get_mut(id) else { return false };
            self.ready.insert(*id);
            client.wait.take_if(|wait| matches!(wait, Wait::Lookup)).is_none()
        });
    }

    pub fn close(&mut self, id: ConnectionId, local: &mut Local) {
        if self.all.remove(&id).is_some() {
            local.act(Action::Close(id));
        }
    }

    /// Closes the clients that `is_doomed` picks, and counts them.
    pub fn close_if(
        &mut self,
        local: &mut Local,
        mut is_doomed: impl FnMut(&mut Client, &Local) -> bool,
    ) -> usize {
        let doomed = self.all.extract_if(.., |_, client| is_doomed(client, local));
        let doomed: Vec<_> = doomed.map(|(id, _)| id).collect();
        doomed.iter().for_each(|id| local.act(Action::Close(*id)));
        doomed.len()
    }

    pub fn tick(&mut self, local: &mut Local) {
        self.ready.append(&mut self.paused);
        let timeout = Millis::from_seconds(local.config.timeout.into());
        self.close_if(local, |client, local| {
            let may_idle =
                timeout == Millis(0) || client.subscriptions() > 0 || client.wait.is_some();
            !may_idle && local.since(client.active) > timeout || client.is_over_limit(local)
        });
    }

    pub fn publish(&mut self, channel: &str, message: &str) {
        let (channel, message) = (channel.as_bytes(), message.as_bytes());
        for client in self.all.values_mut().filter(|client| client.subscriptions() > 0) {
            let mut pushes = Replies::default();
            pushes.switch_to(client.protocol);
            let mut push = |words: &[&[u8]]| {
                pushes.push(words.len());
                words.iter().for_each(|word| pushes.bulk(word));
            };
            if client.channels.contains_key(channel) {
                push(&[b"message", channel, message]);
            }
            for (pattern, _) in client.patterns.iter().filter(|(_, glob)| glob.matches(channel)) {
                push(&[b"pmessage", pattern, channel, message]);
            }
            match &mut client.wait {
                // Behind the reply that is held.
                Some(Wait::Save { saved, unsaved }) => {
                    [saved, unsaved]
                        .into_iter()
                        .for_each(|it| it.extend_from_slice(&pushes.wire()));
                }
                _ => client.output.extend_from_slice(&pushes.wire()),
            }
            self.with_output.insert(client.id);
        }
    }

    /// Hands over one client's output, if any has some.
    pub fn flush_one(&mut self, local: &mut Local) -> bool {
        let Some(id) = self.with_output.pop_first() else { return false };
        let Some(client) = self.all.get_mut(&id) else { return true };
        if client.is_over_limit(local) {
            log::warn!("Closing {}: it is over client-output-buffer-limit", client.peer.address);
            self.totals.output_limit_closures += 1;
            self.close(id, local);
        } else if !client.output.is_empty() {
            client.unsent += client.output.len();
            local.act(Action::Send(id, mem::take(&mut client.output)));
        } else if client.is_closing && client.unsent == 0 && client.wait.is_none() {
            self.close(id, local);
        }
        true
    }
}

impl Sentinel {
    /// The error is what to send before closing the connection.
    pub fn on_accepted(&mut self, peer: Peer) -> Result<ConnectionId, &'static str> {
        let Self { local, clients, users, .. } = self;
        let is_full = clients.all.len() >= local.config.maxclients as usize;
        if is_full
            || local.config.protected_mode
                && users.default_user().needs_no_password
                && !peer.is_local
        {
            clients.totals.rejected_connections += 1;
            return Err(if is_full { TOO_MANY_CLIENTS } else { PROTECTED });
        }
        let id = local.new_connection();
        let (user, now) = (users.is_open().then_some(UserId::DEFAULT), local.now);
        let client = Client { id, peer, user, connected: now, active: now, ..Client::default() };
        clients.totals.connections += 1;
        clients.all.insert(id, Box::new(client));
        Ok(id)
    }

    /// Runs one client's requests, if any has some.
    pub(super) fn serve_one(&mut self) -> bool {
        let Some(id) = self.clients.ready.pop_first() else { return false };
        let Some(mut client) = self.clients.all.remove(&id) else { return true };
        let mut input = mem::take(&mut client.input);
        let (mut start, mut words) = (0, Words::default());
        for served in 0.. {
            if client.wait.is_some() || client.is_closing || client.backlog() >= OUTPUT_PAUSE {
                break;
            } else if self.local.now < self.clients.paused_until {
                self.clients.paused.insert(id);
                break;
            } else if served == COMMANDS_PER_TURN {
                self.clients.postponed.insert(id);
                break;
            }
            let limits = Limits { word_len: MAX_WORD_LEN, authenticated: client.user.is_some() };
            match client.parser.parse(&input, start, limits, &mut words) {
                Ok(Parsed::Incomplete) if client.input_has_ended => client.is_closing = true,
                Ok(Parsed::Incomplete) => break,
                Ok(Parsed::Request { frame, end }) => {
                    let reply = commands::run(self, &mut client, words.args(frame, &input));
                    client.output.extend(reply);
                    start = if matches!(client.wait, Some(Wait::Lookup)) { start } else { end };
                }
                Err(error) => {
                    let mut reply = Replies::default();
                    reply.error(error.text());
                    client.output.extend(reply.to_vec());
                    client.is_closing = true;
                }
            }
        }
        input.drain(..start);
        if client.user.is_none() && input.len().max(client.backlog()) > STRANGER_LIMIT {
            self.local.act(Action::Close(id));
            return true;
        } else if !input.is_empty() {
            client.input = input;
        }
        self.clients.waiting.extend(client.wait.is_some().then_some(id));
        self.clients.with_output.insert(id);
        self.clients.all.insert(id, client);
        true
    }
}
