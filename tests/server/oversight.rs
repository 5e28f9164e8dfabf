//! `MONITOR`, `SLOWLOG`, `CLIENT PAUSE` and `maxmemory`.

use crate::support::{Server, Setup, Transcript, transcript};

#[test]
fn a_monitor_sees_whole_commands_in_order_without_secrets() {
    transcript(
        r#"
        m: MONITOR  => OK
        .raw "MSET a 1 b \"x\\ny\"\r\nPING\r\nCONFIG GET hz\r\nAUTH u p\r\nSELECT 1\r\nMULTI\r\nGET a\r\nEXEC\r\n"
        m: => ~"* [0 127.0.0.1:*] \"MSET\" \"a\" \"1\" \"b\" \"x\\ny\""
        m: => ~"*] \"PING\""
        m: => ~"*] \"AUTH\" \"(redacted)\" \"(redacted)\""
        m: => ~"* [1 *] \"SELECT\" \"1\""
        m: => ~"* [1 *] \"MULTI\""
        m: => ~"*] \"GET\" \"a\""
        m: => ~"*] \"EXEC\""
        m: RESET    => RESET
        "#,
    );
}

#[test]
fn the_slow_log_keeps_the_newest_entries_shortened() {
    Transcript::new(
        r#"
        CLIENT SETNAME me                      => OK
        DEBUG SLEEP 0.02                       => OK
        SLOWLOG GET 1                          => [[*, *, 20000..=60000000, ["DEBUG", "SLEEP", "0.02"], ~"127.0.0.1:*", "me"]]
        CONFIG SET slowlog-log-slower-than 0   => OK
        MSET a "x"*130 b 2 c 3                 => OK
        SLOWLOG GET 1                          => [[*, *, *, ["MSET", "a", ~"x*x... (2 more bytes)", "... (4 more arguments)"], *, *]]
        CONFIG SET masterauth secret           => OK
        SLOWLOG GET 1                          => [[*, *, *, ["CONFIG", "SET", "masterauth", "(redacted)"], *, *]]
        SLOWLOG LEN                            => 3
        CONFIG SET slowlog-log-slower-than -1  => OK
        SLOWLOG RESET                          => OK
        SLOWLOG GET                            => []
        "#,
    )
    .flags(&["--slowlog-max-len", "3", "--slowlog-entry-max-argc", "4"])
    .run();
}

#[test]
fn a_pause_holds_back_writes_and_expiry_until_it_ends() {
    transcript(
        r#"
        .raw "MULTI\r\nSET old v PX 1\r\nCLIENT PAUSE 100000 WRITE\r\nEXEC\r\n" => OK
        => QUEUED
        => QUEUED
        => [OK, OK]
        w: .raw "GET k\r\nSET k v\r\nGET k\r\n" => nil
        INFO clients     ~> ~"*blocked_clients:1\r\n*"
        MGET k old       ~> [nil, nil]
        DBSIZE           => 1
        CLIENT UNPAUSE   => OK
        w:               => OK
        w:               => "v"
        CLIENT PAUSE 20  => OK
        w: PING          => PONG
        "#,
    );
}

#[test]
fn full_memory_refuses_only_what_could_grow() {
    transcript(
        r#"
        MSET a 1 b 2                   => OK
        MULTI                          => OK
        INCR a                         => QUEUED
        other: CONFIG SET maxmemory 1  => OK
        EXEC                           => -EXECABORT Transaction discarded because of: OOM command not allowed ...
        SET c 3                        => -OOM command not allowed when used memory > 'maxmemory'.
        DEL b                          => 1
        CONFIG SET maxmemory 0         => OK
        INCR a                         => 2
        MEMORY USAGE a                 => 1..=100
        MEMORY USAGE b                 => nil
        "#,
    );
}

#[test]
fn a_wait_that_is_ended_with_an_error_counts_as_a_failure() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let (mut waiter, mut client) = (server.connect(), server.connect());
        let id = waiter.run("CLIENT ID").integer();
        waiter.send(&["BLPOP", "list", "0"]);
        client.await_info("blocked_clients", "1");
        client.run(&format!("CLIENT UNBLOCK {id} ERROR"));
        assert_eq!(client.info("errorstat_UNBLOCKED"), "count=1");
        assert!(client.info("cmdstat_blpop").contains("rejected_calls=0,failed_calls=1"));
    }
}

#[test]
fn a_tiny_output_limit_spares_small_replies() {
    transcript(
        r#"
        CONFIG SET client-output-buffer-limit "normal 10 0 0" => OK
        MSET small "v"*500 large "v"*100000 => OK
        GET small                           => "v"*500
        GET large                           => closed
        "#,
    );
}
