//! `maxmemory` with each policy, and `maxmemory-clients`.

use std::ops::Range;

use crate::support::{Client, SHARD_COUNTS, Server, Setup, Transcript, Value, poll, transcript};

const ROOM: usize = 2 << 20;
const VALUE_LEN: usize = 1000;
/// More keys than there is room for.
const TOO_MANY: usize = 2 * ROOM / VALUE_LEN;

/// A server with `ROOM` bytes to spare, and its limit.
fn limited(shards: usize, policy: &str) -> (Server, Client, usize) {
    let server = Server::start(Setup::shards(shards), &["--maxmemory-policy", policy]);
    let mut client = server.connect();
    let limit = client.figure("used_memory") + ROOM;
    assert_eq!(client.run(&format!("CONFIG SET maxmemory {limit}")), Value::ok());
    (server, client, limit)
}

/// Says how many writes were refused.
fn fill(client: &mut Client, prefix: &str, numbers: Range<usize>, options: &[&str]) -> usize {
    let value = "v".repeat(VALUE_LEN);
    let keys: Vec<_> = numbers.map(|number| format!("{prefix}:{number}")).collect();
    let sets: Vec<_> = keys.iter().map(|key| [&["SET", key, &value], options].concat()).collect();
    let replies = sets.chunks(20).flat_map(|batch| client.pipeline(batch));
    replies.filter(|reply| *reply != Value::ok()).count()
}

fn count(client: &mut Client, prefix: &str) -> usize {
    client.run(&format!("KEYS {prefix}:*")).items().len()
}

#[test]
fn every_policy_keeps_one_limit_wherever_the_keys_fall() {
    let allkeys = ["lru", "lfu", "lrm", "random"].map(|order| format!("allkeys-{order}"));
    let volatile = ["lru", "lfu", "lrm", "random", "ttl"].map(|order| format!("volatile-{order}"));
    for (policy, shards) in allkeys.iter().chain(&volatile).zip(SHARD_COUNTS.into_iter().cycle()) {
        let (_server, mut client, limit) = limited(shards, policy);
        let kept = if policy.starts_with("volatile") { 50 } else { 0 };
        fill(&mut client, "kept", 0..kept, &[]);
        for prefix in ["spread", "{a}", "{b}"] {
            assert_eq!(fill(&mut client, prefix, 0..TOO_MANY, &["EX", "1000"]), 0, "{policy}");
            assert!(client.figure("used_memory") < limit + ROOM / 8, "{policy}");
            assert!(count(&mut client, prefix) > TOO_MANY / 10, "{policy}: {prefix} has no room");
        }
        assert_eq!(count(&mut client, "kept"), kept, "{policy}");
        client.run("CONFIG SET maxmemory 0");
        let left = client.run("DBSIZE").integer() as usize;
        assert_eq!(client.figure("evicted_keys"), kept + 3 * TOO_MANY - left, "{policy}");
    }
}

#[test]
fn writes_are_refused_once_nothing_may_be_evicted() {
    for policy in ["noeviction", "volatile-lru"] {
        let (_server, mut client, limit) = limited(2, policy);
        assert!(fill(&mut client, "key", 0..TOO_MANY, &[]) > TOO_MANY / 3);
        assert!(client.figure("used_memory") < limit + ROOM / 8);
        assert_eq!(client.figure("evicted_keys"), 0);
    }
}

#[test]
fn keys_that_are_read_often_or_expire_late_outlive_the_others() {
    for (policy, shards) in [("allkeys-lfu", 2), ("volatile-ttl", 7)] {
        let (_server, mut client, _) = limited(shards, policy);
        fill(&mut client, "dear", 0..100, &["EX", "9000"]);
        let reads: Vec<_> = (0..100).map(|key| ["TOUCH".into(), format!("dear:{key}")]).collect();
        (0..200).for_each(|_| _ = client.pipeline(&reads));
        fill(&mut client, "cheap", 0..2 * TOO_MANY, &["EX", "1000"]);
        assert!(count(&mut client, "dear") >= 95, "{policy}");
    }
}

#[test]
fn keys_that_are_idle_go_first_even_from_another_shard() {
    let (_server, mut client, _) = limited(2, "allkeys-lru");
    fill(&mut client, "{a}", 0..TOO_MANY, &[]);
    client.run("SET clock 1");
    poll(|| (client.run("OBJECT IDLETIME clock").integer() > 0).then_some(())).unwrap();
    fill(&mut client, "{b}", 0..TOO_MANY / 10, &[]);
    assert!(count(&mut client, "{b}") > TOO_MANY / 10 * 3 / 4);
}

#[test]
fn a_lowered_limit_is_reached_without_further_commands() {
    let (server, mut client, _) = limited(2, "allkeys-random");
    fill(&mut client, "key", 0..1000, &[]);
    client.run("CONFIG SET notify-keyspace-events Ee");
    let mut subscriber = server.connect();
    subscriber.run("SUBSCRIBE __keyevent@0__:evicted");
    client.run("CONFIG SET maxmemory 1");
    (0..1000).for_each(|_| assert!(subscriber.read().items()[2].text().starts_with("key:")));
    assert_eq!(client.run("DBSIZE").integer(), 0);
    assert_eq!(fill(&mut client, "key", 0..1, &[]), 1);
}

#[test]
fn eviction_breaks_a_watch() {
    transcript(
        r#"
        SET k v                          => OK
        WATCH k                          => OK
        b: CONFIG SET maxmemory-policy allkeys-lru maxmemory 1 => OK
        b: DBSIZE                        ~> 0
        b: CONFIG SET maxmemory 0        => OK
        MULTI                            => OK
        EXEC                             => nil-array
        "#,
    );
}

#[test]
fn under_lrm_only_a_change_is_a_use() {
    let text = r#"
        MSET read 1 written 1    => OK
        OBJECT IDLETIME written  ~> 2..=100
        GET read                 => "1"
        SET read 2 NX            => nil
        INCR written             => 2
        OBJECT IDLETIME read     => 2..=100
        OBJECT IDLETIME written  => 0..=1
        "#;
    let server = Server::start(Setup::shards(2), &["--maxmemory-policy", "allkeys-lrm"]);
    Transcript::new(text).run_on(&server);
}

#[test]
fn the_largest_client_is_evicted_unless_it_is_exempt() {
    let server = Server::start(Setup::shards(2), &["--maxmemory-clients", "4mb"]);
    let mut bystander = server.connect();
    let hold = |kilobytes: usize, switch: &str| {
        let mut client = server.connect();
        client.run(&format!("CLIENT NO-EVICT {switch}"));
        client.run("MULTI");
        client.call(&["ECHO", &"x".repeat(kilobytes << 10)]);
        client
    };
    let (mut exempt, mut large) = (hold(1800, "ON"), hold(1500, "OFF"));
    assert_eq!(bystander.figure("evicted_clients"), 0);
    let mut small = hold(900, "OFF");
    poll(|| (bystander.figure("evicted_clients") == 1).then_some(())).unwrap();
    assert!(large.try_read().is_err());
    assert_eq!(exempt.run("DISCARD"), Value::ok());
    assert_eq!(small.run("DISCARD"), Value::ok());
}

#[test]
fn a_client_that_does_not_read_is_evicted_under_a_share_of_maxmemory() {
    let flags = ["--maxmemory", "100mb", "--maxmemory-clients", "2%"];
    let server = Server::start(Setup::shards(2), &flags);
    let (mut deaf, mut other) = (server.connect(), server.connect());
    other.call(&["SET", "k", &"v".repeat(10_000)]);
    _ = deaf.try_send_raw(&Client::frame(&["GET", "k"]).repeat(5000));
    poll(|| (other.figure("evicted_clients") == 1).then_some(())).unwrap();
}

#[test]
fn watches_subscriptions_and_prefixes_count_against_the_client_limit() {
    let server = Server::start(Setup::shards(2), &["--maxmemory-clients", "1mb"]);
    let commands: [&[&str]; 3] =
        [&["WATCH"], &["SUBSCRIBE"], &["CLIENT", "TRACKING", "ON", "BCAST", "PREFIX"]];
    for (earlier, command) in commands.into_iter().enumerate() {
        let mut client = server.connect().resp3();
        let served = (0..200).take_while(|number| {
            let name = format!("{number:010000}");
            let frame = Client::frame(&[command, &[&name]].concat());
            client.try_send_raw(&frame).and_then(|()| client.try_read()).is_ok()
        });
        assert!((25..105).contains(&served.count()), "{command:?}");
        assert_eq!(server.connect().figure("evicted_clients"), earlier + 1);
    }
}

#[test]
fn a_request_just_over_the_client_limit_does_not_run() {
    let server = Server::start(Setup::shards(1), &["--maxmemory-clients", "1mb"]);
    let mut client = server.connect();
    let request = Client::frame(&["SET", "k", &"v".repeat(1 << 20)]);
    assert!(client.try_send_raw(&request).and_then(|()| client.try_read()).is_err());
    assert_eq!(server.connect().run("EXISTS k").integer(), 0);
}

#[test]
fn the_journal_s_records_of_evictions_do_not_cause_more() {
    let flags = [
        "--appendonly",
        "yes",
        "--auto-aof-rewrite-percentage",
        "0",
        "--maxmemory-policy",
        "allkeys-lru",
    ];
    let server = Server::start(Setup::shards(4), &flags);
    let mut client = server.connect();
    client.run("DEBUG POPULATE 200000");
    let limit = client.figure("used_memory") * 3 / 4;
    let writers = Vec::from_iter((0..8).map(|_| server.connect()));
    client.run(&format!("CONFIG SET maxmemory {limit}"));
    std::thread::scope(|scope| {
        for mut writer in writers {
            scope.spawn(move || {
                (0..200).for_each(|_| assert_eq!(writer.run("SET k v"), Value::ok()))
            });
        }
    });
    let kept = client.run("DBSIZE").integer();
    assert!(kept > 120_000, "{kept} keys were kept");
}

#[test]
fn the_append_only_file_s_buffers_are_exempt_only_while_there_is_one() {
    let server = Server::start(Setup::shards(1), &["--appendonly", "yes"]);
    let mut client = server.connect();
    (0..2).for_each(|_| _ = client.call(&["SET", "k", &"v".repeat(500_000)]));
    assert!(client.figure("mem_not_counted_for_evict") > 500_000);
    client.run("CONFIG SET appendonly no");
    client.await_info("mem_not_counted_for_evict", "0");
}

/// The requests are twice the limit in all, and replace one small part of the data again and again.
#[test]
fn deep_pipelines_of_long_values_cost_few_keys() {
    const CONNECTIONS: usize = 40;
    for shards in [1, 32] {
        let flags = ["--maxmemory", "24mb", "--maxmemory-policy", "allkeys-random"];
        let server = Server::start(Setup::shards(shards), &flags);
        let mut client = server.connect();
        assert_eq!(fill(&mut client, "kept", 0..12_000, &[]), 0);
        let value = "v".repeat(20_000);
        std::thread::scope(|scope| {
            for mut writer in Vec::from_iter((0..CONNECTIONS).map(|_| server.connect())) {
                let sets = vec![vec!["SET", "long", &value]; 60];
                scope.spawn(move || assert_eq!(writer.pipeline(&sets), vec![Value::ok(); 60]));
            }
        });
        let kept = count(&mut client, "kept");
        assert!(kept > 11_000, "{kept} keys were kept on {shards} shards");
        client.await_info("mem_not_counted_for_evict", "0");
    }
}

#[test]
fn the_room_of_a_queue_is_given_back_when_its_connection_rests() {
    let server = Server::start(Setup::shards(2), &[]);
    let mut client = server.connect();
    let queue = Client::frame(&["SET", "k", &"v".repeat(1000)]).repeat(1000);
    let resting = [&b"*1\r\n"[..], b"BLPOP list 0\r\nPING\r\n"].map(|rest| {
        let mut writer = server.connect();
        writer.send_raw(&[&queue, rest].concat());
        (0..1000).for_each(|_| assert_eq!(writer.read(), Value::ok()));
        writer
    });
    poll(|| (client.figure("mem_clients_normal") < 30_000).then_some(())).unwrap();
    client.await_info("mem_not_counted_for_evict", "0");
    let [mut halfway, mut blocked] = resting;
    halfway.send_raw(b"$4\r\nPING\r\n");
    client.run("RPUSH list item");
    assert_eq!(blocked.read().items().len(), 2);
    assert_eq!([halfway.read(), blocked.read()], [(); 2].map(|()| client.run("PING")));
}

#[test]
fn requests_that_wait_are_overhead_once() {
    let server = Server::start(Setup::shards(2), &[]);
    let (mut client, mut writer) = (server.connect(), server.connect());
    fill(&mut client, "kept", 0..4000, &[]);
    client.run("CLIENT PAUSE 100000 WRITE");
    let before = client.figure("used_memory_dataset");
    writer.send_raw(&Client::frame(&["SET", "k", &"v".repeat(1000)]).repeat(900));
    poll(|| (client.figure("mem_not_counted_for_evict") > 900_000).then_some(())).unwrap();
    let after = client.figure("used_memory_dataset");
    assert!(after > before - 400_000, "the dataset went from {before} to {after}");
}
