//! A bystander's longest wait during heavy operations: `cargo bench --bench peers -- stalls`.
//!
//! The servers may use every CPU, as they would in service.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::dialogues::Client;
use super::durability::ask;
use super::{Server, installed, median};

const KEYS: usize = 3_000_000;
const MEMBERS: usize = 2_000_000;
const RUNS: usize = 3;
const PAUSE: Duration = Duration::from_micros(500);

type Operation = fn(&Server);

/// Each works on what the ones before it have left.
pub const OPERATIONS: &[(&str, Operation)] = &[
    ("Adding 3 million keys", |server| write(server, KEYS, |n| format!("SET key:{n} first"))),
    ("`BGSAVE` while they are overwritten", |server| {
        save_during(server, |n| format!("SET key:{n} second"))
    }),
    ("`KEYS` with a pattern", |server| assert_eq!(ask(server, "KEYS key:*0000"), "*299")),
    ("`FLUSHALL`", |server| assert_eq!(ask(server, "FLUSHALL"), "+OK")),
    ("Adding 2 million members to a set", |server| {
        write(server, MEMBERS, |n| format!("SADD set first:{n}"))
    }),
    ("`BGSAVE` while more are added", |server| {
        save_during(server, |n| format!("SADD set second:{n}"))
    }),
    ("`DEL` of the set", |server| assert_eq!(ask(server, "DEL set"), ":1")),
];

pub fn run() {
    let programs =
        [crate::own_program(), installed("redis", "server"), installed("valkey", "server")];
    let runs = [(); RUNS].map(|()| programs.each_ref().map(|program| longest_waits(program)));
    println!("| Longest wait in ms during | slotwise | Redis | Valkey |");
    println!("| --- | --- | --- | --- |");
    for (row, (name, _)) in OPERATIONS.iter().enumerate() {
        let [own, redis, valkey] =
            [0, 1, 2].map(|at| median(runs.each_ref().map(|it| it[at][row])));
        println!("| {name} | {own:.1} | {redis:.1} | {valkey:.1} |");
    }
}

fn longest_waits(program: &Path) -> Vec<f64> {
    let server = Server::start(program.into(), &[]);
    let during = |(_, operation): &(_, Operation)| {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let bystander = scope.spawn(|| stand_by(server.port, &is_over));
            operation(&server);
            // Work that was put off counts too.
            thread::sleep(Duration::from_millis(300));
            is_over.store(true, Ordering::Relaxed);
            bystander.join().unwrap().as_secs_f64() * 1000.0
        })
    };
    OPERATIONS.iter().map(during).collect()
}

/// It has enough connections and keys to meet every core and every shard.
fn stand_by(port: u16, is_over: &AtomicBool) -> Duration {
    let mut clients = Client::many(port, 7);
    let wait = |turn: usize| {
        thread::sleep(PAUSE);
        let (client, started) = (&mut clients[turn % 7], Instant::now());
        client.send([vec!["INCR", &format!("bystander:{}", turn % 16)]]);
        client.skip_lines(1);
        started.elapsed()
    };
    (0..).take_while(|_| !is_over.load(Ordering::Relaxed)).map(wait).max().unwrap_or_default()
}

/// Sends the command for each number below `count`.
fn write(server: &Server, count: usize, command: impl Fn(usize) -> String) {
    const BATCH: usize = 500;
    let mut client = Client::connect(server.port);
    for first in (0..count).step_by(BATCH) {
        let lines = Vec::from_iter((first..first + BATCH).map(&command));
        client.send(lines.iter().map(|line| line.split(' ').collect()));
        client.skip_lines(BATCH);
    }
}

fn save_during(server: &Server, command: fn(usize) -> String) {
    const BETWEEN_LOOKS: usize = 50_000;
    assert_eq!(ask(server, "BGSAVE"), "+Background saving started");
    let is_saving = |_: &usize| ask(server, "INFO persistence").contains("bgsave_in_progress:1");
    for first in (0..).step_by(BETWEEN_LOOKS).take_while(is_saving) {
        write(server, BETWEEN_LOOKS, |n| command(first + n));
    }
}
