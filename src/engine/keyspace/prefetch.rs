//! Loads keys into the cache while earlier commands run.
//!
//! A look-up waits for memory twice: for its buckets, then for its entry. So each command's key
//! passes two stages before its turn, and the second leaves a guess of where the entry is.

use super::view::PlannedKey;
use crate::base::{ShardId, ShardMap, Slot, hash};
use crate::engine::keyspace::Keyspace;
use crate::protocol::resp::Args;
use crate::storage::table::cache::Lines;
use crate::storage::table::{Item, KeyTable, Position, Probe};

/// How many commands apart the stages are.
const AHEAD: usize = 8;
/// How many pass a stage together. A prefetch that misses the TLB cannot retire until its page is
/// found, so a few at a time let those searches overlap with each other and with running commands.
const BURST: usize = 2;
const RING: usize = 4 * AHEAD;

/// Where a command's first key belongs, worked out once when it is planned. It is packed so that a
/// planned command takes less of a cache line.
#[derive(Debug, Clone, Copy, Default)]
#[repr(Rust, packed(2))]
pub struct KeyHint {
    pub hash: u64,
    pub db: u16,
    /// In cluster mode.
    pub slot: Slot,
    pub shard: ShardId,
    /// Among the command's words, or 0 if there is no key.
    pub index: u8,
}

impl KeyHint {
    #[inline(always)]
    pub fn new(args: Args, index: Option<usize>, db: u16, map: ShardMap) -> Self {
        let Some(index) = index else { return Self { db, ..Self::default() } };
        let (key, index) = (args.at(index), index as u8);
        let (shard, slot) = map.place_of(key);
        Self { hash: hash::of(key), db, slot, shard, index }
    }

    #[inline]
    pub fn planned(self, args: Args, guess: Position) -> Option<PlannedKey> {
        let Self { hash, shard, index, .. } = self;
        (index > 0).then(|| PlannedKey { key: args.at(index.into()), hash, shard, guess })
    }
}

/// Runs ahead of a loop over `commands`.
pub struct Prefetcher<'c, C> {
    commands: &'c [C],
    probes: [Probe; RING],
    guesses: [Position; RING],
}

impl<'c, C: AsRef<KeyHint>> Prefetcher<'c, C> {
    #[inline]
    pub fn start(db: &Keyspace, commands: &'c [C]) -> Self {
        let mut this = Self { commands, probes: Default::default(), guesses: Default::default() };
        // A lone command has nothing to overlap its misses with.
        if commands.len() == 1 {
            return this;
        }
        let bursts = |end| (0..commands.len().min(end)).step_by(BURST);
        bursts(2 * AHEAD).for_each(|first| this.probe(db, first));
        bursts(AHEAD).for_each(|first| this.guess(db, first));
        this
    }

    /// Call it before each command in turn. It gives the guess of where that command's key is.
    #[inline(always)]
    pub fn advance_to(&mut self, db: &Keyspace, index: usize) -> Position {
        if index.is_multiple_of(BURST) {
            self.guess(db, index + AHEAD);
            self.probe(db, index + 2 * AHEAD);
        }
        self.guesses[index % RING]
    }

    #[inline(always)]
    fn guess(&mut self, db: &Keyspace, first: usize) {
        let Some(commands) = self.commands.get(first..) else { return };
        let (mut tables, mut entries) = (Tables::default(), [None; BURST]);
        for (index, key) in commands.iter().take(BURST).map(C::as_ref).enumerate() {
            if let Some(table) = tables.of(key, db) {
                let at = (first + index) % RING;
                (self.guesses[at], entries[index]) = table.guess(self.probes[at], key.hash);
            }
        }
        entries.into_iter().flatten().for_each(Item::prefetch);
    }

    #[inline(always)]
    fn probe(&mut self, db: &Keyspace, first: usize) {
        let Some(commands) = self.commands.get(first..) else { return };
        let (mut tables, mut lines) = (Tables::default(), [Lines::default(); BURST]);
        for (index, key) in commands.iter().take(BURST).map(C::as_ref).enumerate() {
            if let Some(table) = tables.of(key, db) {
                (self.probes[(first + index) % RING], lines[index]) =
                    table.probe(key.hash, || key.slot);
            }
        }
        lines.into_iter().for_each(Lines::prefetch);
    }
}

/// Remembers the last key's table, which is nearly always the next one's.
#[derive(Default)]
struct Tables<'a>(Option<(ShardId, u16, &'a KeyTable)>);

impl<'a> Tables<'a> {
    #[inline(always)]
    fn of(&mut self, key: &KeyHint, keyspace: &'a Keyspace) -> Option<&'a KeyTable> {
        let (shard, db) = (key.shard, key.db);
        if !matches!(self.0, Some(last) if (last.0, last.1) == (shard, db)) {
            self.0 = keyspace.table_in(shard, db.into()).map(|table| (shard, db, table));
        }
        self.0.map(|last| last.2)
    }
}
