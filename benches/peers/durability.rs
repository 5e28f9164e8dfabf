//! Saving, loading and replicating, each beside the peers: `cargo bench --bench peers -- durability`.
//!
//! The servers may use every CPU, as they would in service.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{KEYS, SET, Server, TURNS, benchmark, installed, median};

/// What a row measures of one program. Less is better.
type Measure = fn(&Path) -> f64;

const ROWS: &[(&str, Measure)] = &[
    ("`SAVE` of a million keys, ms", saving),
    ("Start-up with them, ms", loading),
    ("Full sync of them, ms", syncing),
    ("Primary's CPU time for a `SET` with a replica, ns", replicating),
    ("Replica's delay after full write load, ms", catching_up),
];

pub fn run() {
    let programs: [PathBuf; 3] =
        [crate::own_program(), installed("redis", "server"), installed("valkey", "server")];
    println!("| Measure | slotwise | Redis | Valkey | Ratio to the better |");
    println!("| --- | --- | --- | --- | --- |");
    for (name, measure) in ROWS {
        let turns: [[f64; 3]; TURNS] =
            std::array::from_fn(|_| programs.each_ref().map(|it| measure(it)));
        let [own, redis, valkey] = [0, 1, 2].map(|at| median(turns.map(|turn| turn[at])));
        println!(
            "| {name} | {own:.0} | {redis:.0} | {valkey:.0} | {:.2} |",
            redis.min(valkey) / own
        );
    }
}

fn start(program: &Path, dir: &TempDir) -> Server {
    let flags = ["--enable-debug-command", "local", "--repl-diskless-sync-delay", "0", "--dir"];
    Server::start(program.into(), &[&flags[..], &[dir.path().to_str().unwrap()]].concat())
}

fn filled(program: &Path) -> (Server, TempDir) {
    let dir = TempDir::new().unwrap();
    let server = start(program, &dir);
    assert_eq!(ask(&server, &format!("DEBUG POPULATE {KEYS} key 32")), "+OK");
    (server, dir)
}

/// The first line of the reply, or the text of a bulk one.
pub fn ask(server: &Server, command: &str) -> String {
    let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", server.port)).unwrap());
    write!(stream.get_mut(), "{command}\r\n").unwrap();
    let mut reply = String::new();
    stream.read_line(&mut reply).unwrap();
    if let Some(len) = reply.strip_prefix('$').map(|len| len.trim_end().parse().unwrap()) {
        reply.clear();
        stream.take(len).read_to_string(&mut reply).unwrap();
    }
    reply.trim_end().into()
}

fn millis_until(started: Instant, mut is_done: impl FnMut() -> bool) -> f64 {
    while !is_done() {
        thread::sleep(Duration::from_millis(2));
    }
    started.elapsed().as_secs_f64() * 1000.0
}

fn saving(program: &Path) -> f64 {
    let (server, _dir) = filled(program);
    millis_until(Instant::now(), || ask(&server, "SAVE") == "+OK")
}

fn loading(program: &Path) -> f64 {
    let (server, dir) = filled(program);
    ask(&server, "SAVE");
    drop(server);
    let started = Instant::now();
    let server = start(program, &dir);
    millis_until(started, || ask(&server, "DBSIZE") == format!(":{KEYS}"))
}

/// Says how long the full sync took.
fn attach(program: &Path, primary: &Server) -> (Server, TempDir, f64) {
    let dir = TempDir::new().unwrap();
    let replica = start(program, &dir);
    let started = Instant::now();
    ask(&replica, &format!("REPLICAOF 127.0.0.1 {}", primary.port));
    let millis =
        millis_until(started, || ask(&replica, "INFO replication").contains("link_status:up"));
    (replica, dir, millis)
}

fn syncing(program: &Path) -> f64 {
    attach(program, &filled(program).0).2
}

fn under_load(program: &Path, measure: impl FnOnce(&Server) -> f64) -> f64 {
    let dir = TempDir::new().unwrap();
    let primary = start(program, &dir);
    let _replica = attach(program, &primary);
    let figure = measure(&primary);
    assert!(ask(&primary, "INFO stats").contains("sync_full:1\r"), "the replica was dropped");
    figure
}

fn replicating(program: &Path) -> f64 {
    under_load(program, |primary| 1e9 / primary.rate(|port| benchmark(port, SET, 16, KEYS)))
}

fn catching_up(program: &Path) -> f64 {
    under_load(program, |primary| {
        benchmark(primary.port, SET, 64, 2 * KEYS);
        let (started, mut stream) =
            (Instant::now(), TcpStream::connect(("127.0.0.1", primary.port)).unwrap());
        stream.write_all(b"SET last 1\r\nWAIT 1 0\r\n").unwrap();
        let replies = BufReader::new(stream).lines().take(2).map(Result::unwrap);
        assert_eq!(Vec::from_iter(replies), ["+OK", ":1"]);
        millis_until(started, || true)
    })
}
