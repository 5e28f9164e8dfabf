//! Planning the primary's stream while its earlier rounds are still running.
//!
//! One router appends all these rounds, so they keep their order in the log. They share one basis, so
//! if one is stale then so are all later ones. Each gets a copy of its part of the input, which is
//! consumed only once the round is committed.

use std::collections::VecDeque;

use super::connection::Phase;
use super::{Router, occupant};
use crate::base::fault::{Fault, injected};
use crate::base::sync::Ordering;
use crate::engine::plan::{Client, Ending, Input, Planner};
use crate::engine::session::Session;

/// With less than this waiting, a round is over before the next could be planned. The simulator
/// has only short streams.
pub(super) const WORTH_PLANNING_AHEAD: usize = if cfg!(test) { 40 } else { 16 << 10 };
/// How much is copied for a round, for each shard and at least.
const PIECE_PER_SHARD: usize = if cfg!(test) { 32 } else { 16 << 10 };
const PIECES: std::ops::RangeInclusive<usize> = 4..=16;

/// The rounds that the primary's connection has in flight.
#[derive(Default)]
pub(super) struct Ahead {
    rounds: usize,
    /// How many bytes of its input they have.
    len: usize,
    /// Its session before each of those that are not committed.
    sessions: VecDeque<Session>,
    basis_version: u64,
    /// No more may be planned until all are back.
    is_closed: bool,
}

impl Router {
    /// The primary's token, if it has rounds in flight and could have one more.
    #[inline]
    pub(super) fn primary_to_plan(&self) -> Option<usize> {
        let token = self.links.primary?;
        let connection = self.connections[token].as_ref()?;
        let ahead = connection.ahead.as_ref()?;
        let is_same_basis =
            ahead.basis_version == self.basis.version || injected(Fault::PlansAheadOfStaleRound);
        let has_ended = connection.dropped || connection.info.killed.load(Ordering::Relaxed);
        // A request for its offset is answered once all that came before is committed.
        let must_drain = ahead.is_closed || has_ended || connection.session.owes_acknowledgement;
        let has_more = connection.unread() - ahead.len >= WORTH_PLANNING_AHEAD;
        (is_same_basis && has_more && !must_drain && connection.holds == 0).then_some(token)
    }

    /// Says whether the round has taken anything. If not, what is next must go the ordinary way.
    pub(super) fn plan_ahead(&mut self, planner: &mut Planner, token: usize) -> bool {
        let connection = occupant(&mut self.connections, token);
        let ahead = connection.ahead.get_or_insert_default();
        let unplanned = &connection.input.bytes[connection.input.start + ahead.len..];
        let len = PIECE_PER_SHARD * self.server.routers.len().clamp(*PIECES.start(), *PIECES.end());
        let bytes = unplanned[..unplanned.len().min(len)].into();
        let (input, before) = (Input { bytes, ..Input::default() }, connection.session.clone());
        let state = (&mut connection.session, &mut connection.link);
        let ending = planner.add_client(token, input, state, None, false);
        let (taken, can_be_followed) = planner.last_share();
        ahead.is_closed = !can_be_followed
            || !matches!(ending, Ending::Exhausted | Ending::Capped | Ending::Continued);
        if taken == 0 {
            planner.remove_last_client();
            ahead.is_closed = true;
            connection.ahead.take_if(|ahead| ahead.rounds == 0);
            return false;
        }
        ahead.sessions.push_back(before);
        (ahead.rounds, ahead.len, ahead.basis_version) =
            (ahead.rounds + 1, ahead.len + taken, self.basis.version);
        // Only the copy may be exhausted.
        connection.ending = if ending == Ending::Exhausted { Ending::Capped } else { ending };
        connection.phase = Phase::InFlight;
        true
    }

    /// For a share that has been delivered, or has turned out stale. Says whether it was the last in
    /// flight. It then has all the connection's input, as any other share has.
    #[inline]
    pub(super) fn catch_up(&mut self, client: &mut Client, is_stale: bool) -> bool {
        let connection = occupant(&mut self.connections, client.token);
        let (Some(ahead), input) = (&mut connection.ahead, &mut connection.input) else {
            return true;
        };
        ahead.rounds -= 1;
        ahead.is_closed |= is_stale;
        if !is_stale {
            ahead.sessions.pop_front();
            (input.start, ahead.len) = (input.start + client.end, ahead.len - client.end);
        }
        if ahead.rounds > 0 {
            if input.start >= input.bytes.len() / 2 {
                input.bytes.drain(..std::mem::take(&mut input.start));
            }
            self.flag(client.token);
            return false;
        }
        if let Some(before) = ahead.sessions.pop_front() {
            (connection.session, connection.ending) = (before, Ending::Capped);
        }
        (client.input, connection.ahead) = (std::mem::take(input), None);
        true
    }
}
