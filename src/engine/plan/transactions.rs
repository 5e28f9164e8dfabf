//! Gathering the commands of a transaction, and splitting it if they are independent.
//!
//! They are copied into the session's queue as they come. If the whole transaction has already
//! arrived, as client libraries send one, they stay in the input instead.
//!
//! Commands do not roll back, and none sees another's reply. So unless a key is watched, those that
//! keep to one shard each need no meeting: they are parts of one command, as those of `MSET` are.

use super::classes::key_step;
use super::planner::{Planner, Share};
use super::{Attachment, LocalCall, Part};
use crate::base::ShardSet;
use crate::base::fault::{Fault, injected};
use crate::engine::context::{Demand, Route, Row, ScriptKind, restrictions};
use crate::engine::keyspace::{KeyHint, Rank, Timed};
use crate::engine::needs::Needs;
use crate::engine::session::{Role, Transaction};
use crate::protocol::resp::{Args, Frame};
use crate::protocol::spec::{Category, Flag, Group, Traits};

/// A larger queue runs at a meeting, where it need not be copied.
const SPLIT_BYTES: usize = 8 << 20;

/// A transaction whose commands are in [`Round::queued`](super::Round::queued), from `first` on.
pub(super) struct Gathered {
    first: usize,
    pub shards: ShardSet,
    needs: Needs,
    /// How many parts it has if it is split. `None` if it cannot be.
    parts: Option<usize>,
}

/// A transaction that has arrived whole.
pub(super) struct Whole {
    pub gathered: Gathered,
    exec: Part,
    /// In its connection's input.
    end: usize,
}

impl Gathered {
    fn new(first: usize) -> Self {
        Self { first, shards: ShardSet::default(), needs: Needs::empty(), parts: Some(1) }
    }

    pub(super) fn is_split(&self) -> bool {
        self.shards.has_several() && self.parts.is_some_and(|parts| parts <= Rank::MOST_PARTS)
    }
}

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
            all.may_never_end |= demand.may_never_end;
            all.has_lasting_command |= row.flags.has(Flag::Admin)
                || row.group == Group::Scripting && !matches!(row.route, Route::Script(_));
            if all.has_trial && all.has_lasting_command {
                all.shards = self.map.all();
            }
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

    /// For an `EXEC` that has been admitted: splits its session's queue, if that can be done.
    pub(super) fn split_queue(
        &mut self,
        share: &mut Share,
        exec: &'static Row,
        frame: Frame,
    ) -> bool {
        let Some(queued) = share.session.transaction.clone().filter(|it| self.may_split(share, it))
        else {
            return false;
        };
        let mut gathered = Gathered::new(self.round.queued.len());
        let queue = queued.lock();
        let is_gathered = queue.commands().iter().all(|command| {
            let (row, args) = (self.server.commands.row(command.row.into()), queue.args(command));
            // The rules may have changed since it was queued.
            let user = restrictions(&self.round.basis, &share.session.caller);
            let is_permitted =
                user.is_none_or(|user| self.server.commands.permits(row, args, user));
            let frame = self.round.words.store(args);
            is_permitted && self.gather(share, self.new_part(share, row, frame), &mut gathered)
        });
        if !(is_gathered && gathered.is_split()) {
            self.round.queued.truncate(gathered.first);
            return false;
        }
        gathered.needs = queued.needs;
        share.session_mut().end_transaction();
        let exec = Part { rank: self.next_rank(), ..self.new_part(share, exec, frame) };
        self.add_members(share, exec, &gathered);
        true
    }

    pub(super) fn may_split(&self, share: &Share, queued: &Transaction) -> bool {
        queued.shards.has_several()
            && !(queued.is_spoiled || queued.has_trial || queued.changes_session || queued.is_alone)
            && queued.memory_usage() <= SPLIT_BYTES
            && (share.session.watching.is_none() || injected(Fault::SplitsWatchedTransaction))
            && share.tail.is_none()
            && !(share.is_ordered
                || self.round.conditions.reports_all()
                || self.round.conditions.watches_slots)
    }

    /// Gathers the commands after a `MULTI` that ends at `start`, if its `EXEC` has arrived too.
    /// Nothing may be lacking, so that none of them can be refused.
    pub(super) fn gather_whole(
        &mut self,
        share: &Share,
        mut start: usize,
        byte_cap: usize,
    ) -> Option<Whole> {
        let mut gathered = Gathered::new(self.round.queued.len());
        let input = &share.client.input.bytes;
        let names = self.names_for(share);
        let room = share.command_cap.saturating_sub(share.client.commands + 1);
        let mut commands = if self.can_travel_whole(share) { room } else { 0 };
        while commands > 0
            && let Some((frame, end)) = self.round.words.parse_common(input, start)
            && let args = self.round.words.args(frame, input)
            && let Some(row) = args.get(0).and_then(|name| names.find(name))
            && end <= byte_cap
            && row.arity.allows(args.len())
        {
            let part = self.new_part(share, row, frame);
            if row.is(Traits::RUNS_TRANSACTION) && !gathered.shards.is_empty() {
                return Some(Whole { gathered, exec: part, end });
            } else if !self.gather(share, part, &mut gathered) {
                break;
            }
            (start, commands) = (end, commands - 1);
        }
        self.round.queued.truncate(gathered.first);
        None
    }

    /// For a transaction that is left for another round.
    pub(super) fn drop_whole(&mut self, whole: &Whole) {
        self.round.queued.truncate(whole.gathered.first);
    }

    pub(super) fn add_whole(&mut self, share: &mut Share, multi: &'static Row, whole: Whole) {
        let Whole { gathered: gathered @ Gathered { first, shards, .. }, exec, end } = whole;
        let count = self.round.queued.len() - first;
        self.answer_multi(multi);
        (0..count).for_each(|_| self.round.local.replies.status("QUEUED"));
        share.begin_command(end, Some(exec.row));
        let rank = self.next_rank();
        self.end_local_reply(share, rank);
        share.client.commands += 1 + count;
        self.round.size += count;

        let mut exec = Part { rank: self.next_rank(), ..exec };
        if gathered.is_split() && share.tail.is_none() {
            return self.add_members(share, exec, &gathered);
        }
        // So that the first key is prefetched while earlier commands run.
        exec.key = KeyHint { index: 0, ..self.round.queued[first].key };
        let needs_all_shards = shards.len() == self.map.count();
        exec.attachment =
            Attachment::Commands { first: first as u16, count: count as u16, needs_all_shards };
        match shards.only() {
            Some(only) if share.tail.is_none() => self.add_single(share, only, exec),
            _ => self.add_joint(share, shards, exec),
        }
    }

    fn can_travel_whole(&self, share: &Share) -> bool {
        !self.round.conditions.reports_all()
            && share.session.role != Role::Replica
            && share.session.watching.is_none()
            && share.is_ordinary()
            && !share.is_ordered
    }

    /// Adds a command, unless it needs its session or more than it can declare.
    #[inline]
    fn gather(&mut self, share: &Share, mut part: Part, all: &mut Gathered) -> bool {
        let (row, args) = (part.row, self.round.words.args(part.frame, &share.client.input.bytes));
        let (shards, parts) = match row.route {
            _ if row.alone || row.carries_session || row.needs.contains(Needs::NO_TRANSACTION) => {
                return false;
            }
            Route::Keys if row.plain_key.is_some() && !self.is_linked(row, args) => {
                (ShardSet::of(part.key.shard), Some(1))
            }
            // A message goes wherever the transaction does.
            Route::AnyShard if row.flags.has(Flag::PubSub) => {
                let own = share.session.caller.recipient.core;
                (ShardSet::of(all.shards.first().unwrap_or(own)), Some(1))
            }
            Route::Keys
            | Route::EachKey(_)
            | Route::Script(ScriptKind::Source | ScriptKind::Digest)
                if !row.keys.is_empty() =>
            {
                let demand @ Demand { is_trial: false, may_never_end: false, .. } =
                    self.demand_with_waiters(share, row, args)
                else {
                    return false;
                };
                all.needs |=
                    self.server.needs_of(row, args, &share.session.caller, &self.round.basis);
                (demand.shards, part_count(row, args, demand))
            }
            _ => return false,
        };
        if let Some(only) = shards.only() {
            part.key.shard = only;
        }
        all.parts = all.parts.zip(parts).map(|(before, more)| before + more);
        (all.shards, all.needs) = (all.shards | shards, all.needs | row.needs);
        self.round.queued.push(part);
        true
    }

    /// `exec` is the first part, and writes the length of the reply.
    fn add_members(&mut self, share: &mut Share, mut exec: Part, gathered: &Gathered) {
        let (first, command) = (gathered.first, exec.rank.command);
        let count = self.round.queued.len() - first;
        exec.key = KeyHint { index: 0, ..self.round.queued[first].key };
        exec.attachment = Attachment::Heading(count as u16);
        let split = self.round.add_split(exec);
        self.add_single(share, exec.key.shard, Part { split, ..exec });
        let member = |is_piece| Attachment::Member { exec: exec.row.number as u16, is_piece };
        let mut index = 1;
        for at in first..first + count {
            let part = Part { rank: Rank::of_part(command, index), split, ..self.round.queued[at] };
            let words = self.round.words.args(part.frame, &share.client.input.bytes).len();
            index += match part.row.route {
                Route::EachKey(merge) if let Some(step) = key_step(part.row, words) => self
                    .add_split_by_key(
                        share,
                        merge,
                        Part { attachment: member(true), ..part },
                        step,
                    ),
                _ => {
                    self.add_single(
                        share,
                        part.key.shard,
                        Part { attachment: member(false), ..part },
                    );
                    1
                }
            };
        }
        self.round.queued.truncate(first);
        if gathered.needs.contains(Needs::MEMORY) {
            self.round.share_refusal(command);
        }
    }

    fn answer_multi(&mut self, multi: &'static Row) {
        let started = self.host.stopwatch();
        self.round.local.replies.ok();
        let is_tracked = self.round.basis.config.latency_tracking;
        let timed = Some(Timed { nanos: self.host.nanos_since(started), is_tracked });
        self.round.local_calls.push(LocalCall { row: Some(multi), timed, error: None });
    }
}

/// Into how many parts a command can be split that need one shard each.
fn part_count(row: &Row, args: Args, demand: Demand) -> Option<usize> {
    match row.route {
        Route::EachKey(_) if let Some(step) = key_step(row, args.len()) => {
            (!demand.is_whole).then_some((args.len() - 1) / step)
        }
        _ => demand.shards.only().map(|_| 1),
    }
}
