//! Client-side caching.

use crate::support::{Server, Setup, Transcript, Value, transcript};

#[test]
fn a_read_is_invalidated_once_and_after_its_reply() {
    transcript(
        r#"
        HELLO 3             => *
        CLIENT TRACKING ON  => OK
        .raw "MGET a b\r\nSET a 1\r\nSET a 2\r\nPING\r\n" => [null, null]
        => OK
        => push["invalidate", ["a"]]
        => OK
        => PONG
        other: SET b 1      => OK
        => push["invalidate", ["b"]]
        .raw "MULTI\r\nSET c 1 PX 100\r\nEXISTS c\r\nEXEC\r\n" => OK
        => QUEUED
        => QUEUED
        => [OK, 1]
        => push["invalidate", ["c"]]
        other: FLUSHALL     => OK
        => push["invalidate", null]
        CLIENT TRACKING OFF => OK
        GET a               => null
        other: SET a 3      => OK
        PING                => PONG
        "#,
    );
}

#[test]
fn opting_in_covers_one_command_or_one_transaction() {
    transcript(
        r#"
        HELLO 3                          => *
        CLIENT TRACKING ON OPTIN NOLOOP  => OK
        CLIENT CACHING NO                => -ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.
        .raw "GET a\r\nCLIENT CACHING YES\r\nGET b\r\nGET c\r\n" => null
        => OK
        => null
        => null
        CLIENT CACHING YES               => OK
        MULTI                            => OK
        GET d                            => QUEUED
        GET e                            => QUEUED
        EXEC                             => [null, null]
        SET d own                        => OK
        other: MSET a 1 b 1 c 1 d 1 e 1  => OK
        => push["invalidate", ["b"]]
        => push["invalidate", ["e"]]
        PING                             => PONG
        "#,
    );
}

#[test]
fn a_broadcast_has_all_of_a_commands_keys_with_the_prefix() {
    transcript(
        r#"
        HELLO 3                                      => *
        CLIENT TRACKING ON BCAST PREFIX u PREFIX us  => -ERR Prefix 'u' overlaps with another provided prefix 'us'. ...
        CLIENT TRACKING ON BCAST PREFIX user:        => OK
        CLIENT TRACKINGINFO                          => {"flags": set["on", "bcast"], "redirect": 0, "prefixes": ["user:"]}
        other: MSET user:1 a job:1 b user:2 c        => OK
        => push["invalidate", unordered["user:1", "user:2"]]
        "#,
    );
}

#[test]
fn past_the_limit_of_keys_some_are_invalidated() {
    Transcript::new(
        r#"
        HELLO 3             => *
        CLIENT TRACKING ON  => OK
        MGET a b c          => *
        => push["invalidate", [*]]
        other: INFO stats   ~> ~"*tracking_total_keys:2\r\n*"
        "#,
    )
    .flags(&["--tracking-table-max-keys", "2"])
    .run();
}

#[test]
fn invalidations_can_go_to_a_resp2_subscriber_until_it_leaves() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let (mut listener, mut reader) = (server.connect(), server.connect().resp3());
        let id = listener.run("CLIENT ID").integer();
        listener.run("SUBSCRIBE __redis__:invalidate");
        assert_eq!(reader.run(&format!("CLIENT TRACKING ON REDIRECT {id}")), Value::ok());
        reader.pipeline(&[["GET", "a"], ["GET", "b"], ["INCR", "a"]]);
        assert_eq!(listener.read().items()[2].items(), [Value::bulk("a")]);
        assert_eq!(reader.run(&format!("CLIENT KILL ID {id}")).integer(), 1);
        assert_eq!(reader.run("INCR b").integer(), 1);
        assert_eq!(reader.read().items()[0], Value::bulk("tracking-redir-broken"));
    }
}

#[test]
fn watched_and_tracked_keys_are_counted_as_they_come_and_go() {
    transcript(
        r#"
        WATCH a b                  => OK
        other: WATCH b c           => OK
        INFO clients               ~> ~"*total_watched_keys:3\r\n*"
        other: UNWATCH             => OK
        INFO clients               ~> ~"*total_watched_keys:2\r\n*"
        MULTI                      => OK
        EXEC                       => []
        INFO clients               ~> ~"*total_watched_keys:0\r\n*"
        CLIENT TRACKING ON         => OK
        other: CLIENT TRACKING ON  => OK
        MGET a b                   => *
        other: MGET b c            => *
        INFO stats                 ~> ~"*tracking_total_keys:3\r\ntracking_total_items:4\r\n*"
        SET b 1                    => OK
        INFO stats                 ~> ~"*tracking_total_keys:2\r\ntracking_total_items:2\r\n*"
        FLUSHALL                   => OK
        INFO stats                 ~> ~"*tracking_total_keys:0\r\ntracking_total_items:0\r\n*"
        "#,
    );
}

#[test]
fn a_broadcast_spares_only_a_noloop_writer_and_reaches_every_matching_prefix() {
    transcript(
        r#"
        a: HELLO 3                                         => *
        b: HELLO 3                                         => *
        c: HELLO 3                                         => *
        a: CLIENT TRACKING ON BCAST PREFIX user: NOLOOP    => OK
        b: CLIENT TRACKING ON BCAST PREFIX user: PREFIX z  => OK
        c: CLIENT TRACKING ON BCAST                        => OK
        resp2: CLIENT TRACKING ON BCAST PREFIX user:       => OK
        INFO stats                                         => ~"*tracking_total_prefixes:3\r\n*"
        a: MSET user:1 x job:1 x user:1 y                  => OK
        b: => push["invalidate", ["user:1"]]
        c: => push["invalidate", unordered["job:1", "user:1"]]
        b: SET user:2 x                                    => OK
        a: => push["invalidate", ["user:2"]]
        b: => push["invalidate", ["user:2"]]
        c: => push["invalidate", ["user:2"]]
        b: CLIENT TRACKING OFF                             => OK
        c: .close
        INFO stats                                         ~> ~"*tracking_total_prefixes:1\r\n*"
        SET user:3 x                                       => OK
        a: => push["invalidate", ["user:3"]]
        b: PING                                            => PONG
        resp2: PING                                        => PONG
        "#,
    );
}

#[test]
fn broadcasts_are_redirected_for_each_tracker_that_is_not_spared() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let [mut listener, mut quiet, mut other] = [(); 3].map(|()| server.connect());
        let id = listener.run("CLIENT ID").integer();
        listener.run("SUBSCRIBE __redis__:invalidate");
        let track = format!("CLIENT TRACKING ON REDIRECT {id} BCAST PREFIX k");
        assert_eq!(quiet.run(&format!("{track} NOLOOP")), Value::ok());
        assert_eq!(other.run(&track), Value::ok());
        let long = "k".repeat(10_000);
        quiet.run("SET k1 v");
        other.run(&format!("SET {long} v"));
        for key in ["k1", &long, &long] {
            assert_eq!(listener.read().items()[2].items(), [Value::bulk(key)]);
        }
        assert_eq!(listener.run("PING").items()[0], Value::bulk("pong"));
    }
}

#[test]
fn a_writer_goes_on_although_a_tracker_reads_nothing() {
    let server = Server::start(Setup::shards(2), &[]);
    let (mut tracker, mut writer) = (server.connect().resp3(), server.connect());
    tracker.run("CLIENT TRACKING ON BCAST");
    for number in 0..300 {
        let key = format!("{number}{}", "k".repeat(100_000));
        assert_eq!(writer.call(&["SET", &key, "v"]), Value::ok());
    }
    assert!(writer.figure("client_recent_max_output_buffer") > 0, "the socket has taken it all");
}

#[test]
fn a_waiter_whose_move_invalidates_a_key_gets_its_reply_and_goes_on() {
    transcript(
        r#"
        cache: HELLO 3             => *
        cache: CLIENT TRACKING ON  => OK
        cache: LLEN done           => 0
        worker: .raw "BLMOVE jobs done LEFT LEFT 0\r\nLLEN done\r\n"
        INFO clients               ~> ~"*blocked_clients:1\r\n*"
        LPUSH jobs a               => 1
        worker: => "a"
        worker: => 1
        cache: => push["invalidate", ["done"]]
        "#,
    );
}
