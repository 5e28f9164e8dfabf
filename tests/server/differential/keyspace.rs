//! Compares all that two servers hold.

use super::Compare;
use crate::support::{Client, Value};

const DATABASES: usize = 16;

/// For each `TYPE`, the command that reads a whole value: its name, and what follows the key.
const READERS: &[(&str, &str, &[&str], Compare)] = &[
    ("string", "GET", &[], Compare::Exact),
    ("list", "LRANGE", &["0", "-1"], Compare::Exact),
    ("set", "SMEMBERS", &[], Compare::Unordered),
    ("hash", "HGETALL", &[], Compare::UNORDERED_PAIRS),
    ("zset", "ZRANGE", &["0", "-1", "WITHSCORES"], Compare::Exact),
    ("stream", "XRANGE", &["-", "+"], Compare::Exact),
];

/// Commands that read every key, with the replies of the server that they were written for.
#[derive(Default)]
pub struct Inventory {
    commands: Vec<Vec<Vec<u8>>>,
    replies: Vec<(Value, Compare)>,
}

impl Inventory {
    pub fn take(peer: &mut Client) -> Self {
        let mut inventory = Self::default();
        let mut ask = |command: &[&[u8]], compare| {
            let reply = peer.call(command);
            inventory.commands.push(command.iter().map(|word| word.to_vec()).collect());
            inventory.replies.push((reply.clone(), compare));
            reply
        };
        for database in 0..DATABASES {
            ask(&[b"SELECT", database.to_string().as_bytes()], Compare::Exact);
            for key in ask(&[b"KEYS", b"*"], Compare::Unordered).items().iter().map(Value::bytes) {
                ask(&[b"PEXPIRETIME", key], Compare::Millis);
                let kind = ask(&[b"TYPE", key], Compare::Exact);
                let &(_, name, tail, compare) = (READERS.iter())
                    .find(|reader| reader.0 == kind.text())
                    .unwrap_or_else(|| panic!("no reader for the type {kind:?}"));
                let mut command = vec![name.as_bytes(), key];
                command.extend(tail.iter().map(|word| word.as_bytes()));
                ask(&command, compare);
            }
        }
        inventory
    }

    /// The first command that `server` answers differently, with its reply and the peer's.
    pub fn difference(&self, server: &mut Client) -> Option<(&[Vec<u8>], Value, &Value)> {
        let ours = server.pipeline(&self.commands);
        (self.commands.iter().zip(ours).zip(&self.replies))
            .find(|((_, ours), (theirs, compare))| !compare.agree(ours, theirs))
            .map(|((command, ours), (theirs, _))| (&command[..], ours, theirs))
    }
}
