//! A round's records, on their way into the journal.

use crate::base::{ShardSet, UnixMillis};
use crate::engine::journal::{Journal, Mark, Offsets, Record};
use crate::engine::keyspace::Rank;

pub(super) struct Entries<'a> {
    journal: &'a Journal,
    /// The time, if the file is to have it.
    time: Option<UnixMillis>,
    records: Vec<Record<'a>>,
    /// The rank of each record.
    ranks: Vec<Rank>,
    /// Where the journal ended after the last of them.
    pub written: Option<Offsets>,
    /// Those with replicas, for which there may now be more.
    pub cores: ShardSet,
}

impl<'a> Entries<'a> {
    pub fn new(journal: &'a Journal, capacity: usize, time: Option<UnixMillis>) -> Self {
        let (records, ranks) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        Self { journal, time, records, ranks, written: None, cores: ShardSet::default() }
    }

    #[inline]
    pub fn add(&mut self, rank: Rank, record: Record<'a>) {
        self.records.push(record);
        self.ranks.push(rank);
    }

    /// Runs a mark at this point among the records.
    pub fn pass(&mut self, Mark(act): Mark) {
        self.append();
        // It may drop replicas or add them.
        self.cores |= self.journal.lock().history.cores();
        act(self.journal);
        self.cores |= self.journal.lock().history.cores();
    }

    /// Moves the records so far into the journal.
    pub fn append(&mut self) {
        if self.records.is_empty() {
            return;
        }
        let mut rest = &self.records[..];
        self.written = Some(self.journal.extend(|buffers| {
            self.time.inspect(|now| buffers.stamp(*now));
            for unit in self.ranks.chunk_by(|one, next| one.unit() == next.unit()) {
                buffers.append(rest.split_off(..unit.len()).unwrap_or_default());
            }
            self.cores |= buffers.history.cores();
        }));
        self.records.clear();
        self.ranks.clear();
    }
}
