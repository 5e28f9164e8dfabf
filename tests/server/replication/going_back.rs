//! An older peer as a replica: it must be able to apply whatever its own data types can hold.

use super::{Member, changes_places};
use crate::support::{Peer, Setup, Value};

/// Commands and options that Redis 7.0 lacks, or that Redis 8.8 journals in a form that it lacks.
const NEWER: &str = "
    HINCRBYFLOAT h a 2.5
    HSETEX h FNX FIELDS 2 b 1 c 1
    HSETEX h KEEPTTL FIELDS 1 d 1
    HSETEX h PXAT 1 FIELDS 1 b 1
    HGETDEL h FIELDS 1 c
    HGETEX h PXAT 1 FIELDS 1 d
    MSETEX 2 a 1 b 2 NX
    MSETEX 2 c 1 d 2 EX 1000
    MSETEX 2 c 3 e 4 KEEPTTL
    SET a 2 IFEQ 1
    DELEX b IFEQ 2
    INCREX n BYINT 5 EX 1000
    BITOP DIFF bits:1 c e
    BITOP DIFF1 bits:2 c e
    BITOP ANDOR bits:3 c e
    BITOP ONE d none
    ZADD y 1 a 2 b
    ZADD z 3 b 4 c
    ZUNIONSTORE union 2 y z AGGREGATE COUNT
    ZINTERSTORE y 2 y z WEIGHTS 0.1 3 AGGREGATE COUNT
    ZINTERSTORE z 2 z none AGGREGATE COUNT
    XGROUP CREATE s g 0 MKSTREAM
    XGROUP CREATE s h 0
    EVAL \"for id = 1, 12 do redis.call('XADD', 's', 'KEEPREF', id, 'f', 'v') end return 1\" 0
    XREADGROUP GROUP g c CLAIM 0 STREAMS s >
    XREADGROUP GROUP h c STREAMS s >
    XDELEX s IDS 1 12
    XDELEX s DELREF IDS 2 11 12
    XACKDEL s g ACKED IDS 2 9 10
    XACKDEL s h ACKED IDS 1 10
    XACKDEL s g DELREF IDS 1 8
    XTRIM s MINID 2 DELREF
    XADD s DELREF MAXLEN 7 13 f v
    XACK s g 3 5
    XACK s h 3 5
    XTRIM s MINID 5 ACKED
    XADD s ACKED MINID 5 14 f v
    RESTORE restored 0 \"\\x00\\x01a\\x0e\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\"
    FUNCTION RESTORE \"\\xf5\\x3c#!lua name=l\\nredis.register_function('f', function()  end  )\\x0e\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\"";

/// Those that need the deadlines of fields, which Redis has from 7.4.
const TIMED_FIELDS: &str = "
    HSETEX t EX 1000 FIELDS 3 a 1 b 2 c 3
    HINCRBYFLOAT t a 0.5
    HGETEX t EX 2000 FIELDS 1 b
    HSETEX t KEEPTTL FIELDS 3 a 4 b 5 d 6
    HGETEX t PERSIST FIELDS 1 c";

fn follows(older: Setup, commands: &[&str], questions: &[&str]) {
    let mut primary = Member::start(Setup::shards(3), &[]);
    let mut replica = Member::start(older, &["--propagation-error-behavior", "panic"]);
    for line in ["XADD old 1 f v", "XGROUP CREATE old g 0", "XREADGROUP GROUP g c STREAMS old >"] {
        primary.run(line);
    }
    replica.follow(&primary);
    for line in commands.iter().flat_map(|text| text.lines().skip(1)).map(str::trim) {
        assert!(!matches!(primary.run(line), Value::Error(_)), "{line}");
    }
    assert_eq!(primary.run("WAIT 1 0").integer(), 1);
    let streams = ["XRANGE s - +", "XPENDING s g", "XPENDING s h", "XPENDING old g"];
    let others = ["DBSIZE", "MGET a b c d e n restored bits:1 bits:2 bits:3", "HMGET h a b c d"];
    let rest = ["PEXPIRETIME c", "PEXPIRETIME n", "FUNCTION LIST", "ZRANGE union 0 -1 WITHSCORES"];
    for question in
        [&streams[..], &others, &rest[..], &["ZRANGE y 3.1 3.1 BYSCORE"], questions].concat()
    {
        assert_eq!(replica.run(question), primary.run(question), "{older}: {question}");
    }
}

#[test]
#[ignore = "needs Redis 7 and Valkey"]
fn newer_commands_reach_older_peers() {
    follows(Setup::Peer(Peer::Redis70), &[NEWER], &[]);
    for peer in [Peer::Redis74, Peer::Valkey, Peer::Redis] {
        let questions = ["HMGET t a b c d", "HPEXPIRETIME t FIELDS 4 a b c d"];
        follows(Setup::Peer(peer), &[NEWER, TIMED_FIELDS], &questions);
    }
}

#[test]
#[ignore = "needs Redis 7"]
fn moving_from_redis_7_and_back_needs_one_full_sync() {
    [Peer::Redis70, Peer::Redis74].map(Setup::Peer).into_iter().for_each(changes_places);
}
