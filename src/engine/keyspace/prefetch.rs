//! Loads keys into the cache while earlier commands run.
//!
//! A look-up waits for memory up to three times: for its segment, its buckets and its entry. So each
//! command's key passes three stages before its turn, and the last leaves a guess of where the entry is.

use super::view::PlannedKey;
use crate::base::cache::Lines;
use crate::base::{ShardId, ShardMap, Slot, hash};
use crate::engine::keyspace::Keyspace;
use crate::protocol::resp::Args;
use crate::storage::table::{Entry, Item, KeyTable, Position, Probe};

/// How many commands apart the stages are.
pub(super) const AHEAD: usize = 8;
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
        Self::of(args.at(index), index as u8, db, map)
    }

    #[inline(always)]
    pub fn of(key: &[u8], index: u8, db: u16, map: ShardMap) -> Self {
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
        let bursts = |end| (0..commands.len().min(end)).step_by(BURST);
        let tables = &mut Tables::of(db);
        bursts(3 * AHEAD).for_each(|first| this.prefetch_segments(tables, first));
        for first in bursts(2 * AHEAD) {
            this.probe(tables, first).into_iter().for_each(Lines::prefetch);
        }
        for first in bursts(AHEAD) {
            this.guess(tables, first).into_iter().flatten().for_each(Item::prefetch);
        }
        this
    }

    /// Call it before each command in turn. It gives the guess of where that command's key is.
    #[inline(always)]
    pub fn advance_to(&mut self, db: &Keyspace, index: usize) -> Position {
        if index.is_multiple_of(BURST) && index + AHEAD < self.commands.len() {
            let tables = &mut Tables::of(db);
            self.prefetch_segments(tables, index + 3 * AHEAD);
            let entries = self.guess(tables, index + AHEAD);
            let buckets = self.probe(tables, index + 2 * AHEAD);
            entries.into_iter().flatten().for_each(Item::prefetch);
            buckets.into_iter().for_each(Lines::prefetch);
        }
        self.guess_for(index)
    }

    /// A fourth stage, for a caller that has met long values.
    #[inline(never)]
    pub fn prefetch_value(&self, db: &Keyspace, index: usize) {
        let index = index + AHEAD / 4;
        let key = self.commands.get(index).map(C::as_ref);
        let table = key.and_then(|key| db.table_in(key.shard, key.db.into()));
        table.and_then(|table| table.get(self.guess_for(index))).inspect(|it| it.prefetch_rest());
    }

    /// For the command that it has advanced to, or one of the next few.
    #[inline(always)]
    pub fn guess_for(&self, index: usize) -> Position {
        self.guesses[index % RING]
    }

    #[inline(always)]
    fn guess<'a>(
        &mut self,
        tables: &mut Tables<'a, '_>,
        first: usize,
    ) -> [Option<&'a Entry>; BURST] {
        let mut entries = [None; BURST];
        for (index, entry) in (first..).zip(&mut entries) {
            let Some(key) = self.commands.get(index).map(C::as_ref) else { break };
            if let Some(table) = tables.with(key) {
                let at = index % RING;
                (self.guesses[at], *entry) = table.guess(self.probes[at], key.hash);
            }
        }
        entries
    }

    #[inline(always)]
    fn prefetch_segments(&self, tables: &mut Tables, first: usize) {
        for index in first..first + BURST {
            let Some(key) = self.commands.get(index).map(C::as_ref) else { break };
            if let Some(table) = tables.with(key) {
                table.prefetch_segment(key.hash, || key.slot);
            }
        }
    }

    #[inline(always)]
    fn probe(&mut self, tables: &mut Tables, first: usize) -> [Lines; BURST] {
        let mut buckets = [Lines::default(); BURST];
        for (index, lines) in (first..).zip(&mut buckets) {
            let Some(key) = self.commands.get(index).map(C::as_ref) else { break };
            if let Some(table) = tables.with(key) {
                (self.probes[index % RING], *lines) = table.probe(key.hash, || key.slot);
            }
        }
        buckets
    }
}

/// Remembers the last key's table, which is nearly always the next one's.
struct Tables<'a, 'k> {
    keyspace: &'a Keyspace<'k>,
    last: Option<(u32, &'a KeyTable)>,
}

impl<'a, 'k> Tables<'a, 'k> {
    #[inline(always)]
    fn of(keyspace: &'a Keyspace<'k>) -> Self {
        Self { keyspace, last: None }
    }

    #[inline(always)]
    fn with(&mut self, key: &KeyHint) -> Option<&'a KeyTable> {
        let name = u32::from(key.shard.0) << u16::BITS | u32::from(key.db);
        if self.last.is_none_or(|(last, _)| last != name) {
            self.last = Some((name, self.keyspace.table_in(key.shard, key.db.into())?));
        }
        self.last.map(|(_, table)| table)
    }
}
