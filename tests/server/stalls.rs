//! What goes on while a script keeps one shard.

use crate::support::{Client, Server, Setup, Value, poll};

/// Of four shards, `a` is on the last and `b` on the first.
fn beside_an_endless_script(flags: &[&str], hold_up: impl Fn(usize) -> String) {
    let flags = [&["--busy-reply-threshold", "0"], flags].concat();
    let server = Server::start(Setup::shards(4), &flags);
    // Every core has some of them, the script's too.
    let mut readers = Vec::from_iter((0..8).map(|_| server.connect()));
    assert_eq!(readers[0].run("SET b old"), Value::ok());
    let mut runner = server.connect();
    runner.send(&["EVAL", "redis.log(redis.LOG_WARNING, 'begun') while true do end", "1", "a"]);
    poll(|| server.log().contains("begun").then_some(())).unwrap();

    // One at a time, so that each takes a round of its own, and more than a core has room for.
    let mut waiting: Vec<Client> = Vec::new();
    for number in 0..300 {
        waiting.push_mut(server.connect()).send_raw(format!("{}\r\n", hold_up(number)).as_bytes());
        for reader in &mut readers {
            assert_eq!(reader.run("GET b"), Value::bulk("old"));
        }
    }
    assert_eq!(server.connect().run("GET b"), Value::bulk("old"));
}

#[test]
fn reads_of_other_shards_pass_any_number_of_clients_that_wait_for_it() {
    beside_an_endless_script(&[], |_| "GET a".into());
}

#[test]
fn they_pass_journalled_writes_too() {
    beside_an_endless_script(&["--appendonly", "yes"], |number| format!("SET {{b}}{number} new"));
}

#[test]
fn they_pass_reads_that_wait_for_the_file() {
    let command = |number| if number == 0 { "SET {b}hot new" } else { "GET {b}hot" }.into();
    beside_an_endless_script(&["--appendonly", "yes"], command);
}

#[test]
fn they_pass_meetings_that_follow_a_change_of_session() {
    let commands =
        ["PING\r\nCOPY b a", "SELECT 0\r\nMULTI\r\nCOPY b a\r\nEXEC", "WATCH {b}w\r\nCOPY b a"];
    beside_an_endless_script(&[], |number| commands[number % commands.len()].into());
}

#[test]
fn a_busy_server_with_a_backlog_still_shuts_down() {
    let mut server = Server::start(Setup::shards(4), &["--busy-reply-threshold", "300"]);
    let mut clients = Vec::from_iter((0..200).map(|_| server.connect()));
    let mut runner = server.connect();
    runner.send(&["EVAL", "redis.call('set', KEYS[1], 1) while true do end", "1", "a"]);
    for client in &mut clients {
        client.send(&["MGET", "a", "b"]);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let mut operator = server.connect();
    poll(|| matches!(operator.run("PING"), Value::Error(_)).then_some(())).unwrap();
    operator.send(&["SHUTDOWN", "NOSAVE"]);
    assert!(server.wait_for_exit().success());
}

#[test]
fn they_pass_meetings_and_visits() {
    let commands = ["RENAME a {b}copy", "INFO", "SUBSCRIBE news", "CONFIG SET hz 20", "MGET a b"];
    beside_an_endless_script(&[], |number| commands[number % commands.len()].into());
}
