//! `MIGRATE`, and what may happen while its keys are on their way.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};

use super::{either, form};
use crate::support::{Client, Server, Setup, Transcript, Value, poll};

#[test]
fn keys_move_with_their_deadlines_unless_the_target_refuses() {
    let (source, target) =
        (Server::start(either(), &[]), Server::start(either(), &["--requirepass", "pw"]));
    let text = r#"
        MIGRATE TO a 1 30000                             => NOKEY
        MSET a 1 b 2 c 3 d 4                             => OK
        EXPIRE a 100                                     => 1
        MIGRATE TO a 1 30000 AUTH wrong                  => -ERR Target instance replied with error: WRONGPASS ...
        MIGRATE TO a 1 30000 AUTH pw                     => OK
        MIGRATE TO b 1 30000 COPY AUTH2 default pw       => OK
        MIGRATE TO "" 1 30000 KEYS b c gone              => -ERR Target instance replied with error: BUSYKEY ...
        MGET a b c                                       => [nil, "2", nil]
        MIGRATE TO b 1 30000 REPLACE                     => OK
        MIGRATE TO d 1 30000 KEYS d                      => -ERR When using MIGRATE KEYS option, the key argument ...
        MIGRATE TO d x 30000                             => -ERR value is not an integer or out of range
        COMMAND GETKEYS MIGRATE h 1 "" 0 1 AUTH keys KEYS x y => ["x", "y"]
        MULTI                                            => OK
        MIGRATE TO d 1 30000 AUTH pw                     => QUEUED
        DBSIZE                                           => QUEUED
        EXEC                                             => [OK, 0]
    "#;
    Transcript::new(&text.replace("TO ", &format!("127.0.0.1 {} ", target.port()))).run_on(&source);
    Transcript::new(
        r#"
        AUTH pw        => OK
        SELECT 1       => OK
        MGET a b c d   => ["1", "2", "3", "4"]
        TTL a          => 60..=100
        "#,
    )
    .run_on(&target);
}

/// A source in the middle of `MIGRATE` of the key `k`, to a target that the test plays.
struct Held {
    source: Server,
    migrator: Client,
    target: BufReader<TcpStream>,
}

impl Held {
    fn new() -> Self {
        Self::on(Server::start(Setup::shards(2), &[]), "RESTORE")
    }

    fn on(source: Server, restore: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (mut migrator, port) =
            (source.connect(), listener.local_addr().unwrap().port().to_string());
        migrator.run("SET k 1");
        migrator.send(&["MIGRATE", "127.0.0.1", &port, "k", "0", "30000"]);
        let mut held =
            Self { source, migrator, target: BufReader::new(listener.accept().unwrap().0) };
        held.expect("SELECT");
        held.acknowledge();
        held.expect(restore);
        held
    }

    #[track_caller]
    fn expect(&mut self, name: &str) -> Value {
        let command = Value::read(&mut self.target).unwrap();
        assert_eq!(command.items()[0].text(), name);
        command
    }

    fn acknowledge(&mut self) {
        self.target.get_mut().write_all(b"+OK\r\n").unwrap();
    }
}

#[test]
fn only_writes_to_a_key_in_transit_wait() {
    let mut held = Held::new();
    let (mut writer, mut other) = (held.source.connect(), held.source.connect());
    writer.send(&["INCR", "k"]);
    other.await_info("blocked_clients", "2");
    assert_eq!(
        (other.run("GET k"), other.run("INCR other")),
        (Value::bulk("1"), Value::Integer(1))
    );
    held.acknowledge();
    assert_eq!((held.migrator.read(), writer.read()), (Value::ok(), Value::Integer(1)));
}

#[test]
fn a_key_that_arrives_during_a_pause_is_deleted_after_it() {
    let mut held = Held::new();
    let mut other = held.source.connect();
    other.run("CLIENT PAUSE 60000 WRITE");
    let rounds = other.figure("slotwise_rounds");
    held.acknowledge();
    // Each look is a round, and so is each try at the deletion.
    let mut looks = 0;
    let has_tried_often = || {
        looks += 1;
        (other.figure("slotwise_rounds") > rounds + looks + 5).then_some(())
    };
    poll(has_tried_often).unwrap();
    assert_eq!(other.run("GET k"), Value::bulk("1"));
    other.run("CLIENT UNPAUSE");
    assert_eq!((held.migrator.read(), other.run("EXISTS k")), (Value::ok(), Value::Integer(0)));
}

#[test]
fn a_key_that_a_script_changes_unannounced_is_sent_again() {
    let mut held = Held::new();
    let mut other = held.source.connect();
    other.run(r#"EVAL "redis.call('set', 'k', 'newer')" 0"#);
    held.acknowledge();
    let again = held.expect("RESTORE");
    assert_eq!(again.items()[3..], [other.run("DUMP k"), Value::bulk("REPLACE")]);
    other.run(r#"EVAL "redis.call('del', 'k')" 0"#);
    held.acknowledge();
    for name in ["PING", "DEL"] {
        held.expect(name);
        held.acknowledge();
    }
    assert_eq!(held.migrator.read(), Value::ok());
}

#[test]
fn a_script_that_migrates_a_key_in_transit_comes_second() {
    for (change, reply, delivered) in
        [("", "NOKEY", Value::Integer(0)), ("redis.call('incr', 'k')", "OK", Value::Integer(1))]
    {
        let (mut held, other) = (Held::new(), Server::start(Setup::shards(1), &[]));
        let port = other.port();
        let script =
            format!("{change} return redis.call('migrate', '127.0.0.1', {port}, 'k', 0, 30000)");
        let mut runner = held.source.connect();
        runner.send(&["EVAL", &format!("redis.log(3, 'has begun') {script}"), "0"]);
        poll(|| held.source.log().contains("has begun").then_some(())).unwrap();
        held.acknowledge();
        // Any further request would now fail.
        drop(held.target);
        assert_eq!(
            (runner.read(), held.migrator.read()),
            (Value::Status(reply.into()), Value::ok())
        );
        assert_eq!(
            (runner.run("EXISTS k"), other.connect().run("EXISTS k")),
            (Value::Integer(0), delivered)
        );
    }
}

#[test]
fn a_script_that_migrates_a_key_which_only_waits_to_be_sent_comes_first() {
    let (mut held, other) = (Held::new(), Server::start(Setup::shards(1), &[]));
    let (mut runner, mut queued) = (held.source.connect(), held.source.connect());
    runner.run("SET second 2");
    let port = held.target.get_ref().local_addr().unwrap().port().to_string();
    queued.send(&["MIGRATE", "127.0.0.1", &port, "second", "0", "30000"]);
    runner.await_info("blocked_clients", "2");
    let script =
        format!("return redis.call('migrate', '127.0.0.1', {}, 'second', 0, 9000)", other.port());
    assert_eq!(runner.call(&["EVAL", &script, "0"]), Value::ok());
    held.acknowledge();
    assert_eq!((held.migrator.read(), queued.read()), (Value::ok(), Value::ok()));
    assert_eq!(
        (runner.run("DBSIZE").integer(), other.connect().run("GET second").text()),
        (0, "2")
    );
}

#[test]
fn a_key_stays_if_the_target_goes_away() {
    let Held { source, mut migrator, target } = Held::new();
    drop(target);
    assert_eq!(
        migrator.read(),
        Value::Error(b"IOERR error or timeout reading to target instance".into())
    );
    assert_eq!(source.connect().run("INCR k"), Value::Integer(2));
}

#[test]
fn a_key_stays_on_the_target_if_its_slot_is_lost_meanwhile() {
    let [first, mut second] = form([Setup::shards(2); 2], 2);
    let mut held = Held::on(first.server, "RESTORE-ASKING");
    second.ok(&format!("CLUSTER SETSLOT 7629 IMPORTING {}", first.id));
    second.ok(&format!("CLUSTER SETSLOT 7629 NODE {}", second.id));
    Transcript::new("DBSIZE ~> 0").run_on(&held.source);
    held.acknowledge();
    // Any further request would now fail.
    drop(held.target);
    assert_eq!(held.migrator.read(), Value::ok());
}

#[test]
fn a_source_that_has_become_a_replica_does_not_report_a_move() {
    let (mut held, primary) = (Held::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut other = held.source.connect();
    other.run(&format!("REPLICAOF 127.0.0.1 {}", primary.local_addr().unwrap().port()));
    held.acknowledge();
    assert!(matches!(held.migrator.read(), Value::Error(text) if text.starts_with(b"IOERR this")));
    assert_eq!(other.run("GET k"), Value::bulk("1"));
}

#[test]
fn waiting_for_a_replica_covers_the_deletion() {
    let source = Server::start(Setup::shards(2), &["--repl-diskless-sync-delay", "0"]);
    let replica = Server::start(Setup::shards(1), &[]);
    let mut follower = replica.connect();
    follower.run(&format!("REPLICAOF 127.0.0.1 {}", source.port()));
    follower.await_info("master_link_status", "up");
    let mut held = Held::on(source, "RESTORE");
    let mut other = held.source.connect();
    other.run("SET later 1");
    assert_eq!(other.run("WAIT 1 0"), Value::Integer(1));
    follower.run("CLIENT PAUSE 60000 WRITE");
    held.acknowledge();
    assert_eq!(
        (held.migrator.read(), held.migrator.run("WAIT 1 50")),
        (Value::ok(), Value::Integer(0))
    );
    follower.run("CLIENT UNPAUSE");
    assert_eq!(held.migrator.run("WAIT 1 0"), Value::Integer(1));
}
