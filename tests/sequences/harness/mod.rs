//! What must hold of any sequence of commands: no panic, the same replies and data at one shard
//! and at several, and the same data again from the append-only file and from a snapshot.
//!
//! A sequence is text. A line is an inline command, and adjacent commands are one pipeline.
//!
//! | Other line | Meaning |
//! | --- | --- |
//! | `@1` | Go on with that one of the three connections |
//! | `+500` | Let that many milliseconds pass |
//! | `!` | Hang up, and connect again |

mod effect;
mod generator;
mod machine;
mod server;

/// What the templates of the differential tests import.
#[path = "../../server/support"]
#[expect(dead_code, reason = "the tests of the built server use the rest")]
pub mod support {
    mod scanner;
    mod value;

    pub use scanner::Scanner;
    pub use value::Value;
}

use slotwise::base::{integer, words};
use slotwise::protocol::resp::client::write_command;

use self::effect::Effect;
pub use self::generator::generate;
use self::server::{InProcess, Source};

const CONNECTIONS: usize = 3;
const SHARD_COUNTS: [usize; 3] = [2, 3, 7];

/// How much can be checked, given the commands so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    NoPanic,
    /// Each server's files must hold its own data, which may differ from the other's.
    Files,
    All,
}

pub fn run(sequence: &[u8]) -> Checks {
    // The length picks it, so that nearly every mutation also tries another count.
    let shards = SHARD_COUNTS[sequence.len() % SHARD_COUNTS.len()];
    let mut pair = Pair::new(shards);
    for line in sequence.split(|byte| *byte == b'\n') {
        match line {
            [b'@', digit] => {
                pair.send();
                pair.connection = usize::from(*digit) % CONNECTIONS;
            }
            [b'+', millis @ ..] => {
                let millis = integer::parse(millis).and_then(|it| u32::try_from(it).ok());
                pair.each(|server| server.pass(millis.unwrap_or(1).into()));
            }
            b"!" => {
                let connection = pair.connection;
                pair.each(|server| server.reconnect(connection));
                pair.is_waiting[connection] = false;
            }
            _ => pair.queue(&words::split(line).unwrap_or_default()),
        }
    }
    pair.finish()
}

/// A server of one shard and one of several, which are given the same commands.
struct Pair {
    servers: [InProcess; 2],
    connection: usize,
    pipeline: Vec<u8>,
    checks: Checks,
    /// By connection: it has been sent a command whose reply may differ.
    varies: [bool; CONNECTIONS],
    /// By connection: a reply is due whose elements may come in any order.
    is_unordered: [bool; CONNECTIONS],
    /// By connection: a blocking command has had no reply.
    is_waiting: [bool; CONNECTIONS],
    may_have_waiters: bool,
    has_transactions: bool,
    may_broadcast: bool,
}

impl Pair {
    fn new(shards: usize) -> Self {
        Self {
            servers: [1, shards].map(InProcess::empty),
            connection: 0,
            pipeline: Vec::new(),
            checks: Checks::All,
            varies: [false; CONNECTIONS],
            is_unordered: [false; CONNECTIONS],
            is_waiting: [false; CONNECTIONS],
            may_have_waiters: false,
            has_transactions: false,
            may_broadcast: false,
        }
    }

    fn queue(&mut self, command: &[Vec<u8>]) {
        match Effect::of(command) {
            // Once the wait ended, it would race with the commands of other connections.
            _ if self.is_waiting[self.connection] => return,
            Effect::Unrunnable => return,
            Effect::ChangesRules => self.checks = Checks::NoPanic,
            Effect::WritesAtRandom => self.checks = self.checks.min(Checks::Files),
            Effect::ReplyVaries => self.varies[self.connection] = true,
            Effect::OrderVaries => self.is_unordered[self.connection] = true,
            Effect::MayWait => {
                self.send();
                (self.may_have_waiters, self.is_waiting[self.connection]) = (true, true);
            }
            Effect::Ordinary => {}
        }
        self.has_transactions |= command[0].eq_ignore_ascii_case(b"MULTI");
        write_command(&mut self.pipeline, &Vec::from_iter(command.iter().map(Vec::as_slice)));
        self.may_broadcast |= command.iter().any(|word| word.eq_ignore_ascii_case(b"BCAST"));
        // A waiter that is woken races with the rest of the pipeline that woke it. A broadcast follows
        // a batch of commands, as in Redis, and the two servers end their batches in different places.
        if self.may_have_waiters || self.may_broadcast {
            self.send();
        }
    }

    fn send(&mut self) {
        let pipeline = std::mem::take(&mut self.pipeline);
        if !pipeline.is_empty() {
            self.servers.iter_mut().for_each(|server| server.send(self.connection, &pipeline));
            self.compare_output();
        }
    }

    /// Does something to both servers, after the commands so far.
    fn each(&mut self, act: impl FnMut(&mut InProcess)) {
        self.send();
        self.servers.iter_mut().for_each(act);
        self.compare_output();
    }

    fn compare_output(&mut self) {
        for connection in 0..CONNECTIONS {
            let [one, several] = self.servers.each_mut().map(|it| it.take_output(connection));
            let agree = one == several
                || self.is_unordered[connection] && sorted_lines(&one) == sorted_lines(&several);
            assert!(
                agree || self.checks < Checks::All || self.varies[connection],
                "connection {connection} got\n{}\nfrom one shard, and from several\n{}",
                one.escape_ascii(),
                several.escape_ascii(),
            );
            self.is_waiting[connection] &= one.is_empty() && several.is_empty();
            // A transaction can keep that reply back.
            self.is_unordered[connection] &= one.is_empty() || self.has_transactions;
        }
    }

    fn finish(mut self) -> Checks {
        self.send();
        if self.checks == Checks::NoPanic {
            return self.checks;
        }
        let [one, several] = &mut self.servers;
        // Hanging up ends every wait, so that nothing writes from here on.
        (0..CONNECTIONS).for_each(|connection| one.reconnect(connection));
        (0..CONNECTIONS).for_each(|connection| several.reconnect(connection));
        several.save();
        let copies = [Source::Snapshot, Source::Journal].map(|from| (from, several.copy(from)));
        let expected = several.inventory();
        for (source, mut copy) in copies {
            assert_eq!(
                copy.inventory(),
                expected,
                "the data from the {source:?}, and the original"
            );
        }
        if self.checks == Checks::All {
            assert_eq!(one.inventory(), expected, "the data of one shard, and of several");
        }
        self.checks
    }
}

fn sorted_lines(output: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::from_iter(output.split(|byte| *byte == b'\n'));
    lines.sort();
    lines
}
