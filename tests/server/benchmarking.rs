//! `slotwise bench` and `slotwise report`.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::Value as Json;
use tempfile::TempDir;

use crate::support::{Server, Setup};

/// All that it printed, as `Ok` if it succeeded.
pub fn tool(dir: &Path, line: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    command.current_dir(dir).env_remove("REDISCLI_AUTH").args(line.split_whitespace());
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

pub fn summary(dir: &Path) -> Json {
    serde_json::from_slice(&fs::read(dir.join("summary.json")).unwrap()).unwrap()
}

#[track_caller]
fn bench(port: u16, flags: &str) -> Json {
    let dir = TempDir::new().unwrap();
    tool(dir.path(), &format!("bench --port {port} --report out {flags}")).unwrap();
    summary(&dir.path().join("out"))
}

/// Answers a greeting, and then does as told with the one connection.
fn stand_in(then: impl FnOnce(std::net::TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.read_exact(&mut [0; b"*1\r\n$4\r\nPING\r\n".len()]).unwrap();
        stream.write_all(b"+PONG\r\n").unwrap();
        then(stream);
    });
    port
}

#[test]
fn a_fixed_rate_sends_every_request_that_is_due() {
    let server = Server::start(Setup::shards(2), &[]);
    let flags = "--seconds 0.3 --warmup 0.1 --rate 1000 --threads 3 --connections 7 --read-ratio 1";
    let report = bench(server.port(), flags);
    assert_eq!([&report["requests"], &report["misses"], &report["errors"]], [300, 300, 0]);
    assert_eq!(server.connect().figure("keyspace_misses"), 400);
    let micros = ["p50_us", "p90_us", "p99_us", "p999_us", "max_us"].map(|it| report[it].as_f64());
    assert!(micros.is_sorted() && micros[0] > Some(0.0), "{report}");
}

#[test]
fn a_closed_loop_counts_what_the_server_counts() {
    let server = Server::start(Setup::shards(2), &[]);
    let flags = "--seconds 0.2 --pipeline 16 --threads 2 --read-ratio 1 --keys 1001 --fill";
    let report = bench(server.port(), &format!("{flags} --distribution zipf"));
    let mut client = server.connect();
    assert_eq!(client.run("DBSIZE").integer(), 1001);
    assert_eq!(report["requests"], client.figure("keyspace_hits"));
    assert_eq!(report["misses"], 0);
}

#[test]
fn the_script_load_runs_its_script_once_for_each_request() {
    let server = Server::start(Setup::shards(4), &[]);
    let report = bench(server.port(), "--load script --keys 5 --fill --seconds 0.1 --rate 500");
    assert_eq!([&report["requests"], &report["misses"], &report["errors"]], [50, 0, 0]);
    let mut client = server.connect();
    let counts = (0..5).map(|key| client.run(&format!("INCRBY bench:{{{key}}}:count 0")).integer());
    assert_eq!(counts.sum::<i64>(), 5 + 50);
    assert_eq!(client.run("STRLEN bench:{4}").integer(), 64);
    assert_eq!(client.run("DBSIZE").integer(), 10);
}

#[test]
fn a_transaction_counts_once_and_so_does_an_error_in_it() {
    let server = Server::start(Setup::shards(4), &[]);
    let flags = "--load transaction --keys 2 --connections 1 --pipeline 4 --seconds 0.1 --rate 300";
    let report = bench(server.port(), &format!("{flags} --fill --value-size 100000"));
    assert_eq!([&report["requests"], &report["misses"], &report["errors"]], [30, 0, 0]);
    let mut client = server.connect();
    assert_eq!(client.figure("keyspace_hits"), 30);

    // The first transaction reads one list and overwrites the other.
    for line in ["FLUSHALL", "RPUSH bench:0 a", "RPUSH bench:1 a"] {
        client.run(line);
    }
    let report = bench(server.port(), flags);
    assert_eq!(report["requests"], 30);
    assert!(report["errors"].as_u64() > Some(0), "{report}");
    assert_eq!(report["errors"], client.figure("total_error_replies"));
}

#[test]
fn the_load_on_two_keys_never_names_one_twice() {
    let server = Server::start(Setup::shards(4), &[]);
    let flags = "--load two-keys --keys 2 --seconds 0.1 --rate 300";
    for (more, misses) in [("", 30), ("--fill", 0)] {
        let report = bench(server.port(), &format!("{flags} {more}"));
        assert_eq!([&report["requests"], &report["misses"], &report["errors"]], [30, misses, 0]);
    }
    let dir = TempDir::new().unwrap();
    let line = format!("bench --port {} --load two-keys --keys 1", server.port());
    assert!(tool(dir.path(), &line).unwrap_err().contains("give --keys 2"));
}

#[test]
fn large_values_arrive_whole() {
    let server = Server::start(Setup::shards(2), &[]);
    let flags = "--connections 2 --pipeline 8 --value-size 3000000 --keys 3 --read-ratio 0.5";
    let report = bench(server.port(), &format!("{flags} --fill --seconds 0.1 --rate 300"));
    assert_eq!([&report["requests"], &report["misses"], &report["errors"]], [30, 0, 0]);
    let mut client = server.connect();
    assert_eq!(client.run("STRLEN bench:2").integer(), 3_000_000);
    assert!(client.run("GET bench:0") == client.run("GET bench:1"));
}

#[test]
fn a_stall_counts_against_every_request_that_was_due_in_it() {
    let port = stand_in(|mut stream| {
        let mut request = [0; b"*2\r\n$3\r\nGET\r\n$7\r\nbench:0\r\n".len()];
        let mut stall = Duration::from_millis(500);
        while stream.read_exact(&mut request).is_ok() {
            thread::sleep(std::mem::take(&mut stall));
            stream.write_all(b"$-1\r\n").unwrap();
        }
    });
    let report = bench(port, "--connections 1 --keys 1 --read-ratio 1 --seconds 0.4 --rate 100");
    assert_eq!(report["requests"], 40);
    assert!(report["p50_us"].as_f64() > Some(250_000.0), "{report}");
}

#[test]
fn requests_that_are_never_answered_still_count() {
    let port = stand_in(|mut stream| _ = stream.read_to_end(&mut Vec::new()));
    let report = bench(port, "--connections 1 --seconds 0.1 --rate 100000 --timeout 0.1");
    assert_eq!([&report["requests"], &report["unanswered"]], [0, 10_000]);
    assert!(report["p50_us"].as_f64() > Some(100_000.0), "{report}");
}

#[test]
fn errors_are_counted_and_a_refusal_names_its_cause() {
    let dir = TempDir::new().unwrap();
    let socket = dir.path().join("socket");
    let flags = ["--requirepass", "open", "--unixsocket", socket.to_str().unwrap()];
    let server = Server::start(Setup::shards(1), &flags);
    let report = bench(server.port(), "--seconds 0.1 --rate 100");
    assert_eq!([&report["requests"], &report["errors"]], [10, 10]);

    let run = |flags| tool(dir.path(), &format!("bench --seconds 0.1 --socket socket {flags}"));
    assert!(run("--user default --password open").unwrap().contains(" 0 errors"));
    assert!(run("--password shut").unwrap_err().contains("WRONGPASS"));
    assert!(run("--fill --keys 5").unwrap_err().contains("refused 5 keys: NOAUTH"));
    assert!(run("--load script").unwrap_err().contains("refused the script: NOAUTH"));
    let hangs_up = format!("bench --connections 1 --port {}", stand_in(drop));
    assert!(tool(dir.path(), &hangs_up).unwrap_err().starts_with("slotwise: 127.0.0.1:"));
}

#[test]
fn a_report_overlays_runs_and_keeps_their_names_as_text() {
    let (server, dir) = (Server::start(Setup::shards(1), &[]), TempDir::new().unwrap());
    let run = |line: &str| tool(dir.path(), line);
    let flags = format!("bench --port {} --seconds 0.2 --rate 100", server.port());
    run(&format!("{flags} --report first")).unwrap();
    run(&format!("{flags} --report second --name <script>\"&")).unwrap();
    let table = "\u{feff}Value Percentile TotalCount\r\n\r\n0.5 0.5 50 2.0\r\n7.25 1.0 100 inf\r\n";
    fs::write(dir.path().join("other.txt"), table).unwrap();

    let printed = run("report first/latency.hgrm second other.txt --out page.html").unwrap();
    let last: Vec<_> = printed.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last[..5], ["100", "500", "µs", "7.25", "ms"]);
    let page = fs::read_to_string(dir.path().join("page.html")).unwrap();
    for name in ["first", "&lt;script&gt;&quot;&amp;", "other"] {
        assert!(page.contains(&format!("<bdi>{name}</bdi>")), "{name}");
    }
    let own = fs::read_to_string(dir.path().join("second/report.html")).unwrap();
    for page in [page, own] {
        assert_eq!(page.matches("<figure>").count(), 3);
        assert!(!["<script", "NaN", "http"].iter().any(|word| page.contains(word)));
    }
    let refusal = run("report page.html --out again.html").unwrap_err();
    assert!(refusal.contains("page.html: line 1 is no row"), "{refusal}");
}
