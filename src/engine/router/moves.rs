//! Passing a connection to another core's router, between two of its rounds.
//!
//! The old router *halts* the connection, and sends it off once its replies are sent and its socket
//! is quiet. Its address changes at that moment, in the register of clients. The new router finds
//! it there before it acts on any notice, and keeps what comes for it until the socket follows.

use super::connection::{Connection, Phase, Residence};
use super::deliveries::addressee;
use super::{Router, occupant};
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Ordering, lock};
use crate::base::{MonoMillis, ShardId};
use crate::engine::context::Traffic;
use crate::engine::keyspace::Recipient;
use crate::engine::plan::Input;
use crate::engine::session::Role;

/// How many bytes take about as long as one command.
const BYTES_PER_COMMAND: u64 = 1024;

/// What travels with a socket. A new connection has the default.
#[derive(Default)]
pub struct Carried {
    input: Input,
    moves: u32,
}

/// What a connection has done since the last survey.
#[derive(Debug, Clone, Copy, Default)]
pub struct Activity {
    pub client: Recipient,
    /// In commands, with bytes counted as commands too.
    pub work: u64,
    pub must_stay: bool,
    /// How often it has moved, and when it last did.
    pub moves: u32,
    pub moved_at: MonoMillis,
}

impl Router {
    /// The connections that have done anything since the last call.
    pub fn survey(&mut self) -> Vec<Activity> {
        let activity = |connection: &mut Connection| {
            let total = work_of(connection);
            let work = total - std::mem::replace(&mut connection.residence.work_seen, total);
            let Residence { moves, since: moved_at, .. } = connection.residence;
            let (client, must_stay) = (connection.info.recipient, connection.must_stay());
            (work > 0).then_some(Activity { client, work, must_stay, moves, moved_at })
        };
        self.connections.iter_mut().flatten().filter_map(activity).collect()
    }

    /// Halts a connection, if it is at a point where it can be. Says whether it is ready to be sent
    /// off. Unless it is sent off, it needs [`Self::cancel_move`].
    pub fn prepare_move(&mut self, client: Recipient) -> bool {
        let token = client.token as usize;
        let Some(connection) = addressee(&mut self.connections, client) else { return false };
        if connection.must_stay() {
            self.cancel_move(client);
            return false;
        } else if connection.phase != Phase::Leaving && connection.is_between_requests() {
            // One that is ready but not in the queue has been postponed.
            let place = self.ready.iter().position(|ready| *ready == token);
            if place.and_then(|at| self.ready.remove(at)).is_some() || connection.is_idle() {
                connection.phase = Phase::Leaving;
                self.flag(token);
            }
        }
        let connection = occupant(&mut self.connections, token);
        connection.phase == Phase::Leaving && connection.unsent() == 0 && connection.holds == 0
    }

    pub fn cancel_move(&mut self, client: Recipient) {
        if addressee(&mut self.connections, client).is_some_and(|it| it.phase == Phase::Leaving) {
            self.resume(client.token as usize);
        }
    }

    /// Gives a connection that is ready to another core, under a token that is free there. It fails
    /// if a command has the connection's address. Otherwise this router has forgotten it.
    pub fn send_off(&mut self, token: usize, (core, to): (ShardId, usize)) -> Option<Carried> {
        let connection = occupant(&mut self.connections, token);
        debug_assert!(connection.phase == Phase::Leaving && connection.unsent() == 0);
        connection.publish_session();
        let charge = connection.info.charge.get();
        if !self.server.clients.readdress(&mut connection.info, core, to as u32) {
            return None;
        }
        let Connection { input, residence, .. } = self.connections[token].take()?;
        self.flagged.retain(|flagged| *flagged != token);
        self.tally().client_bytes.add(charge.wrapping_neg());
        self.tally().count(Traffic::MovedConnections, 1);
        Some(Carried { input, moves: residence.moves + 1 })
    }

    /// Takes the connections that have been given this core's address. Call it after taking notices
    /// and before acting on them, since they may be for one of these.
    #[inline]
    pub fn take_arrivals(&mut self) {
        for info in self.server.clients.arrivals(self.id) {
            let (token, session) = (info.recipient.token as usize, lock(&info.session).clone());
            let connection = self.insert(token, Connection::new(info, session));
            connection.wire_protocol = connection.session.caller.protocol;
            connection.residence.work_seen = work_of(connection);
            // Flagged, but not in the queue: there is no socket to act on yet.
            (connection.phase, connection.flagged) = (Phase::Arriving, true);
        }
    }

    /// The socket of a connection that another core has accepted or sent off is now open here.
    pub fn on_socket_arrived(&mut self, token: usize, carried: Carried, now: MonoMillis) {
        self.take_arrivals();
        let connection = occupant(&mut self.connections, token);
        (connection.residence.moves, connection.residence.since) = (carried.moves, now);
        (connection.input, connection.flagged) = (carried.input, false);
        self.resume(token);
        self.close_if_evicted(token);
        self.charge(token);
    }

    fn resume(&mut self, token: usize) {
        let connection = occupant(&mut self.connections, token);
        connection.phase = Phase::Idle;
        if connection.unread() > 0 {
            connection.phase = Phase::Ready;
            self.ready.push_back(token);
        }
        self.flag(token);
    }
}

impl Connection {
    /// Whether it is closing, or shards or the journal have its address.
    fn must_stay(&self) -> bool {
        self.session.gets_pushes() && !injected(Fault::ListenerMoves)
            || self.session.role != Role::Client
            || self.info.is_redirected_to()
            || self.dropped
            || self.input_ended
            || self.session.closing
            || self.info.killed.load(Ordering::Relaxed)
    }

    /// Whether nothing is under way that only this router could finish. A transaction has noted the
    /// shards that it needs, which may be this core's.
    fn is_between_requests(&self) -> bool {
        self.awaited_replies == 0
            && self.sending == 0
            && self.holds == 0
            && !self.intake.awaits_long_word()
            && self.session.transaction.is_none()
    }
}

fn work_of(connection: &Connection) -> u64 {
    let info = &connection.info;
    info.commands.get() + (info.bytes_in.get() + info.bytes_out.get()) / BYTES_PER_COMMAND
}
