//! The part of a core that owns connections: their input, their place in rounds, their replies.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::assembly::Assembler;
use super::blocked::Blocked;
use super::buffers::{Chunk, Outbox, Pool};
use super::connection::{Connection, Phase};
use super::server::Server;
use crate::base::fault::{Fault, injected};
use crate::base::sync::{Ordering, lock};
use crate::base::{Millis, MonoMillis, ShardId};
use crate::command::{Card, Errand, Peer, RouterTally, Session, Traffic};
use crate::commit::Letter;
use crate::control::Control;
use crate::plan::{Client, Ending, Planner, REQUEST_LIMIT, Round};
use crate::resp::{Parser, Piece, Protocol, Replies};
use crate::store::{Notice, Recipient};

/// From this length, subscribers share a message instead of each having a copy.
const SHARED_PUSH_LEN: usize = 4096;
const POSTPONED_INTERVAL: Millis = Millis(2);
const TOO_MANY_CLIENTS: &str = "-ERR max number of clients reached\r\n";
const PROTECTED: &str = "-DENIED Redis is running in protected mode because protected mode is \
    enabled and no password is set for the default user. Only loopback and the Unix socket may \
    connect. Set requirepass, or, if the network is trusted, set protected-mode to no.\r\n";

/// Something to do to the socket in a slot.
#[derive(Debug)]
pub enum Action {
    /// Answer with [`Router::on_sent`] once all of it is sent. If `awaited`, more depends on that,
    /// so the core must not sleep through it.
    Send {
        slot: usize,
        chunk: Chunk,
        awaited: bool,
    },
    PauseReading(usize),
    ResumeReading(usize),
    /// The router has forgotten the slot, and wants no more events for it.
    Close(usize),
}

pub struct Router {
    id: ShardId,
    server: Arc<Server>,
    control: Arc<Control>,
    now: MonoMillis,
    connections: Vec<Option<Connection>>,
    /// Connections that may have a whole request, in the order in which they get their turn.
    ready: VecDeque<usize>,
    /// Connections that may need an action.
    flagged: VecDeque<usize>,
    /// Connections whose next command must wait, and what [`Self::hold`] was for them.
    postponed: Vec<usize>,
    postponed_under: (Option<u64>, bool),
    blocked: Blocked,
    /// The last round had no room for errands, so the next one starts with them.
    errands_are_owed: bool,
    pool: Pool,
    assembler: Assembler,
}

impl Router {
    pub(super) fn new(id: ShardId, server: Arc<Server>) -> Self {
        Self {
            id,
            control: server.state.control.current(),
            assembler: Assembler::new(server.shards.len()),
            server,
            now: MonoMillis::default(),
            connections: Vec::new(),
            ready: VecDeque::new(),
            flagged: VecDeque::new(),
            postponed: Vec::new(),
            postponed_under: (None, false),
            blocked: Blocked::default(),
            errands_are_owed: false,
            pool: Pool::default(),
        }
    }

    #[inline]
    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// The time at the start of this turn.
    #[inline]
    pub fn now(&self) -> MonoMillis {
        self.now
    }

    /// Takes a new connection into a free slot, or gives the reply that turns it away.
    pub fn on_accepted(
        &mut self,
        slot: usize,
        peer: Peer,
        now: MonoMillis,
    ) -> Result<(), &'static str> {
        self.refresh_control();
        let config = &self.control.config;
        let is_open = config.requirepass.is_empty();
        let admitted = if config.protected_mode && is_open && !peer.is_local {
            Err(PROTECTED)
        } else {
            let card_for = |id| {
                let recipient = Recipient { id, core: self.id, slot: slot as u32 };
                let session = Session::new(recipient, peer.is_local, is_open).into();
                let card = Card { recipient, connected_at: now, peer, session, ..Card::default() };
                card.active_at.set(now.0);
                card
            };
            let limit = config.maxclients as usize;
            self.server.state.clients.admit(limit, card_for).ok_or(TOO_MANY_CLIENTS)
        };
        let card = admitted.inspect_err(|_| self.tally().count(Traffic::RejectedConnections, 1))?;
        self.tally().count(Traffic::Connections, 1);
        if slot >= self.connections.len() {
            self.connections.resize_with(slot + 1, || None);
        }
        let session = lock(&card.session).clone();
        self.connections[slot] = Some(Connection::new(card, session));
        Ok(())
    }

    #[inline]
    pub fn on_received(&mut self, slot: usize, bytes: &[u8]) {
        let tally = &self.server.state.routers[self.id.index()];
        tally.count(Traffic::Reads, 1);
        tally.count(Traffic::BytesIn, bytes.len());
        let connection = occupant(&mut self.connections, slot);
        if connection.dropped || connection.session.closing && connection.phase != Phase::InFlight {
            return;
        }
        connection.card.bytes_in.add(bytes.len() as u64);
        self.pool.supply(&mut connection.input.bytes);
        connection.input.bytes.extend_from_slice(bytes);
        if connection.phase == Phase::Idle
            || connection.phase == Phase::InFlight && injected(Fault::TwoInFlight)
        {
            connection.phase = Phase::Ready;
            self.ready.push_back(slot);
        } else if connection.should_pause() {
            self.flag(slot);
        } else if connection.phase == Phase::Blocked {
            connection.card.input_len.set(connection.unread() as u64);
            if connection.unread()
                > self.control.config.client_query_buffer_limit.min(REQUEST_LIMIT)
            {
                self.expel_for_input(slot);
            }
        }
    }

    /// The client will send no more.
    pub fn on_input_ended(&mut self, slot: usize) {
        let connection = occupant(&mut self.connections, slot);
        connection.input_ended = true;
        self.blocked.abandon(connection);
        self.flag(slot);
    }

    /// The socket has failed.
    pub fn on_broken(&mut self, slot: usize) {
        let connection = occupant(&mut self.connections, slot);
        connection.dropped = true;
        connection.outbox = Outbox::default();
        self.blocked.abandon(connection);
        self.flag(slot);
    }

    #[inline]
    pub fn on_sent(&mut self, slot: usize, chunk: Chunk) {
        let connection = occupant(&mut self.connections, slot);
        connection.sending = 0;
        if let Chunk::Buffer(buffer) = chunk {
            self.pool.recycle(buffer);
        }
        if connection.outbox.len() > 0 || connection.is_finishing() {
            // A client that is still reading its replies is not idle.
            connection.card.active_at.set(self.now.0);
            self.flag(slot);
        }
    }

    #[inline]
    pub fn next_action(&mut self) -> Option<Action> {
        loop {
            let slot = *self.flagged.front()?;
            let connection = occupant(&mut self.connections, slot);
            if connection.paused != connection.should_pause() {
                connection.paused = !connection.paused;
                let act =
                    if connection.paused { Action::PauseReading } else { Action::ResumeReading };
                return Some(act(slot));
            }
            self.flagged.pop_front();
            connection.flagged = false;
            if connection.dropped && connection.phase == Phase::Idle
                || connection.is_finishing() && connection.unsent() == 0
            {
                self.server.state.clients.remove(connection.card.recipient.id);
                if connection.session.gets_pushes() {
                    self.blocked.departures.push(connection.card.recipient);
                }
                self.connections[slot] = None;
                return Some(Action::Close(slot));
            }
            let chunk = (connection.sending == 0).then(|| connection.outbox.take(&mut self.pool));
            connection.card.output_len.set(connection.outbox.len() as u64);
            if let Some(Some(chunk)) = chunk {
                connection.sending = chunk.len();
                connection.card.bytes_out.add(chunk.len() as u64);
                let awaited = connection.outbox.len() > 0 || connection.is_finishing();
                self.tally().count(Traffic::Writes, 1);
                self.tally().count(Traffic::BytesOut, chunk.len());
                return Some(Action::Send { slot, chunk, awaited });
            }
        }
    }

    #[inline]
    pub(super) fn set_time(&mut self, now: MonoMillis) {
        self.now = now;
        while let Some(slot) = self.blocked.pop_overdue(now) {
            self.blocked.ask(occupant(&mut self.connections, slot), Errand::TimeOut);
        }
    }

    #[inline]
    pub(super) fn next_timeout(&self) -> Option<MonoMillis> {
        // Nothing rings when a pause is lifted on another core, so those held back look often.
        let look_again = (!self.postponed.is_empty()).then_some(self.now + POSTPONED_INTERVAL);
        self.blocked.next_deadline().into_iter().chain(look_again).min()
    }

    #[inline]
    pub(super) fn refresh_control(&mut self) {
        self.server.state.control.refresh(&mut self.control);
    }

    #[inline]
    pub(super) fn has_requests(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn has_errands(&self) -> bool {
        self.blocked.has_errands()
    }

    /// Lets the connections that were held back try again, if what held them has changed.
    #[inline]
    pub(super) fn resume_postponed(&mut self) {
        if self.postponed.is_empty() || self.postponed_under == self.hold() {
            return;
        }
        self.tally().postponed.set(0);
        self.ready.extend(self.postponed.drain(..));
    }

    /// The pause in force, by the version of control, and whether a script is busy.
    fn hold(&self) -> (Option<u64>, bool) {
        let is_paused = self.control.pause.is_some_and(|pause| self.now < pause.until);
        (is_paused.then_some(self.control.version), self.server.state.busy.is_set())
    }

    #[cold]
    fn postpone(&mut self, slot: usize) {
        self.resume_postponed();
        occupant(&mut self.connections, slot).phase = Phase::Ready;
        self.postponed_under = self.hold();
        if self.postponed_under == (None, false) {
            return self.ready.push_back(slot);
        }
        self.postponed.push(slot);
        self.tally().postponed.set(self.postponed.len() as u64);
    }

    /// Fills a round from the connections that are ready, and the errands of those that are blocked.
    pub(super) fn plan(&mut self, planner: &mut Planner) {
        if planner.conditions().is_busy {
            return self.plan_requests(planner);
        } else if !self.errands_are_owed {
            self.plan_requests(planner);
        }
        self.errands_are_owed = planner.is_closed() && self.blocked.has_errands();
        if !planner.is_closed() {
            self.blocked.plan(planner);
        }
    }

    fn plan_requests(&mut self, planner: &mut Planner) {
        while !planner.is_full()
            && let Some(slot) = self.ready.pop_front()
        {
            let connection = occupant(&mut self.connections, slot);
            if connection.dropped || connection.card.killed.load(Ordering::Relaxed) {
                connection.phase = Phase::Idle;
                self.flag(slot);
                continue;
            }
            if connection.awaited_mail > 0 && planner.conditions().is_busy {
                self.postpone(slot);
                break;
            }
            let hard_limit = connection.output_limit(&self.control.config).hard;
            let room = (hard_limit > 0).then(|| hard_limit.saturating_sub(connection.unsent()));
            let input = std::mem::take(&mut connection.input);
            let Connection { session, awaited_mail, .. } = connection;
            connection.ending = planner.add_client(slot, input, session, room, *awaited_mail > 0);
            connection.phase = Phase::InFlight;
            if connection.ending == Ending::Deferred {
                // Nothing else is planned now, so that it can open the next round.
                break;
            }
        }
    }

    /// Hands out the replies of a finished round, or takes back the requests of a stale one.
    pub(super) fn answer(&mut self, round: &mut Round) {
        let is_stale = round.is_stale();
        if is_stale {
            self.blocked.rewind(round);
        } else {
            self.assembler.begin(round);
            if !round.verdicts.is_empty() {
                let tally = &mut lock(&self.tally().commands);
                round.verdicts.iter().for_each(|verdict| verdict.count_in(tally));
            }
        }
        for index in 0..round.clients.len() {
            if is_stale {
                self.rewind(&mut round.clients[index]);
            } else {
                self.deliver(round, index);
            }
            self.take_back(&mut round.clients[index]);
        }
    }

    #[cold]
    fn rewind(&mut self, client: &mut Client) {
        let connection = occupant(&mut self.connections, client.slot);
        if let Some(before) = client.session_before.take() {
            connection.session = *before;
        }
        client.input.parser = Parser::default();
        connection.ending = Ending::Capped;
    }

    #[inline]
    fn deliver(&mut self, round: &mut Round, index: usize) {
        let client = &mut round.clients[index];
        let (slot, connection) = (client.slot, occupant(&mut self.connections, client.slot));
        client.input.start = client.end;
        let card = &connection.card;
        card.active_at.set(self.now.0);
        if client.commands > 0 {
            card.commands.add(client.commands as u64);
            card.last_row.set(client.last_row.map_or(0, |row| row.number as u64 + 1));
            self.server.state.routers[self.id.index()].count(Traffic::Commands, client.commands);
        }
        connection.awaited_mail += client.mailed;
        if client.session_before.is_some() {
            if let Some(returned) =
                client.returned_session.and_then(|at| lock(&round.carried[at]).take())
            {
                connection.session = returned;
            }
            if connection.session.closing {
                card.has_gone.store(true, Ordering::Relaxed);
            }
            if connection.awaited_mail == 0 {
                connection.wire_protocol = connection.session.caller.protocol;
            }
            lock(&card.session).clone_from(&connection.session);
        }

        connection.last_reply_muted =
            round.runs[client.runs.clone()].last().is_some_and(|run| run.muted);
        let overflowed = client.room.as_mut().is_some_and(|room| *room.get_mut() == 0);
        self.assembler.replies(round, index, !connection.dropped && !overflowed, |piece| {
            connection.outbox.push(piece, &mut self.pool);
        });
        self.check_output(slot, overflowed);
    }

    #[inline]
    fn check_output(&mut self, slot: usize, has_overflowed: bool) {
        let connection = occupant(&mut self.connections, slot);
        if has_overflowed || connection.is_over_output_limit(&self.control.config, self.now) {
            self.expel(
                slot,
                Some(Traffic::OutputLimitClosures),
                "passed client-output-buffer-limit",
            );
        }
    }

    #[inline]
    fn take_back(&mut self, client: &mut Client) {
        let slot = client.slot;
        let connection = occupant(&mut self.connections, slot);
        let has_news = connection.take_back(std::mem::take(&mut client.input), &mut self.pool);
        connection.card.input_len.set(connection.unread() as u64);
        let has_more =
            has_news || connection.ending != Ending::Exhausted && connection.unread() > 0;
        connection.phase = Phase::Idle;
        if let Some(waiter) = client.waiter.take() {
            self.blocked.block(connection, waiter, self.now);
            if connection.dropped || connection.input_ended {
                self.blocked.abandon(connection);
            }
            return self.flag(slot);
        }
        match connection.ending {
            Ending::Oversized => self.expel_for_input(slot),
            Ending::Hostile => {
                self.expel(slot, None, "spoke HTTP, as a cross-protocol attack does")
            }
            _ if !has_more || connection.session.closing => {}
            Ending::Postponed => self.postpone(slot),
            Ending::Deferred => {
                connection.phase = Phase::Ready;
                self.ready.push_front(slot);
            }
            Ending::Exhausted | Ending::Capped => {
                connection.phase = Phase::Ready;
                self.ready.push_back(slot);
            }
        }
        self.flag(slot);
    }

    pub(super) fn on_letter(&mut self, letter: Letter) {
        match letter {
            Letter::Notice(recipient, notice) => self.on_notice(recipient, notice),
            Letter::Push(audience, part, push) => {
                audience.members()[part].iter().for_each(|member| self.on_push(*member, &push));
            }
        }
    }

    fn on_push(&mut self, recipient: Recipient, push: &Bytes) {
        let Some(connection) = addressee(&mut self.connections, recipient) else { return };
        if connection.dropped || connection.is_finishing() {
            return;
        }
        let is_array = push[0] == b'>' && connection.wire_protocol == Protocol::Resp2;
        let marker = if is_array { b"*" } else { &push[..1] };
        connection.outbox.push(Piece::Copied(marker), &mut self.pool);
        if push.len() < SHARED_PUSH_LEN {
            connection.outbox.push(Piece::Copied(&push[1..]), &mut self.pool);
        } else {
            connection.outbox.push(Piece::Shared(&push.slice(1..)), &mut self.pool);
        }
        self.check_output(recipient.slot as usize, false);
        self.flag(recipient.slot as usize);
    }

    fn on_notice(&mut self, recipient: Recipient, notice: Notice) {
        let slot = recipient.slot as usize;
        let Some(connection) = addressee(&mut self.connections, recipient) else { return };
        match notice {
            Notice::Close => self.on_broken(slot),
            Notice::CloseAfterReply => self.on_input_ended(slot),
            Notice::Invalidate(_) | Notice::RedirectBroken(_) => {
                let push = tracking_push(
                    notice,
                    connection.wire_protocol,
                    connection.session.is_subscribed(),
                );
                push.inspect(|push| self.on_push(recipient, push));
            }
            Notice::Wake => self.blocked.ask(connection, Errand::Retry),
            Notice::Served(_) | Notice::Reply(..) if connection.dropped => {}
            Notice::Reply(reply, protocol) => {
                (connection.awaited_mail, connection.wire_protocol) =
                    (connection.awaited_mail - 1, protocol);
                connection.outbox.push(Piece::Copied(&reply), &mut self.pool);
                self.check_output(slot, false);
                self.flag(slot);
            }
            Notice::Served(reply) => {
                self.blocked.unblock(connection);
                connection.card.active_at.set(self.now.0);
                if !connection.last_reply_muted {
                    connection.outbox.push(Piece::Copied(&reply), &mut self.pool);
                }
                if connection.phase == Phase::Idle && connection.unread() > 0 {
                    connection.phase = Phase::Ready;
                    self.ready.push_back(slot);
                }
                self.check_output(slot, false);
                self.flag(slot);
            }
        }
    }

    /// Closes the connections that have been idle, or over their soft output limit, for too long.
    pub(super) fn close_overdue(&mut self) {
        let control = Arc::clone(&self.control);
        for slot in 0..self.connections.len() {
            let Some(connection) = &mut self.connections[slot] else { continue };
            if connection.has_timed_out(&control.config, self.now) {
                log::debug!("Closing idle client {}", connection.card.peer.address);
                self.on_broken(slot);
            } else {
                self.check_output(slot, false);
            }
        }
    }

    #[cold]
    fn expel_for_input(&mut self, slot: usize) {
        self.expel(slot, Some(Traffic::InputLimitClosures), "passed client-query-buffer-limit");
    }

    #[cold]
    fn expel(&mut self, slot: usize, counted_as: Option<Traffic>, offence: &str) {
        let Connection { card, dropped: false, .. } = occupant(&mut self.connections, slot) else {
            return;
        };
        log::warn!(
            "Closing client id={} addr={}: it {offence}",
            card.recipient.id,
            card.peer.address
        );
        counted_as.inspect(|traffic| self.tally().count(*traffic, 1));
        self.on_broken(slot);
    }

    #[inline]
    fn flag(&mut self, slot: usize) {
        if !std::mem::replace(&mut occupant(&mut self.connections, slot).flagged, true) {
            self.flagged.push_back(slot);
        }
    }

    #[inline]
    fn tally(&self) -> &RouterTally {
        &self.server.state.routers[self.id.index()]
    }
}

/// In RESP2, only a subscriber to which a tracker redirects can be told anything.
fn tracking_push(notice: Notice, protocol: Protocol, is_subscribed: bool) -> Option<Bytes> {
    let mut push = Replies::default();
    push.switch_to(protocol);
    let (heading, keys): (&[&str], _) = match (notice, protocol) {
        (Notice::RedirectBroken(id), Protocol::Resp3) => {
            push.push(2);
            push.bulk("tracking-redir-broken");
            push.count(id as usize);
            return Some(push.into_bytes());
        }
        (Notice::Invalidate(all), Protocol::Resp3) => (&["invalidate"], all.keys),
        (Notice::Invalidate(all), _) if all.is_redirected && is_subscribed => {
            (&["message", "__redis__:invalidate"], all.keys)
        }
        _ => return None,
    };
    push.push(heading.len() + 1);
    heading.iter().for_each(|word| push.bulk(word));
    match keys {
        None => push.null(),
        Some(keys) => {
            push.array(keys.len());
            keys.iter().for_each(|key| push.bulk(key));
        }
    }
    Some(push.into_bytes())
}

/// The connection, unless it has closed.
fn addressee(
    connections: &mut [Option<Connection>],
    recipient: Recipient,
) -> Option<&mut Connection> {
    let connection = connections.get_mut(recipient.slot as usize)?.as_mut();
    connection.filter(|connection| connection.session.caller.recipient.id == recipient.id)
}

#[inline]
fn occupant(connections: &mut [Option<Connection>], slot: usize) -> &mut Connection {
    connections[slot].as_mut().expect("a slot has events only between its accept and its close")
}
