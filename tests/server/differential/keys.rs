use super::compare::sorted;
use super::{Compare, Family, command};
use crate::support::Value;

/// With a count above the number of keys, a scan is over in one call.
const WHOLE_SCAN: Compare = Compare::Normalised(|reply| {
    Value::Array(reply.items().iter().cloned().map(sorted).collect())
});

pub const FAMILY: Family = Family {
    rules: &[
        ("db", "0..=2 | 0..=2 | 0..=2 | (15 | 16 | -1 | 4294967296)"),
        ("when", "[NX | XX | GT | LT | XX GT | XX LT]"),
        ("pattern", r#"* | ** | ? | key:* | "[a-b]" | "[^a]*" | *:? | "\\a" | a | """#),
    ],
    templates: &[
        command("SET <key> <value> [EXAT <unix-seconds>]").weight(40),
        command("MSET (<key> <value>)..."),
        command("GET <key>"),
        command("(DEL | UNLINK) <key>..."),
        command("(EXISTS | TOUCH) <key>..."),
        command("TYPE <key>"),
        command("(RENAME | RENAMENX) <key> <key>").weight(20),
        command("COPY <key> <key> [DB <db>] [REPLACE]").weight(20),
        command("MOVE <key> <db>"),
        command("EXPIRE <key> (<seconds> | 0 | -5) <when> | PEXPIRE <key> (<millis> | -5) <when>"),
        command("EXPIREAT <key> <unix-seconds> <when> | PEXPIREAT <key> <unix-millis> <when>"),
        command("(EXPIRE | PEXPIRE | EXPIREAT | PEXPIREAT) <key> <extreme> [(NX | XX)...]").redis_only(),
        command("EXPIREAT <key> <unix-seconds> (NX | XX | GT | LT)..."),
        command("PERSIST <key>"),
        command("(TTL | EXPIRETIME) <key>").compare(Compare::Seconds),
        command("(PTTL | PEXPIRETIME) <key>").compare(Compare::Millis),
        command("OBJECT (ENCODING | REFCOUNT | FREQ) <key>").redis_only(),
        command("OBJECT IDLETIME <key>").compare(Compare::Shape),
        command("KEYS <pattern>").compare(Compare::Unordered),
        command("SCAN 0 COUNT 100000 [MATCH <pattern>] [TYPE (string | STRING | list)]")
            .compare(WHOLE_SCAN)
            .never_mangled(),
        command("RANDOMKEY").compare(Compare::Shape),
        command("DBSIZE"),
        command("SELECT <db>"),
        command("SWAPDB <db> <db>").weight(5),
        command("(FLUSHDB | FLUSHDB | FLUSHALL) [SYNC | ASYNC]").weight(2),
    ],
};
