//! The replication stream: its names, its offset, its backlog and who reads it.
//!
//! Invariant: two servers with the same ID and offset have the same data. So the ID changes
//! whenever the data may move on without the stream, or a server starts a stream of its own.

use std::ops::Range;

use bytes::Bytes;

use super::backlog::Backlog;
use super::batch::{Batch, Sequencer};
use super::replica::{Phase, Replica};
use crate::base::fault::{Fault, injected};
use crate::base::{Millis, MonoMillis, ShardSet};
use crate::protocol::resp::Piece;
use crate::storage::heap::ExemptBytes;

/// The most of the stream that goes into a connection's own buffer, which `maxmemory` counts.
const MOST_COPIED: usize = 2048;

pub fn random_id(rng: &mut fastrand::Rng) -> String {
    (0..40).map(|_| rng.digit(16)).collect()
}

/// Where in which stream a snapshot was cut.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Position {
    pub id: String,
    pub offset: u64,
    /// The database that the stream has selected there.
    pub db: u32,
}

/// Bytes from this server's primary, which have been applied or queued in a transaction.
#[derive(Debug, Clone, Copy)]
pub struct Relay<'a> {
    pub bytes: &'a [u8],
    /// How many come before a transaction that is still open. `None` if it began earlier.
    pub settled: Option<usize>,
    pub db: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SyncCounts {
    pub full: u64,
    pub partial: u64,
    pub refused_partial: u64,
}

enum Source {
    /// This server's own writes.
    Own(Sequencer),
    /// Its primary's bytes, unchanged. An open transaction is not yet part of the history.
    Primary { db: u32, unsettled: Vec<u8> },
}

impl Default for Source {
    fn default() -> Self {
        Self::Own(Sequencer::default())
    }
}

#[derive(Default)]
pub struct History {
    id: String,
    /// The ID before, and the offset up to which the two streams are one.
    previous: Option<(String, u64)>,
    offset: u64,
    /// Without one the offset stands still, and no other server knows the ID.
    backlog: Option<Backlog>,
    pub backlog_size: u64,
    source: Source,
    /// Where the last request for acknowledgements ends.
    asked_at: u64,
    pub replicas: Vec<Replica>,
    pub counts: SyncCounts,
}

impl History {
    pub fn new(id: String, backlog_size: u64) -> Self {
        Self { id, backlog_size, ..Self::default() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn previous(&self) -> Option<&(String, u64)> {
        self.previous.as_ref()
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The offsets that a replica could go on from.
    pub fn backlog(&self) -> Option<Range<u64>> {
        self.backlog.as_ref().map(|backlog| backlog.start()..self.offset)
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog.as_ref().map_or(0, Backlog::memory_usage)
    }

    /// Where a reader that starts here would stand, if the stream is being kept.
    pub fn position(&mut self) -> Option<Position> {
        self.backlog.as_ref()?;
        let db = match &mut self.source {
            Source::Primary { db, .. } => *db,
            Source::Own(sequencer) => {
                *sequencer = Sequencer::default();
                0
            }
        };
        Some(Position { id: self.id.clone(), offset: self.offset, db })
    }

    /// Starts keeping the stream, if it is not being kept.
    pub fn keep(&mut self) {
        self.backlog.get_or_insert_with(|| Backlog::starting_at(self.offset));
    }

    /// The data is about to change in ways that the stream does not show.
    pub fn forget(&mut self, new_id: String) {
        (self.id, self.previous, self.backlog) = (new_id, None, None);
        self.replicas.clear();
    }

    /// No replica can go on from any earlier point, though those that are connected stay.
    pub fn disown(&mut self, new_id: String) {
        (self.id, self.previous) = (new_id, None);
    }

    /// The data is now that of a snapshot which was cut at `position`.
    pub fn adopt(&mut self, Position { id, offset, db }: Position) {
        self.forget(id);
        (self.offset, self.asked_at) = (offset, 0);
        self.source = Source::Primary { db, unsettled: Vec::new() };
        self.keep();
    }

    /// From here the stream is this server's own.
    pub fn lead(&mut self, new_id: String) {
        self.source = Source::default();
        if !injected(Fault::PromotionKeepsId) {
            self.rename(new_id);
        }
    }

    /// From here the stream is a primary's, from the last whole transaction on.
    pub fn follow(&mut self) {
        let db = if let Source::Primary { db, .. } = self.source { db } else { 0 };
        self.source = Source::Primary { db, unsettled: Vec::new() };
    }

    /// The stream goes on under another ID, which replicas learn by connecting again.
    pub fn rename(&mut self, new_id: String) {
        if new_id != self.id {
            self.previous = Some((std::mem::replace(&mut self.id, new_id), self.offset));
            self.replicas.clear();
        }
    }

    #[inline]
    pub(super) fn append(&mut self, batch: &Batch) {
        if let (Some(backlog), Source::Own(sequencer)) = (&mut self.backlog, &mut self.source) {
            sequencer.write(batch.for_replicas(), |bytes| {
                backlog.push(bytes);
                self.offset += bytes.len() as u64;
            });
        }
    }

    pub fn relay(&mut self, Relay { mut bytes, settled, db: selected }: Relay) {
        let (Some(backlog), Source::Primary { db, unsettled }) =
            (&mut self.backlog, &mut self.source)
        else {
            return;
        };
        if let Some(whole) = settled.and_then(|len| bytes.split_off(..len)) {
            for part in [&std::mem::take(unsettled), whole] {
                backlog.push(part);
                self.offset += part.len() as u64;
            }
            *db = selected;
        }
        unsettled.extend_from_slice(bytes);
    }

    /// Shows replicas that their primary is alive.
    pub fn ping(&mut self) {
        self.interject(b"*1\r\n$4\r\nPING\r\n");
    }

    /// Makes replicas acknowledge at once, unless they have been asked since `offset`.
    pub fn ask_for_acknowledgements(&mut self, offset: u64) {
        if self.asked_at <= offset {
            self.interject(b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n");
            self.asked_at = self.offset;
        }
    }

    fn interject(&mut self, command: &[u8]) {
        if let (Some(backlog), Source::Own(_), [_, ..]) =
            (&mut self.backlog, &self.source, &self.replicas[..])
        {
            backlog.push(command);
            self.offset += command.len() as u64;
            self.trim();
        }
    }

    pub fn trim(&mut self) {
        if let Some(backlog) = &mut self.backlog {
            let needed = self.replicas.iter().filter_map(|replica| replica.offset);
            backlog.trim_to(needed.fold(self.offset.saturating_sub(self.backlog_size), u64::min));
        }
    }

    /// Takes on a replica that claims to have `offset` bytes of the stream named `id`. It goes on
    /// from there if that is a point of this history that the backlog still has.
    pub fn admit(&mut self, mut replica: Replica, claim: Option<(&[u8], u64)>) -> Phase {
        let is_ours = |(id, offset): &(&[u8], u64)| {
            let is_before_fork = |(previous, end): &(String, u64)| {
                id.eq_ignore_ascii_case(previous.as_bytes())
                    && (offset <= end || injected(Fault::ResyncPastFork))
            };
            (id.eq_ignore_ascii_case(self.id.as_bytes())
                || self.previous.iter().any(is_before_fork))
                && self.backlog().is_some_and(|kept| (kept.start..=kept.end).contains(offset))
        };
        if let Some((_, offset)) = claim.filter(is_ours) {
            let id = if replica.introduction.takes_new_id { &format!(" {}", self.id) } else { "" };
            replica.send(format!("+CONTINUE{id}\r\n"));
            (replica.phase, replica.offset) = (Phase::Online, Some(offset));
            self.counts.partial += 1;
        } else {
            self.counts.full += 1;
            self.counts.refused_partial += u64::from(claim.is_some());
        }
        self.replicas.push_mut(replica).phase
    }

    /// At a snapshot's cut: tells those of `clients` that are still here where their stream starts.
    pub fn begin_full_sync(&mut self, clients: &[u64], phase: Phase) -> Option<Position> {
        let position = self.position()?;
        for replica in self.replicas.iter_mut().filter(|one| clients.contains(&one.client)) {
            if !replica.introduction.is_old {
                replica.send(format!("+FULLRESYNC {} {}\r\n", position.id, position.offset));
            }
            replica.phase = phase;
            replica.offset = (!replica.introduction.wants_only_snapshot).then_some(self.offset);
        }
        Some(position)
    }

    pub fn replica(&mut self, client: u64) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.client == client)
    }

    pub fn remove(&mut self, client: u64) {
        self.replicas.retain(|replica| replica.client != client);
        self.trim();
    }

    /// The cores that have replicas.
    pub fn cores(&self) -> ShardSet {
        self.replicas.iter().map(|replica| replica.core).collect()
    }

    /// Gives about `room` of the bytes that are next for a replica. Says its phase and how many
    /// more are waiting, unless it has been dropped.
    pub fn feed(
        &mut self,
        client: u64,
        mut room: usize,
        mut take: impl FnMut(Piece),
    ) -> Option<(Phase, usize)> {
        let replica = self.replicas.iter_mut().find(|replica| replica.client == client)?;
        while let Some(bytes) = replica.queue.pop_front_if(|_| room > 0) {
            (room, replica.queue_len) =
                (room.saturating_sub(bytes.len()), replica.queue_len - bytes.len());
            take(Piece::Shared(&bytes));
        }
        if let (Phase::Online, Some(offset), Some(backlog)) =
            (replica.phase, &mut replica.offset, &self.backlog)
        {
            let len = room.min((self.offset - *offset) as usize);
            let pieces = backlog.read(*offset, len);
            if len <= MOST_COPIED {
                pieces.for_each(|piece| take(Piece::Copied(piece)));
            } else {
                let mut copy = ExemptBytes::with_capacity(len);
                let bytes = copy.room_for(len);
                pieces.for_each(|piece| bytes.extend_from_slice(piece));
                take(Piece::Shared(&Bytes::from_owner(copy)));
            }
            *offset += len as u64;
        }
        let lag = replica.offset.map_or(0, |offset| (self.offset - offset) as usize);
        Some((replica.phase, replica.queue_len + lag))
    }

    /// How many online replicas pass a test.
    pub fn count(&self, passes: impl Fn(&Replica) -> bool) -> usize {
        self.replicas.iter().filter(|replica| replica.is_online() && passes(replica)).count()
    }

    /// How many replicas that could acknowledge `offset` have yet to.
    pub fn count_behind(&self, offset: u64) -> usize {
        let could = self.replicas.iter().filter(|replica| !replica.introduction.is_old);
        could.filter(|replica| !replica.is_online() || replica.acknowledged < offset).count()
    }

    /// How many have been heard from within `max_lag`, in whole seconds.
    pub fn count_good(&self, max_lag: Millis, now: MonoMillis) -> usize {
        self.count(|one| (now - one.acknowledged_at).whole_seconds() <= max_lag.whole_seconds())
    }
}
