//! Random commands on a few keys, so that they collide.

use fastrand::Rng;

use super::world::{Scenario, World};
use crate::control::Config;
use crate::control::config::MaxmemoryPolicy;

const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const DATABASES: usize = 2;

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
    "EVAL local~c=redis.pcall~c('APPEND',KEYS[1],ARGV[2])c('PUBLISH',KEYS[1],1)return~{c('GETDEL',ARGV[1]),c('INCR',ARGV[3])} 1 K K V K",
    "EVAL local~c=redis.call~c('MOVE',KEYS[1],1)return~c('STRLEN',ARGV[1]) 1 K K",
    "EVAL return~1 1 K",
    "SCRIPT LOAD return~1",
    "EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 K",
    "EVAL return~{cjson.encode(1/3),redis.call('STRLEN',KEYS[1])} 1 K",
    "EVAL cjson.encode_number_precision(ARGV[1]+1)redis.call('INCR',KEYS[1]) 1 K M",
    "FCALL f 1 K K",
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
    "FUNCTION LOAD REPLACE #!lua~name=l\nlocal~t={'INCR'}local~function~g(k)return~redis.call(t[1],k)end~redis.register_function('f',function(k,a)return~g(k[1])+g(a[1])end)",
    "FUNCTION LOAD REPLACE #!lua~name=l\nlocal~t={}redis.register_function('f',function(k,a)if~k[1]<'c'then~t[#t+1]=1~end~return~{#t,redis.call('INCR',a[1])}end)",
    "FUNCTION LOAD REPLACE #!lua~name=l\nredis.register_function('f',function(k)return~{cjson.encode(1/3),cjson.encode_number_precision(k[1]<'c'and~3~or~5)}end)",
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
    "EVAL redis.call('GET',KEYS[1])redis.call('INCR',KEYS[2])return~redis.call('GET',ARGV[1]) 2 K K K",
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

/// `L`, `H`, `S`, `Z`, `X`, `B` and `P` are keys of one type each, `A` is any of those, and `M` is one
/// of a few members. Nothing here draws by chance.
const TYPES: &[&str] = &[
    "RPUSH L V V",
    "LMOVE L L LEFT RIGHT",
    "LMPOP 2 L L LEFT",
    "LRANGE L 0 -1",
    "SORT L DESC STORE L",
    "HSET H M V M V",
    "HINCRBYFLOAT H M 0.5",
    "HPEXPIRE H T FIELDS 1 M",
    "HGETDEL H FIELDS 1 M",
    "HMGET H 0 1 2",
    "SADD S M M",
    "SMOVE S S M",
    "SUNIONSTORE S S S",
    "SINTERCARD 2 S S",
    "ZINCRBY Z V M",
    "GEOADD Z M M M",
    "ZUNIONSTORE Z 2 Z S",
    "ZMPOP 2 Z Z MIN",
    "ZRANGE Z 0 -1 WITHSCORES",
    "XADD X MAXLEN 3 * M V",
    "XGROUP CREATE X g 0 MKSTREAM",
    "XREADGROUP GROUP g M COUNT 1 STREAMS X X > >",
    "XAUTOCLAIM X g M T 0",
    "XPENDING X g - + 9",
    "BF.ADD B M",
    "BF.MEXISTS B 0 1 2",
    "PFADD P V",
    "PFMERGE P P",
    "PFCOUNT P",
    "SETBIT K M 1",
    "BITOP XOR K K K",
    "PEXPIRE A T",
    "EVAL local~c=redis.call~c('HGETALL',KEYS[1])c('HSET',KEYS[1],9,9)return~c('RPOP',ARGV[1]) 1 H L",
    "EVAL local~c=redis.call~c('LPUSH',KEYS[1],1)c('ZPOPMIN',KEYS[2])return~c('XLEN',ARGV[1]) 2 L Z X",
    "MULTI",
    "EXEC",
    "EXEC",
];
const RARE_TYPES: &[&str] =
    &["RENAME A A", "COPY A A REPLACE", "DEL A A", "WATCH A A", "TYPE A", "MOVE A D", "SELECT D"];

/// No key expires, so whatever leaves between commands has been evicted.
const EVICTIONS: &[&str] = &[
    "SET K V",
    "SET K V EX 99999",
    "MSET K V K V K V",
    "MSETEX 3 K V K V K V EX 99999",
    "APPEND K V",
    "COPY K K REPLACE",
    "EVAL redis.call('DEL',KEYS[1])return~redis.call('INCR',ARGV[1]) 1 K K",
    "EVAL return~redis.call('INCR',KEYS[1]) 1 K",
    "GET K",
    "MGET a b c d e f",
    "DBSIZE",
    "DEL K K",
    "MULTI ; GET K ; MSET K V K V ; APPEND K V ; EXEC",
    "WATCH K K",
    "MULTI",
    "EXEC",
    "EXEC",
];
const RARE_EVICTIONS: &[&str] = &["CLIENT PAUSE T WRITE", "SELECT D", "FLUSHDB", "KEYS K"];

const PAUSES: &[&str] = &[
    "CLIENT PAUSE T WRITE",
    "SET K V PX T",
    "MSETEX 2 K V K V PX T",
    "APPEND K V",
    "RENAME K K",
    "EVAL return~redis.call('INCR',KEYS[1]) 1 K",
    "GET K",
    "MGET K K K",
    "DBSIZE",
    "WATCH K K",
    "MULTI",
    "EXEC",
    "EXEC",
];
const RARE_PAUSES: &[&str] = &["CLIENT UNPAUSE", "FLUSHDB", "PUBLISH K V", "KEYS K"];

/// Each loop outlasts `busy-reply-threshold`.
const BUSY_SCRIPTS: &[&str] = &[
    "SET K V",
    "APPEND K V",
    "MSET K V K V K V",
    "DEL K K",
    "RENAME K K",
    "GET K",
    "MGET K K K",
    "DBSIZE",
    "KEYS K",
    "PING",
    "SCRIPT KILL",
];
const RARE_BUSY_SCRIPTS: &[&str] = &[
    "EVAL for~i=1,16000~do~end~return~redis.call('INCR',KEYS[1]) 1 K",
    "EVAL redis.call('INCR',KEYS[1])for~i=1,16000~do~end~return~redis.call('INCR',KEYS[2]) 2 K K",
    "EVAL for~i=1,16000~do~end~return~redis.call('INCR',ARGV[1]) 0 K",
];

/// `W` is a short timeout, and `;` parts commands that are sent together.
const WAITERS: &[&str] = &[
    "BLPOP Q W",
    "BLPOP Q Q W",
    "BRPOP Q Q Q W",
    "BLMOVE Q Q LEFT RIGHT W",
    "BLMOVE Q Q LEFT RIGHT W",
    "BLMPOP W 2 Q Q LEFT COUNT 2",
    "RPUSH Q V",
    "RPUSH Q V ; RPOP Q",
    "RPUSH Q V V ; LLEN Q ; LLEN Q",
    "MULTI ; RPUSH Q V ; RPUSH Q V ; EXEC",
    "EVAL return~redis.call('RPUSH',KEYS[1],ARGV[1]) 1 Q V",
    "EVAL return~redis.call('RPUSH',ARGV[1],ARGV[2]) 1 Q Q V",
    "DEL a b c d",
];
const RARE_WAITERS: &[&str] = &["RENAME Q Q", "SET Q V", "SWAPDB 0 1", "MULTI", "EXEC", "EXEC"];

const TRANSACTIONS: &[&str] = &[
    "MULTI ; APPEND K V ; GET K ; INCR K ; EXEC",
    "MULTI ; MSET K V K V ; MGET K K K ; DEL K K ; EXEC",
    "MULTI ; RPUSH L V ; SET K V PX T ; BLPOP L 0 ; LLEN L ; EXEC",
    "MULTI ; RPUSH L V ; PUBLISH K V ; LLEN L ; GET K ; EXEC",
    "MULTI ; EVAL return~redis.call('INCR',KEYS[1]) 1 K ; GET K ; EXEC",
    "MULTI ; SET K V ; RENAME K K ; EXEC",
    "BLPOP L W",
    "BLPOP L W",
    "WATCH K K",
    "MGET a b c d e f",
    "SET K V",
];
const RARE_TRANSACTIONS: &[&str] = &["MULTI", "EXEC", "SELECT D", "HELLO 3 ; PSUBSCRIBE *", "GET"];

/// Commands for the oracle to check afterwards.
pub(super) struct Mix {
    usual: &'static [&'static str],
    rare: &'static [&'static str],
    configure: fn(&mut Config, &mut Rng),
}

impl Mix {
    pub const STRINGS: Self = Self::new(STRINGS, RARE_STRINGS);
    pub const SCRIPTS: Self = Self::new(SCRIPTS, RARE_SCRIPTS);
    pub const CACHES: Self = Self::new(CACHES, RARE_CACHES);
    pub const TYPES: Self = Self::new(TYPES, RARE_TYPES);
    pub const WAITERS: Self = Self::new(WAITERS, RARE_WAITERS);
    pub const TRANSACTIONS: Self = Self::new(TRANSACTIONS, RARE_TRANSACTIONS);
    pub const PAUSES: Self = Self::new(PAUSES, RARE_PAUSES);
    pub const EVICTIONS: Self = Self {
        configure: |config, rng| {
            use MaxmemoryPolicy::{AllkeysLru, NoEviction, VolatileRandom};
            config.maxmemory = 1 << 30;
            config.maxmemory_policy = [NoEviction, AllkeysLru, VolatileRandom][rng.usize(..3)];
        },
        ..Self::new(EVICTIONS, RARE_EVICTIONS)
    };
    pub const BUSY_SCRIPTS: Self = Self {
        configure: |config, _| config.busy_reply_threshold = 2,
        ..Self::new(BUSY_SCRIPTS, RARE_BUSY_SCRIPTS)
    };

    pub const fn new(usual: &'static [&'static str], rare: &'static [&'static str]) -> Self {
        Self { usual, rare, configure: |_, _| {} }
    }
}

impl Scenario for Mix {
    fn configure(&self, config: &mut Config, rng: &mut Rng) {
        (self.configure)(config, rng);
    }

    fn command(&mut self, rng: &mut Rng) -> String {
        command(if rng.u8(..10) == 0 { self.rare } else { self.usual }, rng)
    }

    fn at_rest(&mut self, world: &World) {
        for (index, client) in world.clients.iter().enumerate() {
            let is_served = world.answered(index) == client.sent.len() || world.is_blocked(index);
            assert!(is_served, "client {index} is stranded");
        }
    }
}

fn command(templates: &[&str], rng: &mut Rng) -> String {
    let template = templates[rng.usize(..templates.len())];
    let fill = |word: &str| match word {
        "K" => KEYS[rng.usize(..KEYS.len())].into(),
        "Q" => KEYS[rng.usize(..4)].into(),
        "W" => format!("0.0{:02}", rng.u8(1..20)),
        "V" => rng.u16(..).to_string(),
        "T" => rng.u8(1..12).to_string(),
        "M" => rng.u8(..3).to_string(),
        "L" | "H" | "S" | "Z" | "X" | "B" | "P" => format!("{word}{}", rng.u8(..2)),
        "A" => {
            format!("{}{}", rng.choice(["L", "H", "S", "Z", "X", "B", "P"]).unwrap(), rng.u8(..2))
        }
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
