//! A round's effects, put in order by the core that finishes it, and its records in the journal.

use std::ops::Range;
use std::sync::MutexGuard;

use smallvec::SmallVec;

use crate::base::fault::{Fault, injected};
use crate::base::sync::lock;
use crate::base::{Clock, ShardSet};
use crate::engine::journal::{Batch, Journal, Mark, Reach, Record};
use crate::engine::keyspace::{Effect, Effects, Rank};
use crate::engine::plan::{Assembly, Results, Round};
use crate::storage::heap::Exemption;

/// About how much more memory effects take while they are sorted and passed on.
const COPIES_OF_EFFECTS: usize = 4;

/// Where a record is among the results of a round.
struct Place {
    rank: Rank,
    reach: Reach,
    source: u16,
    db: usize,
    bytes: Range<usize>,
}

impl Place {
    #[inline]
    fn record<'a>(&self, sources: &'a [MutexGuard<Results>]) -> Record<'a> {
        let command = sources[usize::from(self.source)].effects.journal.peek(self.bytes.clone());
        Record { db: self.db, reach: self.reach, command }
    }
}

/// Does all of committing that does not depend on other rounds, so that cores do it in parallel.
pub fn assemble(round: &Round) {
    let has_effects = |it: &Effects| !it.list.is_empty() || it.exemption.bytes() > 0;
    let sources = round.all_results().map(lock).filter(|results| has_effects(&results.effects));
    let mut sources = SmallVec::<[_; 8]>::from_iter(sources);
    let assembly = &mut *lock(&round.assembly);
    let Assembly { others, exemption, .. } = assembly;
    let for_victims = sources.iter().map(|results| results.effects.exemption.bytes());
    *exemption = Exemption::of(COPIES_OF_EFFECTS * for_victims.sum::<usize>());
    let journalled = sources.iter().filter(|it| it.effects.journal_on);
    let mut places = Vec::with_capacity(journalled.map(|it| it.effects.list.len()).sum());
    let mut marks = Vec::new();
    for (source, results) in (0..).zip(&mut sources) {
        for (rank, effect) in results.effects.list.drain(..) {
            match effect {
                Effect::Journal { db, reach, record } => {
                    places.push(Place { rank, reach, source, db, bytes: record })
                }
                Effect::Mark(mark) => marks.push((rank, places.len(), mark)),
                _ => others.push((rank, effect)),
            }
        }
    }
    others.append(&mut lock(&round.local_effects).list);
    if !injected(Fault::EffectsInRunOrder) {
        others.sort_by_key(|(rank, _)| *rank);
    }
    #[cfg(test)]
    round.note_records(places.iter().map(|place| (place.rank, place.record(&sources))));
    if !(places.is_empty() && marks.is_empty()) {
        join_records(&sources, (places, marks), assembly);
    }
}

/// Each mark comes with how many of the `places` were found before it.
#[inline(never)]
fn join_records(
    sources: &[MutexGuard<Results>],
    (mut places, marks): (Vec<Place>, Vec<(Rank, usize, Mark)>),
    Assembly { before_marks, batch, .. }: &mut Assembly,
) {
    let places_before = |(rank, found, _): &(Rank, usize, Mark)| {
        places.iter().enumerate().filter(|(at, place)| (place.rank, at) < (*rank, found)).count()
    };
    let ends = Vec::from_iter(marks.iter().map(places_before));
    if !injected(Fault::EffectsInRunOrder) {
        places.sort_by_key(|place| place.rank);
    }

    let record = |place: &Place| place.record(sources);
    let fill = |batch: &mut Batch, places: &[Place]| {
        let units = places.chunk_by(|one, next| one.rank.unit() == next.rank.unit());
        units.for_each(|unit| batch.add(unit.iter().map(record)));
    };
    // Only a command that holds every shard makes marks, so they are in order already.
    let mut start = 0;
    for ((.., mark), end) in marks.into_iter().zip(ends) {
        fill(&mut before_marks.push_mut((Batch::default(), mark)).0, &places[start..end]);
        start = end;
    }
    fill(batch, &places[start..]);
}

/// Says which cores may now have more to send, to replicas or to clients that waited.
pub(super) fn add_to_journal(
    (round, position): (&Round, u64),
    assembly: &mut Assembly,
    journal: &Journal,
    clock: &dyn Clock,
) -> ShardSet {
    let (mut cores, has_marks) = (ShardSet::default(), !assembly.before_marks.is_empty());
    if !(has_marks || round.basis.keeps_journal() || round.relay.is_some()) {
        return cores;
    }
    let time = round.basis.config.aof_timestamp_enabled.then(|| clock.unix_millis());
    let mut append = |batch: &Batch, is_last: bool| {
        journal.extend(position + u64::from(is_last), |buffers| {
            let before = buffers.history.offset();
            time.filter(|_| !batch.is_empty()).inspect(|now| buffers.stamp(*now));
            buffers.append(batch);
            round.relay().filter(|_| is_last).inspect(|relay| buffers.history.relay(*relay));
            if !is_last || buffers.history.offset() != before {
                cores |= buffers.history.cores();
            }
        })
    };
    for (batch, Mark(act)) in assembly.before_marks.drain(..) {
        append(&batch, false);
        act(journal);
    }
    let written = append(&assembly.batch, true);
    _ = round.written.set(written);
    // With nothing for the file it is released at once, and a read may be waiting for that.
    if round.basis.config.appendonly && written.aof <= journal.release.offset() {
        cores |= journal.release.take_sleepers();
    }
    // A mark may drop replicas, which `append` has seen before it, or add them.
    if has_marks {
        cores |= journal.lock().history.cores();
    }
    cores
}
