//! `KEYS` on more keys than one step can walk.

use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::{Client, Server, Setup, Value};

const KEYS: usize = 30_000;

fn filled(setup: Setup, flags: &[&str]) -> (Server, Client) {
    let server = Server::start(setup, &[&["--enable-debug-command", "yes"], flags].concat());
    let mut client = server.connect();
    assert_eq!(client.run(&format!("DEBUG POPULATE {KEYS}")), Value::ok());
    (server, client)
}

fn only(key: &str) -> Value {
    Value::Array(vec![Value::bulk(key)])
}

/// Whether there is one name for each key, whatever comes before its colon.
fn is_whole(reply: &Value) -> bool {
    let number = |name: &Value| name.text().split_once(':').unwrap().1.parse::<usize>().unwrap();
    let mut numbers = Vec::from_iter(reply.items().iter().map(number));
    numbers.sort_unstable();
    numbers.into_iter().eq(0..KEYS)
}

#[test]
fn each_key_is_listed_once_while_keys_are_renamed_and_saved() {
    for setup in Setup::slotwise() {
        let (server, mut client) = filled(setup, &["--appendonly", "yes"]);
        let (mut writer, is_over) = (server.connect(), AtomicBool::new(false));
        let replies = std::thread::scope(|scope| {
            scope.spawn(|| {
                let names = [["key", "new"], ["new", "key"]].into_iter().cycle();
                for [from, to] in names.take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    let rename =
                        |it| ["RENAME".into(), format!("{from}:{it}"), format!("{to}:{it}")];
                    let replies = writer.pipeline(&Vec::from_iter((0..300).map(rename)));
                    assert!(replies.iter().all(|reply| *reply == Value::ok()));
                }
            });
            let lister = scope.spawn(|| {
                client.run("BGSAVE SCHEDULE");
                client.pipeline(&[["KEYS", "*"]; 5])
            });
            let replies = lister.join();
            is_over.store(true, Ordering::Relaxed);
            replies.unwrap()
        });
        assert!(replies.iter().all(is_whole));
    }
}

#[test]
fn it_sees_all_keys_or_none_beside_a_flush_or_a_reload() {
    for (command, may_be_empty) in
        [("FLUSHALL", true), ("SWAPDB 0 1", true), ("DEBUG RELOAD", false)]
    {
        let (server, mut client) = filled(Setup::shards(3), &[]);
        let mut other = server.connect();
        client.send(&["KEYS", "*"]);
        assert_eq!(other.run(command), Value::ok());
        match client.read() {
            Value::Error(text) => assert!(!may_be_empty && text.starts_with(b"LOADING")),
            reply => assert!(is_whole(&reply) || may_be_empty && reply.items().is_empty()),
        }
    }
}

#[test]
fn a_pipeline_keeps_its_order_and_its_muted_replies() {
    for setup in Setup::slotwise() {
        let (_server, mut client) = filled(setup, &[]);
        client.send_raw(b"SET a 1\r\nKEYS a\r\nRENAME a b\r\nCLIENT REPLY SKIP\r\nKEYS *\r\n");
        client.send_raw(b"KEYS [ab]\r\nDEL b\r\nKEYS b\r\n");
        // What was sent before the client shut its side is still answered.
        client.socket().shutdown(Shutdown::Write).unwrap();
        let empty = Value::Array(Vec::new());
        for expected in [Value::ok(), only("a"), Value::ok(), only("b"), Value::Integer(1), empty] {
            assert_eq!(client.read(), expected);
        }
        assert!(client.try_read().is_err());
    }
}

#[test]
fn many_at_once_are_all_answered_and_counted() {
    let (server, mut client) = filled(Setup::shards(3), &["--slowlog-log-slower-than", "1"]);
    let mut clients = Vec::from_iter((0..100).map(|_| server.connect()));
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(&["KEYS", &format!("key:{number}")]);
    }
    for (number, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.read(), only(&format!("key:{number}")));
    }
    let log = client.run("SLOWLOG GET -1");
    let entries = log.items().iter().map(Value::items);
    let micros = entries.filter(|it| it[3].items()[0].text() == "KEYS").map(|it| it[2].integer());
    let micros = Vec::from_iter(micros);
    let counted = client.info("cmdstat_keys");
    let total = counted.strip_prefix("calls=100,usec=").expect(&counted).split(',').next().unwrap();
    let total: i64 = total.parse().unwrap();
    // Each entry is rounded down.
    assert!(micros.len() == 100 && (0..=100).contains(&(total - micros.iter().sum::<i64>())));
}

#[test]
fn a_reply_past_the_output_limit_closes_its_connection() {
    let (server, mut client) = filled(Setup::shards(2), &[]);
    client.call(&["CONFIG", "SET", "client-output-buffer-limit", "normal 100kb 0 0"]);
    let mut greedy = server.connect();
    assert_eq!(greedy.run("KEYS key:7"), only("key:7"));
    greedy.send(&["KEYS", "*"]);
    assert!(greedy.try_read().is_err());
    assert_eq!(client.figure("client_output_buffer_limit_disconnections"), 1);
}

#[test]
fn a_reply_past_the_limit_for_clients_closes_its_connection_and_costs_no_keys() {
    let (server, mut client) = filled(Setup::shards(2), &["--maxmemory-clients", "1mb"]);
    client.call(&["DEBUG", "POPULATE", "100000", &"k".repeat(200)]);
    let limit = (client.figure("used_memory") + (5 << 20)).to_string();
    client.call(&["CONFIG", "SET", "maxmemory", &limit, "maxmemory-policy", "allkeys-random"]);
    let mut greedy = server.connect();
    greedy.send(&["KEYS", "*"]);
    assert!(greedy.try_read().is_err());
    assert_eq!(client.figures(["evicted_clients", "evicted_keys"]), [1, 0]);
}
