//! Puts a finished round's replies back in each connection's request order.

use std::ops::Range;

use crate::base::ShardId;
use crate::engine::context::Merge;
use crate::engine::plan::{Results, Round, Run, Source};
use crate::protocol::resp::{Item, Piece, Reader};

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

pub(super) struct Assembler {
    local: Cursor,
    steps: Box<[Cursor]>,
    meetings: Box<[Cursor]>,
    next_split_part: usize,
    /// The replies of the parts of one split command.
    parts: Vec<(ShardId, Range<usize>)>,
}

impl Assembler {
    pub fn new(shards: usize) -> Self {
        let cursors = || vec![Cursor::default(); shards].into();
        let local = Cursor::default();
        Self { local, steps: cursors(), meetings: cursors(), next_split_part: 0, parts: Vec::new() }
    }

    pub fn begin(&mut self, round: &Round) {
        (self.local, self.next_split_part) = Default::default();
        for shard in round.shards.iter() {
            (self.steps[shard.index()], self.meetings[shard.index()]) = Default::default();
        }
    }

    /// Gives the replies of a client to `take`, unless they are not `wanted`. Every client of the
    /// round must be passed, in order.
    #[inline]
    pub fn replies(
        &mut self,
        round: &mut Round,
        client: usize,
        wanted: bool,
        mut take: impl FnMut(Piece),
    ) {
        for index in round.clients[client].runs.clone() {
            let Run { source, count, muted } = round.runs[index];
            let (cursor, results) = match source {
                Source::Step(shard) => {
                    (&mut self.steps[shard.index()], round.steps[shard.index()].results())
                }
                Source::Local => (&mut self.local, &mut round.local),
                Source::Tail => {
                    let host = round.host_of(round.clients[client].tail_shard.unwrap_or_default());
                    (&mut self.meetings[host.index()], round.steps[host.index()].meeting_results())
                }
                Source::Split(merge) => {
                    self.gather_parts(round, count as usize);
                    if wanted && !muted {
                        self.merge_parts(round, merge, &mut take);
                    }
                    continue;
                }
            };
            let range = cursor.advance(results, count as usize);
            if wanted && !muted {
                cursor.reader.read(&results.replies, range, &mut take);
            }
        }
    }

    fn gather_parts(&mut self, round: &mut Round, count: usize) {
        self.parts.clear();
        for &shard in &round.split_shards[self.next_split_part..][..count] {
            let results = round.steps[shard.index()].results();
            self.parts.push((shard, self.steps[shard.index()].advance(results, 1)));
        }
        self.next_split_part += count;
    }

    fn merge_parts(&mut self, round: &mut Round, merge: Merge, take: &mut impl FnMut(Piece)) {
        // Parts fail alike, unless one was refused behind a busy script.
        let has_failed = |(shard, range): &&(ShardId, Range<usize>)| {
            round.steps[shard.index()].results().replies.peek(range.clone()).starts_with(b"-")
        };
        let first_reply = || self.parts.iter().find(|(_, range)| !range.is_empty());
        let Some((shard, first)) = self.parts.iter().find(has_failed).or_else(first_reply).cloned()
        else {
            return;
        };
        let first_replies = &round.steps[shard.index()].results().replies;
        let marker = first_replies.peek(first.clone()).first().copied();
        let (Merge::Sum | Merge::Concatenate, Some(marker @ (b':' | b'*'))) = (merge, marker)
        else {
            return self.steps[shard.index()].reader.read(first_replies, first, take);
        };

        // Each part begins with a number, which is a count or a length. What follows is its body.
        let mut total = 0;
        for (shard, range) in &mut self.parts {
            let mut reply = round.steps[shard.index()].results().replies.peek(range.clone());
            match Item::take(&mut reply) {
                Some(Item::Integer(count)) => total += count,
                Some(Item::Array(len)) => total += len as i64,
                _ => {}
            }
            range.start = range.end - reply.len();
        }
        for piece in [&[marker], itoa::Buffer::new().format(total).as_bytes(), b"\r\n"] {
            take(Piece::Copied(piece));
        }
        for (shard, body) in self.parts.drain(..).filter(|(_, body)| !body.is_empty()) {
            let replies = &round.steps[shard.index()].results().replies;
            self.steps[shard.index()].reader.read(replies, body, &mut *take);
        }
    }
}
