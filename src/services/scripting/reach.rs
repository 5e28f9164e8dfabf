//! Follows which shards one run of a script uses, unless its source has proved that.

use crate::base::ShardSet;
use crate::control::{Cause, ShardUse};
use crate::engine::context::Route;
use crate::engine::keyspace::KeyHint;
use crate::engine::prelude::*;
use crate::protocol::spec::Flag;

/// A run that would be retried this often is better given every shard at once.
const COSTLY_STRAYS: usize = 3;

pub(super) struct Footprint {
    /// Those of its declared keys, and those that it has strayed to.
    shards: ShardSet,
    strays: usize,
    /// How many shards it would hold, over all its tries.
    cost: usize,
    last_cause: Option<Cause>,
}

impl Footprint {
    pub(super) fn new(ctx: &mut ServerCtx, keys: Args) -> Self {
        let map = ctx.db.shard_map();
        let shards = match ctx.db.shards() {
            [only] if !keys.is_empty() => ShardSet::of(only.id),
            _ => keys.map(|key| map.shard_of(key)).collect(),
        };
        Self { shards, strays: 0, cost: shards.len().max(1), last_cause: None }
    }

    /// Whether the script may call a command. If not, its trial has failed.
    #[inline]
    pub(super) fn allows(
        &mut self,
        ctx: &mut ServerCtx,
        row: &'static Row,
        args: Args,
        key: KeyHint,
    ) -> bool {
        let map = ctx.db.shard_map();
        if ctx.server.links.any() && !ctx.reach_for(ctx.server.linked_shards(row, args)) {
            return false;
        }
        match row.route {
            // What it does to the server could not be undone.
            _ if row.flags.has(Flag::Admin) => {
                self.reach_everywhere(ctx, Cause::Command(&row.full_name))
            }
            Route::AnyShard => true,
            Route::Keys if row.plain_key.is_some() && self.shards.contains(key.shard) => true,
            Route::Keys | Route::EachKey(_) => {
                self.reach(ctx, row.shards_of_keys(args, map), Cause::UndeclaredKey(&row.full_name))
            }
            Route::Chosen(choose) => {
                self.reach(ctx, choose(args, map), Cause::Command(&row.full_name))
            }
            _ => self.reach_everywhere(ctx, Cause::Command(&row.full_name)),
        }
    }

    /// Whether the script holds every shard. If not, its trial has failed.
    pub(super) fn reach_everywhere(&mut self, ctx: &mut ServerCtx, cause: Cause) -> bool {
        let all = ctx.db.shard_map().all();
        (self.shards, self.strays, self.last_cause) = (all, COSTLY_STRAYS, Some(cause));
        ctx.reach_for(all)
    }

    #[inline]
    fn reach(&mut self, ctx: &mut ServerCtx, shards: ShardSet, cause: Cause) -> bool {
        if self.shards.includes(shards) {
            return true;
        }
        self.shards |= shards;
        (self.strays, self.cost) = (self.strays + 1, self.cost + self.shards.len());
        self.last_cause = Some(cause);
        ctx.reach_for(self.shards)
    }

    /// Lets the planner, and the operator, learn from the run.
    pub(super) fn end(self, ctx: &mut ServerCtx, shard_use: &ShardUse) {
        let count = ctx.db.shard_map().count();
        if ctx.has_trial_failed() {
            return self.last_cause.into_iter().for_each(|cause| shard_use.note_retry(cause));
        }
        let is_costly = self.strays >= COSTLY_STRAYS || 2 * self.cost >= count;
        let held_all = !ctx.db.is_on_trial();
        shard_use.note_run(self.last_cause.filter(|_| is_costly), held_all);
        ctx.db.shards()[0].key_tally.scripts_on_all_shards += u64::from(held_all);
    }
}
