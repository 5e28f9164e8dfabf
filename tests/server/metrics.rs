//! `metrics-port`, and the dashboard and alerts that read it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::benchmarking::tool;
use crate::sentinel::process::{Kind, Sentinel, watch};
use crate::support::{Client, PATIENCE, Port, Server, Setup, cached, poll};

/// A server, and its port for metrics.
pub fn start(flags: &[&str]) -> (Server, Port) {
    let port = Port::reserve();
    let own = ["--metrics-port", &port.number().to_string()];
    (Server::start(Setup::shards(2), &[&own, flags].concat()), port)
}

/// Returns once it has the primary's data.
pub fn replica_of(primary: &Server) -> (Server, Port) {
    let replica = start(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    replica.0.connect().await_info("master_link_status", "up");
    replica
}

pub fn start_sentinel(lines: &str) -> (Sentinel, Port) {
    let port = Port::reserve();
    (Sentinel::start(Kind::Slotwise, &format!("metrics-port {}\n{lines}", port.number())), port)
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

pub fn try_get(port: &Port, path: &str) -> io::Result<(u16, String)> {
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
pub fn value(page: &str, series: &str) -> f64 {
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
}

#[track_caller]
pub fn await_value(port: &Port, series: &str, is_right: impl Fn(f64) -> bool) {
    let outcome = poll(|| is_right(value(&scrape(port), series)).then_some(()));
    assert!(outcome.is_some(), "{series} is {}", value(&scrape(port), series));
}

/// Scrapes again if the shards were too slow for the first, as they may be on a crowded machine.
pub fn scrape(port: &Port) -> String {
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
fn a_label_stays_text() {
    let (server, port) = start(&[]);
    server.connect().run(r#"EVAL "return {err='a\"}\\\\\\255 text'}" 0"#);
    assert_eq!(value(&scrape(&port), r#"slotwise_errors_total{code="a\\\"}\\\\\\xff"}"#), 1.0);
}

#[test]
fn the_lag_of_a_replica_is_what_it_has_not_confirmed() {
    let (primary, port) = start(&["--repl-diskless-sync-delay", "0"]);
    let replica = replica_of(&primary);
    let series =
        |name| format!("slotwise_replica_{name}{{replica=\"127.0.0.1:{}\"}}", replica.0.port());
    let mut client = primary.connect();
    client.run("SET a 1");
    assert_eq!(client.run("WAIT 1 0").integer(), 1);
    await_value(&port, &series("lag_bytes"), |bytes| bytes == 0.0);
    assert_eq!(value(&scrape(&port), &series("online")), 1.0);

    kill(Pid::from_raw(replica.0.pid() as i32), Signal::SIGSTOP).unwrap();
    await_value(&port, &series("lag_seconds"), |seconds| seconds > 1.5);
    client.call(&["SET", "a", &"x".repeat(10_000)]);
    assert!((10_000.0..11_000.0).contains(&value(&scrape(&port), &series("lag_bytes"))));
}

/// One process of each kind, so that every metric has a value somewhere. The cluster is down, and
/// the sentinel is alone and watches a primary that is not there.
struct Fleet {
    primary: (Server, Port),
    replica: (Server, Port),
    node: (Server, Port),
    sentinel: (Sentinel, Port),
    _reserved: [Port; 2],
}

impl Fleet {
    fn start() -> Self {
        let primary = start(&[
            "--appendonly",
            "yes",
            "--maxmemory",
            "1gb",
            "--repl-diskless-sync-delay",
            "0",
        ]);
        let replica = replica_of(&primary.0);
        let (bus, nobody) = (Port::reserve(), Port::reserve());
        let node =
            start(&["--cluster-enabled", "yes", "--cluster-port", &bus.number().to_string()]);
        let sentinel = start_sentinel(&watch(nobody.number(), 2));
        let mut client = primary.0.connect();
        for line in ["SET a 1 EX 1000", "LPOP a", "WAIT 1 0"] {
            client.run(line);
        }
        Self { primary, replica, node, sentinel, _reserved: [bus, nobody] }
    }

    fn ports(&self) -> [&Port; 4] {
        [&self.primary.1, &self.replica.1, &self.node.1, &self.sentinel.1]
    }
}

const ALERTS: &str = include_str!("../../tuning/prometheus-alerts.yaml");

fn dashboard_queries() -> Vec<String> {
    let dashboard: Json = serde_json::from_str(include_str!("../../tuning/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().into()).collect()
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter_map(|word| word.strip_prefix("slotwise_")).filter(|it| !it.is_empty()).collect()
}

#[test]
fn the_dashboard_the_alerts_and_the_manual_name_the_metrics_that_have_values() {
    let fleet = Fleet::start();
    let pages = fleet.ports().map(scrape).concat();
    let (comments, series): (Vec<_>, Vec<_>) = pages.lines().partition(|it| it.starts_with('#'));
    for line in &series {
        assert!(line.rsplit(' ').next().unwrap().parse::<f64>().is_ok(), "{line}");
    }
    let (series, manual) = (series.join("\n"), include_str!("../../docs/metrics.md"));
    let (served, queries) = (names_in(&series), dashboard_queries().join(" "));
    assert!(names_in(&queries).len() > 10 && names_in(ALERTS).len() > 10);
    for name in [&queries, ALERTS, manual].into_iter().flat_map(names_in) {
        assert!(served.contains(name), "{name}");
    }
    let types = comments.iter().filter_map(|line| line.strip_prefix("# TYPE slotwise_"));
    for name in types.filter_map(|line| line.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
        assert!(served.contains(name) || served.contains(&*format!("{name}_count")), "{name}");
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
fn prometheus_has_data_for_every_panel_and_raises_the_alerts_that_apply() {
    let (mut fleet, api, dir) = (Fleet::start(), Port::reserve(), TempDir::new().unwrap());
    let targets = fleet.ports().map(|port| format!("127.0.0.1:{}", port.number()));
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "scrape_configs": [{ "job_name": "slotwise", "static_configs": [{ "targets": targets }] }],
        "rule_files": ["alerts.yaml"],
    });
    fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
    fs::write(dir.path().join("alerts.yaml"), ALERTS).unwrap();
    let mut prometheus = Command::new(cached("prometheus/bin/prometheus"));
    prometheus.current_dir(&dir).arg(format!("--web.listen-address=127.0.0.1:{}", api.number()));
    let _prometheus = Running(prometheus.stderr(Stdio::null()).spawn().unwrap());
    let ask = |path: &str| {
        let (_, body) = try_get(&api, &format!("/api/v1/{path}")).ok()?;
        Some(serde_json::from_str::<Json>(&body).ok()?["data"].take())
    };

    let mut client = fleet.primary.0.connect();
    for query in dashboard_queries() {
        let query = query.replace("$__rate_interval", "1m").replace("=\"$instance\"", "=~\".+\"");
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = poll(|| {
            client.pipeline(&[&["INCR", "a"][..], &["EVAL", "return {err='a\"\\255 x'}", "0"]]);
            ask(&format!("query?query={encoded}"))?["result"].get(0).cloned()
        });
        assert!(answer.is_some(), "{query}");
    }

    let await_alerts = |expected: &str| {
        let expected = BTreeSet::from_iter(expected.split(' ').map(|it| format!("Slotwise{it}")));
        let mut raised = BTreeSet::new();
        poll(|| {
            let groups = ask("rules")?["groups"].take();
            let rules = groups.as_array()?.iter().flat_map(|it| it["rules"].as_array().unwrap());
            raised = (rules.clone().filter(|rule| rule["state"] != "inactive"))
                .map(|rule| rule["name"].as_str().unwrap().to_owned())
                .collect();
            // A crowded machine can bring these about.
            raised.retain(|name| !name.ends_with("Tilt") && !name.ends_with("Delayed"));
            (rules.clone().all(|rule| rule["health"] == "ok") && raised == expected).then_some(())
        })
        .unwrap_or_else(|| panic!("{raised:?} are raised, or a rule fails"));
    };
    let always = "NotReady ClusterDown SentinelPrimaryDown SentinelNoQuorum SentinelNoReplica";
    await_alerts(always);
    fleet.primary.0.kill();
    await_alerts(&format!("{always} Down PrimaryLinkDown"));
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
