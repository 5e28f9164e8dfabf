//! The ring of cells that gives rounds their positions.
//!
//! A cell holds a position and the number of a descriptor, so one compare-and-swap both claims a
//! position and publishes the round. Each core has its own descriptors and reuses one only after
//! the commit point has passed it. There are no more descriptors than cells, so the cell after the
//! last round is always free.

use super::{Padded, RoundTime};
use crate::base::fault::{Fault, injected};
use crate::base::sync::{AtomicBool, AtomicU32, AtomicU64, Ordering, RwLock};
use crate::base::{ShardId, ShardSet, UnixMillis};

/// The low bits of a cell, which number the descriptor. The rest last 35 years at a million
/// rounds a second.
const DESCRIPTOR_BITS: u32 = 14;

/// Its first cache line is only read once it is appended, so passing over a round costs one miss.
#[repr(C, align(128))]
pub(super) struct Descriptor<R> {
    /// The round's shards. A reader may see a later tenant's, and checks the commit point after.
    mask: [AtomicU64; ShardId::LIMIT / 64],
    time: AtomicU64,
    /// How many shards have come to each meeting, by the party's first shard.
    pub arrivals: Box<[AtomicU32]>,
    pub owner: ShardId,
    number: u32,
    pub unfinished: AtomicU32,
    /// Its router may not collect it before the commit point has passed it.
    pub held: AtomicBool,
    /// The lock is never contended. It lets the compiler check what the protocol guarantees.
    round: RwLock<Option<Box<R>>>,
}

impl<R> Descriptor<R> {
    pub fn now(&self) -> UnixMillis {
        self.time().time()
    }

    fn time(&self) -> RoundTime {
        RoundTime(self.time.load(Ordering::Relaxed))
    }

    pub(super) fn with_round<T>(&self, read: impl FnOnce(&R) -> T) -> T {
        let round = self.round.read().expect("a panic ends the process");
        read(round.as_ref().expect("a round stays until it is finished and, if held, committed"))
    }

    pub(super) fn replace_round(&self, round: Option<Box<R>>) -> Option<Box<R>> {
        std::mem::replace(&mut self.round.write().expect("a panic ends the process"), round)
    }

    fn needs(&self, shard: ShardId) -> bool {
        let (word, bit) = shard.word_and_bit();
        self.mask[word].load(Ordering::Acquire) & bit != 0
    }
}

pub(super) struct Log<R> {
    cells: Box<[AtomicU64]>,
    descriptors: Box<[Descriptor<R>]>,
    /// The position of the last step that was claimed, by shard and then by descriptor, so that a
    /// shard's claims stay in its own cache.
    claims: Box<[AtomicU64]>,
    mask_words: usize,
    pub depth: usize,
    /// Every round before this position is finished and its effects have left.
    commit_point: Padded<AtomicU64>,
}

/// What a position holds.
enum Lookup<'a, R> {
    Round(&'a Descriptor<R>),
    /// Nothing yet. This is the cell's present word.
    End(u64),
    /// It was committed, and its cell has been used again.
    Gone,
}

impl<R> Log<R> {
    pub fn new(cores: usize, depth: usize) -> Self {
        assert!(cores * depth <= 1 << DESCRIPTOR_BITS, "a slot can name every descriptor");
        let capacity = (cores * depth).next_power_of_two() as u64;
        let descriptor = |(owner, number)| Descriptor {
            number,
            owner,
            mask: std::array::from_fn(|_| AtomicU64::new(0)),
            time: AtomicU64::new(0),
            unfinished: AtomicU32::new(0),
            held: AtomicBool::new(false),
            arrivals: (0..cores).map(|_| AtomicU32::new(0)).collect(),
            round: RwLock::new(None),
        };
        let owners = ShardId::all(cores).flat_map(|core| std::iter::repeat_n(core, depth));
        Self {
            // As if one lap had been appended and committed.
            cells: (0..capacity).map(|at| AtomicU64::new(at << DESCRIPTOR_BITS)).collect(),
            descriptors: owners.zip(0..).map(descriptor).collect(),
            claims: (0..cores * cores * depth).map(|_| AtomicU64::new(0)).collect(),
            mask_words: cores.div_ceil(64),
            depth,
            commit_point: Padded(AtomicU64::new(capacity)),
        }
    }

    pub fn descriptor(&self, number: usize) -> &Descriptor<R> {
        &self.descriptors[number]
    }

    /// Whether the caller is the first to take on a step: its shard to run it, or its router to
    /// withdraw it. Positions only rise, so a late caller cannot claim a later tenant's.
    pub fn claim(&self, round: &Descriptor<R>, shard: ShardId, position: u64) -> bool {
        let claim = &self.claims[shard.index() * self.descriptors.len() + round.number as usize];
        claim.fetch_max(position, Ordering::AcqRel) < position
    }

    pub(super) fn commit_point(&self) -> u64 {
        self.commit_point.0.load(Ordering::Acquire)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        matches!(self.look_up(self.commit_point()), Lookup::End(_))
    }

    pub(super) fn commit_up_to(&self, position: u64) {
        self.commit_point.0.store(position, Ordering::Release);
    }

    /// Puts a descriptor at the end of the log, which is not before `hint`, and says where.
    pub fn append(&self, number: usize, shards: ShardSet, clock: RoundTime, hint: u64) -> u64 {
        let descriptor = &self.descriptors[number];
        descriptor.unfinished.store(shards.len() as u32, Ordering::Release);
        for (word, bits) in descriptor.mask[..self.mask_words].iter().zip(shards.words()) {
            word.store(*bits, Ordering::Release);
        }
        let mut position = hint.max(self.commit_point());
        loop {
            match self.look_up(position) {
                Lookup::Round(_) => position += 1,
                Lookup::Gone => position = self.commit_point().max(position + 1),
                Lookup::End(seen) => {
                    // If the predecessor's descriptor has a new tenant, that one's time is later.
                    let before = self.named_by(self.cell(position - 1).load(Ordering::Acquire));
                    let time = match injected(Fault::TimeGoesBack) {
                        false => clock.or_later(before.time()).or_later(descriptor.time()),
                        true => clock,
                    };
                    descriptor.time.store(time.0, Ordering::Relaxed);
                    let word = position << DESCRIPTOR_BITS | number as u64;
                    let cell = self.cell(position);
                    if cell
                        .compare_exchange(seen, word, Ordering::AcqRel, Ordering::Acquire)
                        .is_ok()
                    {
                        return position;
                    }
                }
            }
        }
    }

    /// The first round at or after `cursor` that needs `shard`, or else the end of the log.
    pub fn next_step(&self, shard: ShardId, cursor: u64) -> (u64, Option<&Descriptor<R>>) {
        let floor =
            || if injected(Fault::IdleShardIgnoresCommit) { 0 } else { self.commit_point() };
        let mut position = cursor.max(floor());
        loop {
            match self.look_up(position) {
                Lookup::End(_) => return (position, None),
                Lookup::Round(round) if !round.needs(shard) => position += 1,
                // Had the mask been a later tenant's, the commit point would be seen past here.
                Lookup::Round(round) if floor() <= position => return (position, Some(round)),
                Lookup::Round(_) | Lookup::Gone => position = floor().max(position + 1),
            }
        }
    }

    /// The round at the commit point, if it is finished. Only a hint, unless the caller is the one
    /// core that may move the commit point.
    pub(super) fn committable(&self) -> Option<(u64, &Descriptor<R>)> {
        let position = self.commit_point();
        match self.look_up(position) {
            Lookup::Round(round) if round.unfinished.load(Ordering::Acquire) == 0 => {
                Some((position, round))
            }
            _ => None,
        }
    }

    fn look_up(&self, position: u64) -> Lookup<'_, R> {
        let word = self.cell(position).load(Ordering::Acquire);
        match (word >> DESCRIPTOR_BITS).cmp(&position) {
            std::cmp::Ordering::Less => Lookup::End(word),
            std::cmp::Ordering::Equal => Lookup::Round(self.named_by(word)),
            std::cmp::Ordering::Greater => Lookup::Gone,
        }
    }

    fn cell(&self, position: u64) -> &AtomicU64 {
        &self.cells[position as usize & (self.cells.len() - 1)]
    }

    fn named_by(&self, word: u64) -> &Descriptor<R> {
        &self.descriptors[word as usize & ((1 << DESCRIPTOR_BITS) - 1)]
    }
}
