//! Snapshots and the append-only file, through restarts, and to and from the peers.

mod mishaps;
mod releases;
mod resources;
mod save_points;

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::support::dataset::{Description, FAR, Keys, assert_same, describe, fill};
use crate::support::{Backend, Client, Peer, Server, Setup, Transcript, Value, poll, transcript};

const APPENDING: &[&str] = &["--appendonly", "yes", "--appendfsync", "always"];
const LIBRARY: &str =
    r##"FUNCTION LOAD "#!lua name=lib\nredis.register_function('one', function() return 1 end)""##;
/// Commands do not say when a consumer was last seen.
const CONSUMER_TIMES: &[&str] = &["seen-time", "active-time", "radix-tree-nodes"];

fn filled(server: &Server, groups: &[Keys]) -> (Client, Description) {
    let mut client = server.connect();
    fill(&mut client, groups);
    assert_eq!(client.run(LIBRARY).text(), "lib");
    client.pipeline(&[&["SELECT", "9"][..], &["SET", "elsewhere", "9"], &["SELECT", "0"]]);
    let description = describe(&mut client);
    (client, description)
}

#[track_caller]
fn assert_holds(server: &Server, expected: &Description, ignored: &[&str]) {
    let mut client = server.connect();
    assert_same(&describe(&mut client), expected, ignored);
    assert_eq!(client.run("FCALL one 0").integer(), 1);
    client.run("SELECT 9");
    assert_eq!(client.run("GET elsewhere").text(), "9");
}

fn rewrite(client: &mut Client) {
    client.run("BGREWRITEAOF");
    client.await_info("aof_rewrite_in_progress", "0");
    assert_eq!(client.info("aof_last_bgrewrite_status"), "ok");
}

fn names_in(dir: &Path) -> Vec<String> {
    let names = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

fn increment(server: &Server) -> PathBuf {
    server.dir().join("appendonlydir/appendonly.aof.1.incr.aof")
}

fn signal(server: &Server, signal: Signal) {
    kill(Pid::from_raw(server.pid() as i32), signal).unwrap();
}

/// A server with that many keys of 30 KB. From 35 on, its snapshots are written directly.
fn with_ballast(setup: Setup, keys: usize, flags: &[&str]) -> (Server, Client) {
    let server = Server::start(setup, &[&["--rdbcompression", "no"], flags].concat());
    let mut client = server.connect();
    assert_eq!(client.run(&format!("DEBUG POPULATE {keys} key 30000")), Value::ok());
    (server, client)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_snapshot_loads_at_any_shard_count_on_either_back_end() {
    let mut server = Server::start(Setup::shards(2), &[]);
    let (mut client, expected) = filled(&server, Keys::ALL);
    assert_eq!(client.run("SAVE"), Value::ok());
    for setup in [Setup::Slotwise { shards: 7, backend: Backend::Epoll }, Setup::shards(1)] {
        server.restart(setup, &[]);
        assert_holds(&server, &expected, &[]);
        assert_eq!(server.connect().run("SAVE"), Value::ok());
    }
    assert_eq!(names_in(server.dir()), ["dump.rdb"]);
}

#[test]
fn a_snapshot_has_the_lowest_version_that_holds_its_keys() {
    let server = Server::start(Setup::shards(2), &[]);
    let mut client = server.connect();
    for (command, header) in [
        ("SET k v", "REDIS0010"),
        ("XGROUP CREATE s g $ MKSTREAM", "REDIS0010"),
        ("XADD s * f v", "REDIS0010"),
        ("XREADGROUP GROUP g bob STREAMS s >", "REDIS0010"),
        ("XGROUP CREATECONSUMER s g ann", "REDIS0011"),
        ("HSETEX h EX 900 FIELDS 1 f v", "REDIS0012"),
        ("DEL h s", "REDIS0010"),
    ] {
        client.run(command);
        // It would refuse a file whose checksum had not been corrected with its header.
        assert_eq!(client.run("DEBUG RELOAD"), Value::ok());
        assert!(fs::read(server.dir().join("dump.rdb")).unwrap().starts_with(header.as_bytes()));
    }
}

#[test]
fn writes_during_a_snapshot_leave_it_as_it_was_cut() {
    let mut server = Server::start(Setup::shards(2), &["--rdb-key-save-delay", "1"]);
    let (mut client, _) = filled(&server, Keys::ALL);
    client.run("DEBUG POPULATE 60000 key 200");
    let members = Vec::from_iter((0..20_000).map(|n| format!("member:{n}")));
    client.call(&[&["SADD".into(), "large".into()], &members[..]].concat());
    let digest = client.run("DEBUG DIGEST");
    let mut commands = vec![vec!["BGSAVE".to_owned()]];
    for n in (0..60_000).step_by(97) {
        let write =
            ["SET {} new", "DEL {}", "APPEND {} x", "PEXPIRE {} 1", "RENAME {} moved", "MOVE {} 3"];
        commands.push(
            write[n % 6].replace("{}", &format!("key:{n}")).split(' ').map(String::from).collect(),
        );
        commands.push(["SREM", "large", &members[n % 20_000]].map(String::from).into());
    }
    commands.extend([
        vec!["SWAPDB".into(), "0".into(), "9".into()],
        vec!["SELECT".into(), "9".into()],
        vec!["FLUSHDB".into()],
    ]);
    client.pipeline(&commands);
    client.await_info("rdb_bgsave_in_progress", "0");
    server.restart(Setup::shards(3), &[]);
    assert_eq!(server.connect().run("DEBUG DIGEST"), digest);
}

#[test]
fn one_snapshot_runs_at_a_time() {
    let text = r#"
        SET k v                            => OK
        BGSAVE                             => +"Background saving started"
        BGSAVE                             => -ERR Background save already in progress
        SAVE                               => -ERR Background save already in progress
        BGREWRITEAOF                       => +"Background append only file rewriting scheduled"
        BGSAVE now                         => -ERR syntax error
        FLUSHALL                           => OK
        CONFIG SET rdb-key-save-delay 0    => OK
        SAVE                               ~> OK
    "#;
    Transcript::new(text).flags(&["--rdb-key-save-delay", "100000000"]).run();
}

#[test]
fn a_save_point_saves_once_its_changes_have_come() {
    let mut server = Server::start(Setup::shards(2), &["--save", "1 3"]);
    let mut client = server.connect();
    client.run("MSET a 1 b 2 c 3");
    client.await_info("rdb_changes_since_last_save", "0");
    server.restart(Setup::shards(2), &[]);
    assert_eq!(server.connect().run("DBSIZE").integer(), 3);
}

#[test]
fn stopping_saves_if_there_are_save_points_unless_told_not_to() {
    let saving = &["--save", "3600 1"];
    let mut server = Server::start(Setup::shards(2), saving);
    for (key, stop, count) in [("a", "SHUTDOWN", 1), ("b", "", 2), ("c", "SHUTDOWN NOSAVE", 2)] {
        let mut client = server.connect();
        client.call(&["SET", key, "v"]);
        match stop {
            "" => signal(&server, Signal::SIGTERM),
            _ => client.send(&Vec::from_iter(stop.split(' '))),
        }
        assert!(server.wait_for_exit().success());
        server.restart(Setup::shards(2), saving);
        assert_eq!(server.connect().run("DBSIZE").integer(), count);
    }
    server.connect().run("FLUSHALL");
    server.restart(Setup::shards(2), saving);
    assert_eq!(server.connect().run("DBSIZE").integer(), 0);
}

#[test]
fn a_failed_save_stops_writes_and_shutdowns_until_one_succeeds() {
    let server = Server::start(Setup::shards(2), &["--save", "3600 1"]);
    let (mut client, obstacle) = (server.connect(), server.dir().join("dump.rdb"));
    fs::create_dir(&obstacle).unwrap();
    client.run("BGSAVE");
    client.await_info("rdb_last_bgsave_status", "err");
    let is_refused = |reply, code: &str| matches!(reply, Value::Error(text) if text.starts_with(code.as_bytes()));
    for command in ["SET k v", "PING", "EVAL \"return redis.call('SET', 'k', 'v')\" 0"] {
        assert!(is_refused(client.run(command), "MISCONF"), "{command}");
    }
    assert!(is_refused(client.run("SHUTDOWN"), "ERR Errors trying to SHUTDOWN"));
    assert_eq!(client.run("DBSIZE").integer(), 0);
    assert_eq!(names_in(server.dir()), ["dump.rdb"]);
    fs::remove_dir(&obstacle).unwrap();
    assert_eq!([client.run("SAVE"), client.run("SET k v")], [Value::ok(), Value::ok()]);
}

#[test]
fn the_append_only_file_has_every_acknowledged_write() {
    for preamble in ["yes", "no"] {
        let flags = &[APPENDING, &["--aof-use-rdb-preamble", preamble]].concat();
        let mut server = Server::start(Setup::shards(7), flags);
        let (_, expected) = filled(&server, Keys::ALL);
        server.restart(Setup::shards(2), flags);
        assert_holds(&server, &expected, CONSUMER_TIMES);
        rewrite(&mut server.connect());
        server.restart(Setup::shards(1), flags);
        assert_holds(&server, &expected, CONSUMER_TIMES);
        let base =
            format!("appendonly.aof.2.base.{}", if preamble == "yes" { "rdb" } else { "aof" });
        let names = names_in(&server.dir().join("appendonlydir"));
        assert_eq!(names, [&base, "appendonly.aof.2.incr.aof", "appendonly.aof.manifest"]);
    }
}

#[test]
fn nothing_expires_while_the_file_loads() {
    let text = r#"
        DEBUG SET-ACTIVE-EXPIRE 0        => OK
        MULTI                            => OK
        SET counter 5 PX 20              => QUEUED
        INCR counter                     => QUEUED
        COPY counter kept                => QUEUED
        PERSIST kept                     => QUEUED
        HSETEX h PX 20 FIELDS 1 f 1      => QUEUED
        HINCRBY h f 1                    => QUEUED
        HPERSIST h FIELDS 1 f            => QUEUED
        EXEC                             => [OK, 6, 1, 1, 1, 2, [1]]
        .sleep 30
        DEBUG LOADAOF                    => OK
        MGET counter kept                => [nil, "6"]
        HGET h f                         => "2"
    "#;
    // Redis loses the field.
    Transcript::new(text).flags(APPENDING).slotwise_only().run();
}

#[test]
fn turning_the_file_on_starts_it_from_the_data() {
    let mut server = Server::start(Setup::shards(2), APPENDING);
    let mut client = server.connect();
    for command in
        ["SET a 1", "CONFIG SET appendonly no", "SET b 2", "CONFIG SET appendonly yes", "SET c 3"]
    {
        assert_eq!(client.run(command), Value::ok());
    }
    assert_eq!(client.run("WAITAOF 1 0 0").items()[0].integer(), 1);
    server.restart(Setup::shards(2), APPENDING);
    assert_eq!(server.connect().run("EXISTS a b c").integer(), 3);
}

#[test]
fn turning_the_file_off_and_on_in_one_transaction_loses_nothing() {
    let flags = &[APPENDING, &["--rdb-key-save-delay", "100000"]].concat();
    let mut server = Server::start(Setup::shards(2), flags);
    let mut client = server.connect();
    for command in [
        "SET a 1",
        "MULTI",
        "CONFIG SET appendonly no",
        "SET b 2",
        "CONFIG SET appendonly yes",
        "DEBUG SLEEP 0.1",
        "SET c 3",
        "EXEC",
        "SET d 4",
    ] {
        assert!(!matches!(client.run(command), Value::Error(_)), "{command}");
    }
    assert_eq!(client.run("WAITAOF 1 0 0").items()[0].integer(), 1);
    server.restart(Setup::shards(2), APPENDING);
    assert_eq!(server.connect().run("EXISTS a b c d").integer(), 4);
}

#[test]
fn the_file_is_rewritten_once_it_has_doubled() {
    let server = Server::start(
        Setup::shards(2),
        &[APPENDING, &["--auto-aof-rewrite-min-size", "20kb"]].concat(),
    );
    let mut client = server.connect();
    client.pipeline(&[["INCR", "counter"]; 1000]);
    client.await_info("aof_rewrites", "1");
    assert!(client.info("aof_current_size").parse::<usize>().unwrap() < 20_000);
}

#[test]
fn replaced_files_stay_as_history_while_that_is_asked_for() {
    let keeping = &[APPENDING, &["--aof-disable-auto-gc", "yes"]].concat();
    for setup in Setup::all().into_iter().take(1) {
        let mut server = Server::start(setup, keeping);
        let directory = server.dir().join("appendonlydir");
        let listed = || {
            let manifest = fs::read_to_string(directory.join("appendonly.aof.manifest")).unwrap();
            let lines = manifest.lines().map(|line| Vec::from_iter(line.split(' ')));
            let parts =
                Vec::from_iter(lines.map(|words| format!("{} {}", &words[1][15..], words[5])));
            // Redis deletes in the background.
            poll(|| (names_in(&directory).len() == parts.len() + 1).then_some(())).unwrap();
            parts.join(", ")
        };
        let mut client = server.connect();
        (0..2).for_each(|_| rewrite(&mut client));
        let history = "2.incr.aof h, 2.base.rdb h, 1.incr.aof h, 1.base.rdb h";
        assert_eq!(listed(), format!("3.base.rdb b, {history}, 3.incr.aof i"));
        client.run("CONFIG SET aof-disable-auto-gc no");
        assert_eq!(listed(), "3.base.rdb b, 3.incr.aof i");

        client.run("CONFIG SET aof-disable-auto-gc yes");
        rewrite(&mut client);
        server.restart(setup, keeping);
        assert_eq!(listed(), "4.base.rdb b, 3.incr.aof h, 3.base.rdb h, 4.incr.aof i");
        server.restart(setup, APPENDING);
        assert_eq!(listed(), "4.base.rdb b, 4.incr.aof i");
    }
}

#[test]
fn waitaof_counts_only_what_there_is() {
    transcript(
        r#"
        SET k v            => OK
        WAITAOF 1 0 0      => -ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.
        WAITAOF 0 0 0      => [0, 0]
        WAITAOF 0 1 10     => [0, 0]
        WAITAOF 2 0 0      => -ERR value is out of range, value must between 0 and 1
        WAITAOF 0 -1 0     => -ERR value is out of range, must be positive
        WAIT 0 0           => 0
        WAIT 1 10          => 0
        WAIT 1 -1          => -ERR timeout is negative
        "#,
    );
}

#[test]
fn a_torn_transaction_is_cut_off_whole_so_that_later_writes_survive() {
    let mut server = Server::start(Setup::shards(2), APPENDING);
    server.connect().pipeline(&[
        &["SET", "a", "1"][..],
        &["MULTI"],
        &["INCR", "a"],
        &["INCR", "b"],
        &["EXEC"],
    ]);
    server.kill();
    edit(&increment(&server), |bytes| bytes.truncate(bytes.len() - 20));
    server.relaunch(Setup::shards(2), &[APPENDING, &["--aof-load-truncated", "no"]].concat());
    assert_eq!(server.wait_for_exit().code(), Some(1));
    for expected in [2, 3] {
        server.restart(Setup::shards(2), APPENDING);
        assert_eq!(server.connect().run("INCR a").integer(), expected);
    }
}

#[test]
fn a_bad_file_stops_start_up_with_its_name_and_is_left_alone() {
    let mut server = Server::start(Setup::shards(2), APPENDING);
    server.connect().pipeline(&[
        &["SELECT", "9"][..],
        &["SET", "a", "1"],
        &["SET", "b", "2"],
        &["SAVE"],
    ]);
    let (snapshot, commands) = (server.dir().join("dump.rdb"), increment(&server));
    let mut refuses = |path: &Path, damage: fn(&mut Vec<u8>), flags: &[&str], cause: &str| {
        let good = fs::read(path).unwrap();
        edit(path, damage);
        let bad = fs::read(path).unwrap();
        server.relaunch(Setup::shards(2), flags);
        assert_eq!(server.wait_for_exit().code(), Some(1));
        let log = server.log();
        let line = log.lines().last().unwrap();
        assert!(
            line.contains(&format!("{}: at offset ", path.display())) && line.contains(cause),
            "{line}"
        );
        assert!(fs::read(path).unwrap() == bad);
        fs::write(path, good).unwrap();
    };
    refuses(&snapshot, |bytes| *bytes.last_mut().unwrap() ^= 1, &[], "checksum");
    refuses(&snapshot, |bytes| bytes.truncate(bytes.len() - 12), &[], "ends too early");
    refuses(&snapshot, |_| {}, &["--databases", "4"], "database 9");
    refuses(&commands, |bytes| bytes[0] = b'!', APPENDING, "check --fix");
    refuses(&commands, |bytes| bytes.extend(b"*1\r\n$4\r\nWHAT\r\n"), APPENDING, "unknown command");
}

#[test]
fn without_a_manifest_a_single_file_or_the_snapshot_is_loaded() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("appendonly.aof"), Client::frame(&["SET", "k", "old"])).unwrap();
    let mut server = Server::start_in(dir, Setup::shards(2), APPENDING);
    server.connect().pipeline(&[&["APPEND", "k", "er"][..], &["SAVE"]]);
    server.restart(Setup::shards(2), APPENDING);
    assert_eq!(server.connect().run("GET k").text(), "older");
    server.kill();
    fs::remove_file(server.dir().join("appendonly.aof")).unwrap();
    fs::remove_dir_all(server.dir().join("appendonlydir")).unwrap();
    server.restart(Setup::shards(2), APPENDING);
    assert_eq!(server.connect().run("GET k").text(), "older");
}

/// Each writes a snapshot, a file of commands and a rewritten file, for the other to load.
fn files_move_both_ways(peer: Peer, groups: &[Keys]) {
    let (own, peer) = (Setup::shards(2), Setup::Peer(peer));
    for (from, to) in [(own, peer), (peer, own)] {
        let mut server = Server::start(from, APPENDING);
        let (mut client, _) = filled(&server, groups);
        let digest = client.run("DEBUG DIGEST-VALUE string:large list:large set:large zset:large hash:large stream:nodes");
        let count = client.run("DBSIZE");
        let check = |server: &mut Server, flags| {
            server.restart(to, flags);
            let mut client = server.connect();
            let found = client.run("DEBUG DIGEST-VALUE string:large list:large set:large zset:large hash:large stream:nodes");
            assert_eq!(
                (found, client.run("DBSIZE")),
                (digest.clone(), count.clone()),
                "{from} to {to}"
            );
            assert_eq!(client.run("FCALL one 0").integer(), 1);
            let digest = client.run("DEBUG DIGEST");
            server.restart(from, flags);
            assert_eq!(server.connect().run("DEBUG DIGEST"), digest, "{from} to {to}");
        };
        client.run("SAVE");
        check(&mut server, &[]);
        check(&mut server, APPENDING);
        rewrite(&mut server.connect());
        check(&mut server, APPENDING);
    }
}

#[test]
#[ignore = "needs Redis"]
fn files_move_to_and_from_redis() {
    let groups = &[Keys::Common, Keys::FieldDeadlines, Keys::NewStreams];
    files_move_both_ways(Peer::Redis, groups);
}

#[test]
#[ignore = "needs Valkey"]
fn files_move_to_and_from_valkey() {
    files_move_both_ways(Peer::Valkey, &[Keys::Common]);
    // The deadlines of fields move one way only.
    let mut server = Server::start(Setup::Peer(Peer::Valkey), APPENDING);
    fill(&mut server.connect(), &[Keys::FieldDeadlines]);
    server.connect().run("SAVE");
    for flags in [&[], APPENDING] {
        server.restart(Setup::shards(2), flags);
        let deadlines = server.connect().run("HPEXPIRETIME timed:large FIELDS 1 b");
        assert_eq!(deadlines.items()[0].integer().to_string(), FAR);
    }
}

#[test]
fn a_transaction_selects_its_database_after_multi() {
    for setup in Setup::all() {
        let server = Server::start(setup, APPENDING);
        let mut client = server.connect();
        let commands = ["SELECT 3", "MULTI", "INCR a", "INCR b", "EXEC"];
        commands.iter().for_each(|command| _ = client.run(command));
        let file = fs::read_to_string(increment(&server)).unwrap().to_uppercase();
        let words = file.lines().filter(|line| !line.starts_with(['*', '$']));
        assert_eq!(Vec::from_iter(words).join(" "), "MULTI SELECT 3 INCR A INCR B EXEC");
    }
}
