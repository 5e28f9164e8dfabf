use super::{Compare, Family, command};

pub const FAMILY: Family = Family {
    rules: &[("member", r#"0..=5 | 0..=5 | 0..=5 | <integer> | (x | y | 01 | "" | "m"*64 | "m"*130)"#)],
    templates: &[
        command("SADD <key> <member>...").weight(60),
        command("(SREM | SMISMEMBER) <key> <member>..."),
        command("SISMEMBER <key> <member>"),
        command("SCARD <key>"),
        command("SMEMBERS <key>").compare(Compare::Unordered),
        command("SMOVE <key> <key> <member>"),
        command("SPOP <key> (0 | 100000 | -1)").compare(Compare::Unordered).never_mangled(),
        command("SRANDMEMBER <key> [-5..=5]").compare(Compare::Shape).never_mangled(),
        command("SSCAN <key> 0 COUNT 100000 MATCH (1 | x | nothing)").never_mangled(),
        command("(SINTER | SUNION | SDIFF) <key>...").compare(Compare::Unordered),
        command("(SINTERSTORE | SUNIONSTORE | SDIFFSTORE) <key> <key>..."),
        command("SINTERCARD (1 <key> | 2 <key> <key> | <integer> <key>) [LIMIT <integer>]"),
        command("SET <key> text | DEL <key>... | RENAME <key> <key> | COPY <key> <key> REPLACE"),
    ],
};
