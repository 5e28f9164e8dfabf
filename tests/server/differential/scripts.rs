use super::{Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("eval", "EVAL | EVAL | EVAL | EVAL_RO"),
        (
            "call",
            "GET <key> | SET <key> <value> | INCRBY <key> <integer> | DEL <key>... | MGET <key>...
            | RPUSH <key> <value>... | LRANGE <key> 0 -1 | BLPOP <key> 0 | RENAME <key> <key>
            | ZADD <key> -5..=5 <value> | ZRANGE <key> 0 -1 WITHSCORES | ZSCORE <key> x | TYPE <key>
            | HSET <key> f <value> | HGETALL <key> | DBSIZE | PING | SELECT 1 | GET | MULTI",
        ),
        (
            "caller",
            r#""return redis.call(unpack(ARGV))" | "return {redis.pcall(unpack(ARGV))}"
            | "redis.setresp(3) return redis.call(unpack(ARGV))"
            | "return {pcall(redis.call, unpack(ARGV))}"
            | "\x23!lua flags=no-writes\nreturn redis.call(unpack(ARGV))"
            | "redis.call('INCR', 'key:1') redis.call(unpack(ARGV)) return redis.call('DBSIZE')""#,
        ),
        (
            "confined",
            r#""return redis.call('APPEND', KEYS[1], ARGV[1])" | "return {KEYS, ARGV}"
            | "redis.call('SET', KEYS[2], redis.call('GET', KEYS[1]) or ARGV[1])"
            | "return redis.call('LMOVE', KEYS[1], KEYS[2], 'LEFT', 'RIGHT')"
            | "return redis.error_reply(ARGV[1])" | "return redis.status_reply(ARGV[1])""#,
        ),
        (
            "library",
            r#""\x23!lua name=one\nredis.register_function('f', function(k) return redis.call('INCR', k[1]) end)"
            | "\x23!lua name=one\nredis.register_function('g', function(k, a) return redis.call('DEL', a[1]) end)"
            | "\x23!lua name=two\nredis.register_function('f', function(k, a) return {k, a} end)""#,
        ),
    ],
    templates: &[
        command("<eval> <caller> 0 <call>").weight(100).never_mangled().redis_only(),
        command(r#"<eval> "return redis.call(unpack(ARGV))" 0 <call>"#).weight(30).never_mangled(),
        command("<eval> <confined> 2 <key> <key> <value>").weight(60).redis_only(),
        command(r#"SCRIPT LOAD "return 1" | SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db"#),
        command("(EVALSHA | EVALSHA_RO) e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 <key>"),
        command("(SCRIPT | FUNCTION) FLUSH [SYNC | ASYNC]").weight(1),
        command("FUNCTION LOAD [REPLACE] <library> | FUNCTION DELETE (one | two)").weight(5),
        command("(FCALL | FCALL | FCALL_RO) (f | g) 1 <key> <key>").weight(30),
        command("DEL <key>... | SELECT 0..=1"),
    ],
};
