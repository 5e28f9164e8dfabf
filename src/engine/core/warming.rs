//! Prefetching across the steps of a round that one core is about to run.
//!
//! With many shards a step has a command or two, so its own prefetching hides nothing. Here the
//! misses of all the round's keys overlap, and the steps then find them in the cache.

use arrayvec::ArrayVec;

use super::server::Server;
use crate::base::ShardSet;
use crate::engine::plan::Round;
use crate::storage::table::Item;

/// A step with more parts hides its misses itself.
const SHORT_STEP: usize = 8;
/// More would push the first ones out of the cache.
const MOST_SHARDS: usize = 64;
const MOST_KEYS: usize = 128;

impl Server {
    /// It only reads, and passes over a shard that is in a step.
    #[inline(never)]
    pub(super) fn warm_up(&self, round: &Round, shards: ShardSet) {
        let short = shards.iter().filter(|shard| round.steps[*shard].parts.len() <= SHORT_STEP);
        // All are locked first, since a locked instruction waits for the misses before it.
        let locked = short.filter_map(|shard| self.shards[shard.index()].shard.try_lock().ok());
        let locked = ArrayVec::<_, MOST_SHARDS>::from_iter(locked.take(MOST_SHARDS));
        let mut probes = ArrayVec::<_, MOST_KEYS>::new();
        for shard in &locked {
            for part in &round.steps[shard.id].parts {
                shard.command_tally.prefetch(part.row.number);
                if let Some(table) = shard.table(part.key.db.into()).filter(|_| part.key.index > 0)
                {
                    let (probe, lines) = table.probe(part.key.hash, || part.key.slot);
                    lines.prefetch();
                    _ = probes.try_push((table, probe, part.key.hash));
                }
            }
        }
        for (table, probe, hash) in probes {
            table.guess(probe, hash).1.into_iter().for_each(Item::prefetch);
        }
    }
}
