use super::{Family, command};

/// A batch may end inside a transaction, so no reply here depends on order or time.
pub const FAMILY: Family = Family {
    rules: &[],
    templates: &[
        command("MULTI").weight(20).redis_only(),
        command("EXEC").weight(20).redis_only(),
        command("DISCARD").weight(2).redis_only(),
        command("WATCH <key>... | UNWATCH").never_mangled(),
        command("SELECT 0..=1"),
        command("SET <key> <value> | MSET (<key> <value>)... | INCR <key>").weight(30).never_mangled(),
        command("MGET <key>... | DEL <key>... | DBSIZE | PING").weight(30),
        command("RPUSH <key> <value> | LMOVE <key> <key> LEFT RIGHT | RENAME <key> <key>").weight(30),
        command("ZADD <key> -5..=5 x | ZRANGE <key> 0 -1 WITHSCORES").never_mangled(),
        command(r#"EVAL "return redis.call('APPEND', ARGV[1], 'x')" 0 <key>"#).never_mangled(),
        command("MOVE <key> 0..=1 | SWAPDB 0 1 | FLUSHDB").weight(3),
    ],
};
