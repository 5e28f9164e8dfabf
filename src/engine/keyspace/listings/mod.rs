//! A shard's side of the listings that are under way. Each step serves the oldest.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lister::Lister;
use super::listing::{EFFORT_PER_KEY, Listing};
use super::{Database, Shard};
use crate::storage::table::{Entry, Kind};

/// Some thousands of short keys.
const STEP_EFFORT: usize = 4096 * EFFORT_PER_KEY;

pub struct Listings {
    /// What one step may spend. The simulator lowers it.
    pub step_effort: usize,
    /// Each with the number that its database had last. The table has its [`Lister`].
    queue: VecDeque<(Arc<Listing>, usize)>,
    /// Databases that were flushed while a listing had yet to walk them.
    pub(super) orphans: Vec<Database>,
}

impl Default for Listings {
    fn default() -> Self {
        Self { step_effort: STEP_EFFORT, queue: VecDeque::new(), orphans: Vec::new() }
    }
}

impl Listings {
    pub(super) fn on_swapped(&mut self, first: usize, second: usize) {
        for (_, db) in self.queue.iter_mut().filter(|(_, db)| [first, second].contains(db)) {
            *db = first + second - *db;
        }
    }
}

impl Shard {
    /// What a `KEYS` may spend on a database with so many keys before it must go on in steps.
    pub fn effort_at_once(&self, keys: usize) -> usize {
        let limit = 2 * self.listings.step_effort;
        if keys <= limit / EFFORT_PER_KEY { limit } else { 0 }
    }

    /// Starts to list the keys that a database has now.
    pub fn begin_listing(&mut self, db: usize, listing: &Arc<Listing>) {
        if self.table(db).is_some_and(|table| !table.is_empty()) {
            self.database(db).keys.attach(Lister::new(Arc::clone(listing)));
        }
        self.listings.queue.push_back((Arc::clone(listing), db));
    }

    pub fn is_listing(&self) -> bool {
        !self.listings.queue.is_empty()
    }

    /// One bounded step. Gives the listing that it was for, and whether this shard's part has ended.
    pub fn list(&mut self) -> Option<(Arc<Listing>, bool)> {
        let Listings { queue, orphans, step_effort } = &mut self.listings;
        let at = queue.iter().position(|(listing, _)| listing.is_abandoned()).unwrap_or(0);
        let (listing, db) = queue.get(at)?.clone();
        let has_it = |database: &Database| database.keys.is_listed_by(&listing);
        let database = match self.databases.get(db).is_some_and(has_it) {
            true => Some(self.databases.open(db)),
            false => {
                let being_saved = self.walk.iter_mut().flat_map(|walk| &mut walk.orphans);
                orphans.iter_mut().chain(being_saved).find(|database| has_it(database))
            }
        };
        if let Some(database) = database {
            let Some(ended) = database.keys.list(&listing, *step_effort) else {
                return Some((listing, false));
            };
            self.end_lister(ended);
        }
        self.listings.queue.remove(at);
        Some((listing, true))
    }

    /// One bounded step towards freeing a database that only listings still need.
    pub(super) fn list_orphan(&mut self) {
        let Listings { orphans, step_effort, .. } = &mut self.listings;
        let ended = orphans.last_mut().and_then(|Database { keys, .. }| {
            let listing = keys.first_listing()?;
            keys.list(&listing, *step_effort)
        });
        ended.into_iter().for_each(|lister| self.end_lister(lister));
    }

    fn end_lister(&mut self, lister: Lister) {
        self.discard(Entry::object(b"", Kind::Hash, Box::new(lister.end())));
        if let Some(at) = self.listings.orphans.iter().position(|it| !it.keys.is_listed()) {
            let orphan = self.listings.orphans.swap_remove(at);
            self.discard_database(orphan);
        }
    }
}

#[cfg(test)]
mod tests;
