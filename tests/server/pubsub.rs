//! Channels, patterns and keyspace notifications.

use crate::support::{Server, Setup, Transcript, poll, transcript};

#[test]
fn a_message_reaches_each_matching_subscription() {
    transcript(
        r#"
        a: SUBSCRIBE news sport  => ["subscribe", "news", 1]
        a:                       => ["subscribe", "sport", 2]
        a: PSUBSCRIBE n*         => ["psubscribe", "n*", 3]
        b: HELLO 3               => *
        b: SSUBSCRIBE news       => push["ssubscribe", "news", 1]
        PUBLISH news hello       => 2
        SPUBLISH news there      => 1
        a:                       => ["message", "news", "hello"]
        a:                       => ["pmessage", "n*", "news", "hello"]
        b:                       => push["smessage", "news", "there"]
        PUBSUB CHANNELS s*       => ["sport"]
        PUBSUB NUMSUB news none  => ["news", 1, "none", 0]
        PUBSUB NUMPAT            => 1
        CLIENT LIST TYPE pubsub  => ~"*flags=P db=0 sub=2 psub=1 ssub=0 *"
        a: .close
        PUBSUB NUMPAT            ~> 0
        b: RESET                 => RESET
        PUBSUB SHARDCHANNELS     => []
        "#,
    );
}

#[test]
fn a_resp2_subscriber_may_send_few_commands() {
    transcript(
        r#"
        .raw "SUBSCRIBE c\r\nGET k\r\nPING\r\nUNSUBSCRIBE\r\nPUNSUBSCRIBE\r\nPING\r\nQUIT\r\n"
        => ["subscribe", "c", 1]
        => -ERR Can't execute 'get': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context
        => ["pong", ""]
        => ["unsubscribe", "c", 0]
        => ["punsubscribe", nil, 0]
        => PONG
        => OK
        => closed
        "#,
    );
}

#[test]
fn pushes_keep_their_place_among_a_pipelines_replies() {
    Transcript::new(
        r#"
        HELLO 3                         => *
        SUBSCRIBE __keyevent@0__:set c  => push["subscribe", *, 1]
        => push["subscribe", "c", 2]
        .raw "MSET a 1 b 2\r\nPING\r\nPUBLISH c x\r\nRENAME a d\r\nSET e 3\r\nMGET d e\r\n"
        => OK
        => push["message", "__keyevent@0__:set", "a"]
        => push["message", "__keyevent@0__:set", "b"]
        => PONG
        => 1
        => push["message", "c", "x"]
        => OK
        => OK
        => push["message", "__keyevent@0__:set", "e"]
        => ["1", "3"]
        "#,
    )
    .flags(&["--notify-keyspace-events", "E$"])
    .run();
}

#[test]
fn each_class_of_event_is_announced() {
    transcript(
        r#"
        CONFIG SET notify-keyspace-events KAnm    => OK
        a: PSUBSCRIBE __keyspace@0__:*            => *
        GET none       => nil
        RPUSH l x      => 1
        LPOP l         => "x"
        SET s v PX 1   => OK
        a: => ["pmessage", *, "__keyspace@0__:none", "keymiss"]
        a: => ["pmessage", *, "__keyspace@0__:l", "new"]
        a: => ["pmessage", *, "__keyspace@0__:l", "rpush"]
        a: => ["pmessage", *, "__keyspace@0__:l", "lpop"]
        a: => ["pmessage", *, "__keyspace@0__:l", "del"]
        a: => ["pmessage", *, "__keyspace@0__:s", "new"]
        a: => ["pmessage", *, "__keyspace@0__:s", "set"]
        a: => ["pmessage", *, "__keyspace@0__:s", "expire"]
        a: => ["pmessage", *, "__keyspace@0__:s", "expired"]
        "#,
    );
}

#[test]
fn overwritten_keys_and_changed_fields_are_announced() {
    transcript(
        r#"
        CONFIG SET notify-keyspace-events Ehoc  => OK
        a: PSUBSCRIBE *  => *
        MSET k 1 s 1     => OK
        SET k 2          => OK
        INCR k           => 3
        RPUSH l x        => 1
        RENAME l s       => OK
        a: => ["pmessage", *, "__keyevent@0__:overwritten", "k"]
        a: => ["pmessage", *, "__keyevent@0__:overwritten", "s"]
        a: => ["pmessage", *, "__keyevent@0__:type_changed", "s"]
        CONFIG SET notify-keyspace-events hSTIV => OK
        HSET h f 1 gg 2  => 2
        HDEL h f none    => 1
        a: => ["pmessage", *, "__subkeyspace@0__:h", "hset|1:f,2:gg"]
        a: => ["pmessage", *, "__subkeyevent@0__:hset", "1:h|1:f,2:gg"]
        a: => ["pmessage", *, "__subkeyspaceitem@0__:h\nf", "hset"]
        a: => ["pmessage", *, "__subkeyspaceitem@0__:h\ngg", "hset"]
        a: => ["pmessage", *, "__subkeyspaceevent@0__:hset|h", "1:f,2:gg"]
        a: => ["pmessage", *, "__subkeyspace@0__:h", "hdel|1:f"]
        "#,
    );
}

#[test]
fn a_slow_subscriber_is_closed_and_the_others_get_everything() {
    let message = "m".repeat(100_000);
    for setup in Setup::all() {
        let server = Server::start(setup, &["--client-output-buffer-limit", "pubsub 1mb 0 0"]);
        let [mut slow, mut quick, mut publisher] = [(); 3].map(|()| server.connect());
        slow.run("SUBSCRIBE c");
        quick.run("SUBSCRIBE c");
        for _ in 0..200 {
            publisher.call(&["PUBLISH", "c", &message]);
            assert!(quick.read().items()[2].text() == message);
        }
        poll(|| (publisher.run("PUBSUB NUMSUB c").items()[1].integer() == 1).then_some(()))
            .unwrap();
    }
}

#[test]
fn confirmations_keep_their_place_in_a_pipeline() {
    transcript(
        r#"
        HELLO 3 => *
        .raw "INCR a\r\nSUBSCRIBE c\r\nGETDEL a\r\nINCR b\r\nPSUBSCRIBE p\r\nGETDEL b\r\n" => 1
        => push["subscribe", "c", 1]
        => "1"
        => 1
        => push["psubscribe", "p", 2]
        => "1"
        "#,
    );
}

#[test]
fn a_move_across_shards_announces_its_push_first() {
    transcript(
        r#"
        RPUSH a x                              => 1
        CONFIG SET notify-keyspace-events Elg  => OK
        other: PSUBSCRIBE *                    => *
        LMOVE a b RIGHT LEFT                   => "x"
        other: => ["pmessage", *, "__keyevent@0__:lpush", "b"]
        other: => ["pmessage", *, "__keyevent@0__:rpop", "a"]
        other: => ["pmessage", *, "__keyevent@0__:del", "a"]
        "#,
    );
}

#[test]
fn a_subscriber_may_not_use_a_subcommand_that_is_named_like_an_allowed_command() {
    transcript(
        r#"
        SUBSCRIBE news   => ["subscribe", "news", 1]
        SLOWLOG RESET    => -ERR Can't execute 'slowlog|reset': ...
        LATENCY RESET    => -ERR Can't execute 'latency|reset': ...
        RESET            => RESET
        "#,
    );
}
