//! Puts a command that has been admitted in its class: local, single, split, visit or joint.

use super::planner::{Planner, Share};
use super::round::TAIL_RANK;
use super::{Attachment, Certainty, LocalCall, Part, Round, Run, Source, Tail};
use crate::base::sync::Mutex;
use crate::base::{ShardId, ShardSet};
use crate::engine::context::{Demand, Merge, Route};
use crate::engine::incidents::Occurrence;
use crate::engine::keyspace::{KeyHint, Keyspace, Notice, Rank};
use crate::engine::prelude::*;
use crate::engine::session::ReplyMode;
use crate::protocol::resp::Frame;
use crate::protocol::spec::{Begin, Find, Flag, KeySpec, Traits};

/// A command with more keys runs at a meeting, which needs no memory for each key.
const SPLIT_WORDS: usize = Rank::MOST_PARTS;
/// A script counts towards the size of a round as so many commands.
const SCRIPT_SIZE: usize = 8;
/// Meeting once for several commands is quicker, but holds up more shards for each.
const PARTY_SIZE: usize = 4;
/// After so many commands in a row that need no meeting, a tail ends.
const TAIL_SINGLES: u8 = 16;

impl Planner<'_> {
    /// It begins at `start` in its connection's input.
    pub(super) fn add_command(
        &mut self,
        share: &mut Share,
        (row, frame, start): (&'static Row, Frame, usize),
        demand: Demand,
    ) {
        // Confirmations of subscriptions are pushes, which `CLIENT REPLY` does not stop.
        share.muted &= !(row.flags.has(Flag::PubSub) && row.carries_session);
        let mut part = Part { rank: self.next_rank(), ..self.new_part(share, row, frame) };
        let args = self.round.words.args(part.frame, &share.client.input.bytes);
        let shards = match (row.route, share.tail) {
            _ if self.round.conditions.is_busy && row.is(Traits::BYPASSES_BUSY_SCRIPT) => {
                ShardSet::default()
            }
            (Route::AnyShard, Some((shards, _))) => shards,
            _ => demand.shards,
        };
        let words = args.len();
        // So that a core has several rounds of scripts in flight, as it has of quick commands.
        self.round.size += if matches!(row.route, Route::Script(_)) { SCRIPT_SIZE } else { 0 };
        if self.round.conditions.is_busy && !shards.is_empty() {
            return self.refuse(share, Some(row), &self.server.services.scripting.busy_refusal());
        }
        if !shards.is_empty() {
            self.mark_certainty(share, &mut part, demand, start);
            share.client.ordered += usize::from(part.is_ordered);
            if row.carries_session {
                part.attachment = self.carry_session(share, row);
            }
        }
        match (shards.first(), row.route) {
            (None, _) => self.run_locally(share, part),
            _ if let Some(visit) = row.visit.filter(|_| shards.has_several()) => {
                self.add_visit(share, visit, part)
            }
            _ if share.tail.is_some() => self.add_joint(share, shards, part),
            (Some(only), _) if !shards.has_several() => self.add_single(share, only, part),
            // An ordered reply is not assembled, and a report is of the whole command.
            _ if part.is_ordered || demand.is_whole || self.round.conditions.reports_all() => {
                self.add_joint(share, shards, part)
            }
            (_, Route::EachShard(merge)) => self.add_split_by_shard(share, merge, part),
            (_, Route::EachKey(merge)) if let Some(step) = key_step(row, words) => {
                self.add_split_by_key(share, merge, part, step);
            }
            _ => self.add_joint(share, shards, part),
        }
    }

    /// It has no rank yet.
    #[inline(always)]
    pub(super) fn new_part(&self, share: &Share, row: &'static Row, frame: Frame) -> Part {
        let args = self.round.words.args(frame, &share.client.input.bytes);
        Part {
            row,
            frame,
            caller: (self.round.callers.len() - 1) as u16,
            rank: Rank::default(),
            key: KeyHint::new(args, row.first_key(args), share.session.caller.db as u16, self.map),
            attachment: Attachment::None,
            is_ordered: share.is_ordered && !share.muted,
            certainty: Certainty::Sure,
            split: None,
        }
    }

    /// Sends a copy of the session along. The connection's later commands
    /// must wait for it to come back, except after an `EXEC` that can only end the transaction.
    fn carry_session(&mut self, share: &mut Share, row: &Row) -> Attachment {
        let session = share.session_mut();
        self.round.carried.push(Mutex::new(Some(session.clone())));
        let ended = row.is(Traits::RUNS_TRANSACTION).then(|| session.end_transaction()).flatten();
        if ended.is_none_or(|(transaction, _)| transaction.changes_session) {
            share.client.returned_session = Some(self.round.carried.len() - 1);
        }
        Attachment::Session(self.round.carried.len() as u16 - 1)
    }

    #[inline(always)]
    pub(super) fn add_single(&mut self, share: &mut Share, shard: ShardId, part: Part) {
        self.round.steps[shard].parts.push(part);
        self.extend_run(share, Source::Step(shard));
    }

    /// Each key has `step` words. Says how many parts that makes.
    pub(super) fn add_split_by_key(
        &mut self,
        share: &mut Share,
        merge: Merge,
        whole: Part,
        step: usize,
    ) -> usize {
        let split = self.round.add_split(whole);
        let Round { words, steps, shards, split_shards, .. } = &mut *self.round;
        let (map, input) = (self.map, &share.client.input.bytes[..]);
        let frames = words.split(whole.frame, step);
        let (keys, count) = (words.args(whole.frame, input).slice(1..).step_by(step), frames.len());
        for (index, (key, frame)) in keys.zip(frames).enumerate() {
            let key = KeyHint::of(key, 1, whole.key.db, map);
            shards.insert(key.shard);
            split_shards.push(key.shard);
            steps[key.shard].parts.push(Part {
                rank: whole.rank.further(index),
                frame,
                key,
                split,
                ..whole
            });
        }
        self.end_split(share, merge, whole, count);
        count
    }

    fn add_split_by_shard(&mut self, share: &mut Share, merge: Merge, whole: Part) {
        let split = self.round.add_split(whole);
        for shard in ShardId::all(self.map.count()) {
            let (rank, key) = (whole.rank.further(shard.index()), KeyHint { shard, ..whole.key });
            self.round.shards.insert(shard);
            self.round.split_shards.push(shard);
            self.round.steps[shard].parts.push(Part { rank, key, split, ..whole });
        }
        self.end_split(share, merge, whole, self.map.count());
    }

    #[inline]
    fn end_split(&mut self, share: &mut Share, merge: Merge, whole: Part, count: usize) {
        if whole.row.flags.has(Flag::DenyOom) && !whole.is_member() {
            self.round.share_refusal(whole.rank.command);
        }
        self.round.size += count;
        self.start_run(share, Source::Split(merge), count as u32);
    }

    pub(super) fn add_joint(&mut self, share: &mut Share, shards: ShardSet, mut part: Part) {
        share.tail.get_or_insert((shards, self.round.joint.len())).0 |= shards;
        part.rank.command += TAIL_RANK;
        self.round.joint.push(part);
        self.extend_run(share, Source::Tail);
    }

    /// Whether a command on `shards` must wait for another round, so that a meeting stays small.
    /// `is_split` says that it needs no meeting of its own.
    #[inline]
    pub(super) fn crowds_party(&self, share: &mut Share, shards: ShardSet, is_split: bool) -> bool {
        let meets = shards.has_several() && !is_split;
        let tail = match share.tail {
            None if !meets => return false,
            tail => tail.map(|(shards, _)| shards).unwrap_or_default(),
        };
        share.tail_singles = if meets { 0 } else { share.tail_singles + 1 };
        let party_size = if self.outlook.are_steps_long { 0 } else { PARTY_SIZE };
        let is_too_large = |party: ShardSet| {
            !(meets && party == shards || party == tail) && party.len() > party_size
        };
        share.tail_singles > TAIL_SINGLES || self.new_party(shards | tail).is_some_and(is_too_large)
    }

    /// For a command that is sure to be split if it has two shards: only those, since its parts find
    /// the others.
    #[inline]
    pub(super) fn demand_of_split(&self, share: &Share, row: &Row, args: Args) -> Option<Demand> {
        let is_sure = matches!(row.route, Route::EachKey(_))
            && self.map.count() > 1
            && share.tail.is_none()
            && !(share.is_ordered || self.round.conditions.reports_all() || self.outlook.has_links)
            && self.outlook.backlog.is_none();
        let step = is_sure.then(|| key_step(row, args.len()))??;
        let mut shards = args.slice(1..).step_by(step).map(|key| self.map.shard_of(key));
        let first = shards.next()?;
        Some(Demand::sure(
            ShardSet::of(first) | shards.find(|it| *it != first).into_iter().collect(),
        ))
    }

    /// Whether a command on several shards can do without a meeting, unless it is in a tail.
    pub(super) fn can_split(&self, share: &Share, row: &Row, demand: Demand) -> bool {
        let is_splittable = match (row.route, &share.session.transaction) {
            (Route::EachKey(_) | Route::EachShard(_), _) => {
                !share.is_ordered && !self.round.conditions.reports_all()
            }
            (_, Some(queued)) => row.is(Traits::RUNS_TRANSACTION) && self.may_split(share, queued),
            _ => false,
        };
        is_splittable && !demand.is_whole
    }

    /// The party that a tail on `shards` would make, unless one has them all already. Tails that share
    /// a shard meet as one.
    #[inline]
    fn new_party(&self, shards: ShardSet) -> Option<ShardSet> {
        let steps = &self.round.steps;
        if steps.party_of(shards.first()?).is_some_and(|party| party.includes(shards)) {
            return None;
        }
        Some(shards.iter().filter_map(|it| steps.party_of(it)).fold(shards, |all, more| all | more))
    }

    #[inline]
    pub(super) fn add_tail(&mut self, tail: Tail) {
        if let Some(party) = self.new_party(tail.shards) {
            party.iter().for_each(|shard| self.round.steps[shard].party = Some(party));
            self.round.shards |= party;
        }
        self.round.tails.push(tail);
    }

    fn run_locally(&mut self, share: &mut Share, part: Part) {
        let conditions = self.round.conditions;
        let Round { basis, successors, words, local, local_effects, .. } = &mut *self.round;
        let effects = local_effects.get_mut().expect("a panic ends the process");
        effects.rank = share.rank_of_local(part.rank);
        let session = std::mem::take(share.session_mut());
        let caller = session.caller;
        let db = Keyspace::new(&mut [], self.map, UnixMillis(0), &basis.config, effects);
        let mut ctx =
            ServerCtx::new(db, &mut local.replies, (basis, successors), self.server, self.host);
        ctx.become_caller(caller);
        (ctx.session, ctx.conditions) = (Some(session), conditions);
        let args = words.args(part.frame, &share.client.input.bytes);
        let started = self.host.stopwatch();
        let error = ctx.call(part.row, args).err();
        let nanos = self.host.nanos_since(started);
        let counted = Some(nanos).filter(|_| !ctx.leaves_count(part.row, args, nanos));
        ctx.report(part.row, args, counted);
        let (row, timed) = (counted.map(|_| part.row), Some(ctx.timed(nanos)));
        *share.session = ctx.session.expect("a handler leaves the session in place");
        self.round.local_calls.push(LocalCall { row, timed, error });
        if share.session.caller != caller {
            self.note_caller(share);
        }
        // `CLIENT REPLY ON` and `RESET` answer although replies were off when they were sent.
        share.muted &=
            share.session.reply_mode != ReplyMode::On || !part.row.is(Traits::MAY_UNMUTE);
        self.end_local_reply(share, part.rank);
    }

    /// A refusal spoils the transaction that the command was for, and a refused `EXEC` ends it.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        share: &mut Share,
        row: Option<&'static Row>,
        error: &CmdError,
    ) {
        let text = row.map_or_else(|| error.text("").into(), |row| row.refusal(error));
        if let (Some(sent), CmdError::Denied(denial)) = (row, error) {
            let (incident, time) = (denial.1.clone(), self.host.unix_millis());
            let sent = Some(sent.number);
            share.session_mut().incidents.push(Occurrence { incident, sent, time });
        }
        if row.is_some_and(|row| row.is(Traits::RUNS_TRANSACTION)) {
            let session = share.session_mut();
            (session.transaction, session.watching) = (None, None);
        } else if share.session.transaction.is_some() {
            share.session_mut().transaction.iter_mut().for_each(|queue| queue.is_spoiled = true);
        }
        self.round.local.replies.error(&text);
        self.round.local_calls.push(LocalCall { row, timed: None, error: Some(text) });
        let rank = self.next_rank();
        self.end_local_reply(share, rank);
    }

    pub(super) fn end_local_reply(&mut self, share: &mut Share, rank: Rank) {
        let Round { local, local_effects, .. } = &mut *self.round;
        if share.is_ordered && !share.muted {
            let reply = local.replies.split_off(local.ends.last().copied().unwrap_or(0));
            let effects = local_effects.get_mut().expect("a panic ends the process");
            effects.rank = share.rank_of_local(rank);
            let earlier = effects.list.iter().rposition(|(other, _)| *other != effects.rank);
            let caller = share.session.caller;
            let notice = Notice::Reply(reply, caller.protocol);
            effects.notify_ahead(earlier.map_or(0, |at| at + 1), caller.recipient, notice);
            share.client.ordered += 1;
        }
        local.ends.push(local.replies.position());
        self.extend_run(share, Source::Local);
    }

    #[inline(always)]
    fn extend_run(&mut self, share: &mut Share, source: Source) {
        if share.run.source == source && share.run.muted == share.muted {
            share.run.count += 1;
        } else {
            self.start_run(share, source, 1);
        }
    }

    #[inline]
    pub(super) fn start_run(&mut self, share: &mut Share, source: Source, count: u32) {
        let ended = std::mem::replace(&mut share.run, Run { source, count, muted: share.muted });
        self.round.runs.extend(Some(ended).filter(|run| run.count > 0));
        if let Source::Step(shard) = source {
            self.round.shards.insert(shard);
        }
    }
}

impl Share<'_> {
    fn rank_of_local(&self, rank: Rank) -> Rank {
        Rank { command: rank.command + if self.tail.is_some() { TAIL_RANK } else { 0 }, ..rank }
    }
}

/// How many words each key of a splittable command has, if its arguments divide evenly.
pub(super) fn key_step(row: &Row, words: usize) -> Option<usize> {
    let [KeySpec { begin: Begin::Index(1), find: Find::Range { step, .. }, .. }] = *row.keys else {
        return None;
    };
    ((words - 1).is_multiple_of(step) && words <= SPLIT_WORDS).then_some(step)
}
