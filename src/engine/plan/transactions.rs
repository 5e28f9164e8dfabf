//! Gathering the commands of a transaction.
//!
//! They are copied into the session's queue as they come. If the whole transaction has already
//! arrived, as client libraries send one, they stay in the input instead.

use super::planner::{Planner, Share};
use super::{Attachment, LocalCall, Part};
use crate::base::ShardSet;
use crate::engine::context::{Route, Row};
use crate::engine::keyspace::{KeyHint, Timed};
use crate::engine::needs::Needs;
use crate::engine::session::Role;
use crate::protocol::resp::Frame;
use crate::protocol::spec::{Category, Flag, Traits};

impl Planner<'_> {
    pub(super) fn queue(&mut self, share: &mut Share, row: &'static Row, frame: Frame) {
        share.session_mut();
        let args = self.round.words.args(frame, &share.client.input.bytes);
        let (demand, key) =
            (self.demand_of(share, row, args), self.new_part(share, row, frame).key);
        let needs = self.server.needs_of(row, args, &share.session.caller, &self.round.basis);
        if let Some(all) = &mut share.session.transaction {
            all.push(row.number, args, key);
            all.shards |= demand.shards;
            all.has_trial |= demand.is_trial;
            all.has_admin |= row.flags.has(Flag::Admin);
            all.needs |= needs & Needs::INHERITED;
            all.is_alone |= row.alone;
            all.has_channel |= row.flags.has(Flag::PubSub) && !row.keys.is_empty();
            all.changes_session |= row.carries_session || row.categories.has(Category::Connection);
            if self.map.is_striped() {
                all.slots = row.slots(args, all.slots);
            }
        }
        self.round.local.replies.status("QUEUED");
        let rank = self.next_rank();
        self.end_local_reply(share, rank);
    }

    /// Takes a `MULTI` that ends at `start` and all up to its `EXEC`, or else nothing. Nothing
    /// may be lacking, so that none of its commands can be refused.
    pub(super) fn add_whole_transaction(
        &mut self,
        share: &mut Share,
        multi: &'static Row,
        start: usize,
        byte_cap: usize,
    ) -> bool {
        if !self.can_travel_whole(share) {
            return false;
        }
        let first = self.round.queued.len();
        let Some((mut exec, shards, end)) = self.queue_until_exec(share, start, byte_cap) else {
            self.round.queued.truncate(first);
            return false;
        };
        let count = self.round.queued.len() - first;
        self.answer_multi(multi);
        (0..count).for_each(|_| self.round.local.replies.status("QUEUED"));
        share.begin_command(end, Some(exec.row));
        let rank = self.next_rank();
        self.end_local_reply(share, rank);
        share.client.commands += 1 + count;
        self.round.size += count;

        // So that the first key is prefetched while earlier commands run.
        let key = KeyHint { index: 0, ..self.round.queued[first].key };
        exec = Part { key, rank: self.next_rank(), ..exec };
        let needs_all_shards = shards.len() == self.map.count();
        exec.attachment =
            Attachment::Commands { first: first as u16, count: count as u16, needs_all_shards };
        match shards.first() {
            Some(only) if shards.len() == 1 && share.tail.is_none() => {
                self.add_single(share, only, exec)
            }
            _ => self.add_joint(share, shards, exec),
        }
        true
    }

    fn can_travel_whole(&self, share: &Share) -> bool {
        !self.round.conditions.reports_all()
            && share.session.role == Role::Client
            && share.session.watching.is_none()
            && share.is_ordinary()
            && !share.is_ordered
    }

    /// Gives the `EXEC`, the shards of the commands before it, and where it ends.
    fn queue_until_exec(
        &mut self,
        share: &Share,
        mut start: usize,
        byte_cap: usize,
    ) -> Option<(Part, ShardSet, usize)> {
        let (input, mut shards) = (&share.client.input.bytes, ShardSet::default());
        for _ in share.client.commands + 1..share.command_cap {
            let (frame, end) = self.round.words.parse_common(input, start)?;
            let args = self.round.words.args(frame, input);
            let row = self.server.names.find(args.get(0)?)?;
            let part = self.new_part(share, row, frame);
            if end > byte_cap || !row.arity.allows(args.len()) {
                break;
            } else if !needs_only_its_keys(row) {
                return (row.is(Traits::RUNS_TRANSACTION) && !shards.is_empty())
                    .then_some((part, shards, end));
            }
            match row.plain_key {
                Some(_) => shards.insert(part.key.shard),
                None => shards |= row.shards(args, share.session, self.map),
            }
            self.round.queued.push(part);
            start = end;
        }
        None
    }

    /// As with any local command, only the first of a run is timed.
    fn answer_multi(&mut self, multi: &'static Row) {
        let started = (!self.round.repeats_locally(multi)).then(|| self.host.mono_nanos());
        self.round.local.replies.ok();
        let is_tracked = self.round.basis.config.latency_tracking;
        let nanos = started.map(|started| self.host.mono_nanos() - started);
        let timed = nanos.map(|nanos| Timed { nanos, is_quick: true, is_tracked });
        self.round.local_calls.push(LocalCall { row: Some(multi), ran: true, timed, error: None });
    }
}

fn needs_only_its_keys(row: &Row) -> bool {
    matches!(row.route, Route::Keys | Route::EachKey(_))
        && !row.keys.is_empty()
        && !(row.alone || row.carries_session || row.needs.contains(Needs::NO_TRANSACTION))
}
