//! How far memory can pass `maxmemory`, however many commands arrive at once.

use std::thread;

use crate::support::{Client, SHARD_COUNTS, Server, Setup, Value};

const MB: usize = 1 << 20;
const ROOM: usize = 16 * MB;
/// The offset of a bit that makes a string of a megabyte.
const FAR: &str = "8000000";
const COMMANDS: usize = 100;
const SCRIPT: &str = "return redis.call('SETBIT', KEYS[1], ARGV[1], 1)";

struct Limited {
    server: Server,
    client: Client,
    /// The limit, with one command for each shard and the allowance for small ones.
    bound: usize,
}

impl Limited {
    fn start(shards: usize, policy: &str) -> Self {
        let server = Server::start(Setup::shards(shards), &["--maxmemory-policy", policy]);
        let mut client = server.connect();
        let limit = client.figure("used_memory") + ROOM;
        client.run(&format!("CONFIG SET maxmemory {limit}"));
        Self { server, client, bound: limit + (shards + 1) * (MB + MB / 8) }
    }

    /// Sends the commands in one piece. A script at their end sees memory before any router can
    /// evict. Says how many were refused.
    #[track_caller]
    fn burst(&mut self, commands: impl Fn(usize) -> Vec<String>) -> usize {
        let lines = (0..COMMANDS).flat_map(commands);
        let words = |line: String| line.split(' ').map(|it| it.replace('~', " ")).collect();
        let mut pipeline: Vec<Vec<String>> = lines.map(words).collect();
        pipeline.push(words("EVAL_RO return~redis.call('INFO','memory') 0".into()));
        let mut replies = self.client.pipeline(&pipeline);
        let info = replies.pop().unwrap();
        let used = info.text().lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap();
        assert!(
            used.parse::<usize>().unwrap() < self.bound,
            "{used} bytes after {:?}",
            pipeline[1]
        );
        replies.iter().filter(|reply| is_out_of_memory(reply)).count()
    }
}

fn is_out_of_memory(reply: &Value) -> bool {
    let refusal = "OOM command not allowed when used memory > 'maxmemory'.";
    matches!(reply, Value::Error(text) if String::from_utf8_lossy(text).contains(refusal))
}

/// Ways to make a megabyte from a few bytes.
fn amplifiers(key: &str) -> [Vec<String>; 5] {
    let script = SCRIPT.replace(' ', "~");
    [
        vec![format!("SETBIT {key} {FAR} 1")],
        vec![format!("EVAL {script} 1 {key} {FAR}")],
        vec![format!("EVAL #!lua\n{script} 1 {key} {FAR}")],
        vec!["MULTI".into(), format!("SETBIT {key} {FAR} 1"), format!("GET {key}+"), "EXEC".into()],
        vec!["MULTI".into(), "PING".into(), format!("SETBIT {key} {FAR} 1"), "EXEC".into()],
    ]
}

#[test]
fn a_pipeline_is_refused_from_where_it_passes_the_limit() {
    for (way, shards) in (0..5).zip(SHARD_COUNTS.into_iter().cycle()) {
        let mut limited = Limited::start(shards, "noeviction");
        let refused = limited.burst(|n| amplifiers(&format!("k{n}"))[way].clone());
        let kept = limited.client.run("DBSIZE").integer() as usize;
        assert_eq!(kept + refused, COMMANDS);
        assert!(kept >= ROOM / MB * 3 / 4, "only {kept} writes were let through");
    }
}

#[test]
fn a_pipeline_evicts_as_it_goes_and_is_never_refused() {
    for (way, shards) in (0..5).zip(SHARD_COUNTS.into_iter().cycle()) {
        let mut limited = Limited::start(shards, "allkeys-lru");
        assert_eq!(limited.burst(|n| amplifiers(&format!("k{n}"))[way].clone()), 0);
        assert!(limited.client.run("DBSIZE").integer() as usize >= ROOM / MB / 2);
    }
}

#[test]
fn a_shard_with_nothing_to_evict_takes_from_another_before_it_refuses() {
    let mut limited = Limited::start(2, "volatile-lru");
    let mut watcher = limited.server.connect();
    watcher.run("CONFIG SET notify-keyspace-events Ee");
    watcher.run("SUBSCRIBE __keyevent@0__:evicted");
    for n in 0..12 {
        limited.client.run(&format!("SETBIT {{a}}{n} {FAR} 1"));
        limited.client.run(&format!("EXPIRE {{a}}{n} 1000"));
    }
    let refused = limited.burst(|n| vec![format!("SETBIT {{b}}{n} {FAR} 1")]);
    assert!(COMMANDS - refused >= 12, "{refused} were refused");
    assert_eq!(limited.client.run("KEYS {a}*").items().len(), 0);
    (0..12).for_each(|_| assert!(watcher.read().items()[2].text().starts_with("{a}")));
}

#[test]
fn a_little_garbage_or_one_volatile_key_does_not_excuse_a_pipeline() {
    let members = Vec::from_iter((0..600).map(|member| format!("m{member}"))).join(" ");
    let garbage = [format!("SADD large {members}"), "DEL large".into()];
    for (policy, excuse) in
        [("volatile-lru", &["SET v 1 EX 1000".into()][..]), ("noeviction", &garbage)]
    {
        let mut limited = Limited::start(2, policy);
        assert!(limited.burst(|n| [&[format!("SETBIT k{n} {FAR} 1")], excuse].concat()) > 0);
    }
}

#[test]
fn a_command_on_several_shards_is_refused_on_all_or_none() {
    let mut limited = Limited::start(7, "noeviction");
    let keys = |n: usize| (0..8).map(move |part| format!("m{n}:{part}"));
    limited.burst(|n| {
        let pairs: String = keys(n).map(|key| format!(" {key} 1")).collect();
        vec![format!("SETBIT k{n} {FAR} 1"), format!("MSET{pairs}")]
    });
    for n in 0..COMMANDS {
        let found = limited.client.run(&format!("EXISTS {}", Vec::from_iter(keys(n)).join(" ")));
        assert!(matches!(found.integer(), 0 | 8), "{found:?} of 8 keys were set");
    }
}

#[test]
fn a_script_that_has_written_is_never_refused() {
    let mut limited = Limited::start(2, "noeviction");
    let script = format!("for n = 1, 30 do redis.call('SETBIT', n, {FAR}, 1) end return 1");
    assert_eq!(limited.client.call(&["EVAL", &script, "0"]).integer(), 1);
    assert!(is_out_of_memory(&limited.client.call(&["EVAL", &script, "0"])));
}

#[test]
fn a_write_is_let_through_once_its_pipeline_has_made_room() {
    let mut limited = Limited::start(2, "noeviction");
    limited.client.run(&format!("SETRANGE large {} x", 2 * ROOM));
    let commands: [&[&str]; 3] = [&["SET", "k", "v"], &["DEL", "large"], &["SET", "k", "v"]];
    let replies = limited.client.pipeline(&commands);
    assert!(is_out_of_memory(&replies[0]));
    assert_eq!(replies[2], Value::ok());
}

#[test]
fn telling_trackers_and_subscribers_of_evictions_does_not_cause_more() {
    const KEYS: usize = 10_000;
    let names = Vec::from_iter((0..KEYS).map(|n| format!("{n:x>40}")));
    let ways =
        ["CLIENT TRACKING ON", "CLIENT TRACKING ON BCAST", "SUBSCRIBE __keyevent@0__:evicted"];
    for way in ways {
        let flags = ["--maxmemory-policy", "allkeys-lru", "--notify-keyspace-events", "Ee"];
        let mut server = Server::start(Setup::shards(2), &flags);
        let (mut client, value) = (server.connect(), "v".repeat(100));
        for batch in names.chunks(500) {
            client.pipeline(&Vec::from_iter(batch.iter().map(|name| ["SET", name, &value])));
        }
        thread::scope(|scope| {
            for _ in 0..10 {
                let mut listener = server.connect().resp3();
                listener.run(way);
                for batch in names.chunks(500) {
                    listener.call(&[&["EXISTS".into()], batch].concat());
                }
                scope.spawn(move || while listener.try_read().is_ok() {});
            }
            let used = client.figure("used_memory");
            client.run(&format!("CONFIG SET maxmemory {used}"));
            for n in 0..20 {
                client.call(&["SET", &format!("new{n}"), &"v".repeat(used / 400)]);
            }
            let kept = client.run("DBSIZE").integer() as usize;
            server.kill();
            assert!(kept > KEYS * 7 / 10, "5% over the limit left {kept} keys after {way}");
        });
    }
}

#[test]
fn copies_are_paid_for_before_removals_can_unshare_them() {
    let elements = Vec::from_iter((0..4000).map(|n| format!("{n:x>200}")));
    let cases = [
        ("SADD", "SREM", "hashtable"),
        ("HSET", "HDEL", "hashtable"),
        ("RPUSH", "LPOP", "quicklist"),
    ];
    for (add, remove, encoding) in cases {
        let Limited { server: _server, mut client, bound } = Limited::start(2, "noeviction");
        client.call(&[&[add.into(), "original".into()], &elements[..]].concat());
        client.run("EXPIRE original 1000");
        let copies =
            (0..COMMANDS).filter(|n| !is_out_of_memory(&client.run(&format!("COPY original {n}"))));
        let copies = copies.count();
        assert!((5..COMMANDS / 2).contains(&copies), "{copies} copies after {add}");
        let digests = client.run("DEBUG DIGEST-VALUE original 0");
        assert_eq!(digests.items()[0], digests.items()[1]);
        assert_eq!(client.run("OBJECT ENCODING 0").text(), encoding);
        for n in 0..copies {
            let some = elements.iter().step_by(50).filter(|_| remove != "LPOP").cloned();
            client.call(&Vec::from_iter([remove.into(), n.to_string()].into_iter().chain(some)));
        }
        assert!(client.figure("used_memory") < bound);
    }
}

#[test]
fn a_client_s_own_message_is_not_exempt_like_those_of_evictions() {
    let mut limited = Limited::start(2, "allkeys-lru");
    limited.client.run("CONFIG SET notify-keyspace-events Ee");
    let mut subscribers = Vec::from_iter((0..60).map(|_| limited.server.connect()));
    subscribers
        .iter_mut()
        .for_each(|subscriber| _ = subscriber.run("SUBSCRIBE news __keyevent@0__:evicted"));
    let message = format!("PUBLISH news {}", "x".repeat(100_000));
    limited.burst(|n| {
        let published = (n % 30 == 29).then(|| message.clone());
        published.into_iter().chain([format!("SETBIT k{n} {FAR} 1")]).collect()
    });
}
