//! One client connection, as its router sees it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::ahead::Ahead;
use super::buffers::{Outbox, Pool};
use super::intake::Intake;
use super::recent::Recent;
use super::tasks::Blockage;
use crate::control::config::OutputLimit;
use crate::engine::keyspace::{Listing, SharedListeners};
use crate::engine::links::Link;
use crate::engine::plan::{Ending, Input, STRANGER_LIMIT};
use crate::engine::prelude::*;
use crate::engine::session::{Awaited, ClientInfo, Role, Session};
use crate::protocol::resp::Protocol;

/// Reading stops while this many bytes of whole requests wait, so that a client that writes faster
/// than it is served meets TCP's flow control and not the query buffer limit.
const BACKLOG_LIMIT: usize = 1 << 20;
/// How much input that waits for its turn is left out of `maxmemory`. Less is not worth a change to a
/// total that every core reads, and more is a long request rather than a queue.
const EXEMPT_INPUT: RangeInclusive<usize> = 16 << 10..=4 * BACKLOG_LIMIT;
/// Redis does not count what fits in a connection's first buffer, so a tiny limit spares small replies.
const LEAST_OUTPUT_LIMIT: usize = 16 * 1024;
/// A pipeline that takes many short rounds has its replies sent once there are this many bytes.
const GATHERED_LEN: usize = 16 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// It has no whole request.
    #[default]
    Idle,
    /// It is in the queue for the next round.
    Ready,
    /// Its input is away in a round, and `input` has only what has arrived since.
    InFlight,
    /// Its last command waits, for a key or otherwise. It is still read, so that a disconnect is
    /// noticed.
    Blocked,
    /// It has been halted, so that it can move to another core.
    Leaving,
    /// It has come from another core, and its socket has not yet.
    Arriving,
}

/// What decides whether a connection moves to another core.
#[derive(Debug, Clone, Copy, Default)]
pub struct Residence {
    /// How often it has moved, and when it last did.
    pub moves: u32,
    pub since: MonoMillis,
    /// All its work, as of the last survey.
    pub work_seen: u64,
}

/// The kernel's work for a request evicts it from the first cache, so what every round uses comes
/// first, on few lines.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Connection {
    pub input: Input,
    pub outbox: Outbox,
    pub phase: Phase,
    /// How its share of its last round ended.
    pub ending: Ending,
    /// The client has shut its side. What it sent before that is still answered.
    pub input_ended: bool,
    /// It closes as soon as it is out of its round, and its replies are dropped.
    pub dropped: bool,
    pub paused: bool,
    /// The server has ended some of its subscriptions, and its session does not show that yet.
    pub must_recount: bool,
    /// `CLIENT REPLY` had its last command's reply off, which matters if that is yet to come.
    pub last_reply_muted: bool,
    /// It is in the queue of connections that may need an action.
    pub flagged: bool,
    pub takes_snapshot: bool,
    /// The protocol as of the last reply in its outbox, which its session may be ahead of.
    pub wire_protocol: Protocol,
    /// How many things its output waits for. Each has a `Hold`.
    pub holds: u32,
    /// The length of the chunk that is being sent, or zero.
    pub sending: usize,
    /// How many of its replies are still to come from the commit stage.
    pub awaited_replies: usize,
    /// For a replica, how many bytes wait for it beyond its outbox.
    pub lag: usize,
    /// For the primary, while it has rounds that were planned ahead.
    pub ahead: Option<Box<Ahead>>,
    pub info: Arc<ClientInfo>,
    pub intake: Intake,
    over_soft_limit_since: Option<MonoMillis>,
    pub session: Session,

    /// Those that must follow the reply of its `KEYS`.
    pub later_pushes: Option<Box<Outbox>>,
    pub blockage: Option<Blockage>,
    /// It outlasts its wait, since a worker soon waits for the same keys again.
    pub link: Option<Box<Link>>,
    pub residence: Residence,
}

impl Connection {
    pub fn new(info: Arc<ClientInfo>, session: Session) -> Self {
        Self { info, session, ..Self::default() }
    }

    pub fn token(&self) -> usize {
        self.session.caller.recipient.token as usize
    }

    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.phase == Phase::InFlight
    }

    /// Whether it is the link to a server that is no longer this one's primary.
    #[inline]
    pub fn is_outdated(&self, basis: &Basis) -> bool {
        matches!(self.session.role, Role::Primary(generation) if generation != basis.mode.link_generation)
    }

    /// Catches up with the subscriptions that the server has ended.
    #[inline]
    pub(super) fn recount_subscriptions(&mut self, listeners: &SharedListeners) {
        if std::mem::take(&mut self.must_recount) {
            self.session.recount(&listeners.read().subscriptions);
            self.publish_session();
        }
    }

    /// Shows other cores its session as it is now.
    pub(super) fn publish_session(&self) {
        lock(&self.info.session).clone_from(&self.session);
    }

    #[inline]
    pub(super) fn publish_input(&self, recent: &mut Recent) {
        let bytes = &self.input.bytes;
        self.info.input_len.set(self.unread() as u64);
        self.info.input_room.set((bytes.capacity() - bytes.len()) as u64);
        recent.note(self.unread());
    }

    /// After its input or its phase has changed.
    #[inline]
    pub(super) fn exempt_waiting_input(&mut self) {
        let (capacity, unread) = (self.input.bytes.capacity(), self.unread());
        let bytes = match self.phase {
            _ if capacity < *EXEMPT_INPUT.start() || self.intake.awaits_long_word() => 0,
            Phase::Ready | Phase::InFlight if unread >= *EXEMPT_INPUT.start() => capacity,
            // A queue has made this room, and is likely to fill it again before it is trimmed.
            _ if self.input.exemption.bytes() > 0 => capacity - unread,
            _ => 0,
        };
        self.set_exemption(bytes.min(*EXEMPT_INPUT.end()));
    }

    #[inline]
    fn set_exemption(&mut self, bytes: usize) {
        self.input.exemption.set(bytes);
        // Like the other figures of its input, this one stays that of the buffer in flight.
        if !self.is_in_flight() {
            self.info.exempt_input.set(bytes as u64);
        }
    }

    /// Gives back the room around what is left of a queue, if nothing is using that up.
    pub(super) fn trim_input(&mut self, recent: &mut Recent) {
        let is_resting = matches!(self.phase, Phase::Idle | Phase::Blocked);
        if !is_resting || self.intake.awaits_long_word() {
            return;
        }
        if self.input.bytes.capacity() >= 2 * self.unread() + EXEMPT_INPUT.start() {
            self.input.bytes = self.input.bytes[std::mem::take(&mut self.input.start)..].into();
            self.publish_input(recent);
        }
        self.set_exemption(0);
    }

    /// For output that is one buffer, which is being sent.
    #[inline]
    pub(super) fn publish_output_len(&self, recent: &mut Recent) {
        self.info.output_len.set(self.unsent() as u64);
        self.info.output_peaks[0].raise_to(self.unsent() as u64);
        recent.note(self.unsent() + self.lag);
    }

    pub(super) fn publish_output(&self, recent: &mut Recent) {
        self.publish_output_len(recent);
        *lock(&self.info.output) = self.outbox.describe();
    }

    #[inline]
    pub fn unread(&self) -> usize {
        self.input.bytes.len() - self.input.start
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.outbox.len() + self.sending
    }

    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.sending == 0 && self.holds == 0
    }

    /// Whether its replies are left for those of its next round, whose end will send them.
    #[inline]
    pub(super) fn gathers_replies(&self) -> bool {
        self.phase == Phase::Ready
            && self.ending == Ending::Continued
            && self.outbox.len() < GATHERED_LEN
    }

    /// What it counts for against `maxmemory-clients`.
    pub fn memory_usage(&self) -> usize {
        let own = self.info.own_bytes + self.session.memory_usage();
        // Any other buffer is from the pool, and its size is not this connection's doing.
        let is_own = self.intake.awaits_long_word();
        let input = if is_own { self.input.bytes.capacity() } else { self.unread() };
        let listed = self.listing().map_or(0, Listing::bytes);
        if self.dropped {
            0
        } else {
            own + input + self.unsent() + listed + self.later_pushes_len()
        }
    }

    pub(super) fn listing(&self) -> Option<&Listing> {
        match &self.session.awaited {
            Some(Awaited::Listing(listing)) => Some(listing),
            _ => None,
        }
    }

    fn later_pushes_len(&self) -> usize {
        self.later_pushes.as_deref().map_or(0, Outbox::len)
    }

    /// Takes its input back from a round, and says whether more arrived meanwhile.
    #[inline(always)]
    pub fn take_back(&mut self, mut input: Input, pool: &mut Pool, basis: &Basis) -> bool {
        let has_news = self.unread() > 0;
        input.unshare();
        if input.start == input.bytes.len() {
            pool.recycle(input.bytes);
        } else {
            self.put_before_news(input, pool, basis);
        }
        has_news
    }

    fn put_before_news(&mut self, mut input: Input, pool: &mut Pool, basis: &Basis) {
        // Moving the rest to the front is paid for by the bytes before it, or happens once.
        if self.ending == Ending::Exhausted || input.start >= input.bytes.len() / 2 {
            input.bytes.drain(..std::mem::take(&mut input.start));
            input.bytes.shrink_to(match self.session.is_authenticated(basis) {
                true => BACKLOG_LIMIT.max(4 * input.bytes.len()),
                false => STRANGER_LIMIT,
            });
        }
        input.bytes.extend_from_slice(&self.input.bytes);
        pool.recycle(std::mem::replace(&mut self.input, input).bytes);
    }

    #[inline]
    pub(super) fn should_pause(&self, basis: &Basis) -> bool {
        match self.phase {
            _ if self.input_ended => self.paused,
            Phase::InFlight | Phase::Ready
                if self.unread() > STRANGER_LIMIT && !self.session.is_authenticated(basis) =>
            {
                true
            }
            Phase::InFlight => self.paused && self.ahead.is_none() || self.unread() > BACKLOG_LIMIT,
            Phase::Ready => self.ending != Ending::Exhausted && self.unread() > BACKLOG_LIMIT,
            Phase::Idle | Phase::Blocked => false,
            Phase::Leaving | Phase::Arriving => true,
        }
    }

    /// Whether it closes once its replies are sent.
    #[inline]
    pub(super) fn is_finishing(&self) -> bool {
        self.phase == Phase::Idle
            && self.awaited_replies == 0
            && (self.session.closing || self.input_ended)
    }

    #[inline]
    pub(super) fn output_limit(&self, config: &Config) -> OutputLimit {
        let limits = &config.client_output_buffer_limit;
        let limit = match self.session.role {
            Role::Client if self.session.is_subscribed() => limits.pubsub,
            Role::Client | Role::Primary(_) => limits.normal,
            // A replica that resumes may be behind by the whole backlog.
            Role::Replica if limits.replica.hard > 0 => OutputLimit {
                hard: limits.replica.hard.max(config.repl_backlog_size as usize),
                ..limits.replica
            },
            Role::Replica => limits.replica,
        };
        let raised = |bytes: usize| if bytes == 0 { 0 } else { bytes.max(LEAST_OUTPUT_LIMIT) };
        OutputLimit { hard: raised(limit.hard), soft: raised(limit.soft), ..limit }
    }

    #[inline]
    pub(super) fn is_over_output_limit(&mut self, config: &Config, now: MonoMillis) -> bool {
        let limit = self.output_limit(config);
        if limit.hard == 0 && limit.soft == 0 {
            self.over_soft_limit_since = None;
            return false;
        }
        let len = self.unsent() + self.lag + self.later_pushes_len();
        let reaches = |limit: usize| limit > 0 && len >= limit;
        let (over_hard, over_soft) = (reaches(limit.hard), reaches(limit.soft));
        self.over_soft_limit_since = over_soft.then(|| self.over_soft_limit_since.unwrap_or(now));
        let patience = Millis::from_seconds(limit.soft_seconds.into());
        over_hard || self.over_soft_limit_since.is_some_and(|since| now - since > patience)
    }

    pub(super) fn has_timed_out(&self, config: &Config, now: MonoMillis) -> bool {
        let idle = now - MonoMillis(self.info.active_at.get());
        config.timeout > 0
            && self.phase == Phase::Idle
            && !self.session.is_subscribed()
            && !self.session.is_monitor
            && self.session.role == Role::Client
            && idle > Millis::from_seconds(config.timeout.into())
    }
}
