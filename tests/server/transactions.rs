//! `MULTI`, `EXEC` and `WATCH`.

use crate::support::{Server, Setup, Value, transcript};

#[test]
fn a_transaction_spans_shards_and_databases() {
    transcript(
        r#"
        MULTI              => OK
        MSET a 1 b 2       => QUEUED
        RENAME a c         => QUEUED
        LPUSH b x          => QUEUED
        SELECT 1           => QUEUED
        SET a other        => QUEUED
        DBSIZE             => QUEUED
        b: DBSIZE          => 0
        EXEC               => [OK, OK, -"WRONGTYPE Operation against a key holding the wrong kind of value", OK, OK, 1]
        GET a              => "other"
        b: MGET a b c      => [nil, "2", "1"]
        .raw "MULTI\r\nINCR n\r\nEXEC\r\nMULTI\r\nEXEC\r\nINCR n\r\n" => OK
        => QUEUED
        => [1]
        => OK
        => []
        => 2
        "#,
    );
}

#[test]
fn a_refused_command_spoils_the_transaction() {
    transcript(
        r#"
        EXEC         => -ERR EXEC without MULTI
        DISCARD      => -ERR DISCARD without MULTI
        MULTI        => OK
        MULTI        => -ERR MULTI calls can not be nested
        WATCH a      => -ERR WATCH inside MULTI is not allowed
        SET a 1      => QUEUED
        EXEC         => [OK]
        MULTI        => OK
        SET a 2      => QUEUED
        SHUTDOWN     => -ERR Command not allowed inside a transaction
        EXEC         => -EXECABORT Transaction discarded because of previous errors.
        MULTI        => OK
        SET a 3      => QUEUED
        EXEC now     => -EXECABORT Transaction discarded because of: wrong number of arguments for 'exec' command
        GET a        => "1"
        # A refused EXEC ends a watch even without MULTI.
        WATCH a      => OK
        SET a 4      => OK
        EXEC now     => -EXECABORT ...
        MULTI        => OK
        EXEC         => []
        "#,
    );
}

#[test]
fn every_kind_of_change_breaks_a_watch() {
    for (change, outcome) in [
        ("SET a 2", "nil-array"),
        ("SET b new", "nil-array"),
        ("RENAME a z", "nil-array"),
        ("PEXPIRE a 1", "nil-array"),
        ("FLUSHALL", "nil-array"),
        ("SWAPDB 0 1", "nil-array"),
        ("SET other 1", "[PONG]"),
        ("DEL b", "[PONG]"),
        ("SWAPDB 1 2", "[PONG]"),
    ] {
        transcript(&format!(
            "SET a 1 => OK\nWATCH a b => OK\nb: {change} => *\n\
             MULTI => OK\nPING => QUEUED\nEXEC => {outcome}\n\
             b: SET a 3 => OK\nMULTI => OK\nEXEC => []"
        ));
    }
}

#[test]
fn a_watched_key_that_expires_breaks_the_watch_unless_it_already_had() {
    transcript(
        r#"
        DEBUG SET-ACTIVE-EXPIRE 0  => OK
        SET stale v PX 1           => OK
        .sleep 5
        WATCH stale                => OK
        MULTI                      => OK
        EXEC                       => []
        .raw "SET k v PX 300\r\nWATCH k\r\nEXISTS k\r\n" => OK
        => OK
        => 1
        .sleep 305
        MULTI                      => OK
        EXEC                       => nil-array
        "#,
    );
}

#[test]
fn waiters_see_only_the_end_of_a_transaction_which_itself_never_blocks() {
    transcript(
        r#"
        one: BLPOP a 0
        INFO clients                ~> ~"*blocked_clients:1\r\n*"
        MULTI                       => OK
        BLPOP a b 0                 => QUEUED
        BLMOVE a b LEFT LEFT 0      => QUEUED
        RPUSH a first second        => QUEUED
        LPOP a                      => QUEUED
        EXEC                        => [nil-array, nil, 2, "first"]
        one:                        => ["a", "second"]
        "#,
    );
}

#[test]
fn later_commands_see_a_configuration_that_the_transaction_set() {
    transcript(
        r#"
        MULTI                                => OK
        CONFIG SET list-max-listpack-size 1  => QUEUED
        CONFIG SET hz 20                     => QUEUED
        RPUSH l a b                          => QUEUED
        OBJECT ENCODING l                    => QUEUED
        EXEC                                 => [OK, OK, 2, "quicklist"]
        CONFIG GET list-max-listpack-size    => ["list-max-listpack-size", "1"]
        "#,
    );
}

#[test]
fn replies_keep_their_resp3_shapes_inside_a_transaction() {
    transcript(
        r#"
        HELLO 3                   => *
        MULTI                     => OK
        ZADD z 2.5 m              => QUEUED
        HSET h f v                => QUEUED
        SADD s m                  => QUEUED
        ZRANGE z 0 -1 WITHSCORES  => QUEUED
        HGETALL h                 => QUEUED
        SMEMBERS s                => QUEUED
        GET none                  => QUEUED
        EXEC                      => [1, 1, 1, [["m", double"2.5"]], {"f": "v"}, set["m"], null]
        "#,
    );
}

#[test]
fn a_transaction_is_the_same_whether_it_arrives_whole_or_in_pieces() {
    const COMMANDS: &str = "MULTI, INCR a, EXEC, \
        MULTI, MSET b 2 c 3, RENAME b d, LPUSH a x, BLPOP none 0, MGET a b c d, DEL c d, EXEC, \
        GET a, MULTI, RPUSH list 1 2, LPOP list, EXEC, MULTI, INCR a, GET, EXEC, \
        MULTI, INCR a, DISCARD, MULTI, INCR a, PING, EXEC, MULTI, INCR a, EXEC now, GET a";
    let commands = Vec::from_iter(COMMANDS.split(", ").map(|it| Vec::from_iter(it.split(' '))));
    for setup in Setup::all() {
        let [whole, in_pieces] = [commands.len(), 1].map(|depth| {
            // Under `everysec`, Redis may reply before it has written to the file.
            let server = Server::start(setup, &["--appendonly", "yes", "--appendfsync", "no"]);
            let (mut client, mut waiter) = (server.connect(), server.connect());
            waiter.send(&["BLPOP", "list", "0"]);
            client.await_info("blocked_clients", "1");
            let replies: Vec<Value> =
                commands.chunks(depth).flat_map(|chunk| client.pipeline(chunk)).collect();
            let popped = waiter.read();
            let counts = ["multi", "exec", "incr", "mset", "lpush", "get"].map(|name| {
                let line = client.info(&format!("cmdstat_{name}"));
                Vec::from_iter(line.split(',').filter(|it| it.contains("calls=")).map(String::from))
            });
            let file = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
            let journal = std::fs::read_to_string(file).unwrap().to_uppercase();
            (replies, popped, counts, journal.matches("MULTI").count())
        });
        assert_eq!(whole, in_pieces, "{setup:?}");
    }
}
