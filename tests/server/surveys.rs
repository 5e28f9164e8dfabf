//! Commands that read the figures of every shard without a meeting.

use crate::support::{Transcript, transcript};

#[test]
fn figures_are_of_their_place_in_a_pipeline() {
    transcript(
        r#"
        .raw "MSET a 1 b 2 c 3\r\nRENAME a d\r\nINFO keyspace\r\nDEL b c\r\nINFO keyspace\r\n" => OK
        => OK
        => ~"*db0:keys=3,*"
        => 2
        => ~"*db0:keys=1,*"
        "#,
    );
}

#[test]
fn they_also_run_in_transactions_and_scripts() {
    transcript(
        r#"
        MULTI              => OK
        MSET a 1 b 2 c 3   => QUEUED
        INFO keyspace      => QUEUED
        CLIENT LIST        => QUEUED
        EXEC               => [OK, ~"*db0:keys=3,*", ~"id=*"]
        MULTI              => OK
        INFO replication   => QUEUED
        SLOWLOG RESET      => QUEUED
        EXEC               => [~"*role:master*", OK]
        EVAL "redis.call('DEL', KEYS[1]) return redis.call('INFO', 'keyspace')" 1 a => ~"*db0:keys=2,*"
        EVAL "return redis.call('INFO', 'replication')" 1 a                         => ~"*role:master*"
        EVAL "return redis.call('SLOWLOG', 'GET', '0')" 1 a                         => []
        EVAL "return redis.call('SLOWLOG', 'GET', '0')" 1 a                         => []
        "#,
    );
}

#[test]
fn a_waiter_is_listed_whichever_shard_has_its_key() {
    transcript(
        r#"
        one: BLPOP a b 0
        two: BLPOP b c 100
        INFO clients  ~> ~"*blocked_clients:2\r\n*timeout_table:1\r\n*total_blocking_keys:3\r\n*"
        CLIENT LIST   => ~"*flags=b *cmd=blpop*flags=b *cmd=blpop*"
        "#,
    );
}

#[test]
fn those_that_need_no_shard_are_refused_behind_a_busy_script_too() {
    Transcript::new(
        r#"
        busy: EVAL "while true do end" 0
        PING              ~> -BUSY ...
        INFO replication  => -BUSY ...
        LATENCY LATEST    => -BUSY ...
        SCRIPT KILL       => OK
        "#,
    )
    .flags(&["--busy-reply-threshold", "10"])
    .run();
}

#[test]
fn keys_that_are_awaited_until_deleted_are_counted_once() {
    transcript(
        r#"
        XGROUP CREATE s g 0 MKSTREAM  => OK
        one: XREADGROUP GROUP g a BLOCK 0 STREAMS s >
        two: XREADGROUP GROUP g b BLOCK 0 STREAMS s >
        INFO clients  ~> ~"*blocked_clients:2\r\n*total_blocking_keys_on_nokey:1\r\n*"
        one: .close
        INFO clients  ~> ~"*blocked_clients:1\r\n*total_blocking_keys_on_nokey:1\r\n*"
        two: .close
        INFO clients  ~> ~"*blocked_clients:0\r\n*total_blocking_keys_on_nokey:0\r\n*"
        "#,
    );
}
