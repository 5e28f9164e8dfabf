use std::collections::BTreeSet;

use crate::support::{Server, Setup, Transcript, transcript};

/// Runs `text` on packed sets, and again on indexed ones.
#[track_caller]
fn in_both_encodings(text: &str) {
    transcript(text);
    Transcript::new(text).flags(&["--zset-max-listpack-entries", "0"]).run();
}

#[test]
fn zadd_obeys_its_conditions_and_a_refusal_changes_nothing() {
    in_both_encodings(
        r#"
        ZADD z XX 1 a               => 0
        EXISTS z                    => 0
        ZADD z 1 a 2 b inf c        => 3
        ZADD z GT CH 0 a 5 b 7 d    => 2
        ZADD z NX INCR 1 a          => nil
        ZINCRBY z 0.5 a             => "1.5"
        ZINCRBY z -inf c            => -ERR resulting score is not a number (NaN)
        ZADD z 9 a nan b            => -ERR value is not a valid float
        ZADD z NX LT 1 a            => -ERR GT, LT, and/or NX options at the same time are not compatible
        ZRANGE z 0 -1 WITHSCORES    => ["a", "1.5", "b", "5", "d", "7", "c", "inf"]
        ZREVRANK z b WITHSCORE      => [2, "5"]
        ZRANK z none WITHSCORE      => nil-array
        ZREM z a b c d e            => 4
        EXISTS z                    => 0
        "#,
    );
}

#[test]
fn ranges_go_by_rank_score_or_name() {
    in_both_encodings(
        r#"
        ZADD z 1 a 2 b 2 c 3 d                      => 4
        ZRANGE z -9223372036854775808 1 REV         => ["d", "c"]
        ZRANGE z +inf (1 BYSCORE REV LIMIT 1 -1     => ["c", "b"]
        ZCOUNT z (1 (3                              => 2
        ZCOUNT z 3 1                                => 0
        ZRANGESTORE ties z 2 2 BYSCORE              => 2
        ZRANGEBYLEX ties (b +                       => ["c"]
        ZLEXCOUNT ties b c                          => -ERR min or max not valid string range item
        ZRANGESTORE ties z 9 10                     => 0
        ZREMRANGEBYSCORE z -inf 2                   => 3
        ZREMRANGEBYRANK z 0 9223372036854775807     => 1
        EXISTS z ties                               => 0
        "#,
    );
}

#[test]
fn resp3_pairs_members_with_doubles() {
    in_both_encodings(
        r#"
        HELLO 3                         => *
        ZADD z 1 a 2.5 b 3 c 4 d        => 4
        ZRANGE z 0 0 WITHSCORES         => [["a", double"1"]]
        ZMSCORE z b none                => [double"2.5", null]
        ZSCAN z 0 MATCH b               => ["0", ["b", "2.5"]]
        ZPOPMIN z                       => ["a", double"1"]
        ZPOPMAX z 1                     => [["d", double"4"]]
        ZMPOP 2 none z MAX COUNT 1      => ["z", [["c", double"3"]]]
        ZRANDMEMBER z -2 WITHSCORES     => [["b", double"2.5"], ["b", double"2.5"]]
        "#,
    );
}

#[test]
fn algebra_spans_shards_and_takes_plain_sets() {
    in_both_encodings(
        r#"
        ZADD a 1 x 2 7 inf z                                => 3
        ZADD b 10 7 -inf z                                  => 2
        SADD s 7 8                                          => 2
        ZUNION 3 a b s WITHSCORES                           => ["z", "0", "8", "1", "x", "1", "7", "13"]
        ZINTER 2 a b WEIGHTS 2 1 AGGREGATE MAX WITHSCORES   => ["7", "10", "z", "inf"]
        ZINTER 3 a b s AGGREGATE COUNT WITHSCORES           => ["7", "3"]
        ZINTERCARD 2 a b LIMIT 1                            => 1
        ZDIFF 2 s a WITHSCORES                              => ["8", "1"]
        EXPIRE a 100                                        => 1
        ZDIFFSTORE a 2 a b                                  => 1
        TTL a                                               => -1
        ZINTERSTORE a 2 a none                              => 0
        EXISTS a                                            => 0
        ZUNION 0 a                                          => -ERR at least 1 input key is needed for 'zunion' command
        "#,
    );
}

#[test]
fn a_set_converts_at_either_limit_and_a_stored_one_starts_afresh() {
    Transcript::new(
        r#"
        ZADD z 1 a 2 b          => 2
        OBJECT ENCODING z       => "listpack"
        ZADD z 3 c              => 1
        ZREM z c                => 1
        OBJECT ENCODING z       => "skiplist"
        ZUNIONSTORE z 1 z       => 2
        OBJECT ENCODING z       => "listpack"
        ZADD long 1 "m"*65      => 1
        OBJECT ENCODING long    => "skiplist"
        "#,
    )
    .flags(&["--zset-max-listpack-entries", "2"])
    .run();
}

#[test]
fn negative_zero_keeps_its_sign_unless_it_was_ever_packed() {
    transcript(
        r#"
        ZADD z -0 a 1 "m"*65 -0 b       => 3
        ZMSCORE z a b                   => ["0", "-0"]
        ZRANGESTORE up z 0 -1           => 3
        ZSCORE up b                     => "0"
        ZRANGESTORE down z 0 -1 REV     => 3
        ZSCORE down b                   => "-0"
        "#,
    );
}

#[test]
fn waiters_are_served_in_turn() {
    transcript(
        r#"
        BZPOPMIN a b 0.01               => nil-array
        first: BZPOPMAX a b 0
        INFO clients                    ~> ~"*blocked_clients:1*"
        second: BZMPOP 0 1 b MIN COUNT 5
        INFO clients                    ~> ~"*blocked_clients:2*"
        ZADD b 1 x 2 y 3 z              => 3
        first:                          => ["b", "z", "3"]
        second:                         => ["b", [["x", "1"], ["y", "2"]]]
        EXISTS b                        => 0
        "#,
    );
}

#[test]
fn a_scan_misses_no_member_that_stays_while_the_set_grows() {
    let server = Server::start(Setup::shards(2), &[]);
    let mut client = server.connect();
    let add = |prefix: &str| (0..300).map(|n| format!(" {n} {prefix}:{n}")).collect::<String>();
    client.run(&format!("ZADD z{}", add("stays")));
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    for call in 0.. {
        let page = client.run(&format!("ZSCAN z {cursor} MATCH stays:* COUNT 30"));
        seen.extend(page.items()[1].items().iter().step_by(2).cloned());
        cursor = page.items()[0].text().to_string();
        if cursor == "0" {
            break;
        } else if call < 10 {
            client.run(&format!("ZADD z{}", add(&call.to_string())));
        }
    }
    assert_eq!(seen.len(), 300);
}

#[test]
fn naming_a_large_key_without_end_is_refused() {
    let server = Server::start(Setup::shards(1), &[]);
    let mut client = server.connect();
    client.run(&format!("ZADD z{}", (0..5000).map(|n| format!(" 0 {n}")).collect::<String>()));
    let reply = client.run(&format!("ZUNION 30000{}", " z".repeat(30_000)));
    assert!(format!("{reply:?}").contains("ERR too many repeated keys"), "{reply:?}");
}
