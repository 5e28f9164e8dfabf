//! Putting a router's connections into rounds, and taking them out again with their replies.

use super::ahead::WORTH_PLANNING_AHEAD;
use super::assembly::Outcome;
use super::connection::{Connection, Phase};
use super::holds::Hold;
use super::{Router, occupant};
use crate::base::sync::{Ordering, lock};
use crate::engine::context::{Job, Traffic};
use crate::engine::host::Host;
use crate::engine::plan::{Backlog, Client, Ending, Planner, Round};
use crate::engine::session::{Role, Session};
use crate::protocol::resp::Parser;

/// A round is closed once it has had to leave out this many connections, each of which is parsed again.
const MOST_ASIDE: usize = 16;

/// How many bytes of its primary's stream a replica may have applied that its own file lacks.
const PRIMARY_LEAD: u64 = 16 << 20;

/// What may make a connection's next command wait.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Obstacles {
    /// By the version of the basis.
    pause: Option<u64>,
    is_busy: bool,
    backlog: Option<Backlog>,
}

impl Router {
    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.ready.is_empty() || self.primary_to_plan().is_some()
    }

    /// Whether it has nothing for its sockets until it has planned another round.
    #[inline]
    pub fn is_gathering(&self) -> bool {
        self.flagged.is_empty() && !self.ready.is_empty()
    }

    #[inline]
    pub fn has_tasks(&self) -> bool {
        self.tasks.has_any() && self.backlog.is_none()
    }

    #[inline]
    pub fn take_exclusive_tasks(&mut self) {
        self.tasks.exclusive.extend(self.server.exclusive.take());
    }

    /// Fills a round from the connections that are ready, and the tasks of those that are blocked.
    pub fn plan(&mut self, planner: &mut Planner) {
        if planner.conditions().is_busy || self.backlog.is_some() {
            return self.plan_requests(planner);
        } else if let Some(task) = self.tasks.exclusive.pop_front() {
            return planner.add_exclusive(task, std::mem::take(&mut self.tasks.call_offs));
        } else if !self.tasks_are_owed {
            self.plan_requests(planner);
        }
        self.tasks_are_owed = planner.is_closed() && self.tasks.has_any();
        if !planner.is_closed() {
            self.tasks.plan(planner);
        }
    }

    fn plan_requests(&mut self, planner: &mut Planner) {
        let (mut aside, mut is_deferred, ahead) = (Vec::new(), false, self.primary_to_plan());
        while !planner.is_full()
            && aside.len() < MOST_ASIDE
            && let Some(token) = self.ready.pop_front()
        {
            let connection = occupant(&mut self.connections, token);
            connection.dropped |= connection.is_outdated(&self.basis);
            if connection.dropped || connection.info.killed.load(Ordering::Relaxed) {
                connection.phase = Phase::Idle;
                self.flag(token);
                continue;
            }
            if connection.holds > 0 {
                self.holds.ready.push(token);
                continue;
            }
            if connection.awaited_replies > 0 && planner.conditions().is_busy {
                self.postpone(token);
                self.flag(token);
                break;
            }
            if connection.session.caller.is_trusted
                && connection.unread() >= WORTH_PLANNING_AHEAD
                && connection.input.parser.is_at_rest()
                && self.plan_ahead(planner, token)
            {
                continue;
            }
            let connection = occupant(&mut self.connections, token);
            let hard_limit = connection.output_limit(&self.basis.config).hard;
            let room = (hard_limit > 0 && connection.session.role == Role::Client)
                .then(|| hard_limit.saturating_sub(connection.unsent()));
            let input = std::mem::take(&mut connection.input);
            let Connection { session, link, awaited_replies, .. } = connection;
            connection.ending =
                planner.add_client(token, input, (session, link), room, *awaited_replies > 0);
            if connection.ending == Ending::Aside {
                connection.input = planner.remove_last_client();
                aside.push(token);
                continue;
            }
            connection.phase = Phase::InFlight;
            if connection.ending == Ending::Deferred {
                // Nothing else is planned now, so that it can open the next round.
                is_deferred = true;
                break;
            }
        }
        if let Some(token) = ahead.filter(|_| !planner.is_closed() && !is_deferred) {
            self.plan_ahead(planner, token);
        }
        self.listings.on_planned(planner.lister);
        aside.into_iter().rev().for_each(|token| self.ready.push_front(token));
    }

    /// Hands out the replies of a finished round, or takes back the requests of a stale one.
    pub fn answer(&mut self, round: &mut Round, host: &dyn Host) {
        let is_stale = round.is_stale();
        if is_stale {
            self.tasks.rewind(round);
        } else {
            if !round.tails.is_empty() {
                round.take_back_called_off();
                self.tasks.take_back_tails(round, false);
            }
            self.assembler.begin(round);
            let tally = self.tally();
            tally.count(Traffic::RoundsWithClients, usize::from(!round.clients.is_empty()));
            tally.count(Traffic::Shares, round.clients.len());
            tally.largest_round.raise_to(round.command_count() as u64);
            if !round.local_calls.is_empty() || !round.splits.is_empty() {
                self.count_calls(round, host);
            }
        }
        for index in 0..round.clients.len() {
            if *round.clients[index].is_answered.get_mut() {
                if !is_stale {
                    self.assembler.replies(round, index, false, |_| {});
                }
                continue;
            } else if is_stale {
                self.rewind(&mut round.clients[index]);
            } else {
                self.deliver(round, index);
            }
            if self.catch_up(&mut round.clients[index], is_stale) {
                self.take_back(&mut round.clients[index]);
            }
            self.charge(round.clients[index].token);
        }
        if let Some(handover) = round.handover.get() {
            handover.writers.iter().for_each(|writer| self.hold_writer(*writer, handover));
        }
    }

    /// Counts what no one shard could.
    #[inline(never)]
    fn count_calls(&self, round: &mut Round, host: &dyn Host) {
        let (tally, job) = (&mut lock(&self.tally().commands), Job { server: &self.server, host });
        round.local_calls.iter().for_each(|call| call.count_in(tally));
        round.time_splits(tally, |call, nanos, config| job.report_slow(call, nanos, None, config));
    }

    #[cold]
    fn rewind(&mut self, client: &mut Client) {
        let connection = occupant(&mut self.connections, client.token);
        if let Some(before) = client.resumed_session.take().or_else(|| client.session_before.take())
        {
            connection.session = *before;
        }
        client.input.parser = Parser::default();
        connection.ending = Ending::Continued;
    }

    #[inline]
    fn deliver(&mut self, round: &mut Round, index: usize) {
        let is_undone = round.take_back_failed_trial(index);
        let client = &mut round.clients[index];
        if is_undone {
            self.rewind(client);
        }
        let returned = client.returned_session.and_then(|at| lock(&round.carried[at]).take());
        self.account(client, returned);
        // Deliveries wait for the file, so one that causes them must too, or they would pile up.
        let (token, awaits_file) =
            (client.token, *client.awaits_commit.get_mut() || client.ordered > 0);
        if let Some(written) = round.written.get() {
            let session = &mut occupant(&mut self.connections, token).session;
            session.written = *written;
            // The primary gets no replies, and waits only so that it cannot outrun the disk.
            let lead = if session.caller.is_trusted { PRIMARY_LEAD } else { 0 };
            if awaits_file {
                self.hold_for_file(token, written.aof.saturating_sub(lead));
            }
        }
        self.pass_replies(round, index);
    }

    /// Brings a connection up to date with its commands, of which the last has `returned` its session.
    #[inline(always)]
    pub(super) fn account(&mut self, client: &mut Client, returned: Option<Session>) {
        let connection = occupant(&mut self.connections, client.token);
        client.input.start = client.end;
        let info = &connection.info;
        info.active_at.set(self.now.0);
        connection.awaited_replies += client.ordered;
        if client.session_before.is_some() {
            if let Some(returned) = returned {
                connection.session = returned;
                connection.session.end_asking();
            }
            if connection.session.closing {
                info.has_gone.store(true, Ordering::Relaxed);
            }
            if connection.awaited_replies == 0 {
                connection.wire_protocol = connection.session.caller.protocol;
            }
            let incidents = std::mem::take(&mut connection.session.incidents);
            connection.publish_session();
            for occurrence in incidents {
                self.server.log_incident(occurrence, info, &self.basis, self.now);
            }
        }
        if client.commands > 0 {
            info.commands.add(client.commands as u64);
            info.last_row.set(client.last_row.map_or(0, |row| row.number as u64 + 1));
            info.pipelines.add(1);
            let tally = &self.server.routers[self.id.index()];
            tally.count(Traffic::Commands, client.commands);
            tally.count(Traffic::Pipelines, 1);
        }
    }

    #[inline]
    pub(super) fn pass_replies(&mut self, outcome: &mut impl Outcome, index: usize) {
        let (round, client) = (outcome.round(), &outcome.round().clients[index]);
        let (token, connection) = (client.token, occupant(&mut self.connections, client.token));
        connection.last_reply_muted =
            round.runs[client.runs.clone()].last().is_some_and(|run| run.muted);
        let overflowed = client.room.as_ref().is_some_and(|room| room.load(Ordering::Relaxed) == 0);
        let is_wanted = !connection.dropped && !overflowed && !connection.session.caller.is_trusted;
        let position = client.awaited_position.load(Ordering::Relaxed);
        self.assembler.replies(outcome, index, is_wanted, |piece| {
            connection.outbox.push(piece, &mut self.pool);
        });
        if connection.info.has_flushed.load(Ordering::Relaxed) {
            connection.info.has_flushed.store(false, Ordering::Relaxed);
            self.hold_output(token, Hold::Freeing);
        }
        if position > 0 && is_wanted && position > self.server.journal.release.position() {
            self.hold_output(token, Hold::Position(position));
        }
        self.check_output(token, overflowed);
    }

    #[inline(always)]
    pub(super) fn take_back(&mut self, client: &mut Client) {
        self.return_input(client);
        occupant(&mut self.connections, client.token).exempt_waiting_input();
    }

    /// Gives a connection its input again, and decides what it does next.
    #[inline(always)]
    fn return_input(&mut self, client: &mut Client) {
        let token = client.token;
        let connection = occupant(&mut self.connections, token);
        let has_news =
            connection.take_back(std::mem::take(&mut client.input), &mut self.pool, &self.basis);
        connection.publish_input(&mut self.recent_input);
        connection.recount_subscriptions(&self.server.listeners);
        let has_more =
            has_news || connection.ending != Ending::Exhausted && connection.unread() > 0;
        connection.phase = Phase::Idle;
        if let Some(waiter) = client.waiter.take() {
            self.tasks.block(connection, waiter, self.now);
            if connection.dropped || connection.input_ended {
                self.tasks.abandon(connection);
            }
            return self.flag(token);
        }
        if client.session_before.is_some() {
            if connection.session.awaited.is_some() {
                self.begin_awaiting(token);
                return self.flag(token);
            }
            self.note_role(token);
        }
        let connection = occupant(&mut self.connections, token);
        match connection.ending {
            Ending::Halted => self.on_broken(token),
            Ending::Oversized => self.expel_for_input(token),
            Ending::Hostile => {
                self.expel(token, None, "spoke HTTP, as a cross-protocol attack does")
            }
            _ if !has_more || connection.session.closing => {}
            Ending::Postponed => self.postpone(token),
            Ending::Queued => self.queue_for_listing(token),
            Ending::Deferred => {
                connection.phase = Phase::Ready;
                self.ready.push_front(token);
            }
            Ending::Exhausted | Ending::Capped | Ending::Continued | Ending::Aside => {
                connection.phase = Phase::Ready;
                self.ready.push_back(token);
                if connection.gathers_replies() {
                    return;
                }
            }
        }
        self.flag(token);
    }

    /// Lets the connections that were held back try again, if what held them has changed.
    #[inline]
    pub fn resume_postponed(&mut self) {
        if self.postponed.is_empty() || self.postponed_under == self.obstacles() {
            return;
        }
        self.tally().postponed.set(0);
        self.ready.extend(self.postponed.drain(..));
    }

    fn obstacles(&self) -> Obstacles {
        let is_paused = self.basis.mode.pause.is_some_and(|pause| self.now < pause.until)
            || self.server.holds_writes(&self.basis)
            || !self.basis.mode.in_transit.is_empty();
        let (is_busy, backlog) = (self.server.services.scripting.is_busy(), self.backlog);
        Obstacles { pause: is_paused.then_some(self.basis.version), is_busy, backlog }
    }

    #[cold]
    fn postpone(&mut self, token: usize) {
        self.resume_postponed();
        let connection = occupant(&mut self.connections, token);
        (connection.phase, connection.ending) = (Phase::Ready, Ending::Postponed);
        self.postponed_under = self.obstacles();
        if self.postponed_under == Obstacles::default() {
            return self.ready.push_back(token);
        }
        self.postponed.push(token);
        self.tally().postponed.set(self.postponed.len() as u64);
    }
}
