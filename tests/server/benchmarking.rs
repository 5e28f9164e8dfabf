//! `slotwise bench` and `slotwise report`.

use std::ffi::OsString;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::support::{Authority, Client, Peer, Port, Server, Setup, poll};

/// All that it printed, as `Ok` if it succeeded.
pub fn tool(dir: &Path, line: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    let words = slotwise::base::words::split(line.as_bytes()).unwrap();
    command
        .current_dir(dir)
        .env_remove("REDISCLI_AUTH")
        .args(words.into_iter().map(OsString::from_vec));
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

/// The summary and the page of a run that must fail.
#[track_caller]
fn failed_bench(port: u16, flags: &str) -> (Json, String) {
    let dir = TempDir::new().unwrap();
    let printed = tool(dir.path(), &format!("bench --port {port} --report . {flags}")).unwrap_err();
    let (report, page) = (summary(dir.path()), fs::read_to_string(dir.path().join("report.html")));
    assert!(printed.contains(report["failure"].as_str().unwrap()), "{printed}");
    assert!(tool(dir.path(), "report . --out again.html").unwrap().contains("The run failed"));
    (report, page.unwrap())
}

/// Hangs up on the question for its version, and does as told with the one connection after that.
fn stand_in(then: impl FnOnce(std::net::TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let greet = || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.read_exact(&mut [0; b"*1\r\n$4\r\nPING\r\n".len()]).unwrap();
            stream.write_all(b"+PONG\r\n").unwrap();
            stream
        };
        drop(greet());
        then(greet());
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
    let report = bench(server.port(), &format!("{flags} --max-errors 0.5"));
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
    let (report, _) =
        failed_bench(port, "--connections 1 --seconds 0.1 --rate 100000 --timeout 0.1");
    assert_eq!([&report["requests"], &report["unanswered"]], [0, 10_000]);
    assert!(report["p50_us"].as_f64() > Some(100_000.0), "{report}");
}

#[test]
fn errors_fail_a_run_and_a_refusal_names_its_cause() {
    let dir = TempDir::new().unwrap();
    let socket = dir.path().join("socket");
    let flags = ["--requirepass", "open", "--unixsocket", socket.to_str().unwrap()];
    let server = Server::start(Setup::shards(1), &flags);
    let (report, page) = failed_bench(server.port(), "--seconds 0.1 --rate 100");
    assert!(page.contains("The run failed: 10 of 10 replies were errors, the first being NOAUTH"));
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
    let flags = format!("bench --port {} --seconds 0.2 --rate 100 --read-ratio 1", server.port());
    run(&format!("{flags} --report first")).unwrap();
    run(&format!("{flags} --report second --name '<script>\"&'")).unwrap();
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
        assert!(page.contains(&format!("Server: 127.0.0.1:{}, slotwise ", server.port())));
        assert_eq!(page.matches("<figure>").count(), 3);
        assert!(!["<script", "NaN", "http"].iter().any(|word| page.contains(word)));
    }
    run(&format!("latency --port {} --report inside", server.port())).unwrap();
    run("report first inside --out both.html").unwrap();
    let page = fs::read_to_string(dir.path().join("both.html")).unwrap();
    assert_eq!(page.matches("inside the server").count(), 1);
    let refusal = run("report page.html --out again.html").unwrap_err();
    assert!(refusal.contains("page.html: line 1 is no row"), "{refusal}");
}

#[test]
fn given_commands_follow_their_ratios_and_each_has_its_figures() {
    let server = Server::start(Setup::shards(2), &[]);
    let commands = "--command 'hset __key__ f:__rand_int__ __data__' --command-ratio 6 \
                    --command 'GET absent' --command 'EXISTS x:__key__' --command-ratio 3";
    let report = bench(
        server.port(),
        &format!("{commands} --keys 2 --value-size 5 --seconds 0.2 --rate 5000 --pipeline 4"),
    );
    let mut client = server.connect();
    for (name, share, misses) in [("HSET", 0.6, 0.0), ("GET", 0.1, 1.0), ("EXISTS", 0.3, 0.0)] {
        let figure = |field: &str| report["commands"][name][field].as_f64().unwrap();
        let calls =
            crate::latency::part(&mut client, &format!("cmdstat_{}", name.to_lowercase()), "calls");
        assert_eq!([figure("requests"), figure("misses")], [calls, calls * misses], "{name}");
        assert!((calls - 1000.0 * share).abs() < 60.0 && figure("p50_us") > 0.0, "{report}");
    }
    assert_eq!(client.run("HSTRLEN bench:1 f:0").integer(), 5);

    let (report, _) = failed_bench(
        server.port(),
        "--command PING --command 'INCR bench:1' --seconds 0.1 --rate 300",
    );
    let errors = ["PING", "INCR"].map(|name| &report["commands"][name]["errors"]);
    assert_eq!(errors, [&Json::from(0), &report["commands"]["INCR"]["requests"]]);
    for (flags, advice) in [
        ("--command-ratio 2 --command PING", "after its --command"),
        ("--command 'GET \"a'", "unbalanced quotes"),
        ("--command ' '", "is empty"),
    ] {
        assert!(
            tool(server.dir(), &format!("bench {flags} --port {}", server.port()))
                .unwrap_err()
                .contains(advice)
        );
    }
}

#[test]
fn tls_carries_large_values_and_trusts_only_the_given_authority() {
    let (authority, stranger, port) =
        (Authority::new("ours"), Authority::new("theirs"), Port::reserve());
    let flags =
        [authority.flags("server"), vec!["--tls-port".into(), port.number().to_string()]].concat();
    let server = Server::start(Setup::shards(2), &Vec::from_iter(flags.iter().map(String::as_str)));
    let own = authority.issue("client");
    let tls = format!("--tls --cert {} --key {}", own.certificate, own.key);
    let trusting = format!("{tls} --cacert {}", authority.own.certificate);
    let load =
        "--connections 2 --pipeline 8 --keys 3 --read-ratio 0.5 --fill --seconds 0.1 --rate 300";
    for size in [10, 10_000, 3_000_000] {
        let report = bench(port.number(), &format!("{trusting} {load} --value-size {size}"));
        assert_eq!([&report["requests"], &report["misses"]], [30, 0]);
        assert_eq!(server.connect().run("STRLEN bench:2").integer(), size);
    }
    let watch =
        |flags: &str| tool(server.dir(), &format!("latency --port {} {flags}", port.number()));
    assert!(watch(&trusting).is_ok() && watch(&format!("{tls} --insecure")).is_ok());
    for flags in [format!("{tls} --cacert {}", stranger.own.certificate), tls] {
        assert!(watch(&flags).unwrap_err().contains("certificate verify failed"));
    }
}

/// Two primaries, with half of the slots each.
fn cluster() -> [(Server, Port); 2] {
    let nodes = [(); 2].map(|()| {
        let bus = Port::reserve();
        let flags = ["--cluster-enabled", "yes", "--cluster-port", &bus.number().to_string()];
        (Server::start(Setup::shards(2), &flags), bus)
    });
    let [mut first, mut second] = nodes.each_ref().map(|node| node.0.connect());
    first.run("CLUSTER ADDSLOTSRANGE 0 8191");
    second.run("CLUSTER ADDSLOTSRANGE 8192 16383");
    first.run(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[1].0.port(), nodes[1].1.number()));
    let is_up =
        |client: &mut Client| client.run("CLUSTER INFO").text().starts_with("cluster_state:ok");
    poll(|| (is_up(&mut first) && is_up(&mut second)).then_some(())).expect("the cluster forms");
    nodes
}

#[test]
fn every_load_goes_straight_to_the_primary_of_its_key() {
    let nodes = cluster();
    let (port, flags) = (
        nodes[0].0.port(),
        "--keys 100 --connections 3 --threads 2 --pipeline 2 --seconds 0.1 --rate 1000",
    );
    let loads =
        ["get-set", "script", "transaction", "two-keys"].map(|load| format!("--load {load}"));
    let given = "--command 'EVAL \"return 1\" 2 x:__key__ {x:__same_key__}2' --command PING";
    let drawn = "--command 'SET n:__rand_int__ 1' --command 'SET __rand_int__:n 1'";
    for load in loads.iter().map(String::as_str).chain([given, drawn]) {
        let report = bench(port, &format!("--cluster --fill {flags} {load}"));
        assert_eq!(
            [&report["requests"], &report["misses"], &report["redirections"]],
            [100, 0, 0],
            "{load}"
        );
    }
    assert!(nodes.iter().all(|node| node.0.connect().run("DBSIZE").integer() > 50));
    assert!(failed_bench(port, flags).1.contains("give --cluster"));
}

#[test]
fn a_run_outlives_a_node_and_counts_its_requests_as_errors() {
    let [(survivor, _bus), (mut victim, _other_bus)] = cluster();
    let (seed, lost) = (survivor.port(), victim.port());
    // The run cannot end before the node does.
    let mut client = victim.connect();
    client.run("CLIENT PAUSE 100000 WRITE");
    let flags = "--cluster --read-ratio 0 --connections 1 --seconds 0.2 --rate 500 --timeout 100";
    let run = thread::spawn(move || failed_bench(seed, flags).0);
    client.await_info("blocked_clients", "1");
    victim.kill();
    let report = run.join().unwrap();
    let served = crate::latency::part(&mut survivor.connect(), "cmdstat_set", "calls") as u64;
    assert!((20..80).contains(&served), "{served}");
    assert_eq!([&report["requests"], &report["errors"]], [100, 100 - served]);
    assert!(report["failure"].as_str().unwrap().contains(&format!("127.0.0.1:{lost}: ")));
}

#[test]
fn a_request_follows_ask_each_time_and_moved_once() {
    let nodes = cluster();
    let mut clients = nodes.each_ref().map(|node| node.0.connect());
    let slot = clients[0].run("CLUSTER KEYSLOT bench:0").integer();
    if slot >= 8192 {
        clients.reverse();
    }
    let ids = clients.each_mut().map(|client| client.run("CLUSTER MYID").text().to_owned());
    let [source, target] = &mut clients;
    target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", ids[0]));
    source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", ids[1]));
    let flags =
        "--cluster --keys 1 --connections 1 --command 'INCR __key__' --seconds 0.1 --rate 200";
    let report = bench(nodes[0].0.port(), flags);
    assert_eq!([&report["requests"], &report["redirections"]], [20, 20]);

    // A seed that knows of one node, and is wrong about this slot.
    let (stale, listener) =
        (nodes[usize::from(slot < 8192)].0.port(), TcpListener::bind("127.0.0.1:0").unwrap());
    let seed = listener.local_addr().unwrap().port();
    target.run(&format!("CLUSTER SETSLOT {slot} STABLE"));
    source.run(&format!("CLUSTER SETSLOT {slot} STABLE"));
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let slots = format!("*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$0\r\n\r\n:{stale}\r\n");
        for (words, reply) in [(&["PING"][..], "+PONG\r\n"), (&["CLUSTER", "SLOTS"], &slots)] {
            stream.read_exact(&mut Client::frame(words)).unwrap();
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    let report = bench(seed, flags);
    assert_eq!([&report["requests"], &report["redirections"]], [20, 1]);
    assert_eq!(source.run("GET bench:0").text(), "20");
}

#[test]
fn a_report_reads_memtiers_json_with_and_without_its_histograms() {
    let encoded = |text| json!({ "Histogram log format": { "Compressed Histogram": text } });
    // 5 requests of 31 µs and one of 16.4 ms.
    let histogram = encoded("HISTFAAAACB4nJNpmSzMwMDAygABzFCaC4gZGZAAK9d3eSYAPQQCgQ==");
    let second = json!({ "Count": 6, "p50.00": 0.031, "p99.00": 16.4, "Max Latency": 16.4 });
    let file = json!({
        "configuration": { "server": "cache", "port": 7000, "authenticate": "secret" },
        "ALL STATS": {
            "Runtime": { "Start time": 1_700_000_000_000u64, "Total duration": 1001, "Interrupted": "true" },
            "Gets": { "Count": 4, "Max Latency": 3.0, "Percentile Latencies": { "p50.00": 0.25 } },
            "Sets": { "Count": 6, "Percentile Latencies": histogram },
            "Waits": { "Count": 0, "Percentile Latencies": {} },
            "Totals": { "Count": 6, "Ops/sec": 6.0, "Percentile Latencies": histogram, "Time-Serie": { "0": second } },
            "GET": [{ "<=msec": 0.1, "percent": 50.0 }],
        },
    });
    let dir = TempDir::new().unwrap();
    let report = |text: &str| {
        fs::write(dir.path().join("m.json"), text).unwrap();
        tool(dir.path(), "report m.json --out page.html")
    };
    let printed = report(&format!("\u{feff}{file:#}")).unwrap();
    let last = Vec::from_iter(printed.lines().last().unwrap().split_whitespace()).join(" ");
    assert!(last.starts_with("6 31 µs 16.4 ms") && last.ends_with("16.4 ms 6 m"), "{printed}");
    let page = fs::read_to_string(dir.path().join("page.html")).unwrap();
    let get = "<th>m: GET</th><td>4</td><td>250 µs</td><td>-</td>";
    for part in ["2023-11-14 at 22:13:20 UTC", "cache:7000", "was interrupted", "over time", get] {
        assert!(page.contains(part), "{part}");
    }
    assert!(!page.contains("secret") && !page.contains("WAIT"));
    // As its older versions write it, and with numbers in quotes.
    let other = format!("{file:#}").replace(": 6.0", ": \"6.0\", \"Latency\": -nan");
    let other = other.replace(": 7000", ": \"7000\", \"unix socket\": \"(null)\"");
    assert_eq!(report(&other.replace("\"Count\": 4", "\"Count\": \"4\"")).unwrap(), printed);
    let page = fs::read_to_string(dir.path().join("page.html")).unwrap();
    assert!(page.contains("cache:7000") && page.contains(get));
    let twice = file.to_string().replace("\"Waits\"", "\"Sets\"");
    assert!(report(&twice).unwrap().contains("2 requests are in no command's figures"));
    // As for --run-count: the histogram of the totals is empty.
    let mut several = json!({ "AGGREGATED AVERAGE RESULTS (2 runs)": file["ALL STATS"] });
    let totals = "/AGGREGATED AVERAGE RESULTS (2 runs)/Totals/Percentile Latencies";
    *several.pointer_mut(totals).unwrap() = encoded("HISTFAAAABl4nJNpmSzMwMDAyAABzFCaC0kMAgAzrgFW");
    assert_eq!(report(&several.to_string()).unwrap(), printed);
    assert!(report(&file.to_string().replace("HISTF", "HISTX")).unwrap_err().contains("damaged"));
    assert!(report("{}").unwrap_err().contains("no results of memtier_benchmark"));
}

#[test]
#[ignore = "needs redis-benchmark"]
fn a_report_reads_what_redis_benchmark_prints() {
    let server = Server::start(Setup::shards(1), &[]);
    let mut command = Command::new(Peer::Redis.program().with_file_name("redis-benchmark"));
    let flags = format!("-h 127.0.0.1 -p {} -n 500 -t get,mset --csv", server.port());
    fs::write(server.dir().join("b.csv"), command.args(flags.split(' ')).output().unwrap().stdout)
        .unwrap();
    let printed = tool(server.dir(), "report b.csv --out page.html").unwrap();
    assert!(
        printed.contains("  b: GET\n") && printed.contains("  b: MSET (10 keys)\n"),
        "{printed}"
    );
}
