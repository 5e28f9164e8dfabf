//! redis-cli's own modes and redis-benchmark, unchanged.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::latency::part;
use crate::support::{Client, Server, Setup, cached};

fn spawn(program: &str, server: &Server, flags: &str) -> Child {
    let mut command = Command::new(cached(&format!("redis/bin/{program}")));
    command.args(["-p", &server.port().to_string()]).args(flags.split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn finish(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn cli(server: &Server, flags: &str) -> String {
    finish(spawn("redis-cli", server, flags))
}

/// With 5,000 small strings that came through `--pipe`, a long one, and a long list.
fn filled() -> Server {
    let server = Server::start(Setup::shards(7), &["--maxmemory-policy", "allkeys-lfu"]);
    let mut pipe = spawn("redis-cli", &server, "--pipe");
    let sets = (0..5000).flat_map(|key| Client::frame(&["SET", &format!("key:{key}"), "v"]));
    pipe.stdin.take().unwrap().write_all(&Vec::from_iter(sets)).unwrap();
    assert!(finish(pipe).ends_with("errors: 0, replies: 5000\n"));
    let mut client = server.connect();
    client.run("SETRANGE long 99999 x");
    client.pipeline(&[["RPUSH", "list", "element"]; 300]);
    server
}

#[test]
#[ignore = "needs Redis"]
fn scans_find_every_key_and_the_biggest() {
    let server = filled();
    let keys = cli(&server, "--scan");
    assert_eq!((keys.lines().count(), BTreeSet::from_iter(keys.lines()).len()), (5002, 5002));
    assert_eq!(cli(&server, "--scan --pattern key:49??").lines().count(), 100);

    let report = cli(&server, "--bigkeys");
    for line in [
        "Sampled 5002 keys",
        r#"string found "long" has 100000 bytes"#,
        r#"list found "list" has 300 items"#,
        "5001 strings with 105000 bytes",
    ] {
        assert!(report.contains(line), "{line}: {report}");
    }
    let bytes = server.connect().run("MEMORY USAGE long").integer();
    assert!((100_000..250_000).contains(&bytes));
    let report = cli(&server, "--memkeys");
    assert!(report.contains(&format!(r#"string found "long" has {bytes} bytes"#)), "{report}");
}

#[test]
#[ignore = "needs Redis"]
fn the_key_that_is_read_most_is_the_hottest() {
    let server = filled();
    server.connect().pipeline(&[["GET", "key:7"]; 20_000]);
    let report = cli(&server, "--hotkeys");
    let first = report.lines().find(|line| line.starts_with("hot key found"));
    assert!(first.is_some_and(|line| line.ends_with("\"key:7\"")), "{report}");
}

#[test]
#[ignore = "needs Redis"]
fn stat_and_latency_agree_with_the_server() {
    let server = filled();
    let mut stat = spawn("redis-cli", &server, "--stat -i 0.001");
    let line = BufReader::new(stat.stdout.take().unwrap()).lines().nth(2).unwrap().unwrap();
    stat.kill().and_then(|()| stat.wait()).unwrap();
    let [keys, memory, _, blocked, requests, ..] = Vec::from_iter(line.split_whitespace())[..]
    else {
        panic!("{line}")
    };
    assert!(keys == "5002" && memory.ends_with(['K', 'M']) && blocked == "0", "{line}");
    assert!((5301..5310).contains(&requests.parse().unwrap()), "{line}");

    let figures = cli(&server, "--latency --raw -i 0.3");
    let samples: f64 = figures.split_whitespace().nth(3).unwrap().parse().unwrap();
    assert_eq!(part(&mut server.connect(), "cmdstat_ping", "calls"), samples);
}

#[test]
#[ignore = "needs Redis"]
fn redis_benchmark_runs_its_whole_suite() {
    let server = Server::start(Setup::shards(2), &[]);
    let table = finish(spawn("redis-benchmark", &server, "-n 200 -c 4 -P 2 -r 50 --csv"));
    assert!(table.lines().count() > 20, "{table}");
    let mut client = server.connect();
    assert_eq!(client.figure("total_error_replies"), 0);
    assert!(part(&mut client, "cmdstat_incr", "calls") >= 200.0);
}
