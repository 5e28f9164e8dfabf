//! `LATENCY`, the sections of `INFO` about time, and `slotwise latency`.

use std::{fs, thread};

use tempfile::TempDir;

use crate::benchmarking::{summary, tool};
use crate::support::{Client, Peer, Server, Setup, Transcript, Value, poll, transcript};

/// A figure in a line of `INFO` such as `shard0:keys=1,commands=2`.
#[track_caller]
pub fn part(client: &mut Client, field: &str, name: &str) -> f64 {
    let line = client.info(field);
    let figure = line.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
    figure.unwrap_or_else(|| panic!("no {name} in {field}:{line}")).parse().unwrap()
}

#[test]
fn histograms_are_kept_by_command_and_subcommand() {
    transcript(
        r#"
        CONFIG RESETSTAT                 => OK
        LATENCY HISTOGRAM                => ["config|resetstat", ["calls", 1, "histogram_usec", [*, 1]]]
        MSET a 1 b 2 c 3                 => OK
        PING                             => PONG
        CLIENT ID                        => *
        MULTI                            => OK
        GET a                            => QUEUED
        EXEC                             => ["1"]
        EVAL "redis.call('GET', 'b')" 0  => nil
        LATENCY HISTOGRAM none set       => []
        LATENCY HISTOGRAM MSET ping      => ["mset", ["calls", 1, ...], "ping", ["calls", 1, ...]]
        LATENCY HISTOGRAM get            => ["get", ["calls", 2, ...]]
        LATENCY HISTOGRAM client         => ["client|id", ["calls", 1, ...]]
        INFO latencystats                => ~"*latency_percentiles_usec_get:p50=*,p99=*,p99.9=*"
        CONFIG SET latency-tracking-info-percentiles "0 99.50" => OK
        INFO latencystats                => ~"*latency_percentiles_usec_get:p0=*,p99.5=*"
        HELLO 3                          => *
        LATENCY HISTOGRAM client|id      => {"client|id": {"calls": 1, "histogram_usec": {*: 1}}}
        CONFIG SET latency-tracking no   => OK
        CONFIG RESETSTAT                 => OK
        GET a                            => "1"
        LATENCY HISTOGRAM                => {}
        INFO latencystats                => ~"*Latencystats\r\n"
        INFO commandstats                => ~"*cmdstat_get:calls=1,*"
        "#,
    );
}

#[test]
fn the_monitor_notes_what_takes_too_long() {
    transcript(
        r#"
        DEBUG SLEEP 0.02                 => OK
        LATENCY LATEST                   => []
        LATENCY GRAPH command            => -ERR No samples available for event 'command'
        CONFIG SET latency-monitor-threshold 10 => OK
        DEBUG SLEEP 0.02                 => OK
        CONFIG SET latency-monitor-threshold 0 => OK
        LATENCY LATEST                   => unordered[["command", *, 20..=30000, 20..=30000], ...]
        LATENCY HISTORY command          => [[*, 10..=30000], ...]
        LATENCY HISTORY other            => []
        LATENCY GRAPH command            => ~"command - high * ms, low * ms (all time high * ms)\n---*"
        LATENCY DOCTOR                   => ~"*command: * latency spikes*"
        LATENCY RESET other command      => 1
        LATENCY HISTORY command          => []
        LATENCY HELP                     => [~"LATENCY <subcommand>*", ...]
        "#,
    );
}

#[test]
fn every_call_is_in_the_histogram() {
    let server = Server::start(Setup::shards(7), &[]);
    let mut client = server.connect();
    let commands: Vec<_> = (0..3001).map(|key| ["GET".into(), key.to_string()]).collect();
    client.pipeline(&commands);
    client.pipeline(&[["PING"]; 1001]);
    for (command, calls) in [("get", 3001), ("ping", 1001)] {
        let reply = client.call(&["LATENCY", "HISTOGRAM", command]);
        let [_, total, _, steps] = reply.items()[1].items() else { panic!("{reply:?}") };
        assert_eq!([total, steps.items().last().unwrap()], [&Value::Integer(calls); 2]);
    }
}

#[test]
fn a_command_that_queues_behind_a_slow_one_shows_as_a_wait() {
    let server = Server::start(Setup::shards(7), &["--latency-monitor-threshold", "100"]);
    let mut client = server.connect();
    let has_waited = crate::support::poll(|| {
        let mut others: Vec<_> = (0..8).map(|_| server.connect()).collect();
        client.send(&["DEBUG", "SLEEP", "0.3"]);
        std::thread::sleep(std::time::Duration::from_millis(50));
        others.iter_mut().for_each(|other| other.send(&["GET", "a"]));
        others.iter_mut().for_each(|other| _ = other.read());
        client.read();
        (!client.run("LATENCY HISTORY shard-wait").items().is_empty()).then_some(())
    });
    assert!(has_waited.is_some());
    let waits = (0..7).map(|shard| part(&mut client, &format!("shard{shard}"), "wait_max_usec"));
    assert!(waits.fold(0.0, f64::max) >= 100_000.0);
}

#[test]
fn info_shards_shows_where_the_load_and_the_memory_are() {
    // The slot of `a` is in the upper half.
    let mut server = Server::start(Setup::shards(2), &[]);
    let mut client = server.connect();
    assert_eq!(client.run("SETRANGE a 7999999 x").integer(), 8_000_000);
    client.pipeline(&[["STRLEN", "a"]; 2500]);
    // Commands first, since each `INFO` counts for whichever shard it reaches last.
    assert_eq!(["commands", "keys"].map(|name| part(&mut client, "shard1", name)), [2501.0, 1.0]);
    assert!(part(&mut client, "shard1", "usec") > 0.0);
    assert!(client.run("LATENCY DOCTOR").text().contains("Shard 1 has run 100% of the commands"));
    client.run("SAVE");
    server.restart(Setup::shards(2), &[]);
    let memory = |client: &mut Client| ["shard0", "shard1"].map(|it| part(client, it, "memory"));
    let mut client = server.connect();
    assert!(matches!(memory(&mut client), [..1e6, 8e6..17e6]), "{:?}", memory(&mut client));
    client.run("FLUSHALL SYNC");
    assert!(matches!(memory(&mut client), [..1e6, ..1e6]));
    // A long value may keep the buffer that it came in.
    for (at, len) in [100_000; 40].into_iter().chain([1_000_000; 4]).enumerate() {
        client.call(&["SET", &format!("{{a}}{at}"), &"v".repeat(len)]);
    }
    assert!(matches!(memory(&mut client), [..1e6, 8e6..10e6]), "{:?}", memory(&mut client));
    client.run("FLUSHALL SYNC");
    assert!(matches!(memory(&mut client), [..1e6, ..1e6]));
}

/// The summary of `slotwise latency`, after one slow command and three quick ones.
fn live_report(setup: Setup) -> serde_json::Value {
    let (server, dir) = (Server::start(setup, &[]), TempDir::new().unwrap());
    Transcript::new("DEBUG SLEEP 0.02 => OK\nGET a => nil\nGET a => nil\nGET b => nil")
        .run_on(&server);
    let printed = tool(dir.path(), &format!("latency --port {} --report .", server.port()));
    assert!(printed.unwrap().lines().any(|line| line.contains(" 3 ") && line.ends_with(" get")));
    assert!(fs::read_to_string(dir.path().join("report.html")).unwrap().contains("<bdi>get</bdi>"));
    tool(dir.path(), "report latency.hgrm --out page.html").unwrap();
    let report = summary(dir.path());
    assert_eq!(report["commands"]["get"]["requests"], 3);
    assert!(report["commands"]["debug"]["p50_us"].as_f64() >= Some(20_000.0), "{report}");
    report
}

#[test]
fn the_tool_shows_histograms_by_command_and_shard() {
    let report = live_report(Setup::shards(2));
    assert_eq!(report["shards"]["shard1"]["requests"], 2);
    assert!(report["shard_waits"]["shard1"]["requests"].as_u64() >= Some(2), "{report}");
}

#[test]
#[ignore = "needs Redis"]
fn the_tool_reads_redis_too() {
    live_report(Setup::Peer(Peer::Redis));
}

/// Runs the tool for a window, in which `lines` are sent.
fn watch(server: &Server, dir: &TempDir, lines: &[&str]) -> Result<String, String> {
    let mut client = server.connect();
    let line = format!("latency --port {} --seconds 2 --report .", server.port());
    let pings = |client: &mut Client| part(client, "cmdstat_ping", "calls");
    client.run("PING");
    let before = pings(&mut client);
    thread::scope(|scope| {
        let watching = scope.spawn(|| tool(dir.path(), &line));
        // It hangs up once it has its first figures.
        poll(|| {
            (pings(&mut client) > before && client.figure("connected_clients") == 1).then_some(())
        });
        lines.iter().for_each(|line| _ = client.run(line));
        watching.join().unwrap()
    })
}

fn a_window_has_only_its_own_calls(setup: Setup) {
    let (server, dir) = (Server::start(setup, &[]), TempDir::new().unwrap());
    Transcript::new("DEBUG SLEEP 0.02 => OK\nGET a => nil").run_on(&server);
    watch(&server, &dir, &["GET a", "GET b"]).unwrap();
    let report = summary(dir.path());
    assert_eq!(report["commands"]["get"]["requests"], 2);
    assert!(report["commands"]["debug"].is_null(), "{report}");
    assert_eq!(part(&mut server.connect(), "cmdstat_get", "calls"), 3.0);
    assert!(watch(&server, &dir, &["CONFIG RESETSTAT"]).unwrap_err().contains("RESETSTAT"));
}

#[test]
fn a_window_resets_nothing_and_notices_a_reset() {
    a_window_has_only_its_own_calls(Setup::shards(2));
}

#[test]
#[ignore = "needs Redis"]
fn a_window_works_on_redis_too() {
    a_window_has_only_its_own_calls(Setup::Peer(Peer::Redis));
}

#[test]
fn many_shards_are_drawn_side_by_side_and_not_as_curves() {
    let (server, dir) = (Server::start(Setup::shards(16), &[]), TempDir::new().unwrap());
    server.connect().pipeline(&Vec::from_iter((0..200).map(|key| ["GET".into(), key.to_string()])));
    tool(dir.path(), &format!("latency --port {} --report .", server.port())).unwrap();
    let page = fs::read_to_string(dir.path().join("report.html")).unwrap();
    assert_eq!([page.matches("<rect").count(), page.matches("<bdi>shard").count()], [32, 0]);
    let report = summary(dir.path());
    assert!(page.contains(&report["date"].as_str().unwrap()[..10]), "{report}");
    assert!(page.contains(concat!("slotwise ", env!("CARGO_PKG_VERSION"), ".")));
}
