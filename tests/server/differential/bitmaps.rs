use super::{Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("bit", "0..=40 | 0..=3000 | 0..=200000 | -1 | <extreme>"),
        ("index", "-12..=12 | -500..=500 | <extreme>"),
        ("type", "i1 | u1 | i5 | u8 | i16 | u31 | i63 | u63 | i64 | (u64 | i0 | I8 | u8)"),
        ("field", "<type> (0..=130 | #0 | #3 | 0..=9 | (-1 | #-1 | #4294967296 | 7))"),
        ("write", "(SET | INCRBY) <field> (<integer> | -300..=300)"),
        ("overflow", "OVERFLOW (WRAP | SAT | FAIL)"),
    ],
    templates: &[
        command(r#"SET <key> (<value> | "\xff"*3 | "\xff"*200 | "\x00"*200 | "\x5a\x0f\x33"*6000)"#),
        command("SETBIT <key> <bit> (0 | 1 | 1 | 2)").weight(20),
        command("GETBIT <key> <bit>"),
        command("BITCOUNT <key> [<index> <index> [BYTE | BIT]]").weight(20),
        command("BITPOS <key> (0 | 1) [<index> [<index> [BYTE | BIT]]]").weight(20),
        command("BITOP (AND | OR | XOR) <key> <key>... | BITOP NOT <key> <key>"),
        command("BITOP (DIFF | DIFF1 | ANDOR | ONE | NOT) <key> <key>...").redis_only(),
        command("BITFIELD <key> (GET <field> | <write> | <overflow> <write>)...").weight(40),
        command("BITFIELD_RO <key> [(GET <field> | GET <field> | <overflow> | <write>)...]"),
        command("GET <key>"),
        command("DEL <key>"),
        command("DEL <key> | ZADD <key> 1 other-type").weight(3),
    ],
};
