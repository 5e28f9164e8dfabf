//! Runs a history's commands again, one at a time on one shard, and compares.

use super::solo::{Solo, State};
use super::workload::{DATABASES, KEYS, encode};
use super::world::{History, JournalEntry};
use crate::base::{ShardId, ShardMap};

pub(super) fn check(history: &History) {
    assert!(history.rounds.is_sorted_by_key(|round| round.now), "time went back in the log");
    let journalled = history.journal.as_deref().map(replay);
    let mut oracle = Oracle {
        history,
        solo: Solo::new(history.clients.len() + 1),
        progress: vec![0; history.clients.len()],
        states: vec![State::new()],
        journalled: journalled.as_ref(),
        latest_sending: 0,
    };
    for round in &history.rounds {
        println!("{round:?}");
        if round.control_version != oracle.solo.control_version() {
            continue;
        }
        oracle.solo.set_time(round.now);
        round.tidied.into_iter().for_each(|shard| oracle.expire(shard));
        for share in &round.shares {
            oracle.run_until(share.client, share.start, InLog::No);
            oracle.run_until(share.client, share.tail, InLog::Yes);
        }
        round.shares.iter().for_each(|share| oracle.run_until(share.client, share.end, InLog::Yes));
    }
    for (index, client) in history.clients.iter().enumerate() {
        oracle.run_until(index, client.sent.len(), InLog::No);
        assert!(oracle.solo.output[index] == client.received, "client {index} got something else");
    }
    if let Some((states, _)) = &journalled {
        assert!(*states == oracle.states, "the journal is not the serial history");
    }
}

/// Rounds of local commands alone take no place in the log.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InLog {
    Yes,
    No,
}

struct Oracle<'a> {
    history: &'a History,
    /// Its last connection is the oracle's own.
    solo: Solo,
    /// How many commands of each client have been run.
    progress: Vec<usize>,
    /// Each state that the keyspace has passed through.
    states: Vec<State>,
    /// From [`replay`], if the journal was on.
    journalled: Option<&'a (Vec<State>, Vec<usize>)>,
    /// The last move in which any command run so far was written.
    latest_sending: usize,
}

impl Oracle<'_> {
    fn run_until(&mut self, index: usize, end: usize, in_log: InLog) {
        let client = &self.history.clients[index];
        while self.progress[index] < end {
            let (command, sent_at) = &client.sent[self.progress[index]];
            self.progress[index] += 1;
            let start = self.solo.output[index].len();
            let expected = self.solo.call(index, &encode(command)).escape_ascii().to_string();
            // Shown only if the test fails.
            println!("{index}: {command} => {expected}");
            let reply_end = self.solo.output[index].len();
            let got = client.received.get(start..reply_end).unwrap_or_default();
            assert_eq!(got.escape_ascii().to_string(), expected, "client {index}: {command}");
            let has_changed = note(&mut self.states, self.solo.state());
            if in_log == InLog::No {
                assert!(!has_changed, "{command} wrote without a place in the log");
                continue;
            }

            let receipt = client.receipts.iter().find(|one| one.received_len >= reply_end).unwrap();
            self.latest_sending = self.latest_sending.max(*sent_at);
            assert!(
                self.latest_sending < receipt.at_move,
                "{command} is ordered after a later one"
            );
            if let Some((states, reach)) = self.journalled {
                assert_eq!(states.get(self.states.len() - 1), self.states.last(), "in the journal");
                let is_journalled = reach[receipt.journal_len] >= self.states.len();
                assert!(is_journalled, "{command} was answered ahead of the journal");
            }
        }
    }

    /// A step of active expiry on one shard, as look-ups of that shard's keys.
    fn expire(&mut self, shard: ShardId) {
        let (own, map) = (self.history.clients.len(), ShardMap::new(self.history.shards));
        for db in 0..DATABASES {
            self.solo.call(own, &encode(&format!("SELECT {db}")));
            for key in KEYS.iter().filter(|key| map.shard_of(key.as_bytes()) == shard) {
                self.solo.call(own, &encode(&format!("EXISTS {key}")));
            }
        }
        note(&mut self.states, self.solo.state());
    }
}

/// The states that a replica passes through, and how many it has had after each number of entries.
/// Its clock stands at zero, so only the journal can expire a key.
fn replay(journal: &[JournalEntry]) -> (Vec<State>, Vec<usize>) {
    let (mut replica, mut states, mut reach) = (Solo::new(1), vec![State::new()], vec![1]);
    for entry in journal {
        for (db, record) in entry {
            replica.call(0, &encode(&format!("SELECT {db}")));
            let reply = replica.call(0, record);
            assert!(!reply.starts_with(b"-"), "{} fails on a replica", record.escape_ascii());
        }
        note(&mut states, replica.state());
        reach.push(states.len());
    }
    (states, reach)
}

/// Whether `state` differs from the last.
fn note(states: &mut Vec<State>, state: State) -> bool {
    let is_new = states.last() != Some(&state);
    states.extend(is_new.then_some(state));
    is_new
}
