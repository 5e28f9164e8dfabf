//! `metrics-port`, and the dashboard that reads it.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::benchmarking::tool;
use crate::support::{Client, PATIENCE, Port, Server, Setup, cached, poll};

/// A server, and its port for metrics.
fn start(flags: &[&str]) -> (Server, Port) {
    let port = Port::reserve();
    let own = ["--metrics-port", &port.number().to_string()];
    (Server::start(Setup::shards(2), &[&own, flags].concat()), port)
}

/// The status and the body.
fn exchange(address: (Ipv4Addr, u16), request: &[u8]) -> io::Result<(u16, String)> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request)?;
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}

fn try_get(port: &Port, path: &str) -> io::Result<(u16, String)> {
    exchange(
        (Ipv4Addr::LOCALHOST, port.number()),
        format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes(),
    )
}

#[track_caller]
pub fn get(port: &Port, path: &str) -> (u16, String) {
    try_get(port, path).unwrap()
}

#[track_caller]
fn value(page: &str, series: &str) -> f64 {
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
}

/// Scrapes again if the shards were too slow for the first, as they may be on a crowded machine.
fn scrape(port: &Port) -> String {
    let began = Instant::now();
    let fresh = poll(|| {
        let (status, page) = get(port, "/metrics");
        assert_eq!(status, 200);
        let age =
            page.lines().find_map(|line| line.strip_prefix("slotwise_sample_age_seconds "))?;
        (age.parse::<f64>().unwrap() <= began.elapsed().as_secs_f64()).then_some(page)
    });
    fresh.expect("the shards are sampled")
}

/// A page with every metric, from a replica that has had keys and errors.
fn full_page() -> String {
    let (server, port) = start(&[]);
    let (mut client, nobody) = (server.connect(), Port::reserve());
    client.run("SET a 1 EX 100");
    client.run(r#"EVAL "return {err='a\"}\\\\\\255 text'}" 0"#);
    client.run(&format!("REPLICAOF 127.0.0.1 {}", nobody.number()));
    scrape(&port)
}

#[test]
fn a_scrape_shows_all_that_came_before_it() {
    let (server, port) = start(&[]);
    assert_eq!(get(&port, "/health"), (200, "ready\n".into()));
    let mut client = server.connect();
    for calls in [1000.0, 2000.0] {
        client.pipeline(&[["INCR", "a"]; 1000]);
        let page = scrape(&port);
        for (series, expected) in [
            ("slotwise_ready", 1.0),
            ("slotwise_clients", 1.0),
            (r#"slotwise_db_keys{db="0"}"#, 1.0),
            (r#"slotwise_shard_keys{shard="0"}"#, 0.0),
            (r#"slotwise_shard_keys{shard="1"}"#, 1.0),
            (r#"slotwise_shard_commands_total{shard="1"}"#, calls),
            (r#"slotwise_shard_wait_seconds_count{shard="1"}"#, calls),
            (r#"slotwise_command_calls_total{command="incr"}"#, calls),
            (r#"slotwise_command_duration_seconds_bucket{command="incr",le="+Inf"}"#, calls),
        ] {
            assert_eq!(value(&page, series), expected, "{series}");
        }
    }
    let cpu = || value(&scrape(&port), r#"slotwise_shard_core_cpu_seconds_total{shard="0"}"#);
    assert!(poll(|| (cpu() > 0.0).then_some(())).is_some());
}

#[test]
fn every_metric_has_a_value_and_a_label_stays_text() {
    let page = full_page();
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(page.lines().any(|line| line.starts_with(name)), "{name}");
    }
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        assert!(line.rsplit(' ').next().unwrap().parse::<f64>().is_ok(), "{line}");
    }
    assert_eq!(value(&page, r#"slotwise_errors_total{code="a\\\"}\\\\\\xff"}"#), 1.0);
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Json = serde_json::from_str(include_str!("../../tuning/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().into()).collect()
}

#[test]
fn the_dashboard_and_the_manual_name_only_metrics_that_exist() {
    let (page, queries) = (full_page(), dashboard_queries().join(" "));
    let names = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("slotwise_")).map(String::from).collect()
    };
    let (served, manual) = (names(&page), include_str!("../../docs/monitoring.md"));
    assert!(names(&queries).len() > 10);
    for name in names(&queries).iter().chain(&names(manual)).filter(|name| *name != "slotwise_") {
        assert!(served.contains(name), "{name}");
    }
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE slotwise_")) {
        assert!(manual.contains(&format!("`{}`", name.split(' ').next().unwrap())), "{name}");
    }
}

/// Ends the process when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_has_data_for_every_query_of_the_dashboard() {
    let ((server, port), api) = (start(&["--maxmemory", "1gb"]), Port::reserve());
    let (dir, target) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", port.number()));
    let job = json!({ "job_name": "slotwise", "static_configs": [{ "targets": [target] }] });
    let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
    fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
    let mut prometheus = Command::new(cached("prometheus/bin/prometheus"));
    prometheus.current_dir(&dir).arg(format!("--web.listen-address=127.0.0.1:{}", api.number()));
    let _prometheus = Running(prometheus.stderr(Stdio::null()).spawn().unwrap());

    let mut client = server.connect();
    for query in dashboard_queries() {
        let query = query.replace("$__rate_interval", "1m").replace("$instance", &target);
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = poll(|| {
            client.pipeline(&[&["INCR", "a"][..], &["EVAL", "return {err='a\"\\255 x'}", "0"]]);
            let (_, body) = try_get(&api, &format!("/api/v1/query?query={encoded}")).ok()?;
            serde_json::from_str::<Json>(&body).ok()?["data"]["result"].get(0).cloned()
        });
        assert!(answer.is_some(), "{query}");
    }
}

#[test]
fn both_pages_answer_behind_a_busy_script() {
    let (server, port) = start(&["--busy-reply-threshold", "10"]);
    let mut runner = server.connect();
    runner.run("SET a 1");
    scrape(&port);
    runner.send(&["EVAL", "while true do end", "0"]);
    poll(|| (get(&port, "/health") == (503, "busy with a script\n".into())).then_some(())).unwrap();
    let page = get(&port, "/metrics").1;
    let series = ["slotwise_ready", "slotwise_script_busy", r#"slotwise_db_keys{db="0"}"#];
    assert_eq!(series.map(|series| value(&page, series)), [0.0, 1.0, 1.0]);
    assert!(value(&page, "slotwise_sample_age_seconds") >= 0.5);
    server.connect().run("SCRIPT KILL");
    runner.read();
    assert_eq!(get(&port, "/health").0, 200);
}

#[test]
fn a_server_that_answers_no_client_is_not_ready() {
    let (server, port) = start(&[]);
    let mut sleeper = server.connect();
    sleeper.send(&["DEBUG", "SLEEP", "100"]);
    poll(|| (get(&port, "/health") == (503, "stalled\n".into())).then_some(())).unwrap();
}

#[test]
fn both_pages_answer_during_a_load() {
    // Reading a named pipe lasts until its writer is done.
    let (mut server, port) = start(&[]);
    server.connect().pipeline(&[&["SET", "a", "1"][..], &["SAVE"]]);
    let path = server.dir().join("dump.rdb");
    let snapshot = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    server.relaunch(Setup::shards(2), &["--metrics-port", &port.number().to_string()]);
    assert_eq!(poll(|| try_get(&port, "/health").ok()), Some((503, "loading\n".into())));
    assert_eq!(value(&get(&port, "/metrics").1, "slotwise_loading"), 1.0);
    fs::write(&path, snapshot).unwrap();
    poll(|| (get(&port, "/health").0 == 200).then_some(())).expect("the load ends");
    assert_eq!(server.connect().run("DBSIZE").integer(), 1);
}

#[test]
fn idle_and_bad_clients_keep_no_probe_out() {
    let (_server, port) = start(&[]);
    let mut idle: Vec<_> = (0..100).map(|_| Client::try_connect(port.number()).unwrap()).collect();
    idle.iter_mut().for_each(|client| _ = client.try_send_raw(b"GET /metrics HT"));
    let status = |request: &[u8]| exchange((Ipv4Addr::LOCALHOST, port.number()), request).unwrap();
    assert_eq!(status(&Client::frame(&["PING"])).0, 400);
    assert_eq!(status(&[b'a'; 50_000]).0, 431);
    assert_eq!(status(b"HEAD /health HTTP/1.1\r\n\r\n"), (200, String::new()));
    assert_eq!(get(&port, "/").0, 404);
    assert!(idle[0].try_read().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock));
}

#[test]
fn the_port_follows_bind_and_must_be_free() {
    let (server, port) = start(&[]);
    let other = Port::reserve();
    let line =
        format!("--bind 127.0.0.1 --port {} --metrics-port {}", other.number(), port.number());
    let refusal = tool(server.dir(), &line).unwrap_err();
    assert!(refusal.contains("metrics-port: cannot listen on 127.0.0.1"), "{refusal}");

    let moved = (Ipv4Addr::new(127, 0, 0, 2), port.number());
    let probe = || exchange(moved, b"GET /health HTTP/1.0\r\n\r\n").ok();
    assert_eq!(probe(), None);
    server.connect().run("CONFIG SET bind 127.0.0.2");
    assert_eq!(poll(probe), Some((200, "ready\n".into())));
    assert!(try_get(&port, "/health").is_err());
}
