//! What cluster mode costs, and how long a failover takes: `cargo bench --bench peers -- cluster`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::failover::{call, until};
use super::{GET, KEYS, SET, Server, TURNS, benchmark, free_port, installed, median};

const NODE_TIMEOUT: &str = "2000";

pub fn run(pin_server: impl Fn(), pin_client: impl Fn()) {
    let programs: [PathBuf; 3] =
        [crate::own_program(), installed("redis", "server"), installed("valkey", "server")];
    let turns: [[f64; 3]; TURNS] =
        std::array::from_fn(|turn| programs.each_ref().map(|it| outage(it, turn)));
    let [own, redis, valkey] = [0, 1, 2].map(|at| median(turns.map(|turn| turn[at])));
    println!("Failover in ms: slotwise {own:.0}, Redis {redis:.0}, Valkey {valkey:.0}\n");

    pin_server();
    let dir = TempDir::new().unwrap();
    let servers = [
        node(&programs[0], &dir, &["--shards", "2"]),
        Server::start(programs[0].clone(), &["--shards", "2"]),
    ];
    pin_client();
    call(servers[0].port, "CLUSTER ADDSLOTSRANGE 0 16383");
    until(|| is_up(&servers[0]));
    servers.iter().for_each(|server| _ = benchmark(server.port, SET, 64, 3 * KEYS));
    println!(
        "| Operation | Pipeline | Cluster mode | Standalone | Ratio |\n| --- | --- | --- | --- | --- |"
    );
    for (depth, requests) in [(1, 60_000), (16, 640_000), (64, 1_280_000)] {
        for command in [GET, SET] {
            let load = |port| benchmark(port, command, depth, requests);
            let turns: [[f64; 2]; TURNS] =
                std::array::from_fn(|_| servers.each_ref().map(|it| it.rate(load)));
            let [node, alone] = [0, 1].map(|at| median(turns.map(|turn| turn[at])) / 1000.0);
            let ratio = median(turns.map(|turn| turn[0] / turn[1]));
            println!("| `{}` | {depth} | {node:.0} | {alone:.0} | {ratio:.2} |", &command[..3]);
        }
    }
}

fn node(program: &Path, dir: &TempDir, more: &[&str]) -> Server {
    let bus = free_port().to_string();
    let flags = format!(
        "--cluster-enabled yes --cluster-port {bus} --cluster-node-timeout {NODE_TIMEOUT} --repl-diskless-sync-delay 0 --dir"
    );
    let flags = flags.split(' ').chain(dir.path().to_str()).chain(more.iter().copied());
    Server::start(program.into(), &Vec::from_iter(flags))
}

fn is_up(server: &Server) -> bool {
    call(server.port, "CLUSTER INFO").concat().contains("cluster_state:ok")
}

/// Milliseconds from killing a primary until its replica takes a write.
fn outage(program: &Path, turn: usize) -> f64 {
    let dirs = [(); 6].map(|()| TempDir::new().unwrap());
    let mut nodes = Vec::from_iter(dirs.iter().map(|dir| node(program, dir, &[])));
    let mut create = Command::new(installed("redis", "cli"));
    create
        .args(["--cluster", "create"])
        .args(nodes.iter().map(|node| format!("127.0.0.1:{}", node.port)));
    assert!(
        create
            .args(["--cluster-replicas", "1", "--cluster-yes"])
            .output()
            .unwrap()
            .status
            .success()
    );
    until(|| {
        nodes.iter().all(|node| {
            is_up(node) && call(node.port, "CLUSTER NODES").concat().matches("slave").count() == 3
        })
    });
    // The first node has the slot of this key.
    until(|| call(nodes[0].port, "SET b 1\r\nWAIT 1 100") == ["+OK", ":1"]);
    thread::sleep(Duration::from_secs(1) + Duration::from_secs(1) * turn as u32 / TURNS as u32);

    let killed = Instant::now();
    drop(nodes.remove(0));
    until(|| nodes.iter().any(|node| call(node.port, "SET b 2") == ["+OK"]));
    killed.elapsed().as_secs_f64() * 1000.0
}
