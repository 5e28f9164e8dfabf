use super::{Family, command};

/// The connection stays the default user, and asks what others may do.
pub const FAMILY: Family = Family {
    rules: &[
        ("user", "ann | bob"),
        ("rule", "<login> | <reach> | <reach> | <grant> | <grant> | <grant> | <selector> | <odd>"),
        ("login", r##"on | OFF | nopass | resetpass | ">a" | ">b" | "<a" | "#abc" | skip-sanitize-payload"##),
        (
            "reach",
            r#""~a" | "~key:?" | "%R~b" | "%W~b" | "%w~c" | "%R~*" | "%RW~a" | "&a" | "&k*" | resetkeys
             | resetchannels | (allkeys | allchannels | resetkeys)"#,
        ),
        (
            "grant",
            r#""+@all" | "+@read" | "+@write" | "-@write" | "+@fast" | "-@slow" | "+@SLOW" | "-@dangerous"
             | "+@pubsub" | "+@keyspace" | "-@connection" | "+@string" | "+get" | "-GET" | "+set" | "+client"
             | "-client" | "+client|id" | "-client|kill" | "+select|1" | "-select" | "+object|encoding""#,
        ),
        (
            "selector",
            r#""(+@all ~b)" | "(+@read %R~key:*)" | "(+@pubsub" "&b)" | "(~*" <grant> ")" | clearselectors
             | clearselectors"#,
        ),
        (
            "odd",
            r#"reset | nocommands | "" | "+nope" | "-@nope" | "%~a" | "%RR~a" | "~a b" | "(on)" | "(+get"
             | "+get|" | "-get|a" | "+client|nope" | "+client|id|a" | "+@array""#,
        ),
        (
            "request",
            "GET <key> | SET <key> x [IFEQ x | EX] [GET] | STRLEN <key> | MSET (<key> x)... | DEL <key>... | INCR <key>
             | RENAME <key> <key> | COPY <key> <key> | LPUSH <key> x | LMOVE <key> <key> LEFT LEFT
             | ZUNIONSTORE <key> 1..=3 <key> <key> | SORT <key> [STORE <key>] | EVAL x 0..=2 <key> <key>
             | XREAD STREAMS <key> 0 | BITFIELD <key> (GET u8 0 | SET u8 0 1) | OBJECT ENCODING <key>
             | WATCH <key> | (PUBLISH | SPUBLISH) <key> x | (SUBSCRIBE | SSUBSCRIBE | UNSUBSCRIBE) <key>...
             | PSUBSCRIBE (a | \"k*\" | \"ke*\") | SELECT 0..=1 | CLIENT (ID | KILL x) | FLUSHALL | AUTH x",
        ),
    ],
    templates: &[
        command("ACL SETUSER <user> <rule>...").weight(30).never_mangled().redis_only(),
        command("ACL DRYRUN <user> <request>").weight(100).never_mangled().redis_only(),
        command("ACL GETUSER <user> | ACL LIST").never_mangled().redis_only(),
        command("ACL DELUSER <user>").weight(1),
        command("ACL USERS | ACL WHOAMI").weight(1).never_mangled(),
    ],
};
