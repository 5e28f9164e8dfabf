use super::{Compare, Family, command};
use crate::support::Value;

pub const FAMILY: Family = Family {
    rules: &[
        ("member", "0..=12 | 0..=300 | x | y | <value>"),
        ("score", "-3..=3 | -50..=50 | <real> | <integer>"),
        // Valkey reads no hexadecimal, and keeps the sign of -0 in other cases.
        ("real", "0.1 | -2.5 | <decimal> | <double> | inf | -inf"),
        ("four", "-9..=9 0..=300 -9..=9 0..=300 -99..=99 0..=300 <score> 0..=300"),
        ("rank", "-5..=5 | -5..=5 | -200..=200 | <extreme>"),
        ("bound", r#"<score> | -inf | +inf | "(0" | "(1" | "(-2.5" | "(inf" | "(" | 1e400"#),
        ("limit", "LIMIT (0..=3 | <rank>) <rank>"),
        // Ranges of names are defined only where all scores are equal.
        ("names", "names:1 | names:2"),
        ("name", r#"- | + | - | + | "[1" | "(1" | "[25" | "(7" | "[x" | "(" | "[" | x"#),
        ("inputs", "1 <key> | 2 <key> <key> | 3 <key> <key> <key>"),
        ("weighted", "<inputs> | 2 <key> <key> WEIGHTS 1..=5 (2 | 0.3 | inf)"),
        ("any-weights", "<inputs> | 2 <key> <key> WEIGHTS <score> <score>"),
        ("aggregate", "AGGREGATE (SUM | MIN | MAX)"),
    ],
    templates: &[
        command("ZADD <key> (<score> <member>)...").weight(30),
        command("ZADD <key> (<four> <four> <four> <four> <four> <four>)..."),
        command("ZADD <key> (NX | XX | GT | LT | CH | INCR)... <score> <member> [1 y]").weight(20),
        command("ZINCRBY <key> <score> <member>"),
        command("(ZADD | ZINCRBY) <key> (<float> | -0) <member> | ZCOUNT <key> <float> <float>").redis_only(),
        command("ZREM <key> <member>..."),
        command("ZCARD <key> | ZSCORE <key> <member> | ZMSCORE <key> <member>..."),
        command("(ZRANK | ZREVRANK) <key> <member> [WITHSCORE]"),
        command("(ZRANGE | ZREVRANGE) <key> <rank> <rank> [WITHSCORES]"),
        command("ZRANGE <key> <rank> <rank> (REV | WITHSCORES | BYSCORE | <limit>)...").redis_only(),
        command("ZRANGE <key> <bound> <bound> BYSCORE [REV] [<limit>] [WITHSCORES]").redis_only(),
        command("(ZRANGEBYSCORE | ZREVRANGEBYSCORE) <key> <bound> <bound> [WITHSCORES]"),
        command("(ZRANGEBYSCORE <key> -inf 9 | ZREVRANGEBYSCORE <key> 9 -9) LIMIT 0..=9 <rank>"),
        command("ZRANGESTORE <key> <key> (<rank> <rank> | <bound> <bound> BYSCORE) [REV]"),
        command("ZCOUNT <key> <bound> <bound>"),
        command("ZREMRANGEBYRANK <key> <rank> <rank> | ZREMRANGEBYSCORE <key> <bound> <bound>"),
        command("ZADD <names> (0 <member> 0 0..=300)...").never_mangled().weight(20),
        command("ZRANGE <names> <name> <name> BYLEX [REV] [<limit>] [WITHSCORES]").redis_only(),
        command("(ZRANGEBYLEX | ZREVRANGEBYLEX) <names> <name> <name> [LIMIT 0..=5 <rank>]"),
        command("ZLEXCOUNT <names> <name> <name>"),
        command("ZREMRANGEBYLEX <names> <name> <name>").weight(2),
        command("(ZPOPMIN | ZPOPMAX) <key> [0..=3 | <rank>]"),
        command("ZMPOP <inputs> (MIN | MAX) [COUNT (1..=3 | <rank>)]"),
        command("(BZPOPMIN | BZPOPMAX) <key>... (0.001 | 0.001 | -1 | x)").never_mangled().weight(2),
        command("BZMPOP 0.001 <inputs> (MIN | MAX) [COUNT -1..=3]").never_mangled().weight(1),
        command("(ZUNION | ZINTER) <weighted> [<aggregate>] [WITHSCORES]").weight(20),
        command("(ZUNION | ZINTER) <any-weights> (<aggregate> | AGGREGATE COUNT) WITHSCORES")
            .redis_only(),
        command("(ZUNIONSTORE | ZINTERSTORE) <key> <any-weights>").redis_only(),
        command("(ZUNIONSTORE | ZINTERSTORE) <key> <weighted> [<aggregate>]"),
        command("ZDIFF <inputs> [WITHSCORES] | ZDIFFSTORE <key> <inputs>"),
        command("ZINTERCARD <inputs> [LIMIT <rank>]"),
        command("ZRANDMEMBER <key> [-20..=200 [WITHSCORES]]").compare(Compare::Shape),
        command(r#"ZSCAN <names> 0 COUNT 100000 [MATCH ("1*" | "*[2-5]?*" | x)]"#)
            .compare(Compare::Normalised(sorted_page))
            .never_mangled(),
        command("ZSCAN <key> (0 | x) COUNT 100000")
            .compare(Compare::Normalised(sorted_page))
            .never_mangled()
            .redis_only(),
        command("OBJECT ENCODING (<key> | <names>)").redis_only(),
        command("DEL <key>").weight(15),
        command("SADD <key> (0..=12 | 0..=300 | <member>)..."),
        command("SET <key> other-type").weight(1),
    ],
};

fn sorted_page(reply: Value) -> Value {
    let [cursor, words] = reply.items() else { return reply };
    let mut pairs: Vec<_> = words.items().chunks(2).map(|it| Value::Array(it.into())).collect();
    pairs.sort();
    Value::Array(vec![cursor.clone(), Value::Array(pairs)])
}
