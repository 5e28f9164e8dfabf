//! The part of a core that owns connections. This file has their sockets' side: what arrives, what
//! is sent, and when they close.

mod ahead;
mod assembly;
mod awaiting;
mod buffers;
mod certificates;
mod client_memory;
mod connection;
mod deliveries;
mod holds;
mod intake;
mod listings;
mod moves;
mod overdue;
mod recent;
mod replication;
mod rounds;
mod tasks;

use std::collections::VecDeque;
use std::sync::Arc;

use self::assembly::Assembler;
use self::awaiting::Awaiting;
pub use self::buffers::Chunk;
use self::buffers::{Outbox, Pool};
use self::connection::{Connection, Phase};
use self::holds::Holds;
use self::listings::Listings;
pub use self::moves::{Activity, Carried};
use self::recent::Recent;
use self::replication::Links;
use self::rounds::Obstacles;
use self::tasks::Tasks;
use crate::base::ShardId;
use crate::engine::context::{RouterTally, ServerState, Traffic};
use crate::engine::host::Host;
use crate::engine::keyspace::Recipient;
use crate::engine::plan::{Backlog, STRANGER_LIMIT};
use crate::engine::prelude::*;
use crate::engine::session::{ClientInfo, Peer, Role, Session};
use crate::storage::heap::Exemption;

const POSTPONED_INTERVAL: Millis = Millis(2);
pub const TOO_MANY_CLIENTS: &str = "-ERR max number of clients reached\r\n";
pub const PROTECTED: &str = "-DENIED Redis is running in protected mode because protected mode is \
    enabled and no password is set for the default user. Only loopback and the Unix socket may \
    connect. Set requirepass, or, if the network is trusted, set protected-mode to no.\r\n";

/// Something to do to the socket with a token.
#[derive(Debug)]
pub enum Action {
    /// Answer with [`Router::on_sent`] once all of it is sent. If `awaited`, more depends on that,
    /// so the core must not sleep through it.
    Send {
        token: usize,
        chunk: Chunk,
        awaited: bool,
    },
    PauseReading(usize),
    ResumeReading(usize),
    /// Whether to read into [`Router::room`], instead of passing bytes to [`Router::on_received`].
    ReadDirectly(usize, bool),
    /// The router has forgotten the token, and wants no more events for it.
    Close(usize),
}

pub struct Router {
    id: ShardId,
    server: Arc<ServerState>,
    basis: Arc<Basis>,
    now: MonoMillis,
    connections: Vec<Option<Connection>>,
    /// Connections that may have a whole request, in the order in which they get their turn.
    ready: VecDeque<usize>,
    /// Connections that may need an action.
    flagged: VecDeque<usize>,
    /// Connections whose next command must wait, and what was in their way.
    postponed: Vec<usize>,
    postponed_under: Obstacles,
    holds: Holds,
    /// The limit that its connections were charged under, and the evictions that it has acted on.
    client_memory_limit: Option<usize>,
    evictions_seen: u64,
    /// Those that came in this turn, and in the last.
    exemptions: [Vec<Arc<Exemption>>; 2],
    tasks: Tasks,
    /// The last round had no room for tasks, so the next one starts with them.
    tasks_are_owed: bool,
    awaiting: Awaiting,
    listings: Listings,
    links: Links,
    pub backlog: Option<Backlog>,
    pool: Pool,
    most_spare_bytes: usize,
    /// Of any one connection.
    recent_input: Recent,
    recent_output: Recent,
    assembler: Assembler,
}

impl Router {
    pub fn new(id: ShardId, server: Arc<ServerState>) -> Self {
        Self {
            id,
            basis: server.basis.current(),
            assembler: Assembler::default(),
            server,
            now: MonoMillis::default(),
            connections: Vec::new(),
            ready: VecDeque::new(),
            flagged: VecDeque::new(),
            postponed: Vec::new(),
            postponed_under: Obstacles::default(),
            holds: Holds::default(),
            client_memory_limit: None,
            evictions_seen: 0,
            exemptions: Default::default(),
            tasks: Tasks::default(),
            tasks_are_owed: false,
            awaiting: Awaiting::default(),
            listings: Listings::default(),
            links: Links::default(),
            backlog: None,
            pool: Pool::with_limit(usize::MAX),
            most_spare_bytes: usize::MAX,
            recent_input: Recent::default(),
            recent_output: Recent::default(),
        }
    }

    #[inline]
    pub fn basis(&self) -> &Arc<Basis> {
        &self.basis
    }

    /// The time at the start of this turn.
    #[inline]
    pub fn now(&self) -> MonoMillis {
        self.now
    }

    #[inline]
    pub fn buffers(&mut self) -> &mut Pool {
        &mut self.pool
    }

    /// For the pool, and as much again for the core's empty rounds.
    #[inline]
    pub fn most_spare_bytes(&self) -> usize {
        self.most_spare_bytes
    }

    pub fn peer(&mut self, token: usize) -> &Peer {
        &occupant(&mut self.connections, token).info.peer
    }

    /// Takes a new connection under a free token, or gives the reply that turns it away.
    pub fn on_accepted(
        &mut self,
        token: usize,
        peer: Peer,
        now: MonoMillis,
    ) -> Result<(), &'static str> {
        self.on_accepted_for((self.id, token), peer, now)
    }

    /// The same for any core, whose router must then be told [`Self::on_socket_arrived`] unless it
    /// is this one.
    pub fn on_accepted_for(
        &mut self,
        (core, token): (ShardId, usize),
        peer: Peer,
        now: MonoMillis,
    ) -> Result<(), &'static str> {
        self.refresh_basis();
        let config = &self.basis.config;
        let has_no_password = self.basis.users.default_user().needs_no_password;
        let admitted = if config.protected_mode && has_no_password && !peer.is_local {
            Err(PROTECTED)
        } else {
            self.register((core, token), peer, config.maxclients as usize, now)
                .ok_or(TOO_MANY_CLIENTS)
        };
        let info = admitted.inspect_err(|_| self.tally().count(Traffic::RejectedConnections, 1))?;
        self.tally().count(Traffic::Connections, 1);
        if core == self.id {
            let session = lock(&info.session).clone();
            self.insert(token, Connection::new(info, session));
        }
        Ok(())
    }

    /// Registers a new connection, unless there are `limit` already.
    fn register(
        &self,
        (core, token): (ShardId, usize),
        peer: Peer,
        limit: usize,
        now: MonoMillis,
    ) -> Option<Arc<ClientInfo>> {
        self.server.clients.admit(self.id, limit, |id| {
            let recipient = Recipient { id, core, token: token as u32 };
            let is_open = self.basis.users.is_open();
            let mut session = Session::new(recipient, peer.is_local, is_open);
            session.caller.uses_tls = peer.uses_tls;
            let session = session.into();
            let own_bytes = size_of::<Connection>() + size_of::<ClientInfo>();
            let info = ClientInfo {
                recipient,
                connected_at: now,
                peer,
                session,
                own_bytes,
                ..ClientInfo::default()
            };
            info.active_at.set(now.0);
            info
        })
    }

    fn insert(&mut self, token: usize, connection: Connection) -> &mut Connection {
        if token >= self.connections.len() {
            self.connections.resize_with(token + 1, || None);
        }
        self.connections[token].insert(connection)
    }

    /// The client will send no more.
    pub fn on_input_ended(&mut self, token: usize) {
        let connection = occupant(&mut self.connections, token);
        connection.input_ended = true;
        self.tasks.abandon(connection);
        self.review_awaiting();
        self.flag(token);
    }

    /// The socket has failed.
    pub fn on_broken(&mut self, token: usize) {
        let connection = occupant(&mut self.connections, token);
        connection.dropped = true;
        (connection.outbox, connection.later_pushes) = (Outbox::default(), None);
        self.listings.must_review = true;
        self.tasks.abandon(connection);
        self.review_awaiting();
        self.flag(token);
    }

    #[inline(always)]
    pub fn on_sent(&mut self, token: usize, chunk: Chunk) {
        let connection = occupant(&mut self.connections, token);
        connection.sending = 0;
        self.links.wants_turn |= connection.lag > 0;
        connection.info.output_len.set(connection.outbox.len() as u64);
        if let Chunk::Buffer(buffer) = chunk {
            self.pool.recycle(buffer);
        } else {
            connection.outbox.on_sent(&chunk);
            connection.publish_output(&mut self.recent_output);
        }
        if connection.outbox.len() > 0 || connection.is_finishing() {
            // A client that is still reading its replies is not idle.
            connection.info.active_at.set(self.now.0);
            self.flag(token);
        }
        self.charge(token);
    }

    /// How many connections may need an action.
    #[inline]
    pub fn flagged_count(&self) -> usize {
        self.flagged.len()
    }

    /// The next action, if it is to send one buffer that nothing awaits. Nearly all are, and as an
    /// [`Action`] each would pass through memory several times.
    #[inline(always)]
    pub fn next_plain_send(&mut self) -> Option<(usize, Vec<u8>)> {
        let token = *self.flagged.front()?;
        let connection = occupant(&mut self.connections, token);
        let is_ordinary = connection.paused == connection.should_pause(&self.basis)
            && connection.intake.is_direct == connection.intake.wants_direct()
            && connection.can_send()
            && !(connection.dropped || connection.lag > 0 || connection.is_finishing());
        let bytes = is_ordinary.then(|| connection.outbox.take_only_buffer())??;
        self.flagged.pop_front();
        connection.flagged = false;
        self.begin_sending(token, bytes.len());
        Some((token, bytes))
    }

    #[inline(always)]
    fn begin_sending(&mut self, token: usize, len: usize) {
        let connection = occupant(&mut self.connections, token);
        connection.sending = len;
        connection.publish_output_len(&mut self.recent_output);
        connection.info.bytes_out.add(len as u64);
        let tally = self.tally();
        tally.count(Traffic::Writes, 1);
        tally.count(Traffic::BytesOut, len);
    }

    #[inline]
    pub fn next_action(&mut self) -> Option<Action> {
        loop {
            let token = *self.flagged.front()?;
            let connection = occupant(&mut self.connections, token);
            if connection.paused != connection.should_pause(&self.basis) {
                connection.paused = !connection.paused;
                let act =
                    if connection.paused { Action::PauseReading } else { Action::ResumeReading };
                return Some(act(token));
            }
            if connection.intake.is_direct != connection.intake.wants_direct() {
                connection.intake.is_direct ^= true;
                return Some(Action::ReadDirectly(token, connection.intake.is_direct));
            }
            self.flagged.pop_front();
            connection.flagged = false;
            if connection.dropped && connection.phase == Phase::Idle
                || connection.is_finishing() && connection.unsent() == 0
            {
                self.server.clients.remove(connection.info.recipient.id);
                if connection.session.gets_pushes() {
                    self.tasks.departures.push(connection.info.recipient);
                }
                if connection.session.role != Role::Client {
                    self.unlink(token);
                }
                self.discharge(token);
                self.connections[token] = None;
                return Some(Action::Close(token));
            }
            let chunk = connection.can_send().then(|| connection.outbox.take(&mut self.pool));
            connection.publish_output(&mut self.recent_output);
            if let Some(Some(chunk)) = chunk {
                let awaited =
                    connection.outbox.len() + connection.lag > 0 || connection.is_finishing();
                self.begin_sending(token, chunk.size());
                return Some(Action::Send { token, chunk, awaited });
            }
        }
    }

    #[inline]
    pub fn set_time(&mut self, now: MonoMillis) {
        self.now = now;
        self.tally().turn_began_at.set(now.0);
        while let Some(token) = self.tasks.pop_overdue(now) {
            self.tasks.on_overdue(occupant(&mut self.connections, token), now);
        }
    }

    #[inline]
    pub fn next_timeout(&self) -> Option<MonoMillis> {
        // Nothing rings when a pause is lifted on another core, so those held back look often.
        let look_again = (!self.postponed.is_empty()).then_some(self.now + POSTPONED_INTERVAL);
        let look_again = look_again.into_iter().chain(self.holds.deadline(self.now));
        self.tasks.next_deadline().into_iter().chain(look_again).chain(self.awaiting.deadline).min()
    }

    /// Gives connections what has become ready for them outside any round.
    #[inline]
    pub fn tend(&mut self, host: &dyn Host) {
        if self.has_holds() {
            self.release_holds();
        }
        self.answer_awaiting(host);
        if !self.listings.is_empty() {
            self.tend_listings(host);
        }
        self.feed_replicas();
        self.tend_primary();
    }

    /// Whether it has work although no connection has a request.
    #[inline]
    pub fn wants_turn(&self) -> bool {
        self.links.wants_turn || self.has_exemptions() || self.can_call_next_lister()
    }

    #[inline]
    pub fn refresh_basis(&mut self) {
        self.server.basis.refresh(&mut self.basis);
    }

    /// Once a tick.
    pub fn review_buffers(&mut self) {
        let most = self.basis.config.most_spare_bytes(self.server.routers.len());
        if std::mem::replace(&mut self.most_spare_bytes, most) != most {
            self.pool = Pool::with_limit(most);
        }
        let ((new, freed), tally) = (self.pool.trim(), self.tally());
        tally.count(Traffic::NewBuffers, new);
        tally.count(Traffic::FreedBuffers, freed);
        tally.recent_input.set(self.recent_input.peak());
        tally.recent_output.set(self.recent_output.peak());
    }

    #[inline]
    pub fn review_memory(&mut self) {
        self.review_clients();
    }

    #[inline]
    fn check_output(&mut self, token: usize, has_overflowed: bool) {
        let connection = occupant(&mut self.connections, token);
        let counted_as = Some(Traffic::OutputLimitClosures);
        if has_overflowed || connection.is_over_output_limit(&self.basis.config, self.now) {
            self.expel(token, counted_as, "passed client-output-buffer-limit");
        } else if connection.unsent() > STRANGER_LIMIT
            && !connection.session.is_authenticated(&self.basis)
        {
            self.expel(token, counted_as, "ran up replies without logging in");
        }
        self.charge(token);
    }

    /// Once a second. Closes the connections that have been idle, or over their soft output limit,
    /// for too long.
    pub fn close_overdue(&mut self) {
        self.keep_links_alive();
        self.recent_input.begin_second();
        self.recent_output.begin_second();
        let basis = Arc::clone(&self.basis);
        for token in 0..self.connections.len() {
            let Some(connection) = &mut self.connections[token] else { continue };
            let [this_second, last_second] = &connection.info.output_peaks;
            last_second.set(this_second.get());
            this_second.set(connection.unsent() as u64);
            connection.trim_input(&mut self.recent_input);
            if connection.is_idle() {
                connection.link = None;
            }
            if connection.has_timed_out(&basis.config, self.now) {
                log::debug!("Closing idle client {}", connection.info.peer.address);
                self.on_broken(token);
            } else {
                self.check_output(token, false);
            }
        }
    }

    #[cold]
    fn expel_for_input(&mut self, token: usize) {
        let offence =
            match occupant(&mut self.connections, token).session.is_authenticated(&self.basis) {
                true => "passed client-query-buffer-limit",
                false => "sent a long request without logging in",
            };
        self.expel(token, Some(Traffic::InputLimitClosures), offence);
    }

    #[cold]
    fn expel(&mut self, token: usize, counted_as: Option<Traffic>, offence: &str) {
        let Connection { info, dropped: false, .. } = occupant(&mut self.connections, token) else {
            return;
        };
        log::warn!(
            "Closing client id={} addr={}: it {offence}",
            info.recipient.id,
            info.peer.address
        );
        counted_as.inspect(|traffic| self.tally().count(*traffic, 1));
        self.on_broken(token);
    }

    #[inline]
    fn flag(&mut self, token: usize) {
        if !std::mem::replace(&mut occupant(&mut self.connections, token).flagged, true) {
            self.flagged.push_back(token);
        }
    }

    #[inline]
    fn tally(&self) -> &RouterTally {
        &self.server.routers[self.id.index()]
    }
}

#[inline]
fn occupant(connections: &mut [Option<Connection>], token: usize) -> &mut Connection {
    connections[token].as_mut().expect("a slot has events only between its accept and its close")
}
