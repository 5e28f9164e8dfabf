//! Runs a round's commands on shards that the log has granted.

use std::sync::atomic::AtomicUsize;

use crate::base::fault::{Fault, injected};
use crate::base::sync::{Ordering, lock};
use crate::base::{ShardId, ShardMap, ShardSet, UnixMillis};
use crate::command::{Caller, Ctx, Host, ServerState};
use crate::plan::{Part, Results, Round};
use crate::store::{Keyspace, Shard};
use crate::table::KeyTable;

/// How many commands ahead an entry is prefetched. Its bucket is prefetched twice as far ahead.
const PREFETCH_DISTANCE: usize = 8;
/// After this many calls of a quick command, only one in this many is timed.
const SAMPLING: u64 = 64;

pub struct Executor<'a> {
    pub server: &'a ServerState,
    pub host: &'a dyn Host,
    pub round: &'a Round,
    pub now: UnixMillis,
}

/// Whether the round's replies must wait for the commit point.
pub type HoldsReplies = bool;

impl Executor<'_> {
    /// Runs a shard's lane, or returns `None` if the round is stale.
    pub fn run_lane(&self, shard: &mut Shard) -> Option<HoldsReplies> {
        let Round { control, lanes, .. } = self.round;
        let lane = &lanes[shard.id.index()];
        let results = &mut *lock(&lane.results);
        if control.version != shard.control_version && !injected(Fault::StaleRoundRuns) {
            results.stale = true;
            return None;
        }
        results.effects.journal_on = control.journal;
        if lane.tidies {
            shard.tidy(self.now, control, &mut results.effects);
        }
        self.run_parts(&mut [shard], &lane.parts, results);
        Some(holds_replies(results))
    }

    /// Runs the tails of `party`, which are the shards in `shards`.
    pub fn run_meeting(&self, party: ShardSet, shards: &mut [&mut Shard]) -> HoldsReplies {
        let Round { control, lanes, tails, joint, .. } = self.round;
        let results = &mut *lock(&lanes[party.first().unwrap_or_default().index()].meeting_results);
        results.effects.journal_on = control.journal;
        for tail in tails {
            if tail.shards.first().is_some_and(|shard| party.contains(shard)) {
                let mut held: Vec<&mut Shard> = shards.iter_mut().map(|s| &mut **s).collect();
                self.run_parts(&mut held, &joint[tail.parts.clone()], results);
            }
        }
        holds_replies(results)
    }

    fn run_parts<'a>(
        &'a self,
        shards: &'a mut [&'a mut Shard],
        parts: &[Part],
        results: &'a mut Results,
    ) {
        let control = &*self.round.control;
        let map = ShardMap::new(self.round.lanes.len());
        let now = if injected(Fault::ClockPerShard) { self.host.unix_millis() } else { self.now };
        let mut ctx = Ctx {
            db: Keyspace::new(shards, map, now, &control.config, &mut results.effects),
            reply: &mut results.replies,
            config: &control.config,
            control,
            caller: Caller::default(),
            server: self.server,
            host: self.host,
            session: None,
        };
        let prefetch = |ctx: &mut Ctx, part: Option<&Part>, stage: fn(&KeyTable, u64)| {
            if let Some(part) = part
                && let Some(table) = table_of(ctx, part.key_shard, part.caller.db)
            {
                stage(table, part.key_hash);
            }
        };
        if parts.len() > 1 {
            let first = |count| parts.iter().take(count).map(Some);
            first(2 * PREFETCH_DISTANCE)
                .for_each(|p| prefetch(&mut ctx, p, KeyTable::prefetch_bucket));
            first(PREFETCH_DISTANCE).for_each(|p| prefetch(&mut ctx, p, KeyTable::prefetch_entry));
        }
        for (index, part) in parts.iter().enumerate() {
            prefetch(&mut ctx, parts.get(index + 2 * PREFETCH_DISTANCE), KeyTable::prefetch_bucket);
            prefetch(&mut ctx, parts.get(index + PREFETCH_DISTANCE), KeyTable::prefetch_entry);
            self.run_part(&mut ctx, part);
            results.ends.push(ctx.reply.position());
        }
    }

    #[inline(always)]
    fn run_part<'a>(&'a self, ctx: &mut Ctx<'a>, part: &Part) {
        let (row, args) = (part.row, self.round.args(part));
        let room = self.round.clients[usize::from(part.client)].room.as_ref();
        let allowed = room.map_or(usize::MAX, |room| room.load(Ordering::Relaxed));
        let start = ctx.reply.begin(part.caller.protocol, allowed);
        ctx.caller = part.caller;
        ctx.db.begin(part.caller.db as usize, !part.caller.no_touch, part.planned_key(args));
        ctx.db.effects.rank = part.rank;

        // Reading the clock twice would add a third to the cost of a `GET`.
        let is_first_part = part.rank.part == 0;
        let calls = ctx.db.shards()[0].command_tally.usage(row.number).calls;
        let weight = match calls {
            SAMPLING.. if row.quick => SAMPLING * u64::from(calls.is_multiple_of(SAMPLING)),
            _ => 1,
        };
        let started = if weight > 0 { self.host.mono_nanos() } else { 0 };

        let result = ctx.call(row, args);

        let tally = &mut ctx.db.shards()[0].command_tally;
        let usage = tally.usage(row.number);
        usage.calls += u64::from(is_first_part);
        if weight > 0 {
            usage.nanos += weight * (self.host.mono_nanos() - started);
        }
        if let Err(text) = result
            && is_first_part
        {
            usage.failed += 1;
            tally.count_error(&text);
        }
        if let Some(room) = room {
            charge(ctx, room, start);
        }
    }
}

#[inline(always)]
fn table_of<'a>(ctx: &'a mut Ctx, shard: ShardId, db: u32) -> Option<&'a KeyTable> {
    let shard = match &*ctx.db.shards() {
        [only] => only,
        held => held.iter().find(|held| held.id == shard)?,
    };
    shard.databases().get(db as usize).map(|database| &database.keys)
}

/// Takes a reply out of its connection's room, and drops it if none is left.
#[cold]
fn charge(ctx: &mut Ctx, room: &AtomicUsize, start: usize) {
    let size = ctx.reply.size_from(start);
    let take = |room: usize| room.saturating_sub(size);
    if take(room.update(Ordering::Relaxed, Ordering::Relaxed, take)) == 0 {
        ctx.reply.truncate(start);
    }
}

fn holds_replies(results: &Results) -> HoldsReplies {
    let journal_on = results.effects.journal_on && !injected(Fault::ReplyBeforeCommit);
    journal_on || !results.effects.list.is_empty()
}
