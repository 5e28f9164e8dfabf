//! Puts a round's replies back in each connection's request order.

use std::ops::Range;

use crate::base::ShardId;
use crate::engine::context::Merge;
use crate::engine::plan::{Results, Round, Run, Source};
use crate::protocol::resp::{Item, Piece, Reader};

/// A round, with those of its results that are in.
pub(super) trait Outcome {
    fn round(&self) -> &Round;

    fn of_step(&mut self, shard: ShardId) -> Option<&Results>;

    fn of_meeting(&mut self, host: ShardId) -> Option<&Results>;
}

/// For one that is finished.
impl Outcome for Round {
    #[inline]
    fn round(&self) -> &Round {
        self
    }

    #[inline]
    fn of_step(&mut self, shard: ShardId) -> Option<&Results> {
        Some(self.steps[shard].results())
    }

    #[inline]
    fn of_meeting(&mut self, host: ShardId) -> Option<&Results> {
        Some(self.steps[host].meeting_results())
    }
}

/// How far one [`Results`] has been read. Each is read once, from front to back.
#[derive(Debug, Clone, Copy, Default)]
struct Cursor {
    replies: usize,
    position: usize,
    reader: Reader,
}

impl Cursor {
    #[inline]
    fn advance(&mut self, results: &Results, count: usize) -> Range<usize> {
        self.replies += count;
        let end = results.ends[self.replies - 1];
        std::mem::replace(&mut self.position, end)..end
    }
}

#[derive(Default)]
pub(super) struct Assembler {
    local: Cursor,
    /// By shard, for its step and for the meeting that it hosts.
    shards: Vec<[Cursor; 2]>,
    next_split_part: usize,
    /// The replies of the parts of one split command.
    parts: Vec<(ShardId, Range<usize>)>,
}

impl Assembler {
    pub fn begin(&mut self, round: &Round) {
        (self.local, self.next_split_part) = Default::default();
        if !round.clients.is_empty() {
            self.shards.resize(round.steps.shard_count(), Default::default());
            round.shards.iter().for_each(|shard| self.shards[shard.index()] = Default::default());
        }
    }

    /// Gives the replies of a client to `take`, unless they are not `wanted`. They may be wanted only
    /// if all are in. Every client of the round must be passed, in order.
    #[inline]
    pub fn replies(
        &mut self,
        outcome: &mut impl Outcome,
        client: usize,
        wanted: bool,
        mut take: impl FnMut(Piece),
    ) {
        for index in outcome.round().clients[client].runs.clone() {
            let Run { source, count, muted } = outcome.round().runs[index];
            let (cursor, results) = match source {
                Source::Step(shard) => (&mut self.shards[shard.index()][0], outcome.of_step(shard)),
                Source::Local => (&mut self.local, Some(&outcome.round().local)),
                Source::Tail => {
                    let round = outcome.round();
                    let host = round.host_of(round.clients[client].tail_shard.unwrap_or_default());
                    (&mut self.shards[host.index()][1], outcome.of_meeting(host))
                }
                Source::Split(merge) => {
                    self.gather_parts(outcome, count as usize);
                    if wanted && !muted {
                        self.merge_parts(outcome, merge, &mut take);
                    }
                    continue;
                }
            };
            let Some(results) = results else { continue };
            let range = cursor.advance(results, count as usize);
            if wanted && !muted {
                cursor.reader.read(&results.replies, range, &mut take);
            }
        }
    }

    fn gather_parts(&mut self, outcome: &mut impl Outcome, count: usize) {
        self.parts.clear();
        for index in self.next_split_part..self.next_split_part + count {
            let shard = outcome.round().split_shards[index];
            if let Some(results) = outcome.of_step(shard) {
                self.parts.push((shard, self.shards[shard.index()][0].advance(results, 1)));
            }
        }
        self.next_split_part += count;
    }

    fn merge_parts(
        &mut self,
        outcome: &mut impl Outcome,
        merge: Merge,
        take: &mut impl FnMut(Piece),
    ) {
        let (mut chosen, mut marker, mut total) = (None, None, 0);
        // Each part begins with a number, if they are to be merged. What follows is its body.
        for (shard, range) in &mut self.parts {
            let Some(results) = outcome.of_step(*shard) else { continue };
            let mut reply = results.replies.peek(range.clone());
            let Some(&first) = reply.first() else { continue };
            // Parts fail alike, unless one was refused behind a busy script.
            if first == b'-' || merge == Merge::First && chosen.is_none() {
                chosen = Some((*shard, range.clone()));
            } else if merge != Merge::First {
                match Item::take(&mut reply) {
                    Some(Item::Integer(count)) => total += count,
                    Some(Item::Array(len)) => total += len as i64,
                    _ => chosen = chosen.or(Some((*shard, range.clone()))),
                }
                (range.start, marker) = (range.end - reply.len(), Some(first));
            }
        }
        match (chosen, marker) {
            (Some(only), _) => self.parts.splice(.., [only]).for_each(drop),
            (None, Some(marker)) => {
                for piece in [&[marker], itoa::Buffer::new().format(total).as_bytes(), b"\r\n"] {
                    take(Piece::Copied(piece));
                }
            }
            (None, None) => {}
        }
        for (shard, body) in self.parts.drain(..).filter(|(_, body)| !body.is_empty()) {
            let Some(results) = outcome.of_step(shard) else { continue };
            self.shards[shard.index()][0].reader.read(&results.replies, body, &mut *take);
        }
    }
}
