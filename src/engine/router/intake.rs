//! Bytes on their way in.
//!
//! Most arrive in a buffer of the driver's, and are copied. A connection that sends long words is
//! read *directly* instead, into a buffer that fits one request, and `SET` then keeps that buffer.

use super::connection::{Connection, Phase};
use super::{Router, occupant};
use crate::base::fault::{Fault, injected};
use crate::engine::context::Traffic;
use crate::engine::plan::REQUEST_LIMIT;
use crate::engine::session::Role;
use crate::protocol::resp::end_of_long_word;

/// How much is read of a request before it is known whether it has a long word.
const GLIMPSE: usize = 2048;
/// Room after a long word, for the options that may follow it.
const SLACK: usize = 128;
/// A connection that has sent this many reads without a long word is no longer read directly.
const PATIENCE: u8 = 64;
const ORDINARY_READ: usize = 64 * 1024;
/// The most that one read takes, so that one client cannot keep the core in the kernel for long.
const LONGEST_READ: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Intake {
    /// Its next request is not whole before its input has this length.
    awaited_len: usize,
    /// The longest input that it has awaited and then sent.
    longest: usize,
    /// How many more reads without a long word are direct.
    patience: u8,
    /// What the driver has been told.
    pub is_direct: bool,
}

impl Intake {
    #[inline]
    pub(super) fn wants_direct(&self) -> bool {
        self.patience > 0
    }

    pub(super) fn awaits_long_word(&self) -> bool {
        self.awaited_len > 0
    }
}

impl Router {
    #[inline]
    pub fn on_received(&mut self, token: usize, bytes: &[u8]) {
        let input = &mut occupant(&mut self.connections, token).input.bytes;
        self.pool.supply(input);
        input.extend_from_slice(bytes);
        self.on_appended(token, bytes.len());
    }

    /// Where a direct read puts its bytes, and how many it may add. There is capacity for them.
    pub fn room(&mut self, token: usize) -> (&mut Vec<u8>, usize) {
        let Connection { input, intake, .. } = occupant(&mut self.connections, token);
        let (bytes, len) = (&mut input.bytes, intake.awaited_len);
        self.pool.supply(bytes);
        if bytes.len() < len {
            bytes.reserve(1);
            let room = bytes.capacity().min(len + SLACK) - bytes.len();
            return (bytes, room.min(LONGEST_READ));
        }
        let room = if bytes.len() < GLIMPSE { GLIMPSE } else { ORDINARY_READ };
        bytes.reserve(room);
        (bytes, room)
    }

    /// The last `len` bytes of a connection's input are new. Says whether they end in the middle
    /// of a long word.
    #[inline(always)]
    pub fn on_appended(&mut self, token: usize, len: usize) -> bool {
        let tally = &self.server.routers[self.id.index()];
        tally.count(Traffic::Reads, 1);
        tally.count(Traffic::BytesIn, len);
        if self.links.primary == Some(token) {
            tally.count(Traffic::BytesFromPrimary, len);
        }
        let connection = occupant(&mut self.connections, token);
        if connection.dropped || connection.session.closing && connection.phase != Phase::InFlight {
            connection.input.bytes.truncate(connection.input.bytes.len() - len);
            connection.intake.awaited_len = 0;
            return false;
        }
        connection.info.bytes_in.add(len as u64);
        connection.info.reads.add(1);
        let may_be_long = connection.input.bytes.len() >= GLIMPSE || connection.intake.is_direct;
        let awaits = may_be_long && self.awaits_long_word(token);
        let connection = occupant(&mut self.connections, token);
        if !connection.is_in_flight() {
            connection.publish_input(&mut self.recent_input);
        }
        if awaits {
            connection.exempt_waiting_input();
            self.charge(token);
            return true;
        }
        if connection.phase == Phase::Idle
            || connection.phase == Phase::InFlight && injected(Fault::TwoInFlight)
        {
            connection.phase = Phase::Ready;
            self.ready.push_back(token);
        } else if connection.should_pause(&self.basis) {
            self.flag(token);
        } else if connection.phase == Phase::Blocked
            && connection.unread() > self.basis.config.client_query_buffer_limit.min(REQUEST_LIMIT)
        {
            self.expel_for_input(token);
        }
        if may_be_long {
            occupant(&mut self.connections, token).exempt_waiting_input();
        }
        self.charge(token);
        false
    }

    /// If so, it makes room for more of the word, and there is nothing to plan yet.
    #[inline(never)]
    fn awaits_long_word(&mut self, token: usize) -> bool {
        let (connection, config) = (occupant(&mut self.connections, token), &self.basis.config);
        let Connection { input, intake, session, info, phase, .. } = connection;
        if input.bytes.len() >= intake.awaited_len {
            intake.longest = intake.longest.max(intake.awaited_len);
            // Whatever may be over a limit is left for the planner to refuse.
            let limit = config.client_query_buffer_limit.min(config.proto_max_bulk_len);
            let is_open = *phase == Phase::Idle
                && session.transaction.is_none()
                && session.is_authenticated(&self.basis);
            let end = is_open.then(|| end_of_long_word(&input.bytes, input.start)).flatten();
            intake.awaited_len = end.filter(|end| *end <= limit).unwrap_or(0);
        }
        let (len, awaits) = (input.bytes.len(), intake.awaited_len > 0);
        if awaits {
            // A declared length alone allocates nothing.
            let wanted = intake.awaited_len.min(intake.longest.max(4 * len)) + SLACK;
            if input.bytes.capacity() < wanted.min(len + GLIMPSE)
                || wanted > intake.awaited_len && input.bytes.capacity() != wanted
            {
                let mut fitting = Vec::with_capacity(wanted);
                fitting.extend_from_slice(&input.bytes);
                self.pool.recycle(std::mem::replace(&mut input.bytes, fitting));
            }
            info.active_at.set(self.now.0);
        }
        let may_be_direct = awaits && !info.peer.uses_tls && session.role != Role::Replica;
        intake.patience = if may_be_direct { PATIENCE } else { intake.patience.saturating_sub(1) };
        if intake.wants_direct() != intake.is_direct {
            self.flag(token);
        }
        awaits
    }
}
