//! Eviction and huge pages: `cargo bench --bench peers -- hit-rate`, and `-- huge-pages`.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::dialogues::Client;
use super::{GET, KEYS, SET, Server, TURNS, benchmark, installed, median};

const LIMIT: &str = "32mb";
const UNIVERSE: usize = 1_000_000;
const BATCH: usize = 100;
/// Each server gets the same requests, and the first half of them only warms it.
const REQUESTS: usize = 3_000_000;
/// Ages are kept in seconds, so a server that ran faster would tell fewer keys apart.
const REQUESTS_PER_SECOND: usize = 100_000;

fn own(flags: &[&str]) -> Server {
    Server::start(crate::own_program(), flags)
}

/// Prints the share of reads that hit, for a cache that is filled on each miss.
pub fn hit_rates() {
    println!("| Policy | Value bytes | slotwise | Redis | Valkey | Ratio to Redis |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        for value_len in [100, 1000] {
            let flags = ["--maxmemory", LIMIT, "--maxmemory-policy", policy];
            let peer = |name| Server::start(installed(name, "server"), &flags);
            let servers =
                [own(&[&flags[..], &["--shards", "4"]].concat()), peer("redis"), peer("valkey")];
            let [own, redis, valkey] = replay(&servers, &"v".repeat(value_len));
            let ratio = own / redis;
            println!(
                "| `{policy}` | {value_len} | {own:.3} | {redis:.3} | {valkey:.3} | {ratio:.3} |"
            );
        }
    }
}

/// The servers go in step, so that time passes alike for all of them.
fn replay(servers: &[Server; 3], value: &str) -> [f64; 3] {
    let mut clients = servers.each_ref().map(|server| Client::connect(server.port));
    let (zipf, mut rng, mut hits) = (Zipf::new(0.99, UNIVERSE), Rng::with_seed(1), [0; 3]);
    let started = Instant::now();
    for done in (0..REQUESTS).step_by(BATCH) {
        let due = Duration::from_secs_f64(done as f64 / REQUESTS_PER_SECOND as f64);
        thread::sleep(due.saturating_sub(started.elapsed()));
        let keys = Vec::from_iter((0..BATCH).map(|_| format!("key:{:012}", zipf.draw(&mut rng))));
        for client in &mut clients {
            client.send(keys.iter().map(|key| vec!["GET", key]));
        }
        for (client, hits) in clients.iter_mut().zip(&mut hits) {
            let missed: Vec<_> = keys.iter().filter(|_| client.read_bulk().is_none()).collect();
            *hits += if done >= REQUESTS / 2 { BATCH - missed.len() } else { 0 };
            client.send(missed.iter().map(|key| vec!["SET", key, value]));
            client.skip_lines(missed.len());
        }
    }
    hits.map(|hits| hits as f64 / (REQUESTS / 2) as f64)
}

/// The running total of each rank's weight.
pub struct Zipf(Vec<f64>);

impl Zipf {
    pub fn new(exponent: f64, keys: usize) -> Self {
        let add = |total: &mut f64, rank: usize| {
            *total += (rank as f64).powf(-exponent);
            Some(*total)
        };
        Self((1..=keys).scan(0.0, add).collect())
    }

    pub fn draw(&self, rng: &mut Rng) -> usize {
        let point = rng.f64() * self.0[self.0.len() - 1];
        self.0.partition_point(|total| *total < point)
    }
}

/// Prints what each mode got from the kernel, and thousands of operations per CPU second.
pub fn huge_pages(pin_server: impl Fn(), pin_client: impl Fn()) {
    let modes = ["off", "transparent", "reserved"];
    pin_server();
    let servers = modes.map(|mode| own(&["--shards", "1", "--huge-pages", mode]));
    pin_client();
    servers.iter().for_each(|server| _ = benchmark(server.port, SET, 64, 3 * KEYS));
    let [gets, sets] = [GET, SET].map(|command| {
        let load = |port| benchmark(port, command, 16, 320_000);
        let turns: [_; TURNS] =
            std::array::from_fn(|_| servers.each_ref().map(|one| one.rate(load)));
        [0, 1, 2].map(|at| median(turns.map(|turn| turn[at])) / 1000.0)
    });
    println!("| Asked for | In effect | Resident MB | In huge pages | `GET` | `SET` |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for (at, server) in servers.iter().enumerate() {
        let mut client = Client::connect(server.port);
        client.send([vec!["INFO", "memory"]]);
        let info = client.read_bulk().expect("INFO is text");
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name)).expect(name);
        let [resident, huge] = ["used_memory_rss:", "slotwise_huge_pages_bytes:"]
            .map(|name| field(name).parse::<usize>().unwrap() >> 20);
        let (asked, given) = (modes[at], field("slotwise_huge_pages:"));
        println!(
            "| `{asked}` | `{given}` | {resident} | {huge} | {:.0} | {:.0} |",
            gets[at], sets[at]
        );
    }
}
