use super::{Compare, Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("key", "a | b | c | d"),
        ("expiry", "EX <seconds> | PX <millis> | EXAT <unix-seconds> | PXAT <unix-millis>"),
        ("real", "<float> | <float> | <float> | <integer> | (1e4932 | -1e4932 | 1e-4940 | 0x1.fp70)"),
        ("lifetime", "[<expiry> [ENX] | PERSIST]"),
        ("option", "(BYINT | LBOUND | UBOUND) <integer> | BYFLOAT <real> | SATURATE | ENX | PERSIST"),
    ],
    templates: &[
        command("SET <key> (<integer> | <integer> | <real> | <value>) [<expiry>]").weight(30),
        command("(INCR | DECR) <key>"),
        command("(INCRBY | DECRBY) <key> <integer>"),
        command("INCRBYFLOAT <key> <real>"),
        command("INCREX <key> [BYINT <integer>] [LBOUND <integer>] [UBOUND <integer>] [SATURATE] <lifetime>")
            .weight(30)
            .redis_only(),
        command("INCREX <key> BYFLOAT <real> [LBOUND <real>] [UBOUND <real>] [SATURATE] <lifetime>")
            .redis_only(),
        command("INCREX <key> (<option> | <expiry> | EX 0)...").redis_only(),
        command("APPEND <key> 0..=9").weight(3),
        command("GET <key>"),
        command("OBJECT ENCODING <key>").redis_only(),
        command("TTL <key>").compare(Compare::Seconds),
        command("DEL <key>"),
    ],
};
