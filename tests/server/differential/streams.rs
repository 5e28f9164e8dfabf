use super::{Compare, Family, command};
use crate::support::Value;

/// Drops what depends on the clock, and the shape of a radix tree.
fn steady(reply: Value) -> Value {
    const NAMES: [&[u8]; 5] = [b"radix-tree-nodes", b"idle", b"inactive", b"seen-time", b"active-time"];
    let varies = |name: &Value| NAMES.iter().any(|it| *name == Value::Bulk(it.to_vec()));
    match reply {
        Value::Array(mut items) => {
            while let Some(at) = items.iter().position(varies) {
                items.drain(at..at + 2);
            }
            Value::Array(items.into_iter().map(steady).collect())
        }
        Value::Map(pairs) => {
            let kept = pairs.into_iter().filter(|(name, _)| !varies(name));
            Value::Map(kept.map(|(name, value)| (name, steady(value))).collect())
        }
        Value::Integer(1_000_000_000_000..10_000_000_000_000) => Value::Integer(0),
        other => other,
    }
}

/// Drops the idle time, which is the third of four in a pending or a claimed entry.
fn without_idle_times(reply: Value) -> Value {
    match reply {
        Value::Array(mut items) => {
            if let [_, _, Value::Integer(idle @ 0..), Value::Integer(_)] = &mut items[..] {
                *idle = 0;
            }
            Value::Array(items.into_iter().map(without_idle_times).collect())
        }
        Value::Map(pairs) => Value::Map(pairs.into_iter().map(|(key, it)| (key, without_idle_times(it))).collect()),
        other => other,
    }
}

const STEADY: Compare = Compare::Normalised(steady);
const NO_IDLE: Compare = Compare::Normalised(without_idle_times);

pub const FAMILY: Family = Family {
    rules: &[
        ("key", "a | b"),
        ("group", "g | g | h"),
        ("member", "<group> (ann | bob)"),
        ("id", "1-0 | 1-1 | 1-2 | 1-3 | 1-4 | 1-5 | 1-6 | 1-8 | 1-12 | 0..=2"),
        ("bound", r#"- | + | <id> | "(1-2" | "(0-0" | "(1" | 18446744073709551615"#),
        ("count", "-1..=6 | 1..=3 | <extreme>"),
        ("trim", "(MAXLEN [~ | =] 0..=14 | MINID [~] <id>) | MAXLEN ~ 0..=9 LIMIT <count>"),
        ("refs", "KEEPREF | DELREF | ACKED"),
        ("ids", "IDS (1 <id> | 2 <id> <id>)"),
        ("idle", "0 | 0 | -1 | 99999999"),
    ],
    templates: &[
        command("XADD <key> 1-* (f <value>)...").weight(60).never_mangled(),
        command("XADD <key> [NOMKSTREAM] [<trim>] (<id> | 1-*) f v").redis_only(),
        command("XTRIM <key> <trim> [<refs>]").weight(5).redis_only(),
        command("XDEL <key> <id>...").weight(4),
        command("XDELEX <key> [<refs>] <ids>").weight(4).redis_only(),
        command("XACKDEL <key> <group> [<refs>] <ids>").weight(4).redis_only(),
        command("XLEN <key> | (XRANGE | XREVRANGE) <key> <bound> <bound> [COUNT 1..=4]"),
        command("XREAD [COUNT <count>] STREAMS a b (<id> | $ | +) <id>").redis_only(),
        command("XSETID <key> <id> [ENTRIESADDED 0..=30] [MAXDELETEDID <id>]").weight(1).redis_only(),
        command("XGROUP CREATE <key> <group> (<id> | $) [MKSTREAM] [ENTRIESREAD -1..=5]").weight(20),
        command("XGROUP (SETID <key> <group> <id> | DESTROY <key> <group>)").weight(4),
        command("XGROUP (CREATECONSUMER | DELCONSUMER) <key> <member>").weight(4),
        command("XREADGROUP GROUP <member> [COUNT <count>] [NOACK] STREAMS <key> (> | > | <id>)").weight(30),
        command("XREADGROUP GROUP <member> COUNT 2 CLAIM 99999999 STREAMS <key> >").compare(NO_IDLE).never_mangled().redis_only(),
        command("XACK <key> <group> <id>..."),
        command("XNACK <key> <group> (SILENT | FAIL | FATAL) <ids> [RETRYCOUNT 0..=3] [FORCE]").redis_only(),
        command("XCLAIM <key> <member> <idle> <id>... [RETRYCOUNT 0..=3] [FORCE] [JUSTID] [LASTID <id>]").redis_only(),
        command("XAUTOCLAIM <key> <member> <idle> <bound> [COUNT 0..=3] [JUSTID]"),
        command("XPENDING <key> <group> [<bound> <bound> <count> [ann]]").compare(NO_IDLE),
        command("XINFO (GROUPS <key> | CONSUMERS <key> <group> | STREAM <key> [FULL [COUNT <count>]])").compare(STEADY).weight(30).redis_only(),
        command("XCFGSET <key> [IDMP-DURATION (0 | 500)] [IDMP-MAXSIZE 0..=3]").weight(2).redis_only(),
        command("XIDMPRECORD none p i <id> | XLEN none").weight(1).redis_only(),
        command("CONFIG SET stream-node-max-entries 0..=5 stream-node-max-bytes (0 | 200 | 4096)").weight(2).never_mangled(),
        command("SET b text | COPY a b REPLACE").weight(1).never_mangled(),
        command("DEL <key>").weight(5),
    ],
};
