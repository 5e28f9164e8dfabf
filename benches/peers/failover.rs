//! How long writes stop when a primary is killed, under three sentinels of each make.
//!
//! The nodes are Redis in every case, and all settings are equal, so only the sentinels differ.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::{Server, TURNS, free_port, installed, median};

const DOWN_AFTER_MILLIS: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run() {
    let own = super::own_program();
    let programs = [own, installed("redis", "server"), installed("valkey", "server")];
    let turns: [[f64; 3]; TURNS] =
        std::array::from_fn(|turn| programs.each_ref().map(|it| outage(it, turn)));
    println!(
        "| Outage in ms, with down-after-milliseconds {DOWN_AFTER_MILLIS} | slotwise | Redis | Valkey | Ratio to the better |"
    );
    println!("| --- | --- | --- | --- | --- |");
    let longest = |figures: [f64; TURNS]| figures.into_iter().fold(0.0, f64::max);
    for (name, summary) in [("Median", median as fn(_) -> _), ("Longest", longest)] {
        let [own, redis, valkey] = [0, 1, 2].map(|at| summary(turns.map(|turn| turn[at])));
        println!(
            "| {name} | {own:.0} | {redis:.0} | {valkey:.0} | {:.2} |",
            own / redis.min(valkey)
        );
    }
}

/// Milliseconds from the kill until every sentinel names the new primary and it takes a write.
fn outage(program: &Path, turn: usize) -> f64 {
    let dir = tempfile::tempdir().unwrap();
    let node = |name: &str, more: &[&str]| {
        let flags = ["--dir", dir.path().to_str().unwrap(), "--dbfilename", name];
        let flags = [&flags[..], &["--repl-diskless-sync-delay", "0"], more].concat();
        Server::start(installed("redis", "server"), &flags)
    };
    let primary = node("primary", &[]);
    let old = primary.port;
    let _replicas =
        ["a", "b"].map(|name| node(name, &["--replicaof", "127.0.0.1", &old.to_string()]));
    until(|| call(old, "INFO replication").concat().matches("state=online").count() == 2);
    let sentinels = [(); 3].map(|()| sentinel(program, old));
    for sentinel in &sentinels {
        until(|| call(sentinel.port, "INFO sentinel").concat().contains("slaves=2,sentinels=3"));
    }
    // The turns spread the kill over the sentinels' cycle of pings.
    thread::sleep(Duration::from_secs(1) + Duration::from_secs(1) * turn as u32 / TURNS as u32);

    let killed = Instant::now();
    drop(primary);
    let named =
        |it: &Server| call(it.port, "SENTINEL GET-MASTER-ADDR-BY-NAME main")[1].parse().unwrap();
    until(|| {
        let [first, second, third]: [u16; 3] = sentinels.each_ref().map(named);
        first != old && [second, third] == [first; 2] && call(first, "SET k v") == ["+OK"]
    });
    killed.elapsed().as_secs_f64() * 1000.0
}

fn sentinel(program: &Path, primary: u16) -> Server {
    let (port, dir) = (free_port(), tempfile::TempDir::new().unwrap());
    let file = dir.path().join("sentinel.conf");
    let text = format!(
        "bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {primary} 2\n\
         sentinel down-after-milliseconds main {DOWN_AFTER_MILLIS}\nsentinel failover-timeout main 3000\n"
    );
    fs::write(&file, text).unwrap();
    let process = Command::new(program).arg(file).arg("--sentinel").stdout(Stdio::null()).spawn();
    Server { process: process.unwrap(), port, _dir: dir }
}

pub fn until(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "the deployment is stuck");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The lines of the reply without those that give lengths, or none if the connection fails.
pub fn call(port: u16, command: &str) -> Vec<String> {
    let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) else { return Vec::new() };
    _ = stream.write_all(format!("{command}\r\nPING\r\n").as_bytes());
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| line != "+PONG").filter(|line| !line.starts_with(['*', '$'])).collect()
}
