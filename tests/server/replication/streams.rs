//! What a replica, and the loading of an append-only file, make of commands that the peers record.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use super::Member;
use super::mock::{frames, full_sync, greet, replica_of_mock};
use crate::support::{Peer, Server, Setup, Transcript, Value, poll};

/// A replica with the key `own`, and a primary that has sent it `commands`.
fn fed(flags: &[&str], commands: &[&str]) -> (Member, TcpStream, TcpListener) {
    let (replica, snapshot, listener) = replica_of_mock(flags);
    let (mut socket, _) = greet(&listener);
    socket.write_all(&[full_sync(&snapshot), frames(commands)].concat()).unwrap();
    (replica, socket, listener)
}

/// A server that has been started from an append-only file of `commands`.
fn replaying(flags: &[&str], commands: &[&str]) -> Server {
    let mut server = Server::start(Setup::shards(3), &[]);
    fs::write(server.dir().join("appendonly.aof"), frames(&[&["SET own 1"], commands].concat()))
        .unwrap();
    server.relaunch(Setup::shards(3), &[&["--appendonly", "yes"], flags].concat());
    server
}

#[track_caller]
fn applies(flags: &[&str], commands: &[&str], transcript: &str) {
    let commands = [commands, &["SET done 1"]].concat();
    let transcript = format!("EXISTS done ~> 1\n{transcript}");
    let (replica, _socket, _listener) = fed(flags, &commands);
    Transcript::new(&transcript).run_on(&replica.server);
    let server = replaying(flags, &commands);
    poll(|| server.log().contains("DB loaded").then_some(())).expect("the file loads");
    Transcript::new(&transcript).run_on(&server);
}

#[test]
fn commands_of_slot_moves_delete_keys_or_are_passed_over() {
    // The slots of a, b, c and d are 15495, 3300, 7365 and 11298.
    let commands = [
        "MSET a 1 b 1 {b}2 1 c 1 d 1",
        "CLUSTER SYNCSLOTS CONF ASM-TASK 1:2:3:migrate:completed:3200-3400",
        "CLUSTER SYNCSLOTS CONF SLOT-INFO 3200:1:0",
        "TRIMSLOTS RANGES 2 3200 3400 15495 15495",
        "CLUSTER SYNCSLOTS ESTABLISH SOURCE 1 NAME 2 SLOTSRANGE 1 2",
        "CLUSTER SYNCSLOTS ACK",
        "CLUSTER SETSLOT 7 MIGRATING 1 TIMEOUT 100",
        "MULTI",
        "CLUSTER FLUSHSLOT 7365 ASYNC",
        "SET a 2",
        "EXEC",
    ];
    let transcript = r#"
        MGET a b {b}2 c d          => ["2", nil, nil, nil, "1"]
        CLUSTER FLUSHSLOT 11298    => -ERR unknown subcommand ...
        "#;
    applies(&[], &commands, transcript);
}

#[test]
fn what_only_valkey_accepts_is_applied_but_refused_to_clients() {
    let commands = [
        "GEOADD g 1 1 a 2 2 b",
        "GEOSEARCHSTORE d g BYPOLYGON 3 0 0 3 0 0 3 STOREDIST",
        "HSETEX h PXAT 9000000000000000000 FIELDS 1 a 1",
        "HSET h b 1",
        "HPEXPIREAT h 9000000000000000000 FIELDS 1 b",
        r##"FUNCTION LOAD "#!lua name=l\nlocal v = server.VALKEY_VERSION_NUM\nserver.register_function{function_name='f', callback=function() return server.call('GET', 'own') end, flags={'no-writes'}}""##,
        r##"FUNCTION LOAD "#!lua name=m\nredis.register_function{function_name='g', callback=function() return server.call('MGET', 'own', 'done') end, flags={'no-writes'}}""##,
    ];
    let transcript = r#"
        ZRANGE d 0 -1 WITHSCORES       => ["a", "45.57309649670265"]
        HPEXPIRETIME h FIELDS 2 a b    => [70368744177663, 70368744177663]
        FCALL_RO f 0                   => "1"
        FCALL_RO g 0                   => ["1", "1"]
        EVAL "return server" 0         => -ERR user_script:1: Script attempted to access nonexistent ...
        REPLICAOF NO ONE               => OK
        GEOSEARCHSTORE d g BYPOLYGON 3 0 0 3 0 0 3     => -ERR syntax error
        HPEXPIREAT h 9000000000000000000 FIELDS 1 b    => -ERR invalid expire time ...
        "#;
    applies(&[], &commands, transcript);
}

#[test]
fn a_primary_s_strings_may_be_longer_than_the_replica_s_limit() {
    let commands = [
        "SETRANGE a 2000000 x",
        "APPEND a y",
        "SETBIT b 16000000 1",
        "BITFIELD c SET u8 #2000000 1",
    ];
    let transcript = "STRLEN a => 2000002\nSTRLEN b => 2000001\nSTRLEN c => 2000001";
    applies(&["--proto-max-bulk-len", "1mb"], &commands, transcript);
}

#[test]
#[ignore = "needs Valkey"]
fn polygons_hold_what_they_hold_in_valkey() {
    let mut primary = Member::start(Setup::Peer(Peer::Valkey), &[]);
    let mut replica = Member::start(Setup::shards(2), &[]);
    replica.follow(&primary);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut stored = 0;
    for round in 0..200 {
        let [east, north] = [150.0, 50.0].map(|limit| (rng.f64() * 2.0 - 1.0) * limit);
        let (size, corners) = (3.0 * 10_f64.powi(rng.i32(-3..=1)), rng.usize(3..8));
        let mut point = || format!("{} {}", east + rng.f64() * size, north + rng.f64() * size);
        let places = Vec::from_iter((0..50).map(|name| format!("{} {name}", point()))).join(" ");
        let polygon = Vec::from_iter((0..corners).map(|_| point())).join(" ");
        let options = ["", "STOREDIST", "COUNT 3", "COUNT 3 ANY", "DESC COUNT 2"][round % 5];
        primary.run(&format!("GEOADD g{round} {places}"));
        let search = format!("GEOSEARCHSTORE d{round} g{round} BYPOLYGON {corners} {polygon}");
        stored += primary.run(&format!("{search} {options}")).integer();
    }
    assert!(stored > 500, "{stored}");
    replica.catch_up_with(&mut primary);
}

const REFUSED_BY_DATA: &[&str] = &[
    "BF.RESERVE f 0.001 1 NONSCALING",
    "BF.ADD f first",
    "BF.ADD f second",
    "MULTI",
    "LPUSH own x",
    "INCR own",
    "EXEC",
];

#[test]
fn a_command_that_the_data_refuses_is_counted_and_passed_over() {
    let transcript = "GET own => \"2\"\nINFO stats => ~\"*unexpected_error_replies:2*\"";
    applies(&[], REFUSED_BY_DATA, transcript);
}

#[test]
fn propagation_error_behavior_says_where_a_failure_ends_the_server() {
    let flags = |behavior| ["--propagation-error-behavior", behavior];
    let ends = |server: &mut Server| {
        assert!(!server.wait_for_exit().success());
        assert!(server.log().contains("propagation-error-behavior says to stop"));
    };
    for behavior in ["panic", "panic-on-replicas"] {
        ends(&mut fed(&flags(behavior), REFUSED_BY_DATA).0.server);
    }
    ends(&mut replaying(&flags("panic"), REFUSED_BY_DATA));

    let server = replaying(&flags("panic-on-replicas"), REFUSED_BY_DATA);
    poll(|| server.log().contains("DB loaded").then_some(())).expect("the file loads");
    let writable = [flags("panic"), ["--replica-read-only", "no"]].concat();
    let (replica, _socket, _listener) = fed(&writable, REFUSED_BY_DATA);
    Transcript::new(r#"GET own ~> "2""#).run_on(&replica.server);
}

#[test]
fn a_command_that_is_not_understood_halts_the_link_and_fails_the_file() {
    for command in [
        "NOSUCH k",
        "SET k v NEWER",
        "HSETEX h NEWER FIELDS 1 f v",
        "BF.INSERT f TIGHTENING 0.5 ITEMS a",
        "SELECT 16",
        r#"RESTORE k 0 "\x07\x81\x9e\x8f\xa6\xa1\xdb\xa5\x78\x01\x00\x0a\x00\x00\x00\x00\x00\x00\x00\x00\x00""#,
        r##"FUNCTION LOAD "#!js name=l\n1""##,
    ] {
        let (mut replica, _socket, listener) = fed(&[], &["MULTI", command, "EXEC"]);
        let is_halted = |text: String| text.contains("was answered").then_some(());
        poll(|| is_halted(replica.client.info("slotwise_link_halted_by"))).expect(command);
        assert_eq!(replica.client.info("master_link_status"), "down");
        replica.run(&format!("REPLICAOF 127.0.0.1 {}", listener.local_addr().unwrap().port()));
        assert_eq!(greet(&listener).1[1..], ["?", "-1"]);
        assert!(!replaying(&[], &[command]).wait_for_exit().success(), "{command}");
    }
}

#[test]
fn a_recorded_script_runs_although_its_command_has_been_renamed() {
    let commands = [r#"EVAL "redis.pcall('NOSUCH') redis.call('INCR', 'own') error('x')" 0"#];
    applies(&["--rename-command", "EVAL", "other"], &commands, r#"GET own => "2""#);
}

#[test]
fn a_replica_that_cannot_save_exits_at_the_next_write_unless_told_to_go_on() {
    for ignores in ["no", "yes"] {
        let (mut replica, mut socket, _listener) =
            fed(&["--replica-ignore-disk-write-errors", ignores], &[]);
        replica.client.await_info("master_link_status", "up");
        let obstacle = replica.server.dir().join("dump.rdb");
        fs::remove_file(&obstacle).and_then(|()| fs::create_dir(&obstacle)).unwrap();
        replica.run("CONFIG SET save \"3600 1\"");
        replica.run("BGSAVE");
        replica.client.await_info("rdb_last_bgsave_status", "err");
        socket.write_all(&frames(&["PING"])).unwrap();
        replica.client.await_info("slave_repl_offset", "14");
        socket.write_all(&frames(&["INCR own"])).unwrap();
        if ignores == "yes" {
            poll(|| (replica.run("GET own") == Value::bulk("2")).then_some(())).unwrap();
        } else {
            assert!(!replica.server.wait_for_exit().success());
            assert!(replica.server.log().contains("set replica-ignore-disk-write-errors"));
        }
    }
}

#[test]
fn a_long_pop_is_sent_in_pieces() {
    let (mut primary, mut replica) = Member::pair(&[]);
    let members = (0..3000).map(|member| member.to_string());
    primary
        .client
        .call(&Vec::from_iter(["SADD", "set"].map(String::from).into_iter().chain(members)));
    primary.run("SPOP set 2049");
    replica.catch_up_with(&mut primary);
    assert!(replica.client.info("cmdstat_srem").starts_with("calls=3,"));
}
