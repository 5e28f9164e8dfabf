use super::{Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("key", "a | b | c | w1"),
        ("item", r#"1..=6 | 1..=6 | 1..=6 | -2.5 | 1e1 | " 3" | "" | x"#),
        ("get", r##"GET ("#" | w* | h*->f | h*-> | none)"##),
        ("limit", "LIMIT (-1..=5 | <extreme>) (-1..=5 | <extreme>)"),
    ],
    templates: &[
        command("RPUSH a <item>... | SADD b <item>... | ZADD c 0..=3 <item>"),
        command("SET (w1 | w2 | w3) <item> | HSET (h1 | h2 | h4) f <item>"),
        command("(SORT | SORT_RO) <key> [ASC | DESC] [ALPHA] [<limit>] [<get>...]"),
        command("SORT <key> BY (w* | h*->f) [DESC] [<limit>] [<get>] [STORE <key>]").never_mangled(),
        command("SORT a BY w* ALPHA [DESC] GET w*").never_mangled(),
        command("SORT <key> BY none [DESC] [<limit>] STORE out").never_mangled(),
        command("(SORT | SORT_RO) c BY none [DESC] [<limit>] [<get>]").never_mangled(),
        command("DEL <key>"),
    ],
};
