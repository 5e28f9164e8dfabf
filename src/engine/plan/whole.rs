//! A transaction that has arrived whole, as client libraries send one. Its commands stay in the
//! input, so it needs neither a queue nor a copy of the session.

use super::classes::aim_at_first_key;
use super::planner::{Planner, Turn};
use super::{Baggage, Part, Verdict};
use crate::base::ShardSet;
use crate::engine::context::{Route, Row, restrictions};
use crate::engine::keyspace::Timed;
use crate::engine::session::Role;
use crate::protocol::spec::Flag;

impl Planner<'_> {
    /// Takes a `MULTI` that ends at `start` and all up to its `EXEC`, or else nothing. It does so
    /// only if none of that can be refused.
    pub(super) fn add_whole_transaction(
        &mut self,
        turn: &mut Turn,
        multi: &'static Row,
        start: usize,
        byte_cap: usize,
    ) -> bool {
        if !self.admits_any_keyed_command(turn) {
            return false;
        }
        let first = self.round.queued.len();
        let Some((mut exec, shards, end)) = self.queue_until_exec(turn, start, byte_cap) else {
            self.round.queued.truncate(first);
            return false;
        };
        let count = self.round.queued.len() - first;
        self.answer_multi(multi);
        (0..count).for_each(|_| self.round.local.replies.status("QUEUED"));
        turn.begin_command(end, Some(exec.row));
        let rank = self.next_rank();
        self.end_local_reply(turn, rank);
        turn.client.commands += 1 + count;
        self.round.size += count;

        // So that the first key is prefetched while earlier commands run.
        let Part { key_shard, key_slot, key_hash, .. } = self.round.queued[first];
        exec = Part { key_shard, key_slot, key_hash, rank: self.next_rank(), ..exec };
        let needs_all_shards = shards.len() == self.map.count();
        exec.baggage =
            Baggage::Commands { first: first as u16, count: count as u16, needs_all_shards };
        match shards.first() {
            Some(only) if shards.len() == 1 && turn.tail.is_none() => {
                self.add_single(turn, only, exec)
            }
            _ => self.add_joint(turn, shards, exec),
        }
        true
    }

    fn admits_any_keyed_command(&self, turn: &Turn) -> bool {
        let (conditions, control) = (self.round.conditions, &self.round.control);
        conditions.are_ordinary()
            && conditions.write_refusal.is_none()
            && !conditions.reports_all()
            && control.topology.is_none()
            && restrictions(control, &turn.session.caller).is_none()
            && turn.session.role == Role::Client
            && turn.session.watching.is_none()
            && turn.is_ordinary()
            && !turn.is_mailed
    }

    /// Gives the `EXEC`, the shards of the commands before it, and where it ends.
    fn queue_until_exec(
        &mut self,
        turn: &Turn,
        mut start: usize,
        byte_cap: usize,
    ) -> Option<(Part, ShardSet, usize)> {
        let (input, mut shards) = (&turn.client.input.bytes, ShardSet::default());
        for _ in turn.client.commands + 1..turn.command_cap {
            let (frame, end) = self.round.words.parse_common(input, start)?;
            let args = self.round.words.args(frame, input);
            let row = self.server.names.find(args.get(0)?)?;
            let mut part = self.new_part(turn, row, frame);
            if end > byte_cap || !row.arity.allows(args.len()) {
                break;
            } else if !needs_only_its_keys(row) {
                return (row.name == "exec" && !shards.is_empty()).then_some((part, shards, end));
            }
            aim_at_first_key(&mut part, args, self.map);
            match row.plain_key {
                Some(_) => shards.insert(part.key_shard),
                None => shards |= row.shards(args, turn.session, self.map),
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
        let is_tracked = self.round.control.config.latency_tracking;
        let timed = started.map(|started| Timed {
            nanos: self.host.mono_nanos() - started,
            is_quick: true,
            is_tracked,
        });
        self.round.verdicts.push(Verdict { row: Some(multi), ran: true, timed, error: None });
    }
}

fn needs_only_its_keys(row: &Row) -> bool {
    matches!(row.route, Route::Keys | Route::EachKey(_))
        && !row.keys.is_empty()
        && !(row.alone || row.carries_session || row.flags.has(Flag::NoMulti))
}
