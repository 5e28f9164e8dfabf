//! Loads keys into the cache while earlier commands run.
//!
//! A look-up waits for memory twice: for its buckets, then for its entry. So each command's key
//! passes two stages before its turn, and the second leaves a guess of where the entry is.

use crate::plan::Part;
use crate::store::Keyspace;
use crate::table::{Position, Probe};

/// How many commands pass a stage together, which is also how far apart the stages are.
pub(super) const GROUP: usize = 8;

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
        for ((part, probe), guess) in upcoming.iter().zip(self.probes).zip(&mut self.guesses) {
            if let Some(table) = db.table_in(part.key_shard, part.db.into()) {
                *guess = table.guess(probe, part.key_hash);
            }
        }
        self.probe(db, upcoming.get(GROUP..).unwrap_or_default());
        guesses
    }

    #[inline]
    fn probe(&mut self, db: &Keyspace, parts: &[Part]) {
        for (part, probe) in parts.iter().zip(&mut self.probes) {
            if let Some(table) = db.table_in(part.key_shard, part.db.into()) {
                *probe = table.probe(part.key_hash);
            }
        }
    }
}
