//! A shard's side of keeping its heap tight: the walk that moves keys out of sparse pages.

use super::Shard;
use crate::base::{Millis, UnixMillis, hash};
use crate::storage::heap::{self, Upkeep};

/// About how many blocks one step looks at.
const BUDGET: usize = 2048;
/// Cores ask about once a second, and not to the millisecond.
const REVIEW_INTERVAL: u64 = 900;

#[derive(Default)]
pub(super) struct Compaction {
    reviewed_at: UnixMillis,
    /// The heap wants another step.
    pub(super) is_unfinished: bool,
    /// When the walk that is under way began.
    began_at: Option<UnixMillis>,
    db: usize,
    segment: usize,
    timed_hashes: usize,
    /// Values that the walk has passed and that need more steps: database, key and cursor.
    large: Vec<(usize, Box<[u8]>, usize)>,
}

impl Shard {
    /// Makes the next steps give all vacant memory back.
    pub fn purge(&mut self) {
        heap::purge(self.id);
        self.compaction.is_unfinished = true;
    }

    /// One bounded step. Says whether another is wanted.
    pub fn keep_up_heap(&mut self, now: UnixMillis) -> bool {
        if now.0.abs_diff(self.compaction.reviewed_at.0) >= REVIEW_INTERVAL {
            self.compaction.reviewed_at = now;
            heap::review(self.id);
        }
        heap::review_if_slack(self.id, self.has_garbage());
        let upkeep = heap::keep_up(self.id);
        if upkeep == Upkeep::Moving {
            self.compaction.began_at.get_or_insert(now);
            if self.move_blocks() {
                heap::end_moving(self.id);
                self.key_tally.compaction_millis += self.compacting_for(now).0;
                self.compaction.began_at = None;
            }
            self.key_tally.blocks.add(heap::take_moves());
        }
        self.compaction.is_unfinished = upkeep != Upkeep::Done;
        self.compaction.is_unfinished
    }

    pub(super) fn compacting_for(&self, now: UnixMillis) -> Millis {
        Millis(self.compaction.began_at.map_or(0, |began| (now.0 - began.0).max(0) as u64))
    }

    /// Returns true at the end of the walk. Keys that a resize hides from it wait for the next.
    fn move_blocks(&mut self) -> bool {
        let Compaction { db, segment, timed_hashes, large, .. } = &mut self.compaction;
        let mut budget = BUDGET;
        while budget > 0 {
            budget -= 1;
            if let Some((db, key, cursor)) = large.last_mut() {
                let keys = &mut self.databases[*db].keys;
                let entry = keys.find(hash::of(key), key).map(|position| keys.at_mut(position));
                if entry.is_none_or(|entry| entry.compact(cursor, &mut budget)) {
                    large.pop();
                }
                continue;
            }
            let Some((next, _)) = self.databases.iter_from(*db).next() else {
                (*db, *segment, *timed_hashes, *large) = Default::default();
                return true;
            };
            if next != *db {
                (*db, *segment, *timed_hashes) = (next, 0, 0);
            }
            let database = self.databases.open(*db);
            let has_seen_keys = database.keys.compact(segment, &mut budget, |entry, budget| {
                let mut cursor = 0;
                if !entry.compact(&mut cursor, budget) {
                    large.push((*db, entry.key().into(), cursor));
                }
                let blocks = heap::take_moves();
                self.key_tally.keys.count(blocks.moved > 0);
                self.key_tally.blocks.add(blocks);
            });
            if has_seen_keys && database.timed_hashes.compact(timed_hashes, &mut budget) {
                self.databases.compact(*db);
                (*db, *segment, *timed_hashes) = (*db + 1, 0, 0);
            }
        }
        false
    }
}
