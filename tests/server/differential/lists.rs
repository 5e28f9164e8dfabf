use super::{Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("key", r#"a | b | key:1 | "\x00\xff\r\n""#),
        ("element", r#"x | x | y | 1 | 01 | <value> | <value> | "wide"*300 | <rare>"#),
        ("rare", r#"x | y | "wider"*700 | "widest"*1500"#),
        ("index", "-6..=6 | -6..=6 | -40..=40 | <extreme>"),
        ("count", "0..=4 | 1..=2 | <integer>"),
        ("end", "LEFT | RIGHT"),
    ],
    templates: &[
        command("(LPUSH | RPUSH) <key> <element>...").weight(50),
        command("(LPUSHX | RPUSHX) <key> <element>..."),
        command("(LPOP | RPOP) <key> [<count>]"),
        command("LMPOP 2 <key> <key> <end> [COUNT <count>]"),
        command("LMPOP <count> <key>... <end> [(COUNT <count>)...]").redis_only(),
        command("LMOVE <key> <key> <end> <end> | RPOPLPUSH <key> <key>"),
        command("(BLPOP | BRPOP) <key>... (0.002 | -1 | x)").weight(2).never_mangled().redis_only(),
        command("BLMPOP 0.002 2 <key> <key> <end> [COUNT <count>]").weight(2).never_mangled().redis_only(),
        command("BLMOVE <key> <key> <end> <end> 0.002").weight(2).never_mangled().redis_only(),
        command("BRPOPLPUSH <key> <key> 0.002").weight(2).never_mangled().redis_only(),
        command("LLEN <key>"),
        command("LINDEX <key> <index>"),
        command("LRANGE <key> <index> <index>"),
        command("LPOS <key> <element> [(RANK <index> | COUNT <count> | MAXLEN <count>)...]"),
        command("LINSERT <key> (BEFORE | AFTER) (x | y | <element>) <element>").weight(30),
        // The peers cut the index to 32 bits in a small list.
        command("LSET <key> (-6..=6 | -40..=40) <element>"),
        command("LREM <key> <index> <element>"),
        command("LTRIM <key> (0..=2 -3..=-1 | <index> <index>)").weight(5),
        command("OBJECT ENCODING <key>").weight(30).redis_only(),
        command("CONFIG SET list-compress-depth (0..=2)").weight(1).never_mangled(),
        command("CONFIG SET list-max-listpack-size (-2..=8 | 128)").weight(1).never_mangled(),
        command("COPY <key> <key> REPLACE").weight(2),
        command("SET <key> text").weight(1),
        command("DEL <key>").weight(4),
    ],
};
