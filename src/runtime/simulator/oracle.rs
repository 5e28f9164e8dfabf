//! Runs a history's commands again, one at a time on one shard, and compares.
//!
//! Which keys are evicted, and which commands are refused for memory or behind a busy script, is up
//! to the server. The oracle takes those choices from the history, and checks all that follows.

use std::collections::BTreeMap;
use std::ops::Range;

use super::history::{History, JournalEntry, LoggedRound, Share};
use super::solo::{Solo, State};
use super::workload::encode;
use super::world::MOST_LAG;
use crate::base::sync::lock;
use crate::base::{ShardId, ShardMap};
use crate::engine::keyspace::Rank;
use crate::engine::plan::Removal;
use crate::protocol::resp::client::{self, Bounds, ReplyParser};

/// Replies that depend on how long a script took. Their commands must have had no effect.
const OF_BUSY_SCRIPTS: [&str; 2] = ["-BUSY", "-ERR Script killed"];

/// A command that has had its turn.
pub(super) struct SerialCall {
    pub client: usize,
    /// The move in which it was written.
    pub sent_at: usize,
    /// By client, what it has added to the output.
    pub output: Vec<Range<usize>>,
}

/// Gives the commands in their serial order.
pub(super) fn check(history: &History) -> Vec<SerialCall> {
    check_times(&history.rounds);
    if history.has_memory_limit {
        check_evictions(history);
    }
    let journalled = history.journal.as_deref().map(replay);
    let mut oracle = Oracle {
        history,
        solo: Solo::new(history.clients.len() + 1),
        progress: vec![0; history.clients.len()],
        states: vec![State::new()],
        states_by_eviction: 0,
        journalled: journalled.as_ref(),
        latest_sending: 0,
        evictions: Vec::new(),
        calls: Vec::new(),
        round: None,
        written_in: BTreeMap::new(),
    };
    history.rounds.iter().for_each(|round| oracle.run_round(round));
    for (index, client) in history.clients.iter().enumerate() {
        oracle.run_unlogged(index, client.sent.len());
        let (serial, received) = (&oracle.solo.output[index], &client.received);
        let same = serial.iter().zip(received).take_while(|(one, other)| one == other).count();
        let [expected, got] = [serial, received].map(|output| output[same..].escape_ascii());
        assert!(
            serial == received,
            "the output of client {index} is not the serial one: it ends in {got}, not {expected}"
        );
    }
    if let Some((states, _)) = &journalled {
        assert!(*states == oracle.states, "the journal is not the serial history");
    }
    oracle.calls
}

fn check_times(rounds: &[LoggedRound]) {
    for [earlier, later] in rounds.array_windows() {
        let was_set_back = earlier.clock.steps_back < later.clock.steps_back;
        assert!(was_set_back || earlier.now <= later.now, "time went back in the log");
    }
    for LoggedRound { now, clock, .. } in rounds {
        assert!(now.0.abs_diff(clock.time.0) <= MOST_LAG as u64, "time has left the clock");
    }
}

/// Once a pause has ended, a write may evict from a shard that has yet to run a round from within it,
/// and that round then has the victim. So it is the moment of eviction that counts.
fn check_evictions(History { rounds, evicted, .. }: &History) {
    let later = rounds.iter().skip(1).map(|round| round.evicted).chain([*evicted]);
    for (round, evicted) in rounds.iter().zip(later) {
        assert!(!round.is_in_pause() || round.evicted == evicted, "data changed in a pause");
    }
}

struct Oracle<'a> {
    history: &'a History,
    /// Its last connection is the oracle's own.
    solo: Solo,
    /// How many commands of each client have been run.
    progress: Vec<usize>,
    /// Each state that the keyspace has passed through.
    states: Vec<State>,
    states_by_eviction: usize,
    /// From [`replay`], if the journal was on.
    journalled: Option<&'a (Vec<State>, Vec<usize>)>,
    /// The last move in which any command run so far was written.
    latest_sending: usize,
    /// Those of this round that are still to come.
    evictions: Vec<Removal>,
    calls: Vec<SerialCall>,
    round: Option<&'a LoggedRound>,
    /// For each key, how many states there were after its last change that was not its expiry.
    written_in: BTreeMap<Vec<u8>, usize>,
}

impl<'a> Oracle<'a> {
    fn run_round(&mut self, round: &'a LoggedRound) {
        // Shown only if the test fails.
        println!("{round:?}");
        if round.basis_version != self.solo.basis_version() {
            return;
        }
        round.shares.iter().for_each(|share| self.run_unlogged(share.client, share.start));
        self.solo.set_time(round.now);
        self.solo.set_paused(round.is_in_pause());
        self.round = Some(round);
        let writes_before = self.states.len() - self.states_by_eviction;
        if self.history.has_memory_limit {
            self.evictions = lock(&round.removals).clone();
        }
        round.tidied.into_iter().for_each(|shard| self.expire(shard));
        round.shares.iter().for_each(|share| self.run_logged(share, share.tail));
        round.shares.iter().for_each(|share| self.run_logged(share, share.end));
        for client in &round.timeouts {
            self.call_in(0, &encode(&format!("CLIENT UNBLOCK {}", client + 1)));
        }
        self.evict_before(Rank { command: u16::MAX, part: 0 });
        let writes = self.states.len() - self.states_by_eviction;
        assert!(!round.is_paused || writes == writes_before, "data changed in a pause");
    }

    /// Rounds of local commands alone take no place in the log.
    fn run_unlogged(&mut self, index: usize, end: usize) {
        self.solo.set_paused(false);
        self.round = None;
        while self.progress[index] < end {
            let states_before = self.states.len();
            self.run_next(index);
            assert_eq!(self.states.len(), states_before, "a write has no place in the log");
        }
    }

    fn run_logged(&mut self, share: &Share, end: usize) {
        let (index, client) = (share.client, &self.history.clients[share.client]);
        while self.progress[index] < end {
            let (command, sent_at) = &client.sent[self.progress[index]];
            let rank = share.ranks.get(&self.progress[index]);
            rank.inspect(|rank| self.evict_before(**rank));
            let states_before = self.states.len();
            if !self.run_next(index) {
                continue;
            }
            let reply_end = self.solo.output[index].len();
            let receipt = client.receipts.iter().find(|one| one.received_len >= reply_end).unwrap();
            self.latest_sending = self.latest_sending.max(*sent_at);
            assert!(
                self.latest_sending < receipt.at_move,
                "{command} is ordered after a later one"
            );
            if let Some((states, reach)) = self.journalled {
                let is_same = states.get(self.states.len() - 1) == self.states.last();
                assert!(is_same, "the journal is not the serial history at {command}");
                // A command that is local, or only queued, reflects no write.
                let is_journalled = rank.is_none()
                    || reach[receipt.journal_len] >= self.reflected_by(command, states_before);
                assert!(is_journalled, "{command} was answered ahead of the journal");
            }
        }
    }

    /// Says whether the command had its turn, and has been answered.
    fn run_next(&mut self, index: usize) -> bool {
        let client = &self.history.clients[index];
        let (command, sent_at) = &client.sent[self.progress[index]];
        self.progress[index] += 1;
        let unread = client.received.get(self.solo.output[index].len()..).unwrap_or_default();
        let reply = first_reply(unread);
        if command == "SCRIPT KILL"
            || OF_BUSY_SCRIPTS.iter().any(|it| reply.starts_with(it.as_bytes()))
        {
            self.solo.output[index].extend(reply);
            return false;
        }
        self.solo.set_full(memchr::memmem::find(reply, b"OOM ").is_some());
        if self.round.is_some_and(|round| round.is_backed_up) {
            self.solo.back_up();
        }
        let starts = Vec::from_iter(self.solo.output.iter().map(Vec::len));
        let expected = self.solo.call(index, &encode(command));
        println!("{index}: {command} => {}", expected.escape_ascii());
        assert!(
            unread.starts_with(expected),
            "the output of client {index} is not the serial one from {command} on: {}",
            unread.escape_ascii()
        );
        let is_blocked = expected.is_empty();
        self.note_writes();
        let output = starts.into_iter().zip(&self.solo.output).map(|(start, all)| start..all.len());
        self.calls.push(SerialCall { client: index, sent_at: *sent_at, output: output.collect() });
        !is_blocked
    }

    /// Those at one point of the order are one change.
    fn evict_before(&mut self, rank: Rank) {
        let due = self.evictions.partition_point(|eviction| eviction.rank < rank);
        let due = Vec::from_iter(self.evictions.drain(..due));
        for together in due.chunk_by(|one, next| one.rank == next.rank) {
            let states_before = self.states.len();
            self.solo.set_paused(false);
            for Removal { db, record, .. } in together {
                assert_eq!(self.call_in(*db, record), b":1\r\n", "a missing key was evicted");
            }
            self.note_writes();
            self.states_by_eviction += self.states.len() - states_before;
            self.solo.set_paused(self.round.is_some_and(LoggedRound::is_in_pause));
        }
    }

    fn note_writes(&mut self) {
        let (before, after) = (&self.states[self.states.len() - 1], self.solo.state());
        let now = self.round.map(|round| round.now);
        let removed =
            before.iter().filter(|it| !(after.contains(it) || it.2.is_some() && it.2 < now));
        for (_, key, ..) in removed.chain(after.iter().filter(|it| !before.contains(it))) {
            self.written_in.insert(key.clone(), self.states.len() + 1);
        }
        note(&mut self.states, after);
    }

    /// How many states the journal must have had before a command's reply leaves.
    fn reflected_by(&self, command: &str, states_before: usize) -> usize {
        let mut words = command.split(' ');
        let written = self.written_in.iter();
        let latest = match words.next() {
            Some("GET" | "MGET" | "EXISTS" | "PTTL") if self.history.has_file => {
                words.filter_map(|key| self.written_in.get(key.as_bytes())).max()
            }
            Some("DBSIZE") if self.history.has_file => written.map(|it| it.1).max(),
            // Its only change is the expiry of a field.
            Some("HMGET") => None,
            _ => written.map(|it| it.1).filter(|states| **states > states_before).max(),
        };
        latest.copied().unwrap_or(0)
    }

    /// A step of active expiry on one shard, as look-ups of that shard's keys and of all their fields.
    fn expire(&mut self, shard: ShardId) {
        let map = ShardMap::new(self.history.shards);
        let mut keys = self.solo.state();
        keys.retain(|it| map.shard_of(&it.1) == shard);
        while !keys.is_empty() {
            let next = keys.iter().position(|it| !self.is_invalidated_later(&it.1));
            let (db, key, ..) = keys.remove(next.unwrap_or(0));
            self.call_in(db, &client::request(&[b"HRANDFIELD", &key[..]]));
        }
        note(&mut self.states, self.solo.state());
    }

    /// Whether a client has yet to hear of another key first. Those of one step expire in any order.
    fn is_invalidated_later(&self, key: &[u8]) -> bool {
        const OPENING: &[u8] = b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\n";
        let push = [OPENING, key, b"\r\n"].concat();
        self.history.clients.iter().zip(&self.solo.output).any(|(client, serial)| {
            let pushes = client.received.get(serial.len()..).unwrap_or_default().chunks(push.len());
            pushes.take_while(|it| it.starts_with(OPENING)).skip(1).any(|it| it == push)
        })
    }

    fn call_in(&mut self, db: usize, request: &[u8]) -> &[u8] {
        let own = self.history.clients.len();
        self.solo.call(own, &encode(&format!("SELECT {db}")));
        self.solo.call(own, request)
    }
}

/// Empty if it is not RESP2.
fn first_reply(output: &[u8]) -> &[u8] {
    let bounds = Bounds { len: usize::MAX, items: usize::MAX, depth: 8 };
    let mut rest = output;
    _ = ReplyParser::default().take(&mut rest, bounds);
    &output[..output.len() - rest.len()]
}

/// The states that a replica passes through, and how many it has had after each number of entries.
/// Its clock stands at zero, so only the journal can expire a key.
fn replay(journal: &[JournalEntry]) -> (Vec<State>, Vec<usize>) {
    let (mut replica, mut states, mut reach) = (Solo::new(1), vec![State::new()], vec![1]);
    for entry in journal {
        for (db, record) in entry {
            replica.call(0, &encode(&format!("SELECT {db}")));
            let reply = replica.call(0, record);
            let record = record.escape_ascii();
            assert!(
                !reply.starts_with(b"-"),
                "the journal is not the serial history: {record} fails"
            );
        }
        note(&mut states, replica.state());
        reach.push(states.len());
    }
    (states, reach)
}

fn note(states: &mut Vec<State>, state: State) {
    if states.last() != Some(&state) {
        states.push(state);
    }
}
