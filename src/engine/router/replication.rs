//! The connections that carry the replication stream: out to replicas, and in from a primary.

use super::connection::Connection;
use super::{Router, occupant};
use crate::engine::context::Traffic;
use crate::engine::host::Uplink;
use crate::engine::journal::Phase;
use crate::engine::prelude::*;
use crate::engine::session::{Peer, Role};
use crate::protocol::resp::Piece;
use crate::protocol::resp::client::write_command;

/// A replica's connection is given up to this much, once it has sent what it had. The rest stays in
/// the shared backlog.
const OUTBOX_LEN: usize = 512 * 1024;

#[derive(Default)]
pub struct Links {
    replicas: Vec<usize>,
    pub(super) primary: Option<usize>,
    /// See [`Router::next_to_delay`].
    to_delay: Vec<usize>,
    /// A replica has more to be given, and has just made room for it.
    pub wants_turn: bool,
}

impl Router {
    /// Takes over the connection to this server's primary, under a free token.
    pub fn on_linked(&mut self, token: usize, peer: Peer, uplink: Uplink, now: MonoMillis) {
        let info =
            self.register((self.id, token), peer, usize::MAX, now).expect("there is no limit");
        let mut session = lock(&info.session).clone();
        (session.role, session.authenticated) = (Role::Primary(uplink.generation), true);
        (session.caller.db, session.caller.is_trusted) = (uplink.db, true);
        // After a snapshot that ends in a mark, the primary waits for this.
        session.owes_acknowledgement = true;
        self.insert(token, Connection::new(info, session)).publish_session();
        if let Some(replaced) = self.links.primary.replace(token) {
            self.on_broken(replaced);
        }
        self.server.services.replication.on_linked(uplink.generation, uplink.hang_up, now);
        self.links.wants_turn = true;
        if !uplink.unread.is_empty() {
            self.on_received(token, &uplink.unread);
        }
    }

    /// After a round that may have made a connection a replica's.
    pub(super) fn note_role(&mut self, token: usize) {
        let is_replica = occupant(&mut self.connections, token).session.role == Role::Replica;
        if is_replica && !self.links.replicas.contains(&token) {
            self.links.replicas.push(token);
            self.links.to_delay.extend(self.basis.config.repl_disable_tcp_nodelay.then_some(token));
        }
    }

    /// A new replica's connection, whose socket is to gather small writes into fewer packets.
    #[inline]
    pub fn next_to_delay(&mut self) -> Option<usize> {
        self.links.to_delay.pop()
    }

    /// For a connection that is closing.
    #[cold]
    pub fn unlink(&mut self, token: usize) {
        let Connection { session, info, .. } = occupant(&mut self.connections, token);
        self.links.replicas.retain(|other| *other != token);
        self.links.to_delay.retain(|other| *other != token);
        self.links.primary.take_if(|other| *other == token);
        self.server.services.replication.on_closed(&self.server, info, session.role, self.now);
    }

    /// Gives replicas what is next for them.
    #[inline]
    pub(super) fn feed_replicas(&mut self) {
        self.links.wants_turn = false;
        (0..self.links.replicas.len()).for_each(|index| self.feed(self.links.replicas[index]));
    }

    fn feed(&mut self, token: usize) {
        let connection @ Connection { dropped: false, .. } = occupant(&mut self.connections, token)
        else {
            return;
        };
        let (client, before) = (connection.info.recipient.id, connection.unsent());
        let room = if before == 0 { OUTBOX_LEN } else { 0 };
        let take = |piece: Piece| connection.outbox.push(piece, &mut self.pool);
        let fed = self.server.journal.lock().history.feed(client, room, take);
        let Some((phase, lag)) = fed else { return self.on_broken(token) };
        connection.lag = lag;
        connection.info.lag.set(lag as u64);
        self.recent_output.note(connection.unsent() + lag);
        self.server.routers[self.id.index()]
            .count(Traffic::BytesToReplicas, connection.unsent() - before);
        connection.session.closing |= phase == Phase::Finished && lag == 0;
        // Until it is online, taking what it is sent is the only sign of life that it can give.
        if before == 0 && (phase != Phase::Online || connection.takes_snapshot) {
            connection.info.active_at.set(self.now.0);
        }
        connection.takes_snapshot = phase == Phase::Receiving;
        let has_more = connection.unsent() > before;
        let has_news = has_more || connection.session.closing;
        if has_more {
            self.hold_for_all_of_file(token);
        }
        self.check_output(token, false);
        if has_news {
            self.flag(token);
        }
    }

    /// Closes a link that has been replaced or halted, and answers a request for its offset.
    #[inline]
    pub(super) fn tend_primary(&mut self) {
        let Some(token) = self.links.primary else { return };
        self.refresh_basis();
        let connection = occupant(&mut self.connections, token);
        if connection.is_outdated(&self.basis) || !self.server.services.replication.is_link_up() {
            self.on_broken(token);
        } else if connection.session.owes_acknowledgement && !connection.is_in_flight() {
            connection.session.owes_acknowledgement = false;
            self.acknowledge(token);
        }
    }

    /// Once a second.
    pub(super) fn keep_links_alive(&mut self) {
        let patience = Millis::from_seconds(self.basis.config.repl_timeout.into());
        for token in Vec::from_iter(self.links.replicas.iter().copied().chain(self.links.primary)) {
            let connection = occupant(&mut self.connections, token);
            let heard_at = MonoMillis(connection.info.active_at.get());
            let is_heard = match connection.session.role {
                Role::Primary(_) => {
                    self.server.services.replication.on_primary_heard(heard_at);
                    let is_held_back = connection.unread() > 0 && !connection.is_idle();
                    self.acknowledge(token);
                    is_held_back
                }
                _ => {
                    let history = &mut self.server.journal.lock().history;
                    let replica = history.replica(connection.info.recipient.id);
                    replica.is_some_and(|it| it.introduction.is_old && it.is_online())
                }
            };
            if !is_heard && self.now - heard_at > patience {
                self.expel(token, None, "has been silent for repl-timeout");
            }
        }
    }

    fn acknowledge(&mut self, token: usize) {
        let journal = &self.server.journal;
        let offset = journal.lock().history.offset().to_string();
        let durable = journal.durable().map(|durable| durable.stream.to_string());
        let mut words: Vec<&[u8]> = vec![b"REPLCONF", b"ACK", offset.as_bytes()];
        words.extend(durable.iter().flat_map(|durable| [b"FACK", durable.as_bytes()]));
        let mut request = Vec::new();
        write_command(&mut request, &words);
        if let connection @ Connection { dropped: false, .. } =
            occupant(&mut self.connections, token)
        {
            connection.outbox.push(Piece::Copied(&request), &mut self.pool);
            self.hold_for_all_of_file(token);
            self.flag(token);
        }
    }
}
