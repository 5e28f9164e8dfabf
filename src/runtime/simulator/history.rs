//! What a run leaves for its checks: the rounds of the log, and what each client sent and got.

use std::collections::BTreeMap;

use super::workload::encode;
use crate::base::sync::{Ordering, lock};
use crate::base::{MonoMillis, ShardId, UnixMillis};
use crate::engine::context::WaiterTask;
use crate::engine::keyspace::Rank;
use crate::engine::plan::{Part, Removals, Round, Tail, Task, Undone};
use crate::engine::upkeep::Upkeep;

/// The records of one command, each with its database.
pub(super) type JournalEntry = Vec<(usize, Vec<u8>)>;

pub(super) struct History {
    pub shards: usize,
    pub clients: Vec<Client>,
    /// In log order.
    pub rounds: Vec<LoggedRound>,
    pub journal: Option<Vec<JournalEntry>>,
    pub has_file: bool,
    pub has_memory_limit: bool,
    /// As in [`LoggedRound`], at the end.
    pub evicted: u64,
}

#[derive(Default)]
pub(super) struct Client {
    pub core: usize,
    /// Each command, and the move in which it was written.
    pub sent: Vec<(String, usize)>,
    pub on_the_wire: Vec<u8>,
    pub received: Vec<u8>,
    pub receipts: Vec<Receipt>,
    pub has_hung_up: bool,
}

pub(super) struct Receipt {
    pub received_len: usize,
    pub at_move: usize,
    pub at_time: MonoMillis,
    pub journal_len: usize,
}

/// The wall clock as a round was appended.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reading {
    pub time: UnixMillis,
    /// How often it had been set back.
    pub steps_back: usize,
}

#[derive(Debug)]
pub(super) struct LoggedRound {
    pub now: UnixMillis,
    pub clock: Reading,
    pub basis_version: u64,
    pub is_paused: bool,
    /// It is paused only because its core has many rounds that wait for the commit point.
    pub is_backed_up: bool,
    /// How many keys had been evicted or had expired when it was appended.
    pub evicted: u64,
    pub tidied: Option<ShardId>,
    pub shares: Vec<Share>,
    /// The clients whose waits it times out, unless they have been served.
    pub timeouts: Vec<usize>,
    pub removals: Removals,
    pub undone: Undone,
}

/// Which of a client's commands a round has: `start..tail` in steps, and `tail..end` in its tail.
#[derive(Debug)]
pub(super) struct Share {
    pub client: usize,
    pub start: usize,
    pub tail: usize,
    pub end: usize,
    /// Of those that shards run.
    pub ranks: BTreeMap<usize, Rank>,
}

impl LoggedRound {
    /// Whether `CLIENT PAUSE` is in force.
    pub fn is_in_pause(&self) -> bool {
        self.is_paused && !self.is_backed_up
    }

    /// `answered` says how many commands of a client have been through earlier rounds.
    pub(super) fn new(
        (round, now): (&Round, UnixMillis),
        (core, clock): (ShardId, Reading),
        clients: &[Client],
        answered: impl Fn(usize) -> usize,
    ) -> Self {
        let share = |(index, client): (usize, &crate::engine::plan::Client)| {
            let (start, input) = (answered(client.token), client.input.all());
            let number_of = |part: &Part| {
                let name = round.words.args(part.frame, input).at(0);
                let mut offset = name.as_ptr().addr() - input.as_ptr().addr() - client.input.start;
                let lens = clients[client.token].sent[start..].iter().map(|it| encode(&it.0).len());
                start + lens.map_while(|len| offset.checked_sub(len).map(|it| offset = it)).count()
            };
            let is_own = |part: &&Part| round.callers[usize::from(part.caller)].1 == index;
            let parts =
                round.shards.iter().flat_map(|shard| &round.steps[shard].parts).chain(&round.joint);
            let parts = parts.filter(|part| !part.is_member());
            let rank = |part: &Part| (number_of(part), Rank { part: 0, ..part.rank });
            let end = start + client.commands;
            let tail = round.joint.iter().find(is_own).map_or(end, number_of);
            Share {
                client: client.token,
                start,
                tail,
                end,
                ranks: parts.filter(is_own).map(rank).collect(),
            }
        };
        let timeout = |tail: &Tail| match &tail.task {
            Task::Waiter(waiter, WaiterTask::TimeOut, _)
                if !waiter.finished.load(Ordering::Relaxed) =>
            {
                Some(waiter.caller.recipient.id as usize - 1)
            }
            _ => None,
        };
        Self {
            now,
            clock,
            basis_version: round.basis.version,
            is_paused: round.conditions.pause.is_some(),
            is_backed_up: false,
            evicted: 0,
            tidied: round.upkeep.contains(&(Upkeep::Tidy, core)).then_some(core),
            shares: round.clients.iter().enumerate().map(share).collect(),
            timeouts: round.tails.iter().filter_map(timeout).collect(),
            removals: round.removals.clone(),
            undone: round.undone.clone(),
        }
    }

    /// Once it has been answered: leaves out the commands that were to be planned again.
    pub(super) fn drop_undone(&mut self) {
        for &(client, commands) in lock(&self.undone).iter() {
            let Some(commands) = commands else {
                self.timeouts.retain(|other| *other != client);
                continue;
            };
            let share = self.shares.iter_mut().find(|share| share.client == client).unwrap();
            share.end = share.start + commands;
            share.tail = share.tail.min(share.end);
        }
    }
}
