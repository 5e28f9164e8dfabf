use super::{Compare, Family, command};
use crate::support::Value;

/// With a count above the number of fields, a scan is over in one call.
const WHOLE_SCAN: Compare = Compare::Normalised(|reply| {
    Value::Array(reply.items().iter().cloned().map(super::compare::sorted).collect())
});

pub const FAMILY: Family = Family {
    rules: &[
        ("field", r#"f | g | h | f | g | h | 7 | "" | "f"*64 | "f"*130"#),
        ("short", r#"x | 5 | -2.5 | "v"*64 | <integer> | <integer> | <value>"#),
        ("fields", "FIELDS (1 <field> | 2 <field> <field> | 3 <field> <field> <field>)"),
        ("pairs", "FIELDS (1 <field> <short> | 2 <field> <short> <field> <short>)"),
        ("until", "EXAT <unix-seconds> | PXAT <unix-millis> | EX (<seconds> | 0) | PX <millis>"),
        ("when", "[NX | XX | GT | LT]"),
    ],
    templates: &[
        command("(HSET | HMSET) <key> (<field> <short>)...").weight(40),
        command("HSETNX <key> <field> <short>"),
        command("(HGET | HEXISTS | HSTRLEN) <key> <field>"),
        command("(HMGET | HDEL) <key> <field>..."),
        command("HLEN <key>"),
        command("HGETALL <key>").compare(Compare::UNORDERED_PAIRS),
        command("(HKEYS | HVALS) <key>").compare(Compare::Unordered),
        command("HINCRBY <key> <field> <integer>"),
        command("HINCRBYFLOAT <key> <field> <float>"),
        command("HRANDFIELD <key> [-5..=5 [WITHVALUES]]").compare(Compare::Shape).never_mangled(),
        command("HSCAN <key> 0 COUNT 100000 [MATCH (* | f* | ?)] [NOVALUES]").compare(WHOLE_SCAN).never_mangled(),
        command("HGETDEL <key> <fields>").redis_only(),
        command("HGETEX <key> [<until> | PERSIST] <fields>").redis_only(),
        command("HSETEX <key> [FNX | FXX] [<until> | KEEPTTL] <pairs>").redis_only(),
        command("(HEXPIRE <key> (<seconds> | 0) | HPEXPIRE <key> <millis>) <when> <fields>").redis_only(),
        command("(HEXPIREAT <key> <unix-seconds> | HPEXPIREAT <key> <unix-millis>) <when> <fields>").redis_only(),
        command("(HEXPIRE | HPEXPIRE | HEXPIREAT) <key> <extreme> <fields> [(NX | XX)...]").redis_only(),
        command("HPERSIST <key> <fields>").redis_only(),
        command("(HTTL | HEXPIRETIME) <key> <fields>").compare(Compare::Seconds).redis_only(),
        command("(HPTTL | HPEXPIRETIME) <key> <fields>").compare(Compare::Millis).redis_only(),
        command("OBJECT ENCODING <key>").redis_only(),
        command("SET <key> text | DEL <key>... | RENAME <key> <key> | COPY <key> <key> REPLACE"),
    ],
};
