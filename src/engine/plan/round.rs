//! What one core hands in at once, and what comes back in it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use arrayvec::ArrayVec;

use super::handover::Handover;
use super::splits::{Split, SplitId};
use super::steps::{Assembly, Results, Step, Steps, clear};
use super::visits::Visits;
use crate::base::fault::{Fault, injected};
use crate::base::sync::Mutex;
use crate::base::{ShardId, ShardSet};
use crate::engine::basis::Successors;
use crate::engine::context::{AllShardsTask, Conditions, Merge, Route, WaiterTask};
#[cfg(test)]
use crate::engine::journal::Record;
use crate::engine::journal::{Offsets, Relay};
use crate::engine::keyspace::{Caller, CommandTally, Effects, KeyHint, Rank, Timed, Waiter};
use crate::engine::needs::Needs;
use crate::engine::prelude::*;
use crate::engine::session::Session;
use crate::engine::upkeep::Upkeep;
use crate::protocol::resp::{Frame, Parser, Words};
use crate::storage::heap::Exemption;

/// Ranks of commands in tails start here, after all those in steps.
pub const TAIL_RANK: u16 = 1 << 15;

/// Whether the rank is that of something the server does by itself, such as an eviction.
pub fn is_between_commands(rank: Rank) -> bool {
    matches!(rank.unit(), (0 | TAIL_RANK, _) | (_, true))
}

/// Bytes that a connection has sent, of which those before `start` are dealt with.
#[derive(Debug, Default)]
pub struct Input {
    pub bytes: Vec<u8>,
    pub start: usize,
    pub parser: Parser,
    /// Has the bytes instead while a round runs, if a value may keep them.
    pub shared: Option<Arc<Vec<u8>>>,
    /// Present if the first request has been in a round before.
    pub retry: Option<Box<Retry>>,
    /// For requests that wait for their turn. Redis would have left them in the socket, where they
    /// cost no keys.
    pub exemption: Exemption,
}

/// What earlier tries of a connection's next command have shown.
#[derive(Debug, Default)]
pub struct Retry {
    pub(super) shards: ShardSet,
    pub(super) trials: u8,
    pub(super) call_offs: u8,
}

impl Input {
    #[inline]
    pub fn all(&self) -> &[u8] {
        self.shared.as_deref().unwrap_or(&self.bytes)
    }

    #[inline]
    pub fn unshare(&mut self) {
        match self.shared.take().map(Arc::try_unwrap) {
            None => {}
            Some(Ok(bytes)) => self.bytes = bytes,
            Some(Err(kept)) => self.bytes = kept[std::mem::take(&mut self.start)..].into(),
        }
    }
}

pub struct Round {
    pub basis: Arc<Basis>,
    pub successors: Successors,
    pub conditions: Conditions,
    /// When it entered the log, on the stopwatch, if waits are being timed.
    pub appended_at: Option<u64>,
    /// The shards that have a step.
    pub shards: ShardSet,
    /// Each with the shard that it is for. It comes before that shard's commands.
    pub upkeep: ArrayVec<(Upkeep, ShardId), { Upkeep::COUNT }>,
    pub clients: Vec<Client>,
    /// Each state that a client is in for some of its commands, with the client's index.
    pub callers: Vec<(Caller, usize)>,
    pub words: Words,
    pub steps: Steps,
    pub visits: Visits,
    pub tails: Vec<Tail>,
    /// The commands of all tails.
    pub joint: Vec<Part>,
    /// The commands of transactions that arrived whole.
    pub queued: Vec<Part>,
    /// Where each client's replies come from, in request order.
    pub runs: Vec<Run>,
    /// The shards of the parts of split commands, in order.
    pub split_shards: Vec<ShardId>,
    pub splits: Vec<Split>,
    /// Whether each split command that may grow is refused for memory, by its rank. The first shard
    /// to reach it decides for all.
    pub(super) split_refusals: Vec<(u16, OnceLock<bool>)>,
    /// One for each command on trial, by rank.
    pub(super) resumptions: Vec<Resumption>,
    pub local: Results,
    /// The ordered replies of local commands.
    pub local_effects: Mutex<Effects>,
    /// A connection's replies are ordered, so it waits for the commit point whatever else it does.
    pub awaits_commit: bool,
    /// The sessions that travel with commands. A shard takes one out while its command runs.
    pub carried: Vec<Mutex<Option<Session>>>,
    /// What the router has run or refused itself, to be counted unless the round turns out stale.
    pub local_calls: Vec<LocalCall>,
    /// The share of this server's primary, whose bytes are passed on when the round is committed.
    pub relay: Option<Relayed>,
    pub assembly: Mutex<Assembly>,
    /// Where the journal ended once the round was committed, if it was held and the journal is on.
    pub written: OnceLock<Offsets>,
    /// Set as it is committed, if its writes have invalidated what other connections cache.
    pub handover: OnceLock<Arc<Handover>>,
    #[cfg(test)]
    pub removals: Removals,
    /// For the simulator: each connection that has gone back, and how many of its commands stand. A
    /// blocked one has none.
    #[cfg(test)]
    pub undone: Undone,
    /// How many commands and parts there are.
    pub(super) size: usize,
    /// The rank of the last command. Rank 0 is the step of expiry, which comes first.
    pub(super) last_rank: u16,
    /// How many of its commands the fast path has planned, with replies that are not ordered.
    pub(super) plain_commands: usize,
}

/// For the simulator: the keys that a committed round has evicted or expired between its commands.
#[cfg(test)]
pub type Removals = Arc<Mutex<Vec<Removal>>>;

#[cfg(test)]
pub type Undone = Arc<Mutex<Vec<(usize, Option<usize>)>>>;

#[cfg(test)]
#[derive(Debug, Clone)]
pub struct Removal {
    pub rank: Rank,
    pub db: usize,
    pub record: Vec<u8>,
}

/// One connection's share of a round.
#[derive(Default)]
pub struct Client {
    /// Where its router keeps the connection.
    pub token: usize,
    /// It travels with the round, so that arguments are never copied.
    pub input: Input,
    /// Where its last request in this round ends.
    pub end: usize,
    pub commands: usize,
    pub last_row: Option<&'static Row>,
    /// Its session before the first command that could change it, to go back to if the round is
    /// stale.
    pub session_before: Option<Box<Session>>,
    /// Its session at the meeting that was called off, if that is not the one above.
    pub resumed_session: Option<Box<Session>>,
    pub runs: Range<usize>,
    /// Any shard of its tail, if it has one.
    pub tail_shard: Option<ShardId>,
    /// How many more bytes of replies its output limit allows, if it has one.
    pub room: Option<AtomicUsize>,
    /// How many of its replies come through the commit stage.
    pub ordered: usize,
    /// In [`Round::carried`], the session that its last command leaves it with.
    pub returned_session: Option<usize>,
    /// Set if its last command blocks.
    pub waiter: OnceLock<Arc<Waiter>>,
    /// The command that has been undone, and the shards that it lacked.
    pub failed_trial: OnceLock<Box<(Rank, ShardSet)>>,
    /// Some of its commands have been taken out again.
    pub has_gone_back: bool,
    /// Its steps have found that its replies must wait for the commit point, and then for the file.
    pub awaits_commit: AtomicBool,
    /// Its reads have seen writes that the file has once it has reached this position of the log.
    pub awaited_position: AtomicU64,
    /// Its router has answered it ahead of the round.
    pub is_answered: AtomicBool,
}

/// A connection's share as it was before one of its commands.
#[derive(Debug, Clone, Copy)]
pub(super) struct Resumption {
    pub rank: u16,
    /// In its input.
    pub start: usize,
    pub commands: usize,
    pub ordered: usize,
}

/// How a connection's tail can be taken out of its round.
pub struct WayBack {
    /// In [`Round::clients`].
    pub(super) client: usize,
    pub(super) resumption: Resumption,
    /// The first of [`Round::runs`] that goes with it.
    pub(super) run: usize,
    pub(super) local_calls: Range<usize>,
    /// If earlier commands of the round may have changed it.
    pub(super) session: Option<Box<Session>>,
}

/// Whether a command is sure to take effect in its round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Sure,
    /// It is undone if it reaches for a shard that it does not hold.
    Trial,
    /// It is skipped if an earlier command of its connection has been undone.
    AfterTrial,
}

#[derive(Debug, Clone, Copy)]
pub struct Relayed {
    /// In [`Round::clients`].
    pub client: usize,
    /// Where in its input it was last outside a transaction.
    pub settled: Option<usize>,
    /// What it has selected at the end, unless its last command changes that.
    pub db: u32,
}

/// A command, or the piece of a split command that one shard runs.
#[derive(Debug, Clone, Copy)]
pub struct Part {
    pub row: &'static Row,
    pub frame: Frame,
    /// In [`Round::callers`].
    pub caller: u16,
    pub rank: Rank,
    pub key: KeyHint,
    pub attachment: Attachment,
    /// Its reply is ordered: it leaves through the commit stage, among pushes.
    pub is_ordered: bool,
    pub certainty: Certainty,
    /// The command or the transaction that it is a part of.
    pub split: Option<SplitId>,
}

/// What travels with a part besides its words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    None,
    /// In [`Round::carried`].
    Session(u16),
    /// In `Visits::commands`.
    Visit(u16),
    /// In [`Round::queued`], for an `EXEC`.
    Commands {
        first: u16,
        count: u16,
        needs_all_shards: bool,
    },
    /// It is the `EXEC` of a split transaction with so many commands.
    Heading(u16),
    /// It is one of those commands. This is the number of its `EXEC`'s row.
    Member {
        exec: u16,
        /// The command is split itself.
        is_piece: bool,
    },
}

/// Work for a meeting.
pub struct Tail {
    pub shards: ShardSet,
    pub task: Task,
}

pub enum Task {
    /// A connection's commands from its first joint one on, in [`Round::joint`].
    Commands(Range<usize>, Option<WayBack>),
    Waiter(Arc<Waiter>, WaiterTask, Rank),
    /// Taken out when it runs. With how often its meeting has been called off.
    Exclusive(Mutex<Option<AllShardsTask>>, u8),
}

/// Consecutive replies of one client that come from one place.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    pub source: Source,
    /// How many replies, or for a split command how many parts.
    pub count: u32,
    /// Under `CLIENT REPLY OFF` or `SKIP`.
    pub muted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Local,
    Step(ShardId),
    Tail,
    Split(Merge),
}

#[derive(Debug)]
pub struct LocalCall {
    pub row: Option<&'static Row>,
    /// Absent if it was refused.
    pub timed: Option<Timed>,
    pub error: Option<Box<[u8]>>,
}

impl LocalCall {
    pub fn count_in(&self, tally: &mut CommandTally) {
        if let Some(row) = self.row {
            let usage = tally.usage(row.number);
            match self.timed {
                Some(timed) => {
                    usage.count_call(timed);
                    usage.failed += u64::from(self.error.is_some());
                    tally.busy_nanos += timed.nanos;
                }
                None => usage.rejected += 1,
            }
        }
        self.error.iter().for_each(|text| tally.count_error(text));
    }
}

impl Round {
    pub fn new(basis: Arc<Basis>, shards: usize) -> Self {
        Self {
            basis,
            successors: Successors::default(),
            conditions: Conditions::default(),
            appended_at: None,
            shards: ShardSet::default(),
            upkeep: ArrayVec::new(),
            clients: Vec::new(),
            callers: Vec::new(),
            words: Words::default(),
            steps: Steps::new(shards),
            visits: Visits::default(),
            tails: Vec::new(),
            joint: Vec::new(),
            queued: Vec::new(),
            runs: Vec::new(),
            split_shards: Vec::new(),
            splits: Vec::new(),
            split_refusals: Vec::new(),
            resumptions: Vec::new(),
            local: Results::default(),
            local_effects: Mutex::default(),
            awaits_commit: false,
            carried: Vec::new(),
            local_calls: Vec::new(),
            relay: None,
            assembly: Mutex::default(),
            written: OnceLock::new(),
            handover: OnceLock::new(),
            #[cfg(test)]
            removals: Removals::default(),
            #[cfg(test)]
            undone: Undone::default(),
            size: 0,
            last_rank: 0,
            plain_commands: 0,
        }
    }

    /// Ends its planning.
    #[inline]
    pub fn close(&mut self) {
        self.steps.provide(self.shards);
    }

    /// Whether each of its parts is a whole command that is sure to run, with nothing attached.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.plain_commands == usize::from(self.last_rank)
    }

    #[inline]
    pub fn command_count(&self) -> usize {
        self.last_rank.into()
    }

    /// Whether all its commands are for one party.
    #[inline]
    pub fn is_one_meeting(&self) -> bool {
        let is_idle = |shard| self.steps[shard].parts.is_empty();
        !self.tails.is_empty()
            && self.shards.first().and_then(|it| self.steps.party_of(it)) == Some(self.shards)
            && self.shards.iter().all(is_idle)
    }

    /// Of its steps, and of its meetings.
    pub fn all_results(&self) -> impl Iterator<Item = &Mutex<Results>> {
        self.shards.iter().flat_map(|shard| {
            let step @ Step { results, meeting_results, .. } = &self.steps[shard];
            std::iter::once(results).chain(step.is_host(shard).then_some(meeting_results))
        })
    }

    /// The shard on whose step a tail's results are.
    pub fn host_of(&self, tail_shard: ShardId) -> ShardId {
        self.steps.party_of(tail_shard).and_then(|party| party.first()).unwrap_or(tail_shard)
    }

    /// For the split command that was planned last, if it may need memory.
    pub(super) fn share_refusal(&mut self, rank: u16) {
        if self.basis.memory_limit().is_some() {
            self.split_refusals.push((rank, OnceLock::new()));
        }
    }

    /// Where the parts of a split command agree on whether it is refused for memory.
    #[inline]
    pub fn refusal_of_split(&self, part: &Part) -> Option<&OnceLock<bool>> {
        let at = self.split_refusals.binary_search_by_key(&part.rank.command, |(rank, _)| *rank);
        Some(&self.split_refusals[at.ok()?].1)
    }

    /// What the round has taken of the primary's stream, once it has run.
    pub fn relay(&self) -> Option<Relay<'_>> {
        let Relayed { client, settled, db } = self.relay?;
        let Client { input, end, returned_session, .. } = &self.clients[client];
        let returned =
            returned_session.and_then(|at| Some(lock(&self.carried[at]).as_ref()?.caller.db));
        let settled = settled.map(|at| at - input.start);
        Some(Relay { bytes: &input.all()[input.start..*end], settled, db: returned.unwrap_or(db) })
    }

    /// A part's words, and who sent them.
    pub fn request_of(&self, part: &Part) -> (Args<'_>, Caller) {
        let (caller, client) = self.callers[usize::from(part.caller)];
        (self.words.args(part.frame, self.clients[client].input.all()), caller)
    }

    #[cfg(test)]
    pub fn note_records<'a>(&self, records: impl Iterator<Item = (Rank, Record<'a>)>) {
        let removals = &mut *lock(&self.removals);
        for (rank, Record { db, command, .. }) in records.filter(|it| is_between_commands(it.0)) {
            removals.push(Removal { rank, db, record: command.into() });
        }
        removals.sort_by_key(|removal| removal.rank);
    }

    /// Whether the shards skipped it.
    pub fn is_stale(&mut self) -> bool {
        self.shards.iter().any(|shard| self.steps[shard].results().stale)
    }

    /// Whether a step's commands can be refused even if the other steps run.
    pub fn can_refuse(&self, shard: ShardId) -> bool {
        let Step { party, parts, .. } = &self.steps[shard];
        let is_refusable = |part: &Part| {
            let may_be_split = matches!(part.row.route, Route::EachKey(_) | Route::EachShard(_))
                && !injected(Fault::WithdrawsSplitWrite);
            part.attachment == Attachment::None
                && !(part.is_ordered || may_be_split && part.row.needs.contains(Needs::JOURNAL))
        };
        self.relay.is_none()
            && !self.visits.has_tasks()
            && party.is_none()
            && parts.iter().all(is_refusable)
    }

    /// Answers all of a step's commands with an error, instead of running them.
    pub fn refuse(&self, shard: ShardId, error: &CmdError) {
        let step = &self.steps[shard];
        let Results { replies, ends, .. } = &mut *lock(&step.results);
        for _ in &step.parts {
            replies.error(error.text(""));
            ends.push(replies.position());
        }
    }

    /// Makes it empty, keeping its allocations.
    pub fn clear(&mut self) {
        for shard in std::mem::take(&mut self.shards).iter() {
            self.steps.clear(shard);
        }
        self.assembly.get_mut().expect("a panic ends the process").clear();
        self.upkeep.clear();
        self.clients.clear();
        self.callers.clear();
        self.words.clear();
        self.visits.clear();
        self.tails.clear();
        self.joint.clear();
        self.queued.clear();
        self.runs.clear();
        clear(&mut self.split_shards);
        self.splits.clear();
        self.split_refusals.clear();
        self.resumptions.clear();
        self.local.clear();
        self.local_effects.get_mut().expect("a panic ends the process").clear();
        (self.awaits_commit, self.successors, self.relay, self.written) = Default::default();
        self.handover.take();
        self.carried.clear();
        self.local_calls.clear();
        #[cfg(test)]
        drop((std::mem::take(&mut self.removals), std::mem::take(&mut self.undone)));
        (self.size, self.last_rank, self.plain_commands) = (0, 0, 0);
    }
}

impl Part {
    /// Whether its time is only a share of its command's.
    #[inline]
    pub fn is_piece(&self) -> bool {
        self.split.is_some()
            && !matches!(self.attachment, Attachment::Member { is_piece: false, .. })
    }

    #[inline]
    pub fn is_member(&self) -> bool {
        matches!(self.attachment, Attachment::Member { .. })
    }
}

impl AsRef<KeyHint> for Part {
    #[inline]
    fn as_ref(&self) -> &KeyHint {
        &self.key
    }
}
