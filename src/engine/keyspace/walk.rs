//! A shard's side of a snapshot, which needs no fork.
//!
//! Invariant: a key has been saved, or did not exist at the cut, if its mark equals its database's.
//! The cut flips every database's mark. Short steps then walk the tables, and whatever is about to
//! change or remove a key saves it first.

use std::sync::Arc;

use super::feed::{Feed, Portion, Recipe, Weight};
use super::{Access, Database, Shard};
use crate::formats::aof;
use crate::formats::rdb::{self, Version};
use crate::protocol::resp::client::write_command;
use crate::storage::heap::Exemption;
use crate::storage::table::{Entry, Item, Kind, Position};

/// A step ends after so many keys, or once it has filled a portion.
const STEP_KEYS: usize = 2048;
const PORTION_LEN: usize = 120 * 1024;
/// With room for the key that fills it. It is a size class, so none of its block is wasted.
const PORTION_ROOM: usize = 128 * 1024;
/// How many keys are prefetched together.
const GROUP: usize = 32;
/// A value of this size is left for the job to encode, and shares its memory with the keyspace.
const LARGE: usize = 64 * 1024;
/// The most that such a value weighs in the feed, which paces writes by weight.
const HEAVIEST: usize = 256 * 1024;

/// Why a key is saved now.
#[derive(Clone, Copy)]
enum Occasion {
    Walk,
    Change,
    Removal,
}

impl Occasion {
    fn weigh(self, large: &Entry) -> Weight {
        let size = large.memory_usage();
        match self {
            // Few should wait, since a later change to one leaves its old memory counted.
            Self::Walk => Weight { queued: size.min(HEAVIEST), held: 0 },
            // A collection shares all but the chunks that change, and a string all or nothing.
            Self::Change if !large.is(Kind::String) => Weight { queued: LARGE, held: 0 },
            Self::Change | Self::Removal => Weight { queued: LARGE, held: size },
        }
    }
}

/// What a snapshot knows of a database. It moves with the keys through `SWAPDB` and `FLUSHDB`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cut {
    pub(super) mark: bool,
    /// The database's number at the cut.
    db: usize,
    /// Where the walk goes on, until it has been all the way round.
    cursor: Option<u64>,
}

pub(super) struct Walk {
    scribe: Scribe,
    /// Databases that were flushed before their walk had ended.
    pub(super) orphans: Vec<Database>,
    /// The database that it was in last. `SWAPDB` may have put unsaved keys below that.
    db: usize,
}

impl Walk {
    /// Must come before any change to an entry of the database that has `cut`.
    #[inline]
    pub(super) fn preserve(&mut self, cut: Cut, entry: &mut Entry, access: Access) {
        self.scribe.preserve(cut, entry, access, Occasion::Change);
    }

    /// As [`Self::preserve`], for an entry that has expired or is evicted.
    pub(super) fn inherit(&mut self, cut: Cut, entry: &mut Entry, access: Access) {
        self.scribe.preserve(cut, entry, access, Occasion::Removal);
    }

    /// Keeps a database that has left the keyspace, if it has keys still to be saved.
    pub(super) fn adopt(&mut self, database: Database) -> Option<Database> {
        if database.cut.cursor.is_none() || self.scribe.feed.is_cancelled() {
            return Some(database);
        }
        self.orphans.push(database);
        None
    }
}

struct Scribe {
    feed: Arc<Feed>,
    recipe: Recipe,
    /// The portion so far.
    bytes: Vec<u8>,
    /// It covers the portion until the feed does.
    exemption: Exemption,
    keys: usize,
    version: Version,
    selected: Option<usize>,
    /// About how many bytes this step has saved.
    effort: usize,
}

impl Scribe {
    #[inline]
    fn preserve(&mut self, cut: Cut, entry: &mut Entry, access: Access, occasion: Occasion) {
        if entry.mark() != cut.mark {
            entry.set_mark(cut.mark);
            self.save(cut.db, entry, access, occasion);
        }
    }

    #[inline(never)]
    fn save(&mut self, db: usize, entry: &Entry, access: Access, occasion: Occasion) {
        let Recipe { as_commands, options, keeps_usage } = self.recipe;
        let usage = keeps_usage.then(|| access.usage(entry.access()));
        if self.feed.is_cancelled() {
            return;
        } else if !entry.is_inline() && entry.memory_usage() >= LARGE {
            let weight = occasion.weigh(entry);
            self.effort += weight.queued;
            let entry = entry.duplicate(entry.key());
            return self.feed.push(Portion::Large { db, entry, usage, weight });
        }
        if self.selected.replace(db) != Some(db) {
            self.exemption.set(PORTION_ROOM);
            self.bytes.reserve(if self.keys == 0 { PORTION_ROOM } else { 0 });
            self.recipe.write_select(&mut self.bytes, db);
        }
        if as_commands {
            aof::write_entry_as_commands(&mut self.bytes, entry, &options);
        } else {
            let version = rdb::write_entry_with(&mut self.bytes, entry, usage, &options, |_| {});
            self.version = self.version.max(version);
        }
        self.keys += 1;
        self.effort += entry.memory_usage();
        if self.bytes.len() >= PORTION_LEN {
            self.send();
        }
    }

    fn send(&mut self) {
        use std::mem::take;
        if self.selected.take().is_some() {
            let (mut bytes, keys) = (take(&mut self.bytes), take(&mut self.keys));
            // A last value that did not fit has doubled it, and it may be queued for long.
            if self.feed.paces_writes() {
                bytes.shrink_to(PORTION_ROOM);
            }
            self.feed.push(Portion::Encoded { bytes, keys, version: self.version });
            self.exemption.set(0);
        }
    }

    /// One step through a database.
    fn walk(&mut self, Database { keys, cut, .. }: &mut Database, access: Access) {
        let mut group: Vec<Position> = Vec::with_capacity(2 * GROUP);
        let mut visited = 0;
        self.effort = 0;
        while cut.cursor.is_some() && visited < STEP_KEYS && self.effort < PORTION_LEN {
            let start = cut.cursor;
            while let Some(cursor) = cut.cursor.filter(|_| group.len() < GROUP) {
                let next = keys.scan_positions(cursor, |position| group.push(position));
                cut.cursor = (next != 0).then_some(next);
            }
            group.iter().for_each(|position| keys.at(*position).prefetch());
            visited += group.len();
            for position in group.drain(..) {
                if self.effort >= 2 * PORTION_LEN {
                    // The next step finds the group again, and passes over the keys that are saved.
                    cut.cursor = start;
                    return;
                }
                self.preserve(*cut, keys.at_mut(position), access, Occasion::Walk);
            }
        }
    }
}

impl Recipe {
    pub fn write_select(&self, out: &mut Vec<u8>, db: usize) {
        match self.as_commands {
            true => write_command(out, &[b"SELECT", db.to_string().as_bytes()]),
            false => rdb::write_select(out, db),
        }
    }
}

impl Shard {
    /// Makes an entry ready to be changed.
    pub(super) fn preserve(&mut self, db: usize, position: Position, access: Access) -> &mut Entry {
        let Database { keys, cut, .. } = &mut self.databases[db];
        let entry = keys.at_mut(position);
        self.walk.iter_mut().for_each(|walk| walk.preserve(*cut, entry, access));
        entry
    }

    /// Starts a snapshot of the keys as they are now. The last one must have ended.
    pub fn cut(&mut self, feed: &Arc<Feed>, recipe: Recipe) {
        assert!(self.walk.is_none(), "there is one snapshot at a time");
        for db in self.databases.numbers() {
            let Database { cut, keys, .. } = self.database(db);
            *cut = match keys.is_empty() {
                true => Cut::default(),
                false => Cut { mark: !cut.mark, db, cursor: Some(0) },
            };
        }
        feed.set_walking(self.id, true);
        let (feed, (bytes, exemption, keys, version, selected, effort)) =
            (Arc::clone(feed), Default::default());
        let scribe = Scribe { feed, recipe, bytes, exemption, keys, version, selected, effort };
        self.walk = Some(Box::new(Walk { scribe, orphans: Vec::new(), db: 0 }));
    }

    /// One bounded step of the snapshot, if there is one.
    pub fn walk(&mut self, access: Access) {
        let Some(Walk { scribe, orphans, db }) = self.walk.as_deref_mut() else { return };
        if let Some(orphan) = orphans.last_mut() {
            scribe.walk(orphan, access);
            if let Some(orphan) = orphans.pop_if(|orphan| orphan.cut.cursor.is_none()) {
                self.discard_database(orphan);
            }
            return;
        }
        let is_unsaved = |(_, database): &(_, &Database)| database.cut.cursor.is_some();
        let first_from = |first| self.databases.iter_from(first).find(is_unsaved);
        if let Some((next, _)) = first_from(*db).or_else(|| first_from(0)) {
            *db = next;
            return scribe.walk(self.databases.open(next), access);
        }
        scribe.send();
        scribe.feed.set_walking(self.id, false);
        self.walk = None;
    }
}
