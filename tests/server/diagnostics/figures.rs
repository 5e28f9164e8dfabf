//! A figure moves when the thing that it names happens.

use std::collections::BTreeSet;

use crate::support::{Client, Peer, Server, Setup, Transcript, Value, poll, transcript};

#[track_caller]
fn await_figure(client: &mut Client, name: &str, holds: impl Fn(usize) -> bool) {
    let reached = poll(|| holds(client.figure(name)).then_some(()));
    assert!(reached.is_some(), "{name} is {}", client.figure(name));
}

/// A field of the line of `CLIENT LIST` that has that name.
fn of_client(client: &mut Client, name: &str, field: &str) -> usize {
    let list = client.run("CLIENT LIST");
    let line = list.text().lines().find(|line| line.contains(&format!(" name={name} "))).unwrap();
    line.split(' ')
        .find_map(|it| it.strip_prefix(field)?.strip_prefix('='))
        .unwrap()
        .parse()
        .unwrap()
}

fn replica_of(primary: &Server, setup: Setup) -> Server {
    let replica = Server::start(setup, &["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    replica.connect().await_info("master_link_status", "up");
    replica
}

#[test]
#[ignore = "needs Redis"]
fn every_field_that_redis_has_is_there() {
    let names = |setup| {
        let primary =
            Server::start(setup, &["--appendonly", "yes", "--repl-diskless-sync-delay", "0"]);
        let (replica, mut names) = (replica_of(&primary, setup), BTreeSet::new());
        primary.connect().run("SET k v");
        for mut client in [primary.connect(), replica.connect()] {
            let (info, line) = (client.run("INFO"), client.run("CLIENT INFO"));
            let fields = info.text().lines().filter_map(|line| line.split(':').next());
            let of_client = line.text().split(' ').filter_map(|it| it.split('=').next());
            names.extend(fields.chain(of_client).map(String::from));
            names.extend(
                client.run("MEMORY STATS").items().iter().step_by(2).map(|it| it.text().into()),
            );
        }
        names
    };
    let (theirs, ours) = (names(Setup::Peer(Peer::Redis)), names(Setup::shards(2)));
    assert_eq!(Vec::from_iter(theirs.difference(&ours)), Vec::<&String>::new());
}

#[test]
fn key_sizes_follow_every_way_in_which_a_key_changes() {
    transcript(
        r#"
        MSET empty "" a x b xx c xxx  => OK
        SETRANGE long 1023 x          => 1024
        RPUSH list 1 2 3 4            => 4
        SADD set a                    => 1
        ZADD ranks 1 a 2 b            => 2
        HSET hash a 1 b 2             => 2
        INFO keysizes                 => ~"*strings_sizes:0=1,1=1,2=2,1K=1\r\ndb0_distrib_lists_items:4=1\r\ndb0_distrib_sets_items:1=1\r\ndb0_distrib_zsets_items:2=1\r\ndb0_distrib_hashes_items:2=1\r\n"
        APPEND c x                    => 4
        SET long x                    => OK
        LMOVE list other LEFT LEFT    => "1"
        SPOP set                      => "a"
        MOVE ranks 1                  => 1
        RENAME b a                    => OK
        PEXPIRE empty 1               => 1
        HPEXPIRE hash 1 FIELDS 1 a    => [1]
        INFO keysizes                 ~> ~"*strings_sizes:1=1,2=1,4=1\r\ndb0_distrib_lists_items:1=1,2=1\r\ndb0_distrib_hashes_items:1=1\r\ndb1_distrib_zsets_items:2=1\r\n"
        EVAL "redis.call('RPUSH', KEYS[1], 4, 5) for i = 1, 20 do redis.call('DEL', i) end" 1 list => nil
        SWAPDB 0 1                    => OK
        FLUSHDB                       => OK
        INFO keysizes                 => ~"*Keysizes\r\ndb1_distrib_strings_sizes:1=1,2=1,4=1\r\ndb1_distrib_lists_items:1=1,4=1\r\ndb1_distrib_hashes_items:1=1\r\n"
        "#,
    );
}

#[test]
fn a_client_that_does_not_read_shows_all_that_it_holds() {
    const LEN: usize = 40 << 20;
    let server = Server::start(Setup::shards(2), &[]);
    let (mut observer, mut reader) = (server.connect(), server.connect());
    observer.call(&["SETRANGE", "long", &(LEN - 1).to_string(), "x"]);
    reader.run("CLIENT SETNAME reader");
    reader.send(&["GET", "long"]);
    await_figure(&mut observer, "mem_clients_normal_shared", |bytes| bytes == LEN);
    for field in ["omem", "omem-shared", "tot-mem", "rbp"] {
        assert!(
            poll(|| (of_client(&mut observer, "reader", field) >= LEN).then_some(())).is_some(),
            "{field}"
        );
    }
    reader.read();
    await_figure(&mut observer, "mem_clients_normal", |bytes| bytes < 1 << 20);
    assert_eq!(of_client(&mut observer, "reader", "omem-shared"), 0);
    await_figure(&mut observer, "client_recent_max_output_buffer", |bytes| bytes >= LEN);

    reader.send(&["BLPOP", "queue", "0"]);
    observer.await_info("blocked_clients", "1");
    assert_eq!(of_client(&mut observer, "reader", "argv-mem"), "BLPOPqueue0".len());
    assert_eq!(of_client(&mut observer, "reader", "read-events"), 3);
}

#[test]
fn replication_has_its_own_traffic_and_attempts() {
    let primary = Server::start(
        Setup::shards(2),
        &["--repl-diskless-sync-delay", "0", "--rdbcompression", "no"],
    );
    let mut writer = primary.connect();
    writer.call(&["SET", "before", &"x".repeat(100_000)]);
    let replica = replica_of(&primary, Setup::shards(2));
    let mut reader = replica.connect();
    writer.call(&["SET", "after", &"x".repeat(100_000)]);
    let is_both = |bytes| (200_000..210_000).contains(&bytes);
    await_figure(&mut writer, "total_net_repl_output_bytes", is_both);
    await_figure(&mut reader, "total_net_repl_input_bytes", is_both);
    assert!(writer.figure("mem_total_replication_buffers") >= 100_000);

    assert_eq!(writer.run("CLIENT KILL TYPE replica"), Value::Integer(1));
    await_figure(&mut reader, "master_total_sync_attempts", |attempts| attempts == 2);
    assert_eq!(reader.figure("master_current_sync_attempts"), 1);
}

#[test]
fn a_snapshot_shows_its_progress_and_its_memory() {
    let server = Server::start(Setup::shards(2), &["--rdb-key-save-delay", "100000"]);
    let mut client = server.connect();
    client.pipeline(&Vec::from_iter(
        (0..1000).map(|key| ["SET".into(), key.to_string(), "v".into()]),
    ));
    client.run("BGSAVE");
    await_figure(&mut client, "current_save_keys_total", |keys| keys == 1000);
    await_figure(&mut client, "current_cow_size", |bytes| bytes > 0);
    client.run("FLUSHALL");
    await_figure(&mut client, "current_save_keys_total", |keys| keys == 0);
    client.run("CONFIG SET rdb-key-save-delay 0");
    client.run("SET k v");
    client.run("BGSAVE SCHEDULE");
    await_figure(&mut client, "rdb_last_cow_size", |bytes| bytes > 0);
}

#[test]
fn expiry_and_the_memory_limit_show_what_they_are_behind_on() {
    Transcript::new(
        r#"
        DEBUG SET-ACTIVE-EXPIRE 0   => OK
        SET gone v PX 1             => OK
        SET stays v EX 1000         => OK
        INFO stats                  ~> ~"*expired_stale_perc:50.00\r\n*total_eviction_exceeded_time:0\r\n*"
        DEBUG SET-ACTIVE-EXPIRE 1   => OK
        INFO stats                  ~> ~"*expired_stale_perc:0.00\r\n*"
        "#,
    )
    .flags(&["--enable-debug-command", "yes"])
    .slotwise_only()
    .run();
    let server = Server::start(Setup::shards(2), &["--maxmemory", "1"]);
    let mut client = server.connect();
    await_figure(&mut client, "current_eviction_exceeded_time", |millis| millis >= 20);
    client.run("CONFIG SET maxmemory 0");
    assert_eq!(client.figure("current_eviction_exceeded_time"), 0);
    assert!(client.figure("total_eviction_exceeded_time") >= 20);
}

#[test]
fn a_key_takes_its_place_in_the_table_too() {
    transcript("SET abc xyz => OK\nMEMORY USAGE abc => 21..=64");
}

#[test]
fn a_hash_with_deadlines_takes_its_name_twice() {
    let server = Server::start(Setup::shards(2), &[]);
    let (mut client, name) = (server.connect(), "n".repeat(500));
    client.call(&["HSETEX", &name, "EX", "100", "FIELDS", "1", "f", "v"]);
    assert!(client.call(&["MEMORY", "USAGE", &name]).integer() > 1000);
}

#[test]
fn a_sync_that_hangs_is_counted_and_logged_meanwhile() {
    let server =
        Server::start(Setup::shards(2), &["--appendonly", "yes", "--appendfsync", "always"]);
    let (mut observer, mut writer) = (server.connect(), server.connect());
    writer.run("DEBUG AOF-FLUSH-SLEEP 1000000000");
    writer.send(&["SET", "k", "v"]);
    await_figure(&mut observer, "aof_delayed_fsync", |delays| delays > 0);
    assert!(observer.figure("aof_pending_bio_fsync") > 0);
    poll(|| server.log().contains("fsync is taking too long").then_some(())).expect("it is logged");
}

#[test]
fn a_reset_of_the_statistics_keeps_the_peak_of_memory() {
    let server = Server::start(*Setup::all().last().unwrap(), &[]);
    let mut client = server.connect();
    client.run("SETRANGE long 30000000 x");
    await_figure(&mut client, "used_memory_peak", |bytes| bytes > 30_000_000);
    client.pipeline(&[["FLUSHALL", "SYNC"], ["CONFIG", "RESETSTAT"]]);
    assert!(client.figure("used_memory_peak") > 30_000_000);
}
