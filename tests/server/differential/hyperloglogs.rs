use super::{Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("four", "0..=999999 0..=999999 <bytes> <value>"),
        ("many", "(<four> <four> <four> <four> <four> <four> <four> <four>)..."),
        ("spoilt", "spoilt:1 | spoilt:2"),
        ("sketch", "a | b | c | d | a | b | c | d | <spoilt>"),
    ],
    templates: &[
        command("PFADD <sketch> [<value>...]").weight(20),
        command("PFADD <sketch> <many>").weight(30),
        command("PFCOUNT <sketch>").weight(20),
        command("PFCOUNT <sketch>..."),
        command("PFMERGE <sketch> [<sketch>...]").weight(3),
        command("PFDEBUG (ENCODING | DECODE) <sketch>"),
        command("PFDEBUG (TODENSE | GETREG) <sketch>").weight(1),
        // Given any other word, Redis replies twice.
        command("PFDEBUG SIMD (ON | OFF)").weight(1).never_mangled().redis_only(),
        command("CONFIG SET hll-sparse-max-bytes (0 | 200 | 3000 | 3000 | 20000)")
            .weight(1)
            .never_mangled(),
        command("SETRANGE <spoilt> 0..=40 <bytes> | APPEND <spoilt> <bytes>").weight(3).redis_only(),
        command("SET <spoilt> <value> | ZADD <spoilt> 1 other-type").weight(1),
        command("GET <sketch>"),
        command("DEL <sketch> <spoilt>").weight(6),
    ],
};
