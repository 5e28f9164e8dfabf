//! Runs a round's commands on shards that the log has granted.

mod growth;
mod laps;
mod visits;

use std::mem::ManuallyDrop;

use arrayvec::ArrayVec;

pub use self::growth::OtherShards;
use self::laps::{Lap, SHORT_INPUT};
use crate::base::cache::prefetch;
use crate::base::fault::{Fault, injected};
use crate::base::sync::Ordering;
use crate::base::{ShardId, ShardSet};
use crate::engine::context::ServerState;
use crate::engine::host::Host;
use crate::engine::keyspace::{
    Effects, FilePlace, Keyspace, Members, Notice, Prefetcher, Rank, Shard,
};
use crate::engine::plan::{
    Attachment, Certainty, Client, Part, Results, Round, SplitTime, Step, TAIL_RANK, Task,
};
use crate::engine::prelude::*;
use crate::engine::spike::Spike;
use crate::protocol::resp::Protocol;
use crate::protocol::spec::Flag;
use crate::storage::table::Position;

/// While a step's replies are longer on average, its values probably take several cache lines.
const LONG_REPLY: usize = 96;

pub struct Executor<'a> {
    pub server: &'a ServerState,
    pub host: &'a dyn Host,
    pub round: &'a Round,
    pub position: u64,
    pub now: UnixMillis,
    /// The one that is running this.
    pub core: ShardId,
    /// See [`ServerCtx::pump`].
    pub pump: &'a dyn Fn() -> bool,
    pub others: &'a dyn OtherShards,
}

/// What consecutive parts from one caller share.
struct Sender<'a> {
    caller: u16,
    client: &'a Client,
    input: &'a [u8],
    /// Each of its calls needs more than the handler.
    is_attended: bool,
    shares_laps: bool,
    earlier_effects: usize,
}

impl Sender<'_> {
    /// Tells its router what the replies of its `parts` wait for, and says whether that is the file.
    #[inline]
    fn conclude(&self, effects: &mut Effects, parts: &[Part]) -> bool {
        let awaits_file = std::mem::take(&mut effects.awaits_file);
        // The only effects of a read are those of expiry, which nobody waits for.
        let may_write = |part: &Part| !part.row.flags.has(Flag::ReadOnly);
        if awaits_file || effects.list.len() > self.earlier_effects && parts.iter().any(may_write) {
            self.client.awaits_commit.store(true, Ordering::Relaxed);
        }
        if effects.awaited_position > 0 {
            let position = std::mem::take(&mut effects.awaited_position);
            self.client.awaited_position.fetch_max(position, Ordering::Relaxed);
        }
        awaits_file
    }
}

/// Whether the round's replies must wait for the commit point.
type HoldsReplies = bool;

impl Executor<'_> {
    /// Runs a shard's step, or returns `None` if the round is stale.
    pub fn run_step(&self, shard: &mut Shard) -> Option<HoldsReplies> {
        let Round { basis, steps, .. } = self.round;
        let step = &steps[shard.id];
        let Results { replies, ends, split_times, effects, stale } = &mut *lock(&step.results);
        if basis.version != shard.basis_version && !injected(Fault::StaleRoundRuns) {
            *stale = true;
            return None;
        }
        self.prepare(effects);
        if let Some(appended_at) = self.round.appended_at {
            self.note_wait(shard, step, appended_at, || self.host.stopwatch());
        }
        for &(upkeep, target) in &self.round.upkeep {
            upkeep.run(shard, target, (self.now, basis), effects, self.job());
        }
        let shards = &mut [shard];
        let mut ctx = self.context(shards, replies, effects);
        if !injected(Fault::EvictionAnnouncedLate) {
            ctx.announce_evictions();
        }
        if !self.round.upkeep.is_empty() {
            ctx.serve_waiters();
        }
        if self.round.visits.has_tasks() {
            self.visit_for_tasks(&mut ctx);
        }
        let awaits_file = match self.round.is_plain() {
            true => self.run_parts::<true>(&mut ctx, &step.parts, (ends, split_times)),
            false => self.run_parts::<false>(&mut ctx, &step.parts, (ends, split_times)),
        };
        if injected(Fault::EvictionAnnouncedLate) {
            ctx.announce_evictions();
        }
        Some(self.round.awaits_commit || awaits_file || holds_replies(ctx.db.effects))
    }

    /// Whether a shard has nothing to do before its meeting. If so, this stands for its step.
    #[inline]
    pub fn only_meets(&self, shard: &mut Shard, now: impl FnOnce() -> u64) -> bool {
        let Round { basis, steps, upkeep, visits, appended_at, .. } = self.round;
        let step = &steps[shard.id];
        let only_meets = step.parts.is_empty()
            && upkeep.is_empty()
            && !visits.has_tasks()
            && basis.version == shard.basis_version
            && !shard.has_unannounced_victims();
        if let (true, Some(appended_at)) = (only_meets, *appended_at) {
            self.note_wait(shard, step, appended_at, now);
        }
        only_meets
    }

    #[inline]
    fn prepare(&self, effects: &mut Effects) {
        let (basis, position) = (&self.round.basis, self.position);
        effects.journal_on = basis.keeps_journal();
        let place = || FilePlace { position, released: self.server.journal.release.position() };
        (effects.file_place, effects.awaits_file) = (basis.config.appendonly.then(place), false);
        effects.awaited_position = 0;
    }

    fn job(&self) -> Job<'_> {
        Job { server: self.server, host: self.host }
    }

    /// A shard's part in a meeting counts as one command.
    #[inline]
    fn note_wait(
        &self,
        shard: &mut Shard,
        step: &Step,
        appended_at: u64,
        now: impl FnOnce() -> u64,
    ) {
        let meets = step.party.is_some() && !self.round.joint.is_empty();
        let commands = step.parts.len() as u64 + u64::from(meets);
        if commands == 0 {
            return;
        }
        let config = &self.round.basis.config;
        let nanos = now().saturating_sub(appended_at);
        if config.latency_tracking {
            shard.command_tally.count_wait(nanos, commands);
        }
        self.job().note_spike(Spike::ShardWait, nanos, config);
    }

    /// Runs the tails of `party`, which are the shards in `shards`.
    pub fn run_meeting<'a>(
        &'a self,
        party: ShardSet,
        held: impl Iterator<Item = &'a mut Shard>,
    ) -> HoldsReplies {
        let Round { steps, tails, joint, .. } = self.round;
        let host = &steps[party.first().unwrap_or_default()];
        let Results { replies, ends, split_times, effects, .. } = &mut *lock(&host.meeting_results);
        self.prepare(effects);
        // References need no dropping, and the context borrows them for as long as they live.
        let mut shards = ManuallyDrop::new(ArrayVec::<&mut Shard, { ShardId::LIMIT }>::new());
        held.for_each(|shard| shards.push(shard));
        let mut ctx = self.context(&mut shards, replies, effects);
        ctx.db.effects.rank = Rank { command: TAIL_RANK, part: 0 };
        ctx.announce_evictions();
        let mut awaits_file = false;
        for tail in tails {
            match &tail.task {
                _ if !tail.shards.first().is_some_and(|shard| party.contains(shard)) => {}
                Task::Commands(parts, _) => {
                    awaits_file |= self.run_parts::<false>(
                        &mut ctx,
                        &joint[parts.clone()],
                        (ends, split_times),
                    )
                }
                Task::Exclusive(task, _) => {
                    ctx.db.effects.rank.command = TAIL_RANK + 1;
                    let all = ctx.all_shards().expect("its party is every shard");
                    lock(task).take().into_iter().for_each(|task| task(all));
                    if let Some(place) =
                        ctx.db.effects.file_place.filter(|_| ctx.db.effects.journal.position() > 0)
                    {
                        ctx.db.shards().iter_mut().for_each(|shard| shard.unwritten.add_all(place));
                    }
                    ctx.serve_waiters();
                }
                Task::Waiter(waiter, task, rank) => {
                    ctx.db.effects.rank = *rank;
                    ctx.run_waiter_task(waiter, *task);
                }
            }
        }
        awaits_file || holds_replies(ctx.db.effects)
    }

    #[inline]
    fn context<'a>(
        &'a self,
        shards: &'a mut [&'a mut Shard],
        reply: &'a mut Replies,
        effects: &'a mut Effects,
    ) -> ServerCtx<'a> {
        let basis = &*self.round.basis;
        let map = basis.config.shard_map(self.round.steps.shard_count());
        let now = if injected(Fault::ClockPerShard) { self.host.unix_millis() } else { self.now };
        let mut db = Keyspace::new(shards, map, now, &basis.config, effects);
        if self.round.conditions.pause.is_some() || !basis.decides_expiry() {
            db.pause_expiry();
        }
        let mut ctx =
            ServerCtx::new(db, reply, (basis, &self.round.successors), self.server, self.host);
        (ctx.conditions, ctx.pump) = (self.round.conditions, self.pump);
        ctx
    }

    /// Says whether any of their replies must wait for the append-only file. A
    /// [plain](Round::is_plain) round has a copy of this loop with fewer tests.
    #[inline(never)]
    fn run_parts<'a, const IS_PLAIN: bool>(
        &'a self,
        ctx: &mut ServerCtx<'a>,
        parts: &[Part],
        (ends, split_times): (&mut Vec<usize>, &mut Vec<SplitTime>),
    ) -> bool {
        let Some(first) = parts.first() else { return false };
        let (mut awaits_file, mut senders_first, mut members_reached) = (false, 0, 0);
        // A lone command has nothing to overlap its misses with.
        let mut prefetcher = (parts.len() > 1).then(|| Prefetcher::start(&ctx.db, parts));
        if prefetcher.is_some() {
            let tally = &mut ctx.db.shards()[0].key_tally;
            tally.prefetched_steps += 1;
            tally.prefetched_parts += parts.len() as u64;
        }
        let mut sender = self.sender_of(first, ctx);
        let is_limited = ctx.basis.memory_limit().is_some() && ctx.conditions.pause.is_none();
        if ctx.caller.recipient.core != self.core {
            prefetch_requests(self.round, parts);
        }
        let lap = &mut Lap::before(first, split_times);
        ctx.restart_lap();
        for (index, part) in parts.iter().enumerate() {
            let guess =
                prefetcher.as_mut().map(|it| it.advance_to(&ctx.db, index)).unwrap_or_default();
            if ctx.reply.position() > index * LONG_REPLY {
                prefetcher.iter().for_each(|it| it.prefetch_value(&ctx.db, index));
            }
            if part.row.member.is_some()
                && index >= members_reached
                && let Some(prefetcher) = &prefetcher
            {
                members_reached = self.prefetch_members(&ctx.db, prefetcher, parts, index);
            }
            if part.caller != sender.caller {
                awaits_file |= sender.conclude(ctx.db.effects, &parts[senders_first..index]);
                (sender, senders_first) = (self.sender_of(part, ctx), index);
                if !sender.shares_laps {
                    lap.seal();
                }
            }
            if !IS_PLAIN
                && part.certainty != Certainty::Sure
                && sender.client.failed_trial.get().is_some()
            {
                // It is planned again, and has no reply yet.
            } else if is_limited && (part.is_member() || !part.row.flags.has(Flag::ReadOnly)) {
                let is_first = index == 0 || parts[index - 1].rank.command != part.rank.command;
                self.run_within_limit(ctx, (part, is_first), (&sender, lap), guess);
            } else {
                self.run_part::<IS_PLAIN>(ctx, part, (&sender, lap), guess);
            }
            ends.push(ctx.reply.position());
            let goes_on = || {
                parts.get(index + 1).is_some_and(|next| next.rank.command == part.rank.command)
                    && !injected(Fault::ServesBetweenParts)
            };
            if ctx.db.is_observed() && (IS_PLAIN || !goes_on()) {
                // A write is logged ahead of the waiters that it serves.
                if ctx.db.lap_ends_at == 0 {
                    self.end_lap(ctx, lap);
                }
                ctx.serve_waiters();
            }
        }
        self.end_lap(ctx, lap);
        awaits_file | sender.conclude(ctx.db.effects, &parts[senders_first..])
    }

    /// For a few parts from `first` on. Says where they end.
    #[inline(never)]
    fn prefetch_members(
        &self,
        db: &Keyspace,
        prefetcher: &Prefetcher<Part>,
        parts: &[Part],
        first: usize,
    ) -> usize {
        let mut members = Members::default();
        for (part, index) in parts[first..].iter().take(Members::MOST).zip(first..) {
            if let Some(words) = part.row.member {
                let args = || self.round.request_of(part).0;
                members.add(db, (&part.key, prefetcher.guess_for(index)), words, args);
            }
        }
        members.prefetch();
        first + Members::MOST
    }

    /// Also makes `ctx` act for it.
    #[inline(always)]
    fn sender_of<'a>(&'a self, part: &Part, ctx: &mut ServerCtx<'a>) -> Sender<'a> {
        let (caller, client) = self.round.callers[usize::from(part.caller)];
        ctx.become_caller(caller);
        let client = &self.round.clients[client];
        ctx.db.request = client.input.shared.as_ref();
        let is_attended = client.room.is_some()
            || caller.tracks_reads
            || ctx.conditions.reports_all()
            || ctx.conditions.watches_slots;
        // A snapshot may make any write copy a large value first.
        let shares_laps = client.end - client.input.start <= SHORT_INPUT
            && !ctx.db.shards().iter().any(|shard| shard.is_in_snapshot());
        Sender {
            shares_laps,
            caller: part.caller,
            client,
            input: client.input.all(),
            is_attended,
            earlier_effects: ctx.db.effects.list.len(),
        }
    }

    #[inline(always)]
    fn run_part<'a, 'r, const IS_PLAIN: bool>(
        &'a self,
        ctx: &mut ServerCtx<'a>,
        part: &'r Part,
        (sender, lap): (&Sender<'a>, &mut Lap<'r>),
        guess: Position,
    ) {
        let is_special = || {
            part.is_ordered
                || !matches!(part.attachment, Attachment::None)
                || part.certainty == Certainty::Trial
        };
        let is_attended = sender.is_attended || !IS_PLAIN && is_special();
        match is_attended {
            true => self.end_lap(ctx, lap),
            false => self.enter_lap::<IS_PLAIN>(ctx, lap, part, sender),
        }
        let (row, args) = (part.row, self.round.words.args(part.frame, sender.input));
        ctx.db.begin(part.key.planned(args, guess));
        ctx.db.effects.rank = part.rank;
        let outcome = match is_attended {
            true => self.call_attended(ctx, part, args.spare(), (sender, lap.split_times)),
            false => ctx.call(row, args),
        };
        if !matches!(outcome, Ok(Outcome::Done)) && settle(ctx, part, args.spare(), sender, outcome)
        {
            lap.empty();
        }
    }

    /// A call that needs more than its handler, and has a lap to itself. Its reply is taken out of
    /// its connection's `room`, and dropped if none is left.
    #[inline(never)]
    fn call_attended<'a>(
        &'a self,
        ctx: &mut ServerCtx<'a>,
        part: &Part,
        args: Args,
        (sender, split_times): (&Sender<'a>, &mut Vec<SplitTime>),
    ) -> Result<Outcome, Box<[u8]>> {
        if let Attachment::Visit(index) = part.attachment {
            return self.visit(ctx, (part, index), args, sender);
        }
        let room = sender.client.room.as_ref();
        let start = ctx.reply.begin(room.map_or(usize::MAX, |room| room.load(Ordering::Relaxed)));
        let (caller, earlier_effects) = (ctx.caller, ctx.db.effects.list.len());
        let carried = match part.attachment {
            Attachment::Session(at) => Some(&self.round.carried[usize::from(at)]),
            _ => None,
        };
        ctx.session = carried.and_then(|carried| lock(carried).take());
        let slot = ctx.conditions.watches_slots.then(|| ctx.slot_of(part.row, args)).flatten();
        if part.certainty == Certainty::Trial {
            ctx.expect_trial();
            // `EXEC` looks at its watched keys first, which is not undone.
            if carried.is_none() {
                ctx.db.begin_trial();
            }
        }
        let outcome = match (part.attachment, slot) {
            (Attachment::Commands { first, count, needs_all_shards }, _) => {
                let commands = &self.round.queued[first.into()..][..count.into()];
                ctx.run_transaction(part.row, (commands, needs_all_shards), |command| {
                    (command.row, self.round.words.args(command.frame, sender.input))
                });
                Ok(Outcome::Done)
            }
            (Attachment::Heading(count), _) => {
                ctx.reply.array(count.into());
                Ok(Outcome::Done)
            }
            (Attachment::Member { .. }, _) => {
                ctx.call_without_waiting(part.row, args).map(|()| Outcome::Done)
            }
            (_, Some(slot)) => ctx.call_if_present(slot, part.row, args),
            (_, None) => ctx.call(part.row, args),
        };
        if let Some(lacked) = ctx.end_trial() {
            _ = sender.client.failed_trial.set(Box::new((part.rank, lacked)));
            ctx.session = None;
            ctx.become_caller(caller);
            ctx.reply.truncate(start);
            ctx.reply.begin(usize::MAX);
            ctx.lap();
            return Ok(Outcome::Done);
        }
        // The lap of a command that blocks ends as it joins its queues.
        let nanos = (!matches!(outcome, Ok(Outcome::Blocked(_)))).then(|| ctx.lap());
        let counted = nanos.filter(|nanos| !ctx.leaves_count(part.row, args, *nanos));
        counted.inspect(|nanos| laps::count_alone(ctx, part, *nanos, split_times));
        slot.inspect(|slot| ctx.count_in_slot(*slot, part.row, args, start, nanos.unwrap_or(0)));
        if ctx.conditions.weighs_keys {
            let telemetry = &self.server.services.telemetry;
            telemetry.weigh_keys(ctx, part.row, args, nanos.unwrap_or(0), start);
        }
        ctx.report(part.row, args, counted.filter(|_| !part.is_piece()));
        if ctx.conditions.reports_all() && nanos.is_some() {
            ctx.restart_lap();
        }
        let protocol = ctx.session.as_ref().map_or(caller, |session| session.caller).protocol;
        if let Some(carried) = carried {
            *lock(carried) = ctx.session.take();
            ctx.become_caller(caller);
        }
        if let Some(room) = room {
            let size = ctx.reply.size_from(start);
            let take = |room: usize| room.saturating_sub(size);
            if take(room.update(Ordering::Relaxed, Ordering::Relaxed, take)) == 0 {
                ctx.reply.truncate(start);
                ctx.reply.shrink();
                // Its router will close it, and no later command may find it meanwhile.
                self.server.clients.remove(caller.recipient.id);
            }
            ctx.reply.begin(usize::MAX);
        }
        if part.is_ordered {
            order_reply(ctx, (start, earlier_effects), protocol);
        }
        outcome
    }
}

/// Makes an effect of the reply from `start` on, ahead of those that its command has had.
fn order_reply(ctx: &mut ServerCtx, (start, earlier_effects): (usize, usize), protocol: Protocol) {
    let reply = Notice::Reply(ctx.reply.split_off(start), protocol);
    ctx.db.effects.notify_ahead(earlier_effects, ctx.caller.recipient, reply);
}

/// Says whether the command has begun to wait.
#[cold]
fn settle(
    ctx: &mut ServerCtx,
    part: &Part,
    args: Args,
    sender: &Sender,
    outcome: Result<Outcome, Box<[u8]>>,
) -> bool {
    match outcome {
        Ok(Outcome::Blocked(wait)) => {
            let nanos = ctx.lap();
            _ = sender.client.waiter.set(ctx.block(part.row, args, wait, nanos));
            return true;
        }
        Err(text) if part.rank.begins_command() => {
            ctx.db.shards()[0].command_tally.count_failure(part.row.number, &text);
        }
        Ok(Outcome::Done) | Err(_) => {}
    }
    false
}

fn holds_replies(effects: &Effects) -> HoldsReplies {
    effects.awaits_file || !effects.list.is_empty()
}

/// Loads what another core has written of these commands. Each takes several misses, one after
/// another, and here those of many commands overlap.
#[inline(never)]
fn prefetch_requests(round: &Round, parts: &[Part]) {
    for part in parts {
        let client = &round.clients[round.callers[usize::from(part.caller)].1];
        let args = round.words.args(part.frame, client.input.all());
        args.slice(1..).take(2).for_each(|word| prefetch(word.as_ptr()));
    }
}
