//! Drives a peer and slotwise at every shard count in lockstep.

use std::collections::BTreeSet;
use std::env;

use super::Family;
use super::generator::Generator;
use super::key_sizes::count_key_sizes;
use super::keyspace::Inventory;
use crate::support::{Client, Peer, SHARD_COUNTS, Server, Setup, Value};

const BATCHES: u64 = 400;
const BATCHES_PER_INVENTORY: u64 = 10;

/// How many of the commands before a difference are printed.
const COMMANDS_SHOWN: usize = 60;

#[derive(Debug, Clone, Copy)]
enum Protocol {
    Resp2,
    Resp3,
}

pub fn run(family: &Family, peer: Peer) {
    let mut generator = Generator::new(family, peer, setting("SLOTWISE_TEST_SEED", 0));
    let mut never_accepted: BTreeSet<_> = generator.texts().collect();
    for protocol in [Protocol::Resp2, Protocol::Resp3] {
        let mut session = Session::start(peer, protocol);
        for remaining in (0..setting("SLOTWISE_TEST_BATCHES", BATCHES)).rev() {
            for text in session.compare_batch(&mut generator) {
                never_accepted.remove(text);
            }
            if remaining % BATCHES_PER_INVENTORY == 0 {
                session.compare_keyspaces();
            }
        }
    }
    // A mistyped template would otherwise pass, with both servers refusing it alike.
    assert!(never_accepted.is_empty(), "{peer:?} refused every command from {never_accepted:?}");
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("the setting is a number"))
}

struct Party {
    client: Client,
    /// A subscriber to keyspace events, apart from expiry and misses, whose order is not fixed.
    listener: Option<Client>,
    /// Asks for `INFO`, since `client` may be inside a transaction.
    inspector: Client,
    server: Server,
}

impl Party {
    /// What save points are compared with.
    fn changes(&mut self) -> Value {
        let report = self.inspector.run("INFO persistence");
        let line =
            report.text().lines().find(|line| line.starts_with("rdb_changes_since_last_save"));
        Value::bulk(line.expect("INFO counts changes"))
    }

    /// Those since it was last asked, as channel and key.
    fn events(&mut self) -> Value {
        let Some(listener) = &mut self.listener else { return Value::Null };
        listener.send(&["PING"]);
        let event = || Some(Value::Array(listener.read().items().get(2..4)?.into()));
        Value::Array(std::iter::from_fn(event).collect())
    }
}

struct Session {
    peer: Peer,
    protocol: Protocol,
    reference: Party,
    subjects: [Party; SHARD_COUNTS.len()],
    history: Vec<(Vec<Vec<u8>>, Value)>,
}

impl Session {
    fn start(peer: Peer, protocol: Protocol) -> Self {
        let start = |setup| {
            let server = Server::start(setup, &[]);
            let client = match protocol {
                Protocol::Resp2 => server.connect(),
                Protocol::Resp3 => server.connect().resp3(),
            };
            // Commands take another path when no one listens, so half the run has no listener.
            let listener = matches!((peer, protocol), (Peer::Redis, Protocol::Resp3)).then(|| {
                let mut listener = server.connect();
                assert_eq!(
                    listener.run("CONFIG SET notify-keyspace-events Eg$lshztdnoc"),
                    Value::ok()
                );
                listener.run("PSUBSCRIBE __keyevent*");
                listener
            });
            Party { client, listener, inspector: server.connect(), server }
        };
        let (reference, subjects) = (start(Setup::Peer(peer)), SHARD_COUNTS.map(Setup::shards));
        Self { peer, protocol, reference, subjects: subjects.map(start), history: Vec::new() }
    }

    /// Returns the templates of the commands that the peer accepted.
    fn compare_batch(&mut self, generator: &mut Generator) -> Vec<&'static str> {
        let batch = generator.batch();
        let commands: Vec<_> = batch.iter().map(|request| &request.arguments).collect();
        let expected = self.reference.client.pipeline(&commands);
        let actual = self.subjects.each_mut().map(|subject| subject.client.pipeline(&commands));

        let mut accepted = Vec::new();
        for (at, (request, theirs)) in batch.into_iter().zip(expected).enumerate() {
            for (subject, replies) in self.subjects.iter().zip(&actual) {
                let ours = &replies[at];
                if !request.template.compare.agree(ours, &theirs) && !self.excused(ours, &theirs) {
                    self.fail(subject, &request.arguments, ours, &theirs);
                }
            }
            if !matches!(theirs, Value::Error(_)) {
                accepted.push(request.template.text);
            }
            self.history.push((request.arguments, theirs));
        }
        self.compare_events();
        if self.peer == Peer::Redis {
            self.compare_changes();
        }
        accepted
    }

    fn compare_changes(&mut self) {
        let theirs = self.reference.changes();
        let all = self.subjects.each_mut().map(Party::changes);
        if let Some((subject, ours)) = self.subjects.iter().zip(all).find(|one| one.1 != theirs) {
            self.fail(subject, &["(the changes since the last save)".into()], &ours, &theirs);
        }
    }

    fn compare_events(&mut self) {
        let theirs = self.reference.events();
        let all = self.subjects.each_mut().map(Party::events);
        if let Some((subject, ours)) = self.subjects.iter().zip(all).find(|one| one.1 != theirs) {
            self.fail(subject, &["(the events of the last pipeline)".into()], &ours, &theirs);
        }
    }

    /// Valkey words some errors differently, so only their codes are compared.
    fn excused(&self, ours: &Value, theirs: &Value) -> bool {
        let (Value::Error(ours), Value::Error(theirs)) = (ours, theirs) else { return false };
        let [ours, theirs] = [ours, theirs].map(|text| text.split(|&byte| byte == b' ').next());
        self.peer == Peer::Valkey && ours == theirs
    }

    fn compare_keyspaces(&self) {
        let inventory = Inventory::take(&mut self.reference.server.connect());
        for subject in &self.subjects {
            if let Some((command, ours, theirs)) =
                inventory.difference(&mut subject.server.connect())
            {
                self.fail(subject, command, &ours, theirs);
            }
            // Counting comes first, since it removes the keys that have expired.
            let client = &mut subject.server.connect();
            let (counted, ours) = (count_key_sizes(client), client.run("INFO keysizes"));
            if ours != counted {
                self.fail(subject, &["INFO".into(), "keysizes".into()], &ours, &counted);
            }
        }
    }

    fn fail(&self, subject: &Party, command: &[Vec<u8>], ours: &Value, theirs: &Value) -> ! {
        let Self { peer, protocol, history, .. } = self;
        for (command, reply) in &history[history.len().saturating_sub(COMMANDS_SHOWN)..] {
            eprintln!("{} => {reply:?}", show(command));
        }
        panic!(
            "after {} commands in {protocol:?}, with seed {}:\n  {}\n  {}: {ours:?}\n  {peer:?}: {theirs:?}",
            history.len(),
            setting("SLOTWISE_TEST_SEED", 0),
            show(command),
            subject.server.setup(),
        );
    }
}

/// A command as a transcript spells it.
fn show(command: &[Vec<u8>]) -> String {
    let words = command.iter().map(|word| match word.escape_ascii().to_string() {
        text if text.is_empty() || text.contains([' ', '\\']) => format!("\"{text}\""),
        text => text,
    });
    words.collect::<Vec<_>>().join(" ")
}
