//! Scripts that reach for a shard which they were not given, and so run more than once.

use std::time::Instant;

use crate::support::{PATIENCE, Pattern, Server, Setup, Transcript, Value};

/// Each key is on another of the 32 shards.
fn on_many_shards(text: &str) -> Server {
    let server = Server::start(Setup::shards(32), &[]);
    Transcript::new(text).run_on(&server);
    server
}

#[test]
fn a_script_holds_only_the_shards_that_it_uses_however_it_is_written() {
    on_many_shards(
        r##"
        EVAL "local call = redis.call return call('INCR', KEYS[1])" 1 a => 1
        EVAL "local function f(k) return redis.call(ARGV[1], k) end return f(KEYS[1])" 1 a INCR => 2
        EVAL "for _, k in ipairs(KEYS) do redis.call('INCR', k .. '') end return 1" 2 a b => 1
        EVAL "return redis.call('INCR', KEYS[1] .. ':lock')" 1 {a} => 1
        EVAL "return redis.call('INCR', KEYS[1] .. ':lock')" 1 a => 1
        EVAL "return redis.call('INCR', ARGV[1])" 0 a => 4
        INFO stats => ~"*slotwise_all_shard_scripts:0\r\n*"
        EVAL "return redis.call('DBSIZE')" 0 => 4
        INFO stats => ~"*slotwise_all_shard_scripts:1\r\n*"
        "##,
    );
}

#[test]
fn everyone_sees_a_retried_script_run_once() {
    let server = on_many_shards(
        r##"
        CONFIG SET notify-keyspace-events K$ slowlog-log-slower-than 0 maxmemory-policy allkeys-lfu lfu-log-factor 0 lfu-decay-time 0 => OK
        SET read 1 => OK
        listener: SUBSCRIBE news __keyspace@0__:a => ["subscribe", "news", 1]
        listener: => ["subscribe", "__keyspace@0__:a", 2]
        CONFIG RESETSTAT => OK
        SLOWLOG RESET => OK
        EVAL "redis.log(redis.LOG_WARNING, 'said once') redis.call('GET', KEYS[2]) redis.call('INCR', KEYS[1]) redis.pcall('LLEN', KEYS[1]) redis.call('PUBLISH', 'news', 'x') return redis.call('INCR', ARGV[1])" 2 a read b => 1
        SLOWLOG LEN => 7
        INFO stats => ~"*keyspace_hits:2\r\n*"
        INFO commandstats => ~"*cmdstat_incr:calls=2,*"
        INFO commandstats => ~"*cmdstat_eval:calls=1,*"
        INFO errorstats => "# Errorstats\r\nerrorstat_WRONGTYPE:count=1\r\n"
        OBJECT FREQ read => 6
        MGET a b => ["1", "1"]
        PUBLISH news end => 1
        listener: => ["message", "__keyspace@0__:a", "incrby"]
        listener: => ["message", "news", "x"]
        listener: => ["message", "news", "end"]
        "##,
    );
    assert_eq!(server.log().matches("said once").count(), 1);
}

#[test]
fn a_write_that_was_undone_breaks_no_watch() {
    // Only its first try, which holds too few shards to finish, sees the error and writes.
    on_many_shards(
        r##"
        watcher: WATCH a => OK
        EVAL "if type(redis.pcall('INCR', ARGV[1])) == 'table' then redis.call('SET', KEYS[1], 1) end return 1" 1 a b => 1
        watcher: MULTI => OK
        watcher: MGET a b => QUEUED
        watcher: EXEC => [[nil, "1"]]
        "##,
    );
}

#[test]
fn a_pipeline_and_a_transaction_go_on_after_a_retry() {
    on_many_shards(
        r##"
        .raw "RPUSH l 0\r\nEVAL \"redis.call('RPUSH', KEYS[1], 1) return redis.call('INCR', ARGV[1])\" 1 l b\r\nRPUSH l 2\r\nPING\r\n" => 1
        => 1
        => 3
        => PONG
        WATCH c => OK
        MULTI => OK
        RPUSH l 3 => QUEUED
        EVAL "return redis.call('INCR', ARGV[1])" 1 l d => QUEUED
        RPUSH l 4 => QUEUED
        EXEC => [4, 1, 5]
        LRANGE l 0 -1 => ["0", "1", "2", "3", "4"]
        INFO stats => ~"*slotwise_all_shard_transactions:0\r\nslotwise_all_shard_scripts:0\r\n*"
        "##,
    );
}

#[test]
fn a_digest_is_unknown_until_the_run_that_brings_its_script_stands() {
    let server = Server::start(Setup::shards(32), &[]);
    let [mut bringer, mut other] = [(); 2].map(|()| server.connect());
    for round in 0..30 {
        let key = format!("counter{round}");
        let script =
            format!("for i = 1, 20000 do end return redis.call('INCR', ARGV[1]) --{round}");
        let digest = other.call(&["EVAL", "return redis.sha1hex(ARGV[1])", "0", &script]);
        bringer.send(&["EVAL", &script, "1", "a", &key]);
        // With no pause, so that some tries come while the trial is being undone.
        let (call, began) = (["EVALSHA", digest.text(), "1", &key, &key], Instant::now());
        let tries = std::iter::repeat_with(|| other.call(&call));
        let is_known = |reply: &Value| !Pattern::parse("-NOSCRIPT ...").matches(reply);
        let first = tries.take_while(|_| began.elapsed() < PATIENCE).find(is_known);
        assert_eq!((bringer.read(), first), (Value::Integer(1), Some(Value::Integer(2))));
    }
}

#[test]
fn a_transaction_on_trial_knows_the_digest_of_a_script_that_it_brings_again() {
    on_many_shards(
        r##"
        SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
        MULTI => OK
        EVAL "return redis.call('INCR', ARGV[1])" 1 a a => QUEUED
        EVAL "return 1" 1 a => QUEUED
        EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 a => QUEUED
        other: SCRIPT FLUSH => OK
        EXEC => [1, 1, 1]
        "##,
    );
}

#[test]
fn a_transaction_that_loads_a_script_is_never_undone() {
    on_many_shards(
        r##"
        MULTI => OK
        SCRIPT LOAD "return 1" => QUEUED
        EVAL "return redis.call('INCR', ARGV[1])" 1 l d => QUEUED
        EXEC => ["e0e1f9fabfc9d4800c877a703b823ac0578ff8db", 1]
        INFO stats => ~"*slotwise_all_shard_transactions:1\r\n*"
        "##,
    );
}

#[test]
fn a_script_with_too_much_to_undo_gets_every_shard() {
    on_many_shards(
        r##"
        EVAL "for i = 1, 110000 do redis.call('SET', KEYS[1] .. i, i) end return 1" 1 {a} => 1
        DBSIZE => 110000
        INFO stats => ~"*slotwise_all_shard_scripts:1\r\n*"
        "##,
    );
}

#[test]
fn large_values_come_back_from_wherever_a_trial_has_put_them() {
    on_many_shards(
        r##"
        EVAL "for i = 1, 3000 do redis.call('RPUSH', KEYS[1], i .. 'element') redis.call('HSETEX', KEYS[2], 'EX', 999, 'FIELDS', 1, i, i) redis.call('ZADD', KEYS[3], i, i) redis.call('XADD', KEYS[4], i, 'f', i) end redis.call('SETBIT', KEYS[5], 999999, 1)" 5 {a}l {a}h {a}z {a}x {a}s => nil
        EVAL "local call = redis.call call('LPOP', '{a}l') call('RENAME', '{a}l', '{a}z') call('LPOP', '{a}z') call('MOVE', '{a}h', 1) call('SELECT', 1) call('HDEL', '{a}h', 1) call('MOVE', '{a}h', 0) call('SELECT', 0) call('HDEL', '{a}h', 2) call('XTRIM', '{a}x', 'MAXLEN', call('XLEN', '{a}x') - 150) call('APPEND', '{a}s', 'x') call('EXPIRE', '{a}s', 999) call('COPY', '{a}s', '{a}t') call('APPEND', '{a}t', 'y') call('DEL', '{a}s') return call('INCR', 'b')" 1 {a} => 1
        EXISTS {a}l {a}s => 0
        LRANGE {a}z 0 0 => ["3element"]
        HLEN {a}h => 2998
        HTTL {a}h FIELDS 1 2 => [-2]
        XLEN {a}x => 2850
        GETRANGE {a}t 124999 -1 => "\x01xy"
        INFO keyspace => ~"*db0:keys=5,expires=1,*subexpiry=1\r\n"
        INFO stats => ~"*slotwise_all_shard_scripts:0\r\n*"
        "##,
    );
}

#[test]
fn info_says_which_scripts_need_every_shard_and_why() {
    on_many_shards(
        r##"
        EVAL "local call = redis.call return call(ARGV[1], KEYS[1])" 1 a INCR => 1
        INFO scripts => "# Scripts\r\n"
        EVAL "return redis.call('INCR', ARGV[1])" 1 a b => 1
        INFO scripts => ~"*:all_shard_runs=0,retries=1,starts_on=declared,cause=undeclared-key,command=incr\r\n"
        SCRIPT FLUSH => OK
        EVAL "return redis.call('DBSIZE')" 0 => 2
        EVAL "return redis.call('DBSIZE')" 0 => 2
        EVAL "return redis.call('DBSIZE')" 0 => 2
        INFO scripts => ~"*:all_shard_runs=3,retries=2,starts_on=all,cause=command,command=dbsize\r\n"
        CONFIG RESETSTAT => OK
        INFO scripts => ~"*:all_shard_runs=0,retries=0,starts_on=all,*"
        "##,
    );
}
