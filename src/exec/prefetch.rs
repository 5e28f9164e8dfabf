//! Loads keys into the cache while earlier commands run.
//!
//! A look-up waits for memory twice: for its buckets, then for its entry. So each command's key
//! passes two stages before its turn, and the second leaves a guess of where the entry is.

use crate::base::ShardId;
use crate::plan::{Part, Round};
use crate::store::Keyspace;
use crate::table::cache::{Lines, prefetch};
use crate::table::{Item, KeyTable, Position, Probe};

/// How many commands pass a stage together, which is also how far apart the stages are.
pub(super) const GROUP: usize = 16;

/// Loads what another core has written of these commands. Each takes several misses, one after
/// another, and here those of many commands overlap.
#[inline(never)]
pub(super) fn requests(round: &Round, parts: &[Part]) {
    for part in parts {
        let client = &round.clients[round.callers[usize::from(part.caller)].1];
        let args = round.words.args(part.frame, client.input.all());
        args.slice(1..).take(2).for_each(|word| prefetch(word.as_ptr()));
    }
}

#[derive(Default)]
pub(super) struct Prefetcher {
    probes: [Probe; GROUP],
    guesses: [Position; GROUP],
}

impl Prefetcher {
    #[inline]
    pub(super) fn start(db: &Keyspace, parts: &[Part]) -> Self {
        let mut prefetcher = Self::default();
        prefetcher.probe(db, parts);
        prefetcher.advance(db, parts);
        prefetcher
    }

    /// Gives the guesses for the group before `upcoming`, and moves later groups on a stage.
    #[inline]
    pub(super) fn advance(&mut self, db: &Keyspace, upcoming: &[Part]) -> [Position; GROUP] {
        let guesses = self.guesses;
        let (mut tables, mut entries) = (Tables::default(), [None; GROUP]);
        for (index, part) in upcoming.iter().take(GROUP).enumerate() {
            if let Some(table) = tables.of(part, db) {
                (self.guesses[index], entries[index]) =
                    table.guess(self.probes[index], part.key_hash);
            }
        }
        entries.into_iter().flatten().for_each(Item::prefetch);
        self.probe(db, upcoming.get(GROUP..).unwrap_or_default());
        guesses
    }

    #[inline]
    fn probe(&mut self, db: &Keyspace, parts: &[Part]) {
        let (mut tables, mut lines) = (Tables::default(), [Lines::default(); GROUP]);
        for (index, part) in parts.iter().take(GROUP).enumerate() {
            if let Some(table) = tables.of(part, db) {
                (self.probes[index], lines[index]) = table.probe(part.key_hash, || part.key_slot);
            }
        }
        lines.into_iter().take(parts.len()).for_each(Lines::prefetch);
    }
}

/// Remembers the last part's table, which is nearly always the next one's.
#[derive(Default)]
struct Tables<'a>(Option<(ShardId, u16, &'a KeyTable)>);

impl<'a> Tables<'a> {
    #[inline(always)]
    fn of(&mut self, part: &Part, keyspace: &'a Keyspace) -> Option<&'a KeyTable> {
        let (shard, db) = (part.key_shard, part.db);
        if !matches!(self.0, Some(last) if (last.0, last.1) == (shard, db)) {
            self.0 = keyspace.table_in(shard, db.into()).map(|table| (shard, db, table));
        }
        self.0.map(|last| last.2)
    }
}
