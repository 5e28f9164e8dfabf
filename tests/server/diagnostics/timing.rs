//! Every call is timed. A slow call here does many times the work that fits in the threshold.

use std::time::Instant;

use crate::latency::part;
use crate::support::{Client, Port, SHARD_COUNTS, Server, Setup, Value, transcript};

const THRESHOLD: [&str; 2] = ["--slowlog-log-slower-than", "1000"];
/// Setting this bit makes a string of 64 MB.
const FAR_BIT: &str = "536870911";

/// How many entries of the slow log begin with these words.
fn logged(client: &mut Client, words: &[&str]) -> usize {
    let log = client.run("SLOWLOG GET -1");
    let expected = Vec::from_iter(words.iter().map(Value::bulk));
    log.items().iter().filter(|entry| entry.items()[3].items().starts_with(&expected)).count()
}

fn in_histogram(client: &mut Client, command: &str) -> i64 {
    let reply = client.call(&["LATENCY", "HISTOGRAM", command]);
    reply.items()[1].items()[3].items().last().unwrap().integer()
}

#[test]
fn a_slow_call_among_quick_ones_is_logged_with_its_own_words() {
    let server = Server::start(Setup::shards(1), &THRESHOLD);
    let mut client = server.connect();
    client.call(&["SETBIT", "long", FAR_BIT, "1"]);
    client.call(&["HSET", "hash", "long", &"x".repeat(32 << 20), "short", "x"]);
    let cases: [[&[&str]; 2]; 3] = [
        [&["SETBIT", "short", "1", "1"], &["SETBIT", "new", FAR_BIT, "1"]],
        [&["SET", "short", "v"], &["SET", "long", "v", "IFDEQ", "0123456789abcdef"]],
        [&["HGET", "hash", "short"], &["HGET", "hash", "long"]],
    ];
    for [quick, slow] in cases {
        client.pipeline(&[vec![quick; 70], vec![slow], vec![quick; 30]].concat());
        assert_eq!(logged(&mut client, slow), 1, "{slow:?}");
    }
}

#[test]
fn a_write_that_has_many_to_tell_is_logged_and_its_neighbour_is_not() {
    let server = Server::start(
        Setup::shards(1),
        &[&THRESHOLD[..], &["--notify-keyspace-events", "KA"]].concat(),
    );
    let (mut client, mut subscriber) = (server.connect(), server.connect());
    // Each matches both of the write's channels.
    let patterns = (0..30_000).map(|number| format!("[_{number}]*"));
    subscriber.send(&Vec::from_iter(["PSUBSCRIBE".into()].into_iter().chain(patterns)));
    (0..30_000).for_each(|_| _ = subscriber.read());
    client.pipeline(&[&["SET", "loud", "v"][..], &["SET", "absent", "v", "XX"]]);
    assert_eq!(logged(&mut client, &["SET", "loud"]), 1);
}

#[test]
fn a_command_whose_work_is_a_job_counts_that_work_and_its_failure() {
    let server = Server::start(
        Setup::shards(2),
        &[&THRESHOLD[..], &["--rdb-key-save-delay", "20000"]].concat(),
    );
    let (mut client, closed) = (server.connect(), Port::reserve());
    client.run("SET k v");
    client.run("SAVE");
    assert_eq!(logged(&mut client, &["SAVE"]), 1);
    assert!(part(&mut client, "cmdstat_save", "usec") >= 19_000.0);

    client.run(&format!("MIGRATE 127.0.0.1 {} k 0 100", closed.number()));
    assert_eq!(
        ["calls", "failed_calls"].map(|it| part(&mut client, "cmdstat_migrate", it)),
        [1.0; 2]
    );
    assert_eq!(client.info("errorstat_IOERR"), "count=1");

    client.run("WAIT 1 1000");
    assert_eq!(part(&mut client, "cmdstat_wait", "calls"), 1.0);
    assert!(part(&mut client, "cmdstat_wait", "usec") < 1e6, "waiting for others is no work");
}

#[test]
fn a_split_command_is_logged_once_and_whole() {
    for shards in SHARD_COUNTS {
        let server = Server::start(Setup::shards(shards), &THRESHOLD);
        let (mut client, long) = (server.connect(), "x".repeat(8 << 20));
        // Hashing a long key is slow wherever its part runs, and this part is not the first.
        client.call(&["MSET", "a", "1", "b", "2", &long, "3"]);
        assert_eq!(logged(&mut client, &["MSET", "a", "1", "b", "2"]), 1);
        assert_eq!(logged(&mut client, &["MSET"]), 1);
        assert_eq!(in_histogram(&mut client, "mset"), 1);
    }
}

#[test]
fn a_transaction_takes_as_long_as_its_commands() {
    for shards in SHARD_COUNTS {
        let server = Server::start(Setup::shards(shards), &THRESHOLD);
        let mut client = server.connect();
        let slow = ["SETBIT", "b", FAR_BIT, "1"];
        client.pipeline(&[&["MULTI"][..], &["MSET", "a", "1", "c", "2"], &slow, &["EXEC"]]);
        assert_eq!(logged(&mut client, &slow), 1);
        let took = part(&mut client, "cmdstat_setbit", "usec");
        assert!(part(&mut client, "cmdstat_exec", "usec") >= took);
        assert!(part(&mut client, "latency_percentiles_usec_exec", "p50") >= took);
        assert_eq!(["exec", "mset"].map(|name| in_histogram(&mut client, name)), [1, 1]);
    }
}

#[test]
fn commands_take_no_more_time_than_has_passed() {
    let server = Server::start(Setup::shards(1), &[]);
    let (began, mut client) = (Instant::now(), server.connect());
    client.call(&[vec!["RPUSH", "queue"], vec!["job"; 100_000]].concat());
    let one: &[&str] = &["LPOP", "queue"];
    client.pipeline(&[vec![one; 64], vec![&["LPOP", "queue", "90000"]], vec![one; 60]].concat());
    client.call(&["EVAL", "redis.call('SETBIT', KEYS[1], ARGV[1], 1)", "1", "bits", FAR_BIT]);
    let [pops, script, all] =
        ["cmdstat_lpop", "cmdstat_eval", "shard0"].map(|field| part(&mut client, field, "usec"));
    assert!(pops + script <= all && all <= began.elapsed().as_secs_f64() * 1e6);
    assert_eq!(in_histogram(&mut client, "lpop"), 125);
}

#[test]
fn a_blocking_command_counts_once_its_wait_is_over() {
    transcript(
        r#"
        CONFIG RESETSTAT   => OK
        one: BLPOP a b 0
        INFO clients       ~> ~"*blocked_clients:1\r\n*"
        EVAL "return string.find(redis.call('INFO', 'commandstats'), 'blpop')" 0 => nil
        RPUSH b x          => 1
        BLPOP a 0.01       => nil-array
        INFO commandstats  => ~"*cmdstat_blpop:calls=2,*"
        "#,
    );
}
