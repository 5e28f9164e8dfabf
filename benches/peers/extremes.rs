//! Loads at the edges, from `slotwise bench`: `cargo bench --bench peers -- extremes [FILTER]`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Server, TURNS, compare, median};

/// A name, further flags for slotwise, the pipeline, and the load.
pub const ROWS: &[(&str, &[&str], usize, &str)] = &[
    ("Values of 1 KB", &[], 16, "--value-size 1024 --keys 100000"),
    ("Values of 64 KB", &[], 1, "--value-size 65536 --keys 4000"),
    ("Values of 1 MB", &[], 1, "--value-size 1048576 --keys 250 --connections 10"),
    ("10,000 connections", &[], 1, "--connections 10000"),
    ("One hot key", &[], 16, "--keys 1"),
    ("Ten million keys", &[], 16, "--keys 10000000 --value-size 32"),
    ("The epoll back end", &["--io-backend", "epoll"], 1, "--keys 100000"),
    ("The epoll back end", &["--io-backend", "epoll"], 16, "--keys 100000"),
];

/// `start` gives slotwise, with further flags, and the peers.
pub fn run(filter: &str, start: impl Fn(&[&str]) -> [Server; 3]) {
    for &(name, flags, depth, load) in ROWS.iter().filter(|row| row.0.contains(filter)) {
        let (servers, load) = (start(flags), format!("{load} --read-ratio 0.5"));
        servers
            .iter()
            .for_each(|server| _ = bench(server.port, &format!("{load} --fill --seconds 0.1")));
        let seconds = if name.contains("connections") { 1.0 } else { 0.3 };
        let load = format!("{load} --pipeline {depth} --seconds {seconds}");
        compare(&servers, name, depth, |port| bench(port, &load)("requests") as usize);
    }
    if "Bytes for a connection".contains(filter) {
        let [own, redis, valkey] = start(&[]).map(|server| bytes_per_connection(&server));
        println!(
            "| Bytes for a connection | | {own:.0} | {redis:.0} | {valkey:.0} | {:.2} |",
            redis.min(valkey) / own
        );
    }
    if "Latency".contains(filter) {
        let [polling, ..] = start(&["--busy-poll-micros", "1000"]);
        let [own, redis, valkey] = start(&[]);
        latency(&[own, polling, redis, valkey]);
    }
}

/// At fixed rates of a tenth and of half of Redis's most.
fn latency(servers: &[Server; 4]) {
    let most =
        servers.each_ref().map(|server| bench(server.port, "--fill --seconds 1")("ops_per_second"));
    println!("\n| Requests a second | Latency, µs | slotwise | Busy polling | Redis | Valkey |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for rate in [most[2] / 10.0, most[2] / 2.0] {
        let load = format!("--seconds 1.5 --rate {rate:.0}");
        let turns: [_; TURNS] =
            std::array::from_fn(|_| servers.each_ref().map(|server| bench(server.port, &load)));
        for (name, field) in [("p50", "p50_us"), ("p99", "p99_us"), ("p99.9", "p999_us")] {
            let figure = |at: usize| median(turns.each_ref().map(|turn| turn[at](field)));
            let figures = [0, 1, 2, 3].map(|at| format!("{:.0}", figure(at)));
            println!("| {rate:.0} | {name} | {} |", figures.join(" | "));
        }
    }
}

/// Resident memory, for connections that have each sent a command.
fn bytes_per_connection(server: &Server) -> f64 {
    const COUNT: usize = 10_000;
    let before = server.resident_bytes();
    let connect = |_| {
        let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        stream.write_all(b"PING\r\n").and_then(|()| stream.read_exact(&mut [0; 7])).unwrap();
        stream
    };
    let _streams = Vec::from_iter((0..COUNT).map(connect));
    (server.resident_bytes() - before) / COUNT as f64
}

/// Gives the figures of its summary.
pub fn bench(port: u16, load: &str) -> impl Fn(&str) -> f64 + use<> {
    let report = TempDir::new().unwrap();
    let mut command = Command::new(crate::own_program());
    command.args(format!("bench --port {port} {load} --report").split(' ')).arg(report.path());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    let summary: Value =
        serde_json::from_slice(&fs::read(report.path().join("summary.json")).unwrap()).unwrap();
    assert_eq!(summary["errors"], 0);
    move |field| summary[field].as_f64().unwrap()
}
