//! The loads of `slotwise bench`, each with a script that sleeps on the same shards.

pub struct Load {
    pub name: &'static str,
    /// It sleeps for `ARGV[1]` microseconds, and returns when it woke.
    pub script: &'static str,
    pub shape: Shape,
    pub has_journal: bool,
    pub real: Option<Real>,
}

/// How a request calls the script.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    OneKey,
    TaggedKey,
    TwoKeys,
    /// Twice in a transaction, on unrelated keys, each for half of the time.
    Transaction,
    /// On one key, but one request in so many calls [`ALL_SHARDS`] instead.
    AllShardsOneIn(u32),
}

/// The load with real commands.
pub struct Real {
    /// For `slotwise bench`.
    pub flags: &'static str,
    /// How many unrelated keys a request has.
    pub shards: usize,
    /// Whether it holds their shards at once.
    pub meets: bool,
}

const READ: &str = "redis.call('GET', KEYS[1]) return math.sinh(ARGV[1])";
const WRITE: &str = "redis.call('SET', KEYS[1], ARGV[1]) return math.sinh(ARGV[1])";
const COPY: &str = "redis.call('COPY', KEYS[1], KEYS[2], 'REPLACE') return math.sinh(ARGV[1])";
const LIBRARY: &str = "\
local call = redis.call
local function count(key) return call('INCR', key .. ':count') end
call('SET', KEYS[1], ARGV[1])
count(KEYS[1])
return math.sinh(ARGV[1])";
pub const ALL_SHARDS: &str = "redis.call('DBSIZE') return math.sinh(ARGV[1])";

pub const LOADS: &[Load] = &[
    Load {
        name: "One key",
        script: READ,
        shape: Shape::OneKey,
        has_journal: false,
        real: Some(Real { flags: "--read-ratio 1", shards: 1, meets: false }),
    },
    Load {
        name: "Writes with the journal",
        script: WRITE,
        shape: Shape::OneKey,
        has_journal: true,
        real: Some(Real { flags: "--read-ratio 0", shards: 1, meets: false }),
    },
    Load {
        name: "Library script",
        script: LIBRARY,
        shape: Shape::TaggedKey,
        has_journal: false,
        real: Some(Real { flags: "--load script", shards: 1, meets: false }),
    },
    Load {
        name: "Transaction of two",
        script: WRITE,
        shape: Shape::Transaction,
        has_journal: false,
        real: Some(Real { flags: "--load transaction", shards: 2, meets: false }),
    },
    Load {
        name: "Two untagged keys",
        script: COPY,
        shape: Shape::TwoKeys,
        has_journal: false,
        real: Some(Real { flags: "--load two-keys", shards: 2, meets: true }),
    },
    Load {
        name: "1% on all shards",
        script: READ,
        shape: Shape::AllShardsOneIn(100),
        has_journal: false,
        real: None,
    },
];
