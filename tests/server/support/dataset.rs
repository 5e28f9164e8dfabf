//! Keys of every type and encoding, and a description of all that a file must keep of them.

use std::collections::BTreeMap;

use super::{Client, Value};

/// In the year 2100.
pub const FAR: &str = "4102444800123";

/// Groups of keys, by which servers can have them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    Common,
    FieldDeadlines,
    /// What Redis 8.6 and 8.8 added to streams.
    NewStreams,
    Bloom,
}

impl Keys {
    pub const ALL: &[Self] = &[Self::Common, Self::FieldDeadlines, Self::NewStreams, Self::Bloom];

    fn commands(self) -> Vec<String> {
        let many =
            |count, word: fn(usize) -> String| Vec::from_iter((0..count).map(word)).join(" ");
        // Each width of integer that any encoding has, from both sides.
        let edges =
            [7, 12, 15, 23, 31, 63].map(|bits| 1i128 << bits).map(|n| [-n - 1, -n, n - 1, n]);
        let edges = Vec::from_iter(edges.as_flattened().iter().map(i128::to_string)).join(" ");
        // A listpack's element changes its framing around each of these lengths.
        let long =
            [63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379].map(|len| "x".repeat(len));
        let text = match self {
            Self::Common => format!(
                "MSET string:empty \"\" string:binary \"\\x00\\xff\\r\\n\" 7 -129 string:padded 007
                 SET string:timed 2147483648 PXAT {FAR}
                 SET string:{0} {0}
                 SET string:large {1}
                 RPUSH list:small a \"\" {edges}
                 RPUSH list:large {2}
                 RPUSH list:long {long}
                 PEXPIREAT list:small {FAR}
                 SADD set:16 -1 300
                 SADD set:32 1 70000
                 SADD set:64 1 -5000000000
                 SADD set:small a 1 \"\"
                 SADD set:large {3}
                 ZADD zset:small -inf a 0 b 0 c 0.1 d 1e8 e 5e-324 f 1e23 7 inf g
                 ZADD zset:large -0 zero {4}
                 HSET hash:small a \"\" {edges}
                 HSET hash:wide a {0}
                 HSET hash:large {5}
                 XADD stream:long 1-1 a {long}
                 XADD stream:gaps 1-5 a 1 b 2
                 XADD stream:gaps 2-0 a 3 b 4
                 XADD stream:gaps 2-1 other \"\"
                 XADD stream:gaps 3-0 a 5 b 6
                 XADD stream:gaps 18446744073709551615-9 a 7 b 8
                 XGROUP CREATE stream:gaps early 0
                 XGROUP CREATE stream:gaps late $
                 XGROUP CREATECONSUMER stream:gaps early idle
                 XREADGROUP GROUP early ann COUNT 3 STREAMS stream:gaps >
                 XREADGROUP GROUP early bob COUNT 1 STREAMS stream:gaps >
                 XCLAIM stream:gaps early bob 0 2-0 TIME 1700000000000 RETRYCOUNT 70
                 XTRIM stream:gaps MAXLEN 4
                 XDEL stream:gaps 3-0
                 XGROUP CREATE stream:empty group $ MKSTREAM
                 {6}",
                "ab".repeat(40),
                many(4000, |n| format!("{n:x},")).replace(' ', ""),
                many(1500, |n| format!("item:{n}")),
                many(600, |n| n.to_string()),
                many(140, |n| format!("{}.5 m{n}", n % 7)),
                many(520, |n| format!("f{n} {n}")),
                many(230, |n| format!("\nXADD stream:nodes {}-{} n {n}", 1 + n / 3, n % 3)),
                long = long.join(" "),
            ),
            Self::FieldDeadlines => format!(
                "HSET timed:small a 1 b 2 c 3
                 HPEXPIREAT timed:small {FAR} FIELDS 1 a
                 HPEXPIREAT timed:small 4202444800000 FIELDS 1 b
                 HSET timed:large a 1 b {}
                 HPEXPIREAT timed:large {FAR} FIELDS 1 b",
                "y".repeat(70),
            ),
            Self::NewStreams => "XADD new:producers 4102444800123-0 a 1
                 XCFGSET new:producers IDMP-DURATION 600 IDMP-MAXSIZE 5
                 XADD new:producers IDMP ann first * a 2
                 XADD new:producers IDMP bob first * a 3
                 XADD new:unowned 1-1 a 1
                 XADD new:unowned 2-1 a 1
                 XADD new:unowned 3-1 a 1
                 XGROUP CREATE new:unowned group 0
                 XREADGROUP GROUP group ann STREAMS new:unowned >
                 XNACK new:unowned group FATAL IDS 1 3-1
                 XNACK new:unowned group FAIL IDS 1 1-1"
                .into(),
            Self::Bloom => format!(
                "BF.MADD bloom:grown {}
                 BF.INSERT bloom:fixed CAPACITY 50 ERROR 0.001 NONSCALING ITEMS a",
                many(150, |n| format!("item:{n}")),
            ),
        };
        text.lines().map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect()
    }
}

#[track_caller]
pub fn fill(client: &mut Client, groups: &[Keys]) {
    for command in groups.iter().flat_map(|group| group.commands()) {
        let reply = client.run(&command);
        assert!(!matches!(reply, Value::Error(_)), "{command:.60} gave {reply:?}");
    }
}

/// Replies that show each key of the selected database, as [`assert_same`] takes them.
pub type Description = BTreeMap<String, Value>;

pub fn describe(client: &mut Client) -> Description {
    let mut description = Description::new();
    for key in client.run("KEYS *").items().iter().map(Value::text) {
        let kind = client.call(&["TYPE", key]);
        let own: &[&str] = match kind.text() {
            "hash" => &["HPEXPIRETIME {} FIELDS 3 a b c"],
            "stream" => &["XINFO STREAM {} FULL COUNT 0"],
            "MBbloom--" => &["BF.SCANDUMP {} 0", "BF.SCANDUMP {} 1", "BF.MEXISTS {} item:149 a b"],
            _ => &[],
        };
        for question in
            ["DEBUG DIGEST-VALUE {}", "OBJECT ENCODING {}", "PEXPIRETIME {}"].iter().chain(own)
        {
            let question = question.replace("{}", key);
            let reply = client.run(&question);
            description.insert(question, reply);
        }
    }
    description
}

/// Compares all but the fields of replies that `ignored` names.
#[track_caller]
pub fn assert_same(actual: &Description, expected: &Description, ignored: &[&str]) {
    assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()));
    for (question, reply) in actual {
        assert_eq!(without(reply, ignored), without(&expected[question], ignored), "{question}");
    }
}

fn without(reply: &Value, names: &[&str]) -> Value {
    let Value::Array(items) = reply else { return reply.clone() };
    let is_ignored =
        |at: usize| at > 0 && names.iter().any(|name| items[at - 1] == Value::bulk(name));
    Value::Array(
        (0..items.len())
            .filter(|&at| !is_ignored(at))
            .map(|at| without(&items[at], names))
            .collect(),
    )
}
