//! Keeps the commands of a step within `maxmemory`.
//!
//! A router looks at memory once for a whole round, and cannot know what its commands will add. So
//! each shard adds up what they do add. While memory is over the limit, it frees as much again
//! before its next write, or refuses that write if nothing is left to free.

use std::time::Duration;

use super::laps::Lap;
use super::{Executor, Sender, order_reply};
use crate::base::fault::{Fault, injected};
use crate::base::{ShardId, ShardSet};
use crate::engine::keyspace::Shard;
use crate::engine::memory_limit::{Pressure, Relief, announce_evictions};
use crate::engine::needs::Needs;
use crate::engine::plan::{Attachment, Part};
use crate::engine::prelude::*;
use crate::engine::spike::Spike;
use crate::protocol::spec::Traits;
use crate::storage::heap;
use crate::storage::table::Position;

/// A shard counts all memory once it has grown by this much, which is too slow for every write.
const UNCOUNTED_GROWTH: usize = 16 << 10;
/// An excess of up to this much is left to the routers, whose steps of eviction hold up no shard.
const OVERDRAFT: usize = 128 << 10;
const WAIT_FOR_SHARD: Duration = Duration::from_micros(50);

/// The shards that a step does not hold.
pub trait OtherShards {
    /// Lends one out between two of its own steps. False if it is in one.
    fn try_with(&self, shard: ShardId, act: &mut dyn FnMut(&mut Shard)) -> bool;
}

impl Executor<'_> {
    /// As [`Self::run_part`], for a command that may write. Only a shard's first part of a command
    /// `may_evict`, so that nothing comes between the parts.
    #[inline(never)]
    pub(super) fn run_within_limit<'a, 'r>(
        &'a self,
        ctx: &mut ServerCtx<'a>,
        (part, may_evict): (&'r Part, bool),
        (sender, lap): (&Sender<'a>, &mut Lap<'r>),
        guess: Position,
    ) {
        if may_evict && ctx.db.request.is_some() {
            // Its router has allocated the buffer that the value will keep.
            *growth(ctx) += sender.client.end - sender.client.input.start;
        }
        let mut lacks_room = false;
        if may_evict && *growth(ctx) >= UNCOUNTED_GROWTH {
            // As in Redis, eviction is no part of a command's time.
            self.end_lap(ctx, lap);
            lacks_room =
                !self.job().time(Spike::EvictionCycle, ctx.config, || self.make_room(ctx, part));
            ctx.restart_lap();
        }
        if lacks_room {
            // So that the next write looks again.
            *growth(ctx) = UNCOUNTED_GROWTH;
        }
        let is_full = self.shared_refusal(part, lacks_room && !ctx.caller.is_trusted);
        if is_full && self.may_grow(part) {
            return self.refuse_for_memory(ctx, part);
        }
        // The commands that a script calls are judged by this too.
        ctx.conditions.is_out_of_memory = is_full || self.round.conditions.is_out_of_memory;
        self.server.memory.expect_keys(ctx.db.shards()[0].id, ctx.config);
        let before = self.host.thread_bytes();
        self.run_part::<false>(ctx, part, (sender, lap), guess);
        *growth(ctx) += (self.host.thread_bytes() - before).max(0).unsigned_abs();
        if *growth(ctx) >= UNCOUNTED_GROWTH {
            ctx.db.shards().iter().for_each(|shard| self.server.memory.publish(shard));
        }
    }

    /// The first part of a split command to get here decides for all the others.
    #[inline]
    fn shared_refusal(&self, part: &Part, is_full: bool) -> bool {
        let decision =
            self.round.refusal_of_split(part).filter(|_| !injected(Fault::RefusalPerShard));
        decision.map_or(is_full, |decision| *decision.get_or_init(|| is_full))
    }

    /// Makes up for the shard's growth. False if memory stays over the limit, with nothing to free.
    ///
    /// It frees no more than that growth, so a limit that has been lowered is still reached in the
    /// routers' short steps.
    #[cold]
    fn make_room(&self, ctx: &mut ServerCtx, part: &Part) -> bool {
        let (memory, basis, mut rng) = (&self.server.memory, ctx.basis, ctx.db.rng());
        let relief = Relief::new(self.now, basis, self.host);
        let excess = || memory.excess(basis, self.host);
        let mut owed = std::mem::take(growth(ctx));
        if excess() <= OVERDRAFT {
            owed = 0;
        }
        ctx.db.effects.rank = part.rank.just_before();
        ctx.db.shards().iter().for_each(|shard| memory.publish(shard));
        while let wanted @ 1.. = owed.min(excess()) {
            let Some(best) = memory.choose_shard(&mut rng) else { return false };
            let mut freed = 0;
            let mut take = |shard: &mut Shard| freed = memory.take_from(shard, wanted, &relief);
            if ctx.db.holds_all(ShardSet::of(best)) || !self.others.try_with(best, &mut take) {
                let donors = ctx.db.shards().iter_mut().filter(|shard| shard.has_memory_to_give());
                match donors.min_by_key(|shard| shard.id != best) {
                    Some(donor) => take(donor),
                    None if self.server.services.scripting.is_busy() => break,
                    // Those that have something are in steps, and a step never waits for this one.
                    None => self.host.pause(WAIT_FOR_SHARD),
                }
            }
            heap::prefer(ctx.db.shards()[0].id);
            ctx.announce_evictions();
            owed = owed.saturating_sub(freed);
        }
        memory.pressure(basis, self.host) != Pressure::Full
    }

    fn may_grow(&self, part: &Part) -> bool {
        let grows = |part: &Part| part.row.needs.contains(Needs::MEMORY);
        match part.attachment {
            Attachment::None => grows(part),
            Attachment::Heading(_) | Attachment::Member { .. } => {
                self.round.refusal_of_split(part).is_some()
            }
            // Every shard must pass it, so only its router may refuse it.
            Attachment::Visit(_) => false,
            Attachment::Commands { first, count, .. } => {
                self.round.queued[first.into()..][..count.into()].iter().any(grows)
            }
            Attachment::Session(at) => {
                let session = lock(&self.round.carried[usize::from(at)]);
                let transaction = session.as_ref().and_then(|session| session.transaction.as_ref());
                part.row.is(Traits::RUNS_TRANSACTION)
                    && transaction.is_some_and(|all| all.needs.contains(Needs::MEMORY))
            }
        }
    }

    #[cold]
    fn refuse_for_memory(&self, ctx: &mut ServerCtx, part: &Part) {
        if part.is_member() {
            // Its `EXEC` has the only reply.
            return;
        } else if let Attachment::Session(at) = part.attachment {
            let mut session = lock(&self.round.carried[usize::from(at)]);
            session.iter_mut().for_each(|session| _ = session.end_transaction());
        }
        let text = part.row.refusal(&CmdError::OutOfMemory);
        let (start, earlier_effects) = (ctx.reply.position(), ctx.db.effects.list.len());
        ctx.reply.error(&text);
        if part.rank.begins_command() {
            let tally = &mut ctx.db.shards()[0].command_tally;
            tally.usage(part.row.number).rejected += 1;
            tally.count_error(&text);
        }
        if part.is_ordered {
            ctx.db.effects.rank = part.rank;
            order_reply(ctx, (start, earlier_effects), ctx.caller.protocol);
        }
    }
}

/// A meeting keeps the account of its first shard.
#[inline]
fn growth<'c>(ctx: &'c mut ServerCtx) -> &'c mut usize {
    &mut ctx.db.shards()[0].growth
}

impl ServerCtx<'_> {
    /// Gives the evictions from the shards that are held their place in the serial order.
    #[inline]
    pub(super) fn announce_evictions(&mut self) {
        let (shards, effects) = self.db.shards_and_effects();
        if shards.iter().any(|shard| shard.has_unannounced_victims()) {
            shards.iter_mut().for_each(|shard| announce_evictions(shard, effects, self.host));
            self.serve_waiters();
        }
    }
}
