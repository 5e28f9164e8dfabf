//! The mixes. A request is what an application sends together.

use std::sync::LazyLock;

use fastrand::Rng;
use sha1::{Digest, Sha1};

use super::clients::Request;
use crate::memory::Zipf;

#[derive(Clone, Copy)]
pub struct Mix {
    pub name: &'static str,
    pub flags: &'static [&'static str],
    pub connections: usize,
    pub pipeline: usize,
    /// In a turn.
    pub requests: usize,
    pub keys: usize,
    /// For the key with a number.
    pub fill: fn(usize, &mut Draw) -> Request,
    /// For the connection with a number.
    pub request: fn(usize, &mut Draw) -> Request,
}

const USUAL: Mix = Mix {
    name: "",
    flags: &[],
    connections: 200,
    pipeline: 1,
    requests: 40_000,
    keys: 200_000,
    fill: |_, _| Request::new(),
    request: |_, _| Request::new(),
};

const CACHE: Mix = Mix {
    name: "Cache",
    flags: &["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"],
    keys: 400_000,
    fill: |key, _| put_page(key),
    request: |_, draw| match (draw.chance(80), draw.popular_key()) {
        (true, key) => format!("GET page:{key}"),
        (false, key) => put_page(key),
    },
    ..USUAL
};

pub const MIXES: &[Mix] = &[
    CACHE,
    Mix { connections: 50, pipeline: 16, requests: 240_000, ..CACHE },
    Mix {
        name: "Strings with the append-only file",
        flags: &["--appendonly", "yes"],
        fill: |key, _| put_string(key),
        request: |_, draw| match (draw.chance(50), draw.key()) {
            (true, key) => format!("GET string:{key}"),
            (false, key) => put_string(key),
        },
        ..USUAL
    },
    Mix {
        name: "Ten keys in one `MGET`",
        fill: |key, _| put_string(key),
        request: |_, draw| {
            (0..10).fold("MGET".into(), |all, _| format!("{all} string:{}", draw.key()))
        },
        ..USUAL
    },
    Mix { name: "Sessions", fill: open_session, request: use_session, ..USUAL },
    Mix { name: "Transactions", request: place_order, ..USUAL },
    Mix {
        name: "Leaderboards",
        connections: 50,
        pipeline: 8,
        requests: 120_000,
        keys: 400_000,
        fill: |key, draw| format!("ZADD league:{} {} player:{key}", key % LEAGUES, draw.key()),
        request: play,
        ..USUAL
    },
    Mix {
        name: "Streams with groups",
        keys: USUAL.connections,
        fill: |key, _| format!("XGROUP CREATE orders:{key} billing 0 MKSTREAM"),
        request: pass_event,
        ..USUAL
    },
    Mix {
        name: "Rate limit in a script",
        keys: 20_000,
        request: |_, draw| {
            format!("EVALSHA {} 1 window:{} {} 60000 100", DIGESTS[0], draw.key(), draw.serial())
        },
        ..USUAL
    },
    Mix { name: "Jobs in scripts", connections: 50, requests: 15_000, request: pass_job, ..USUAL },
];

pub struct Draw {
    rng: Rng,
    zipf: Zipf,
    keys: usize,
    serial: usize,
}

impl Draw {
    pub fn new(keys: usize) -> Self {
        Self { rng: Rng::with_seed(1), zipf: Zipf::new(0.99, keys), keys, serial: 0 }
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn key(&mut self) -> usize {
        self.rng.usize(..self.keys)
    }

    fn popular_key(&mut self) -> usize {
        self.zipf.draw(&mut self.rng)
    }

    fn serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }
}

fn text(len: usize) -> String {
    "t".repeat(len)
}

fn put_string(key: usize) -> Request {
    format!("SET string:{key} {}", text(32))
}

fn put_page(key: usize) -> Request {
    let len = [100, 400, 150, 1000, 100, 250, 4000, 600][key % 8];
    format!("SET page:{key} {} EX 3600", text(len))
}

fn open_session(key: usize, _: &mut Draw) -> Request {
    let (secret, agent) = (text(32), text(60));
    format!("HSET session:{key} user {key} secret {secret} agent {agent} role member last 0")
}

fn use_session(_: usize, draw: &mut Draw) -> Request {
    let key = format!("session:{}", draw.popular_key());
    match draw.chance(75) {
        true => format!("HGETALL {key}\nEXPIRE {key} 3600"),
        false => format!("MULTI\nHSET {key} last {}\nEXPIRE {key} 3600\nEXEC", draw.serial()),
    }
}

fn place_order(_: usize, draw: &mut Draw) -> Request {
    let (user, item, order) = (draw.key() / 4, draw.key() / 4, draw.serial());
    format!(
        "MULTI\nHINCRBY account:{user} orders 1\nDECR stock:{item}\nLPUSH recent:{user} {order}\n\
         LTRIM recent:{user} 0 19\nSADD buyers:{} {user}\nEXEC",
        item % 16
    )
}

const LEAGUES: usize = 4;

fn play(_: usize, draw: &mut Draw) -> Request {
    let player = draw.key();
    let league = format!("league:{}", player % LEAGUES);
    match draw.rng.u8(..10) {
        0..5 => format!("ZINCRBY {league} {} player:{player}", draw.key() / 8),
        5..7 => format!("ZREVRANK {league} player:{player}"),
        7 => format!("ZSCORE {league} player:{player}"),
        _ => format!("ZREVRANGE {league} 0 9 WITHSCORES"),
    }
}

fn pass_event(connection: usize, draw: &mut Draw) -> Request {
    let (key, id) = (format!("orders:{connection}"), format!("{}-1", draw.serial()));
    format!(
        "XADD {key} MAXLEN ~ 500 {id} state paid body {}\n\
         XREADGROUP GROUP billing first COUNT 16 BLOCK 2000 STREAMS {key} >\nXACK {key} billing {id}",
        text(100)
    )
}

fn pass_job(connection: usize, draw: &mut Draw) -> Request {
    let queue = format!("{{mail:{connection}}}");
    let job = format!(r#"{{"to":{},"tries":3,"body":"{}"}}"#, draw.key(), text(200));
    format!(
        "EVALSHA {} 2 {queue}:ready {queue}:count {job}\nEVALSHA {} 2 {queue}:ready {queue}:done",
        DIGESTS[1], DIGESTS[2]
    )
}

pub const SCRIPTS: [&str; 3] = [
    // A sliding window, estimated from the counts of two fixed ones.
    "local now, span, most = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
     local window = math.floor(now / span)
     local counts = redis.call('HMGET', KEYS[1], window - 1, window)
     local earlier = (tonumber(counts[1]) or 0) * (1 - now % span / span)
     if earlier + (tonumber(counts[2]) or 0) >= most then return 0 end
     redis.call('HINCRBY', KEYS[1], window, 1)
     redis.call('PEXPIRE', KEYS[1], 2 * span)
     return 1",
    "local name = KEYS[1] .. ':' .. redis.call('INCR', KEYS[2])
     redis.call('HSET', name, 'job', ARGV[1], 'left', cjson.decode(ARGV[1]).tries)
     return redis.call('RPUSH', KEYS[1], name)",
    "local name = redis.call('LPOP', KEYS[1])
     local job, left = unpack(redis.call('HMGET', name, 'job', 'left'))
     redis.call('UNLINK', name)
     redis.call('XADD', KEYS[2], 'MAXLEN', '~', 100, '*', 'job', cjson.encode({name = name, left = left - 1}))
     return job",
];

static DIGESTS: LazyLock<[String; 3]> = LazyLock::new(|| {
    SCRIPTS.map(|script| Sha1::digest(script).iter().map(|byte| format!("{byte:02x}")).collect())
});
