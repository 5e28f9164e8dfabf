//! Gives every part its time, with fewer readings of the clock than there are parts.
//!
//! A *lap* is the time between two readings, and ends where the next begins. Most have one part. But a
//! reading costs a tenth of a `GET`, so consecutive calls of one brief command share a lap. Whatever can
//! make such a call long ends the lap with it: a long request or reply, a write to a long string, a key
//! that has expired, or observers to tell.

use super::{Executor, Sender};
use crate::engine::context::Call;
use crate::engine::plan::{Attachment, Part, SplitTime};
use crate::engine::prelude::*;

const MOST_CALLS: u64 = 16;
/// Calls share a lap only if their connection has sent no more than this for the round.
pub(super) const SHORT_INPUT: usize = 32 << 10;
/// A lap ends with the call that takes its replies past this.
const SHORT_OUTPUT: usize = 16 << 10;
/// What a lap has taken beyond this for each call belongs to its last.
const BRIEF_NANOS: u64 = 1000;

/// The parts that have run since the clock was last read.
pub(super) struct Lap<'r> {
    last: &'r Part,
    /// How many of them begin a command.
    calls: u64,
    /// The command whose further calls may join, if any may.
    shared_by: *const Row,
    is_open: bool,
    pub split_times: &'r mut Vec<SplitTime>,
}

impl<'r> Lap<'r> {
    #[inline(always)]
    pub fn before(first: &'r Part, split_times: &'r mut Vec<SplitTime>) -> Self {
        Self { last: first, calls: 0, shared_by: std::ptr::null(), is_open: false, split_times }
    }

    /// No further call joins it.
    #[inline(always)]
    pub fn seal(&mut self) {
        self.shared_by = std::ptr::null();
    }

    /// Forgets its parts.
    #[inline(always)]
    pub fn empty(&mut self) {
        (self.is_open, self.calls) = (false, 0);
        self.seal();
    }
}

impl Executor<'_> {
    /// Puts the part that is about to run in the lap, or in the next one.
    #[inline(always)]
    pub(super) fn enter_lap<'r, const IS_PLAIN: bool>(
        &self,
        ctx: &mut ServerCtx,
        lap: &mut Lap<'r>,
        part: &'r Part,
        sender: &Sender,
    ) {
        let joins = match part.split.filter(|_| !IS_PLAIN) {
            Some(split) => lap.is_open && lap.last.split == Some(split),
            None => {
                std::ptr::eq(lap.shared_by, part.row)
                    && lap.calls < MOST_CALLS
                    && ctx.reply.position() < ctx.db.lap_ends_at
            }
        };
        if !joins {
            self.end_lap(ctx, lap);
            lap.is_open = true;
            if part.row.is_brief && sender.shares_laps && (IS_PLAIN || part.split.is_none()) {
                (lap.shared_by, ctx.db.lap_ends_at) =
                    (part.row, ctx.reply.position() + SHORT_OUTPUT);
            }
        }
        lap.last = part;
        lap.calls += u64::from(IS_PLAIN || part.rank.begins_command());
    }

    #[inline(always)]
    pub(super) fn end_lap(&self, ctx: &mut ServerCtx, lap: &mut Lap) {
        if lap.is_open {
            self.count_lap(ctx, (lap.last, lap.calls), lap.split_times);
            lap.empty();
        }
    }

    #[inline(never)]
    fn count_lap(&self, ctx: &mut ServerCtx, run: (&Part, u64), split_times: &mut Vec<SplitTime>) {
        let (last, nanos) = (run.0, ctx.lap());
        let nanos_of_last = count(ctx, run, nanos, split_times);
        if ctx.config.is_slow(nanos_of_last) && !last.is_piece() {
            let (args, caller) = self.round.request_of(last);
            ctx.report_slow(
                Call { row: last.row, args, client: caller.recipient.id },
                nanos_of_last,
            );
        }
    }
}

/// For a part that has had a lap to itself.
#[inline]
pub(super) fn count_alone(
    ctx: &mut ServerCtx,
    part: &Part,
    nanos: u64,
    split_times: &mut Vec<SplitTime>,
) {
    count(ctx, (part, part.rank.begins_command().into()), nanos, split_times);
}

/// Adds a lap to the statistics, and says how much of it the last call took.
#[inline(always)]
fn count(
    ctx: &mut ServerCtx,
    (last, calls): (&Part, u64),
    nanos: u64,
    split_times: &mut Vec<SplitTime>,
) -> u64 {
    let (tally, config) = (&mut ctx.db.shards()[0].command_tally, ctx.config);
    if let Some(split) = last.split {
        split_times.push(SplitTime { split, nanos });
        if let Attachment::Member { exec, .. } = last.attachment {
            tally.usage(exec.into()).nanos += nanos;
        }
    }
    let usage = tally.usage(last.row.number);
    usage.calls += calls;
    usage.nanos += nanos;
    if last.is_piece() {
        return nanos;
    }
    let each = if calls > 1 { BRIEF_NANOS.min(nanos / calls) } else { 0 };
    let rest = nanos - each * (calls - 1);
    if config.latency_tracking {
        usage.track(rest, 1);
        if calls > 1 {
            usage.track(each, calls - 1);
        }
    }
    rest
}
