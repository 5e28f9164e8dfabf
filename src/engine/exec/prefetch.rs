//! Loads keys into the cache while earlier commands run.
//!
//! A look-up waits for memory twice: for its buckets, then for its entry. So each command's key
//! passes two stages before its turn, and the second leaves a guess of where the entry is.

use crate::base::ShardId;
use crate::engine::keyspace::Keyspace;
use crate::engine::plan::{Part, Round};
use crate::storage::table::cache::{Lines, prefetch};
use crate::storage::table::{Item, KeyTable, Position, Probe};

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

/// How many commands apart the stages are.
const AHEAD: usize = 8;
/// How many pass a stage together. A prefetch that misses the TLB cannot retire until its page is
/// found, so a few at a time let those searches overlap with each other and with running commands.
pub(super) const BURST: usize = 2;
const RING: usize = 4 * AHEAD;

/// Commands are known by their index among the parts.
#[derive(Default)]
pub(super) struct Prefetcher {
    probes: [Probe; RING],
    guesses: [Position; RING],
}

impl Prefetcher {
    #[inline]
    pub(super) fn start(db: &Keyspace, parts: &[Part]) -> Self {
        let (mut this, bursts) = (Self::default(), |end| (0..parts.len().min(end)).step_by(BURST));
        bursts(2 * AHEAD).for_each(|first| this.probe(db, parts, first));
        bursts(AHEAD).for_each(|first| this.guess(db, parts, first));
        this
    }

    /// Moves later commands on a stage, before the burst from `first` runs.
    #[inline(always)]
    pub(super) fn advance(&mut self, db: &Keyspace, parts: &[Part], first: usize) {
        self.guess(db, parts, first + AHEAD);
        self.probe(db, parts, first + 2 * AHEAD);
    }

    #[inline(always)]
    pub(super) fn position_of(&self, index: usize) -> Position {
        self.guesses[index % RING]
    }

    #[inline(always)]
    fn guess(&mut self, db: &Keyspace, parts: &[Part], first: usize) {
        let Some(parts) = parts.get(first..) else { return };
        let (mut tables, mut entries) = (Tables::default(), [None; BURST]);
        for (index, part) in parts.iter().take(BURST).enumerate() {
            if let Some(table) = tables.of(part, db) {
                let at = (first + index) % RING;
                (self.guesses[at], entries[index]) = table.guess(self.probes[at], part.key_hash);
            }
        }
        entries.into_iter().flatten().for_each(Item::prefetch);
    }

    #[inline(always)]
    fn probe(&mut self, db: &Keyspace, parts: &[Part], first: usize) {
        let Some(parts) = parts.get(first..) else { return };
        let (mut tables, mut lines) = (Tables::default(), [Lines::default(); BURST]);
        for (index, part) in parts.iter().take(BURST).enumerate() {
            if let Some(table) = tables.of(part, db) {
                (self.probes[(first + index) % RING], lines[index]) =
                    table.probe(part.key_hash, || part.key_slot);
            }
        }
        lines.into_iter().for_each(Lines::prefetch);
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
