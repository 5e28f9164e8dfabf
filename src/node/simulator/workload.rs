//! Random commands on a few keys, so that they collide.

use fastrand::Rng;

use super::world::{Scenario, World};

pub(super) const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
pub(super) const DATABASES: usize = 2;

/// `K` is a key, `V` a fresh value, `T` a short time to live and `D` a database.
const TEMPLATES: &[&str] = &[
    "GET K",
    "SET K V",
    "SET K V PX T",
    "SET K V PX T GET",
    "APPEND K V",
    "PEXPIRE K T",
    "PTTL K",
    "GETDEL K",
    "MGET K K K",
    "MGET a b c d e f",
    "MSET K V K V K V",
    "DEL K K",
    "EXISTS K K K",
    "DBSIZE",
    "KEYS K",
    "RENAME K K",
    "COPY K K REPLACE",
    "MSETNX K V K V",
    "LCS K K LEN",
    "MOVE K D",
    "PING",
    "SELECT D",
    "MULTI",
    "EXEC",
    "EXEC",
    "WATCH K K",
    "PUBLISH K V",
    "HELLO 3",
    "SUBSCRIBE K K",
];
const RARE: &[&str] = &[
    "CONFIG SET lfu-log-factor V",
    "FLUSHDB",
    "SWAPDB 0 1",
    "NOSUCH K",
    "DISCARD",
    "RESET",
    "UNSUBSCRIBE",
    "PSUBSCRIBE *",
    "CONFIG SET notify-keyspace-events KE$g",
    "GET",
];

/// Commands that never wait, for the oracle to check afterwards.
pub(super) struct Strings;

impl Scenario for Strings {
    fn command(&mut self, rng: &mut Rng) -> String {
        command(rng)
    }

    fn at_rest(&mut self, world: &World) {
        for (index, client) in world.clients.iter().enumerate() {
            assert_eq!(world.answered(index), client.sent.len(), "client {index} is stranded");
        }
    }
}

fn command(rng: &mut Rng) -> String {
    let templates = if rng.u8(..10) == 0 { RARE } else { TEMPLATES };
    let template = templates[rng.usize(..templates.len())];
    let fill = |word: &str| match word {
        "K" => KEYS[rng.usize(..KEYS.len())].into(),
        "V" => rng.u16(..).to_string(),
        "T" => rng.u8(1..12).to_string(),
        "D" => rng.usize(..DATABASES).to_string(),
        _ => word.into(),
    };
    template.split(' ').map(fill).collect::<Vec<String>>().join(" ")
}

pub(super) fn encode(command: &str) -> Vec<u8> {
    let words = command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", command.split(' ').count(), words.collect::<String>()).into()
}
