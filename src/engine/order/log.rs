//! The ring of cells that gives rounds their positions.
//!
//! A cell holds a position and the number of a descriptor, so one compare-and-swap both claims a
//! position and publishes the round.
//!
//! The ring never waits for a slow round, but laps it. Whoever uses the cell of an uncommitted round
//! again first marks that round's descriptor, and a reader who has been lapped searches the marks.

use super::descriptor::{Descriptor, Progress};
use super::{Padded, RoundTime};
use crate::base::ShardId;
use crate::base::fault::{Fault, injected};
use crate::base::sync::{AtomicU64, Ordering};

/// The low bits of a cell, which number the descriptor. The rest last 35 years at a million
/// rounds a second.
const DESCRIPTOR_BITS: u32 = 14;

/// A position, and the descriptor of the round that was appended there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry(pub u64);

impl Entry {
    pub fn new(position: u64, descriptor: usize) -> Self {
        Self(position << DESCRIPTOR_BITS | descriptor as u64)
    }

    pub fn position(self) -> u64 {
        self.0 >> DESCRIPTOR_BITS
    }

    pub fn descriptor(self) -> usize {
        self.0 as usize & ((1 << DESCRIPTOR_BITS) - 1)
    }
}

pub(super) struct Log<R> {
    cells: Box<[AtomicU64]>,
    descriptors: Box<[Descriptor<R>]>,
    /// For each descriptor, the last of its positions that was lapped before it was committed.
    marks: Box<[AtomicU64]>,
    pub depth: usize,
    commit: Padded<CommitPoint>,
}

struct CommitPoint {
    /// Every round before this position is finished and its effects have left.
    position: AtomicU64,
    /// The last lapped entry that was found here, which spares further searches.
    lapped: AtomicU64,
}

/// What a position holds.
enum Lookup {
    Round(Entry),
    /// Nothing yet. This is what its cell has from the lap before.
    End(Entry),
    /// Its cell has been used again, as have those of all positions before this one.
    Lapped(u64),
}

impl<R> Log<R> {
    pub fn new(cores: usize, depth: usize) -> Self {
        assert!(cores * depth <= 1 << DESCRIPTOR_BITS, "a cell can name every descriptor");
        let capacity = (cores * depth).next_power_of_two() as u64;
        let owners = ShardId::all(cores).flat_map(|core| std::iter::repeat_n(core, depth));
        Self {
            // As if one lap had been appended and committed.
            cells: (0..capacity).map(|at| AtomicU64::new(Entry::new(at, 0).0)).collect(),
            descriptors: owners.map(|owner| Descriptor::new(owner, cores)).collect(),
            marks: (0..cores * depth).map(|_| AtomicU64::new(0)).collect(),
            depth,
            commit: Padded(CommitPoint {
                position: AtomicU64::new(capacity),
                lapped: AtomicU64::new(0),
            }),
        }
    }

    pub fn descriptor(&self, number: usize) -> &Descriptor<R> {
        &self.descriptors[number]
    }

    pub fn named_by(&self, entry: Entry) -> &Descriptor<R> {
        &self.descriptors[entry.descriptor()]
    }

    pub fn commit_point(&self) -> u64 {
        self.commit.0.position.load(Ordering::Acquire)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        matches!(self.look_up(self.commit_point()), Lookup::End(_))
    }

    pub fn commit_up_to(&self, position: u64) {
        self.commit.0.position.store(position, Ordering::Release);
    }

    /// Puts a descriptor that has been filled at the end of the log, which is not before `hint`.
    pub fn append(&self, number: usize, clock: RoundTime, hint: u64) -> Entry {
        let (descriptor, committed) = (&self.descriptors[number], self.commit_point());
        let mut position = hint.max(committed);
        loop {
            match self.look_up(position) {
                Lookup::Round(_) => position += 1,
                Lookup::Lapped(end) => position = end + self.cells.len() as u64,
                Lookup::End(old) => {
                    if old.position() >= committed && !injected(Fault::LappedRoundIsLost) {
                        self.marks[old.descriptor()].fetch_max(old.position(), Ordering::Relaxed);
                    }
                    // If the predecessor's descriptor has a new tenant, that one's time is later.
                    let before =
                        self.named_by(Entry(self.cell(position - 1).load(Ordering::Acquire)));
                    let time = match injected(Fault::TimeGoesBack) {
                        false => clock.or_later(before.time()).or_later(descriptor.time()),
                        true => clock,
                    };
                    descriptor.aim_at(position, time);
                    let (cell, entry) = (self.cell(position), Entry::new(position, number));
                    if cell
                        .compare_exchange(old.0, entry.0, Ordering::AcqRel, Ordering::Acquire)
                        .is_ok()
                    {
                        return entry;
                    }
                }
            }
        }
    }

    /// The first round at or after `position` that needs `shard`, or else the end of the log.
    pub fn next_step(&self, shard: ShardId, mut position: u64) -> Result<Entry, u64> {
        let needs = |entry: Entry| self.named_by(entry).needs(shard, entry.position());
        loop {
            position = match self.look_up(position) {
                Lookup::End(_) => return Err(position),
                Lookup::Round(entry) if needs(entry) => return Ok(entry),
                Lookup::Round(_) => position + 1,
                Lookup::Lapped(end) => match self.first_lapped(position..end, needs) {
                    Some(entry) => return Ok(entry),
                    None => end,
                },
            }
        }
    }

    /// Whether the commit point may be able to move.
    pub fn is_committable(&self) -> bool {
        let has_ended =
            |entry: Entry| self.named_by(entry).progress(entry.position()) != Progress::Running;
        match self.look_up_commit_point() {
            Lookup::Round(entry) => has_ended(entry),
            Lookup::End(_) => false,
            Lookup::Lapped(_) => true,
        }
    }

    /// The round at the commit point, which first passes what has been lapped and collected. The
    /// caller is the one core that may move it.
    pub fn next_to_commit(&self) -> Option<Entry> {
        loop {
            let end = match self.look_up_commit_point() {
                Lookup::Round(entry) => return Some(entry),
                Lookup::End(_) => return None,
                Lookup::Lapped(end) => end,
            };
            let is_there = |entry: Entry| self.named_by(entry).has(entry.position());
            let first = self.first_lapped(self.commit_point()..end, is_there);
            first.inspect(|entry| self.commit.0.lapped.store(entry.0, Ordering::Release));
            self.commit_up_to(first.map_or(end, Entry::position));
        }
    }

    fn look_up_commit_point(&self) -> Lookup {
        let position = self.commit_point();
        match self.look_up(position) {
            lapped @ Lookup::Lapped(_) => {
                let found = Entry(self.commit.0.lapped.load(Ordering::Acquire));
                if found.position() == position { Lookup::Round(found) } else { lapped }
            }
            other => other,
        }
    }

    #[cold]
    fn first_lapped(
        &self,
        among: std::ops::Range<u64>,
        is_wanted: impl Fn(Entry) -> bool,
    ) -> Option<Entry> {
        let marks = self.marks.iter().map(|it| it.load(Ordering::Relaxed));
        let entries = marks.enumerate().map(|(number, position)| Entry::new(position, number));
        entries.filter(|it| among.contains(&it.position()) && is_wanted(*it)).min_by_key(|it| it.0)
    }

    fn look_up(&self, position: u64) -> Lookup {
        let entry = Entry(self.cell(position).load(Ordering::Acquire));
        match entry.position().cmp(&position) {
            std::cmp::Ordering::Less => Lookup::End(entry),
            std::cmp::Ordering::Equal => Lookup::Round(entry),
            std::cmp::Ordering::Greater => {
                Lookup::Lapped(entry.position() + 1 - self.cells.len() as u64)
            }
        }
    }

    fn cell(&self, position: u64) -> &AtomicU64 {
        &self.cells[position as usize & (self.cells.len() - 1)]
    }
}
