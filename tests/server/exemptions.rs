//! Snapshots, slow replicas and invalidations neither take room under `maxmemory` nor give any.

use std::time::Instant;

use crate::support::{Client, PATIENCE, Server, Setup, Value, poll};

const MB: usize = 1 << 20;
const ROOM: usize = MB / 2;
const REPLICAS: usize = 8;

fn start(shards: usize, policy: &str) -> (Server, Client) {
    let flags = [
        ["--maxmemory-policy", policy, "--rdbcompression", "no"],
        ["--repl-backlog-size", "16kb", "--repl-diskless-sync-delay", "0"],
    ];
    let server = Server::start(Setup::shards(shards), flags.as_flattened());
    let client = server.connect();
    (server, client)
}

/// What `maxmemory` is compared with.
fn counted_bytes(client: &mut Client) -> usize {
    let [used, exempt] = client.figures(["used_memory", "mem_not_counted_for_evict"]);
    used - exempt
}

fn leave_little_room(client: &mut Client) {
    let counted = counted_bytes(client);
    client.run(&format!("CONFIG SET maxmemory {}", counted + ROOM));
}

/// Connections that ask for a snapshot file and the stream, and read nothing.
fn stuck_replicas(server: &Server) -> [Client; REPLICAS] {
    let mut replicas = [(); REPLICAS].map(|()| server.connect());
    replicas.iter_mut().for_each(|replica| replica.send(&["PSYNC", "?", "-1"]));
    replicas
}

fn await_online(client: &mut Client, replicas: usize) {
    let mut online = || client.run("INFO replication").text().matches("state=online").count();
    poll(|| (online() == replicas).then_some(())).expect("the replicas come online");
}

/// How many bytes of new keys the server takes, of six megabytes. The values are short, since each
/// of a core's rounds keeps buffers that fit them, and those count.
fn accepted_bytes(client: &mut Client) -> usize {
    let value = "x".repeat(1000);
    let is_taken = |n: &usize| client.call(&["SET", &format!("new{n}"), &value]) == Value::ok();
    (0..6000).filter(is_taken).count() * value.len()
}

#[test]
fn a_snapshot_at_the_limit_evicts_nothing() {
    let (server, mut client) = start(7, "allkeys-lru");
    client.run("DEBUG POPULATE 4000 key 3000");
    client.run("BF.RESERVE filter 0.01 2000000");
    for command in ["SET string", "RPUSH list", "HSET hash f", "XADD stream * f"] {
        client.call(&Vec::from_iter(command.split(' ').chain([&*"x".repeat(2 * MB)])));
    }
    leave_little_room(&mut client);
    let write_until = |client: &mut Client, step: &str, has_ended: &dyn Fn(&str) -> bool| {
        let started = Instant::now();
        while !has_ended(client.run("INFO persistence replication").text()) {
            assert!(started.elapsed() < PATIENCE, "{step} does not end");
            client.run("SETRANGE key:0 0 x");
        }
        assert_eq!(client.figure("evicted_keys"), 0, "{step}");
    };
    for (preamble, command) in [("yes", "BGSAVE"), ("yes", "BGREWRITEAOF"), ("no", "BGREWRITEAOF")]
    {
        client.run(&format!("CONFIG SET aof-use-rdb-preamble {preamble}"));
        assert!(client.run(command).text().ends_with("started"));
        write_until(&mut client, command, &|info| !info.contains("_in_progress:1"));
    }
    for diskless in ["yes", "no"] {
        client.run(&format!("CONFIG SET repl-diskless-sync {diskless}"));
        let port = server.port().to_string();
        let replica = Server::start(Setup::shards(1), &["--replicaof", "127.0.0.1", &port]);
        write_until(&mut client, "a full sync", &|info| info.contains("state=online"));
        replica.connect().await_info("master_link_status", "up");
        assert_eq!(replica.connect().run("DBSIZE").integer(), 4005);
        drop(replica);
        client.await_info("connected_slaves", "0");
    }
}

#[test]
fn a_snapshot_that_waits_for_the_disk_gives_no_room() {
    for (keys, len) in [(4000, 3000), (200, 70_000)] {
        let (_server, mut client) = start(2, "noeviction");
        client.run(&format!("DEBUG POPULATE {keys} key {len}"));
        client.run("CONFIG SET rdb-key-save-delay 2000000000");
        leave_little_room(&mut client);
        client.run("BGSAVE");
        let accepted = accepted_bytes(&mut client);
        assert!((ROOM / 2..3 * ROOM / 2).contains(&accepted), "{accepted} beside values of {len}");
    }
}

#[test]
fn a_snapshot_that_waits_for_replicas_gives_no_room() {
    for keys in [4000, 5000, 12_000] {
        let (server, mut client) = start(2, "noeviction");
        client.run(&format!("DEBUG POPULATE {keys} key 1000"));
        leave_little_room(&mut client);
        let _replicas = stuck_replicas(&server);
        client.await_info("connected_slaves", &REPLICAS.to_string());
        poll(|| (!client.run("INFO replication").text().contains("wait_bgsave")).then_some(()))
            .expect("the snapshot is being sent");
        let accepted = accepted_bytes(&mut client);
        assert!((ROOM / 4..3 * ROOM / 2).contains(&accepted), "{accepted} beside {keys} keys");
    }
}

#[test]
fn replicas_that_fall_behind_and_catch_up_evict_nothing() {
    let (server, mut client) = start(2, "allkeys-lru");
    let mut replicas = stuck_replicas(&server);
    await_online(&mut client, REPLICAS);
    let write = ["SETRANGE", "key", "0", &"x".repeat(10_000)];
    client.call(&write);
    leave_little_room(&mut client);
    (0..3000).for_each(|_| _ = client.call(&write));
    assert!(client.figure("mem_not_counted_for_evict") > 8 * MB, "the replicas are not behind");
    for _ in 0..30 {
        replicas[1..].iter_mut().for_each(|replica| _ = replica.read_raw(1_000_000));
        client.run("SETRANGE key 0 y");
    }
    assert_eq!(client.figure("evicted_keys"), 0);

    client.run("CLIENT KILL TYPE replica");
    let is_over = poll(|| (client.figure("mem_not_counted_for_evict") < ROOM).then_some(()));
    is_over.expect("the exemption ends without another write");
}

#[test]
fn the_copies_of_a_write_that_go_to_replicas_take_no_room() {
    let (server, mut client) = start(1, "noeviction");
    let replicas = [(); 16].map(|()| stuck_replicas(&server));
    let count = replicas.as_flattened().len();
    await_online(&mut client, count);
    let (before, value) = (counted_bytes(&mut client), "x".repeat(15_000));
    client.call(&["SET", "key", &value]);
    let taken = counted_bytes(&mut client).saturating_sub(before);
    assert!(taken < count * value.len() / 4, "{taken}");
}

#[test]
fn telling_trackers_of_evictions_causes_few_more() {
    let (server, mut client) = start(7, "allkeys-lru");
    client.run("CONFIG SET maxmemory-eviction-tenacity 100");
    let keys = Vec::from_iter((0..2000).map(|number| format!("{number:01000}")));
    client.pipeline(&Vec::from_iter(keys.iter().map(|key| ["SET", key, "v"])));
    let _trackers = [(); 20].map(|()| {
        let mut tracker = server.connect().resp3();
        tracker.run("CLIENT TRACKING ON");
        keys.chunks(20).for_each(|keys| _ = tracker.call(&[&["MGET".into()], keys].concat()));
        tracker
    });
    let limit = client.figure("used_memory") - 300_000;
    client.run(&format!("CONFIG SET maxmemory {limit}"));
    poll(|| (client.figure("used_memory") <= limit).then_some(())).expect("it evicts");
    // 300 would do, and each one makes twenty times its size in invalidations.
    let evicted = client.figure("evicted_keys");
    assert!(evicted < 650, "{evicted}");
}
