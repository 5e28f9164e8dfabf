//! `KEYS` in steps. A [`Solo`] takes one turn for each call, so these know when one is under way.

use super::solo::Solo;
use super::workload::{Mix, encode};
use crate::base::sync::lock;

/// Each pattern is one key, since the order of several depends on the shards. Only one key expires,
/// as with trackers elsewhere.
pub(super) const MIX: Mix = Mix::new(
    &[
        "KEYS K",
        "KEYS K",
        "KEYS K ; KEYS K",
        "MSET K V K V K V",
        "SET a V PX T",
        "PERSIST a",
        "DEL K",
        "RENAME K K",
        "GET K",
        "PUBLISH K V",
        "HELLO 3 ; SUBSCRIBE K K",
        "EVAL redis.call('DEL',KEYS[1])return~redis.call('INCR',ARGV[1]) 1 K K",
    ],
    &[
        "FLUSHDB",
        "SWAPDB 0 1",
        "MOVE K D",
        "SELECT D",
        "MULTI ; KEYS K ; EXEC",
        "EVAL return~redis.call('KEYS',ARGV[1]) 0 K",
        "CONFIG SET lfu-log-factor V",
        "RESET",
    ],
);

const KEYS: usize = 100_000;
const FOUND: &str = "*1\r\n$5\r\nkey:7\r\n";
/// The connection that lists nothing.
const OTHER: usize = 0;

fn filled(connections: usize) -> Solo {
    let mut solo = Solo::new(connections);
    for first in (0..KEYS).step_by(1000) {
        let pairs = String::from_iter((first..first + 1000).map(|it| format!(" key:{it} v")));
        assert_eq!(run(&mut solo, OTHER, &format!("MSET{pairs}")), "+OK\r\n");
    }
    solo
}

fn run(solo: &mut Solo, caller: usize, commands: &str) -> String {
    let request = Vec::from_iter(commands.split(" ; ").flat_map(encode));
    String::from_utf8(solo.call(caller, &request).into()).unwrap()
}

fn is_listing(solo: &Solo) -> bool {
    lock(&solo.server.shards[0].shard).is_listing()
}

/// All that a connection is sent until the core has nothing left to do.
fn rest_of(solo: &mut Solo, caller: usize) -> String {
    let start = solo.output[caller].len();
    while !solo.core.try_sleep() {
        solo.call(OTHER, b"");
    }
    solo.core.rise();
    String::from_utf8(solo.output[caller][start..].into()).unwrap()
}

#[test]
fn others_are_served_meanwhile_and_its_own_commands_wait() {
    let mut solo = filled(2);
    assert_eq!(run(&mut solo, 1, "KEYS key:7 ; EXISTS key:7"), "");
    assert_eq!(run(&mut solo, OTHER, "DEL key:7"), ":1\r\n");
    assert_eq!(run(&mut solo, OTHER, "CLIENT UNBLOCK 2"), ":0\r\n");
    assert!(run(&mut solo, OTHER, "INFO clients").contains("blocked_clients:0\r\n"));
    assert!(run(&mut solo, OTHER, "CLIENT LIST ID 2").contains(" flags=N "));
    assert_eq!(run(&mut solo, OTHER, "CLIENT PAUSE 100000"), "+OK\r\n");
    assert!(is_listing(&solo));
    assert_eq!(rest_of(&mut solo, 1), FOUND);
    solo.set_paused(false);
    assert_eq!(solo.call(1, b""), b":0\r\n");
}

#[test]
fn a_few_keys_a_transaction_and_a_script_are_answered_at_once() {
    let mut solo = filled(1);
    assert_eq!(run(&mut solo, OTHER, "EVAL return~redis.call('KEYS','key:7') 0"), FOUND);
    assert_eq!(run(&mut solo, OTHER, "MULTI ; KEYS key:7"), "+OK\r\n+QUEUED\r\n");
    assert_eq!(run(&mut solo, OTHER, "EXEC"), format!("*1\r\n{FOUND}"));
    run(&mut solo, OTHER, "SELECT 1 ; SET key:7 v");
    assert_eq!(run(&mut solo, OTHER, "KEYS *"), FOUND);
}

#[test]
fn it_ends_early_if_its_client_is_killed_or_broken() {
    let mut solo = filled(3);
    run(&mut solo, 1, "KEYS *");
    assert_eq!(run(&mut solo, OTHER, "CLIENT KILL ID 2"), ":1\r\n");
    run(&mut solo, OTHER, "PING");
    assert!(!is_listing(&solo));

    run(&mut solo, 2, "KEYS *");
    assert!(is_listing(&solo));
    solo.core.router.on_broken(2);
    (0..2).for_each(|_| _ = run(&mut solo, OTHER, "PING"));
    assert!(!is_listing(&solo));
    assert!(run(&mut solo, OTHER, "INFO clients").contains("connected_clients:1\r\n"));
}

#[test]
fn those_past_the_limit_begin_in_turn_and_see_the_keys_of_then() {
    let mut solo = filled(6);
    (1..6).for_each(|caller| assert_eq!(run(&mut solo, caller, "KEYS key:7"), ""));
    assert_eq!(run(&mut solo, OTHER, "DEL key:7"), ":1\r\n");
    assert_eq!(run(&mut solo, OTHER, "CLIENT KILL ID 5"), ":1\r\n");
    run(&mut solo, OTHER, "PING");
    assert!(run(&mut solo, OTHER, "INFO clients").contains("connected_clients:5\r\n"));
    rest_of(&mut solo, OTHER);
    assert_eq!(solo.output[1..], [FOUND, FOUND, "*0\r\n", "", "*0\r\n"].map(str::as_bytes));
}

#[test]
fn a_monitor_sees_it_once_at_its_place() {
    let mut solo = filled(3);
    run(&mut solo, 2, "MONITOR");
    assert_eq!(run(&mut solo, 1, "KEYS key:7"), "");
    run(&mut solo, OTHER, "DEL key:7");
    assert_eq!(rest_of(&mut solo, 1), FOUND);
    let lines = Vec::from_iter(str::from_utf8(&solo.output[2]).unwrap().lines());
    assert!(matches!(lines[..], ["+OK", one, two] if one.contains("KEYS") && two.contains("DEL")));
}
