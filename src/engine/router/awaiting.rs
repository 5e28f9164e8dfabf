//! Connections whose reply waits for a job, for replicas or for the disk.

use super::connection::Phase;
use super::{Router, occupant};
use crate::base::MonoMillis;
use crate::base::sync::{Ordering, fence, lock};
use crate::control::Config;
use crate::engine::context::{Call, Job};
use crate::engine::host::Host;
use crate::engine::keyspace::Timed;
use crate::engine::session::{Awaited, Session};
use crate::protocol::resp::{Piece, Replies};

#[derive(Default)]
pub(super) struct Awaiting {
    tokens: Vec<usize>,
    /// The server's count of progress when they were last looked at, unless they must be anyway.
    seen_progress: Option<u64>,
    pub deadline: Option<MonoMillis>,
}

impl Router {
    /// For a connection whose last command has left something in `Session::awaited`.
    #[cold]
    pub(super) fn begin_awaiting(&mut self, token: usize) {
        let connection = occupant(&mut self.connections, token);
        connection.phase = Phase::Blocked;
        if !connection.session.awaited.as_ref().is_some_and(Awaited::is_blocking) {
            // `tend_listings` has it.
            return;
        }
        self.awaiting.tokens.push(token);
        self.awaiting.seen_progress = None;
        self.tally().awaiting.set(self.awaiting.tokens.len() as u64);
        // See `Job::announce_progress`.
        fence(Ordering::SeqCst);
    }

    /// Has the next turn look at them, since one has hung up or been sent its ordered replies.
    #[inline]
    pub(super) fn review_awaiting(&mut self) {
        self.awaiting.seen_progress = None;
    }

    #[inline]
    pub(super) fn answer_awaiting(&mut self, host: &dyn Host) {
        if self.awaiting.tokens.is_empty() {
            return;
        }
        let progress = Some(self.server.progress.load(Ordering::Acquire));
        let is_due = self.awaiting.deadline.is_some_and(|deadline| deadline <= self.now);
        if std::mem::replace(&mut self.awaiting.seen_progress, progress) == progress && !is_due {
            return;
        }
        self.refresh_basis();
        let mut tokens = std::mem::take(&mut self.awaiting.tokens);
        tokens.retain(|token| !self.try_answer(*token, host));
        let awaited = |token: &usize| self.connections[*token].as_ref()?.session.awaited.as_ref();
        self.awaiting.deadline =
            tokens.iter().filter_map(awaited).filter_map(Awaited::deadline).min();
        self.tally().awaiting.set(tokens.len() as u64);
        self.awaiting.tokens = tokens;
    }

    /// `CLIENT UNBLOCK`, for a connection that may be in `WAIT`.
    pub(super) fn interrupt_awaiting(&mut self, token: usize, with_error: bool) {
        let awaited = &mut occupant(&mut self.connections, token).session.awaited;
        awaited.iter_mut().for_each(|awaited| awaited.interrupt(with_error));
        self.review_awaiting();
    }

    fn try_answer(&mut self, token: usize, host: &dyn Host) -> bool {
        let connection = occupant(&mut self.connections, token);
        let Some(awaited) = &connection.session.awaited else { return true };
        let has_gone =
            connection.dropped || connection.input_ended && matches!(awaited, Awaited::Copies(_));
        let is_over = awaited.deadline().is_some_and(|deadline| deadline <= self.now);
        let mut reply = Replies::default();
        reply.switch_to(connection.session.caller.protocol);
        if has_gone {
            connection.session.closing = true;
        } else {
            let (journal, config) = (&self.server.journal, &self.basis.config);
            let ready = (connection.awaited_replies == 0).then_some(awaited);
            let Some(outcome) =
                ready.and_then(|it| it.try_reply(journal, config, is_over, &mut reply))
            else {
                return false;
            };
            let error = outcome.err().map(|error| error.text("").into_owned());
            error.iter().for_each(|text| reply.error(text));
            count_call(&connection.session, (0, error), Job { server: &self.server, host }, config);
            if !connection.last_reply_muted {
                connection.outbox.push(Piece::Copied(&reply.wire()), &mut self.pool);
            }
        }
        self.end_awaiting(token, !has_gone);
        true
    }

    /// Its reply is in its outbox. If it `goes_on`, its next command may run.
    pub(super) fn end_awaiting(&mut self, token: usize, goes_on: bool) {
        let connection = occupant(&mut self.connections, token);
        connection.session.awaiting_call = None;
        // A job may have written for it, as that of `MIGRATE` does, and `WAIT` must cover that.
        let is_job = matches!(connection.session.awaited.take(), Some(Awaited::Job(_)));
        if is_job {
            connection.session.written = self.server.journal.lock().offsets();
        }
        connection.publish_session();
        connection.info.active_at.set(self.now.0);
        connection.phase = Phase::Idle;
        if connection.unread() > 0 && goes_on {
            connection.phase = Phase::Ready;
            self.ready.push_back(token);
        }
        if is_job {
            self.hold_for_all_of_file(token);
        }
        self.flag(token);
    }
}

/// `work` is what has been done for it elsewhere, in nanoseconds.
pub(super) fn count_call(
    session: &Session,
    (work, error): (u64, Option<Vec<u8>>),
    job: Job,
    config: &Config,
) {
    let (Some(call), recipient) = (&session.awaiting_call, session.caller.recipient) else {
        return;
    };
    let nanos = call.nanos + work + call.works_since.map_or(0, |since| job.host.nanos_since(since));
    let tally = &mut lock(&job.server.routers[recipient.core.index()].commands);
    tally.usage(call.row).count_call(Timed { nanos, is_tracked: config.latency_tracking });
    error.inspect(|text| tally.count_failure(call.row, text));
    if config.is_slow(nanos) {
        let (row, args) = (job.server.commands.row(call.row), call.words.args());
        job.report_slow(Call { row, args, client: recipient.id }, nanos, Some(session), config);
    }
}
