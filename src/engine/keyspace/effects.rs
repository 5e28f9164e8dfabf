//! What commands produce besides their replies, kept until the commit stage puts it in order.

use std::ops::Range;

use bytes::Bytes;

use super::trial::{Observation, Withheld};
use super::unwritten::FilePlace;
use super::{Audience, Invalidation, PrefixChange, Recipient};
use crate::engine::journal::{Mark, Reach};
use crate::protocol::resp::{Aggregate, Args, Protocol, Replies};
use crate::storage::heap::Exemption;

/// Room for more effects is given back after each round. So is any room that evictions have taken,
/// which would otherwise be paid for with further victims.
const KEPT_EFFECTS: usize = 1024;
/// A place in the serial order of one round.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub command: u16,
    /// Twice the index of a part of a split command. It is one more if the part goes on with what an
    /// earlier one began, as the second key of an `MSET` does and a transaction's next command does not.
    pub part: u16,
}

impl Rank {
    /// The ranks above those of parts are for the waiters that they serve.
    pub const MOST_PARTS: usize = 1 << 13;

    /// Of a part that begins a command.
    #[inline]
    pub fn of_part(command: u16, index: usize) -> Self {
        Self { command, part: 2 * index as u16 }
    }

    /// Of the part that comes `count` after this one, which begins their command.
    #[inline]
    pub fn further(self, count: usize) -> Self {
        Self { part: self.part + 2 * count as u16 + u16::from(count > 0), ..self }
    }

    /// Whether its part stands for its command, in statistics and wherever else one part must.
    #[inline]
    pub fn begins_command(self) -> bool {
        self.part.is_multiple_of(2)
    }

    /// For the waiters that a change at this rank makes ready: after all parts, in their order.
    pub fn of_waiters(self) -> Self {
        Self { part: self.part.saturating_add(2 * Self::MOST_PARTS as u16) & !1, ..self }
    }

    /// After all of the command before, and ahead of every part of this one.
    pub fn just_before(self) -> Self {
        Self { command: self.command - 1, part: u16::MAX }
    }

    /// Records with the same one are a transaction in the journal.
    pub fn unit(self) -> (u16, bool) {
        (self.command, self.part == u16::MAX)
    }
}

/// Something that a router must do about one of its connections.
#[derive(Debug)]
pub enum Notice {
    Close,
    CloseAfterReply,
    /// Its blocked command needs a step over all its shards.
    Wake,
    /// Its blocked command has ended with this reply.
    Served(Vec<u8>),
    /// The reply to its next command, and the protocol that it speaks from then on. A connection
    /// that can get pushes has its replies sent this way, which keeps the two in order.
    Reply(Vec<u8>, Protocol),
    /// The job that its reply waits for has ended.
    Concluded,
    /// `CLIENT UNBLOCK` ends its `WAIT`.
    Interrupt {
        with_error: bool,
    },
    /// The slot of a shard channel that it subscribed to has left this node. With the push that says so.
    Unsubscribed(Bytes),
    Invalidate(Invalidation),
    /// The connection with this id, which took its invalidations, has gone.
    RedirectBroken(u64),
}

#[derive(Debug)]
pub enum Effect {
    /// A command that repeats a write, in [`Effects::journal`].
    Journal {
        db: usize,
        reach: Reach,
        record: Range<usize>,
    },
    Mark(Mark),
    Notify(Recipient, Notice),
    /// In RESP3. A push differs in RESP2 only by its first byte.
    Broadcast(Audience, Bytes),
    PrefixChange(PrefixChange),
}

#[derive(Debug, Default)]
pub struct Effects {
    /// The rank of the command that is running.
    pub rank: Rank,
    /// The id of its client.
    pub client: Option<u64>,
    pub journal_on: bool,
    /// Present while there is an append-only file.
    pub file_place: Option<FilePlace>,
    /// The running client's replies reflect a write of its own, which the file does not have yet.
    pub awaits_file: bool,
    /// The position that the file must reach for the replies of the current sender's reads.
    pub awaited_position: u64,
    /// How many times a key with waiters has changed, which orders those of different shards.
    pub wakings: u64,
    /// Where the running command's records go.
    pub reach: Reach,
    pub list: Vec<(Rank, Effect)>,
    pub journal: Replies,
    /// What announcing evictions has added.
    pub exemption: Exemption,
    /// During a trial, what observers have yet to hear.
    pub withheld: Option<Vec<Withheld>>,
}

impl Effects {
    #[inline]
    pub fn clear(&mut self) {
        if self.list.capacity() > KEPT_EFFECTS || self.exemption.bytes() > 0 {
            (self.list, self.journal) = Default::default();
        }
        (self.rank, self.client, self.exemption) = Default::default();
        self.list.clear();
        self.journal.clear();
    }

    pub fn notify(&mut self, recipient: Recipient, notice: Notice) {
        self.list.push((self.rank, Effect::Notify(recipient, notice)));
    }

    pub fn mark(&mut self, mark: Mark) {
        self.list.push((self.rank, Effect::Mark(mark)));
    }

    pub fn broadcast(&mut self, audience: Audience, push: Bytes) {
        self.list.push((self.rank, Effect::Broadcast(audience, push)));
    }

    /// For a command's reply, which goes ahead of the effects that it has had since there were `from`.
    pub fn notify_ahead(&mut self, from: usize, recipient: Recipient, notice: Notice) {
        self.list.insert(from, (self.rank, Effect::Notify(recipient, notice)));
    }

    /// Journals the command that `write` spells out. It is not called if the journal is off.
    #[inline]
    pub fn record(&mut self, db: usize, write: impl FnOnce(&mut Record)) {
        if !self.journal_on {
            return;
        }
        let start = self.journal.position();
        let mut record = Record { encoded: &mut self.journal, words: 0 };
        write(&mut record);
        let words = record.words;
        self.journal.enclose(start, Aggregate::Array, words);
        let record = start..self.journal.position();
        self.list.push((self.rank, Effect::Journal { db, reach: self.reach, record }));
    }

    /// As [`Self::record`] of a name and arguments, whose count is known ahead.
    #[inline]
    pub fn record_command(&mut self, db: usize, name: &str, arguments: Args) {
        if self.journal_on {
            let start = self.journal.position();
            self.journal.array(1 + arguments.len());
            self.journal.bulk(name);
            arguments.for_each(|word| self.journal.bulk(word));
            let record = start..self.journal.position();
            self.list.push((self.rank, Effect::Journal { db, reach: self.reach, record }));
        }
    }

    /// Says whether observers must wait to hear of it, because of a trial.
    #[inline]
    pub(super) fn withholds(&mut self, key: &[u8], observation: Observation) -> bool {
        let Some(withheld) = &mut self.withheld else { return false };
        withheld.push(Withheld { place: self.list.len(), key: key.into(), observation });
        true
    }

    pub(super) fn expired(&mut self, db: usize, key: &[u8]) {
        self.record(db, |record| _ = record.word("DEL").word(key));
    }
}

/// A command on its way into the journal.
pub struct Record<'a> {
    encoded: &'a mut Replies,
    words: usize,
}

impl Record<'_> {
    pub fn word(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        self.encoded.bulk(word);
        self.words += 1;
        self
    }

    pub fn words(&mut self, words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> &mut Self {
        words.into_iter().fold(self, Self::word)
    }

    pub fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.word(itoa::Buffer::new().format(value))
    }
}
