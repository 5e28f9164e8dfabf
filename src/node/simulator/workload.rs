//! Random commands on a few keys, so that they collide.

use fastrand::Rng;

use super::world::{Scenario, World};

pub(super) const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
pub(super) const DATABASES: usize = 2;

/// `K` is a key, `V` a fresh value, `T` a short time to live and `D` a database.
const STRINGS: &[&str] = &[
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
const RARE_STRINGS: &[&str] = &[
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

/// Confined to their keys or not, cached or not, and in transactions. `~` stands for a space.
const SCRIPTS: &[&str] = &[
    "EVAL return~redis.call('APPEND',KEYS[1],ARGV[1]) 1 K V",
    "EVAL redis.call('SET',KEYS[2],redis.call('GETDEL',KEYS[1])or~0) 2 K K",
    "EVAL redis.call('INCR',KEYS[1])return~redis.call('GETSET',ARGV[1],ARGV[2]) 1 K K V",
    "EVAL redis.call('SET',KEYS[1],1,'PX',ARGV[1])redis.call('DEL',ARGV[2])error('x') 1 K T K",
    "EVAL redis.call('SELECT',ARGV[1])redis.call('INCR',KEYS[1])return~redis.call('DBSIZE') 1 K D",
    "EVAL redis.call('PUBLISH',KEYS[1],redis.call('STRLEN',KEYS[1])) 1 K",
    "EVAL_RO return~redis.call('MGET',unpack(ARGV)) 0 a b c d e f",
    "EVAL return~1 1 K",
    "SCRIPT LOAD return~1",
    "EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 K",
    "FCALL f 1 K K",
    "FCALL f 1 K K",
    "SET K V PX T",
    "MSET K V K V",
    "MGET K K K",
    "MULTI",
    "EXEC",
    "EXEC",
    "WATCH K K",
    "SELECT D",
];
const RARE_SCRIPTS: &[&str] = &[
    "FUNCTION LOAD REPLACE #!lua~name=l\nredis.register_function('f',function(k)return~redis.call('INCR',k[1])end)",
    "FUNCTION LOAD REPLACE #!lua~name=l\nredis.register_function('f',function(k,a)return~redis.call('DEL',a[1])end)",
    "FUNCTION LOAD REPLACE #!lua~name=l\nlocal~n=0~redis.register_function('f',function()n=n+1~return~n~end)",
    "FUNCTION FLUSH",
    "SCRIPT FLUSH",
    "SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db",
    "HELLO 3",
    "PSUBSCRIBE *",
];

/// Only one key expires, since one step expires several in an order of its own.
const CACHES: &[&str] = &[
    "HELLO 3",
    "HELLO 3",
    "CLIENT TRACKING ON",
    "CLIENT TRACKING ON",
    "GET K",
    "GET K",
    "MGET K K K",
    "EVAL return~redis.call('GET',ARGV[1]) 0 K",
    "SET K V",
    "SET a V PX T",
    "MSET K V K V K V",
    "DEL K K",
    "COPY K K DB 1",
    "EVAL return~redis.call('APPEND',KEYS[1],ARGV[1]) 1 K V",
    "PING",
];
const RARE_CACHES: &[&str] = &[
    "CLIENT TRACKING OFF",
    "CLIENT TRACKING ON NOLOOP",
    "CLIENT TRACKING ON OPTIN",
    "CLIENT CACHING YES",
    "MULTI",
    "EXEC",
    "EXEC",
    "FLUSHALL",
    "RESET",
];

/// Commands that never wait, for the oracle to check afterwards.
pub(super) struct Mix {
    usual: &'static [&'static str],
    rare: &'static [&'static str],
}

impl Mix {
    pub const STRINGS: Self = Self { usual: STRINGS, rare: RARE_STRINGS };
    pub const SCRIPTS: Self = Self { usual: SCRIPTS, rare: RARE_SCRIPTS };
    pub const CACHES: Self = Self { usual: CACHES, rare: RARE_CACHES };
}

impl Scenario for Mix {
    fn command(&mut self, rng: &mut Rng) -> String {
        command(if rng.u8(..10) == 0 { self.rare } else { self.usual }, rng)
    }

    fn at_rest(&mut self, world: &World) {
        for (index, client) in world.clients.iter().enumerate() {
            assert_eq!(world.answered(index), client.sent.len(), "client {index} is stranded");
        }
    }
}

fn command(templates: &[&str], rng: &mut Rng) -> String {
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
    format!("*{}\r\n{}", command.split(' ').count(), words.collect::<String>())
        .replace('~', " ")
        .into()
}
