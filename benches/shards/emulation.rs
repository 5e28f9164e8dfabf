//! One run of a sleeping load.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use slotwise::protocol::resp::client::request;
use slotwise::runtime::cpus;

use crate::loads::{ALL_SHARDS, Load, Shape};
use crate::nap;
use crate::server::{Connection, Server, read_line};

pub const CONNECTIONS_PER_SHARD: usize = 8;
const KEYS: u32 = 1_000_000;
/// The warm-up and the measurement, in sleeps. One shard has no queues between cores to settle.
const NAPS_ON_ONE: [u64; 2] = [20, 150];
const NAPS_ON_MANY: [u64; 2] = [150, 450];

pub struct Outcome {
    /// Requests a second.
    pub rate: f64,
    pub requests_per_round: f64,
    /// How much of the allowed CPUs was in use, by any program.
    pub busy_share: f64,
}

struct Requests {
    shape: Shape,
    nap_micros: u64,
    sha: String,
    all_shards_sha: String,
}

pub fn run(load: &Load, shards: usize, pipeline: usize, nap_micros: u64) -> Outcome {
    let server = Server::start(shards, load.has_journal);
    let [sha, all_shards_sha] =
        [load.script, ALL_SHARDS].map(|source| server.call(&["SCRIPT", "LOAD", source]));
    let requests = &Requests { shape: load.shape, nap_micros, sha, all_shards_sha };
    let connections = Vec::from_iter((0..shards * CONNECTIONS_PER_SHARD).map(|_| server.connect()));
    let rounds_before = server.figure("slotwise_rounds");
    let [warm_up, length] = if shards == 1 { NAPS_ON_ONE } else { NAPS_ON_MANY };
    let [warm_up, length] = [warm_up * nap_micros, length * nap_micros];
    let start = nap::now() + warm_up;
    let window = &(start..start + length);
    let ticks_at = |time: u64| {
        thread::sleep(Duration::from_micros(time.saturating_sub(nap::now())));
        Ticks::now()
    };

    let (ends, [before, after]) = thread::scope(|scope| {
        let spawn = |(connection, seed)| {
            scope.spawn(move || requests.send(connection, Rng::with_seed(seed), pipeline, window))
        };
        let clients = Vec::from_iter(connections.into_iter().zip(0..).map(spawn));
        let ticks = [window.start, window.end].map(ticks_at);
        (Vec::from_iter(clients.into_iter().flat_map(|it| it.join().unwrap())), ticks)
    });
    let rounds = server.figure("slotwise_rounds") - rounds_before;
    if shards > 1 && matches!(load.shape, Shape::AllShardsOneIn(_)) {
        assert!(server.figure("slotwise_all_shard_scripts") > 0.0, "no script held every shard");
    }
    // By when they ran, since the replies of a pipeline come in bursts.
    let in_window = ends.iter().filter(|end| window.contains(end)).count();
    let seconds = length as f64 / 1e6;
    Outcome {
        rate: in_window as f64 / seconds,
        requests_per_round: ends.len() as f64 / rounds,
        busy_share: 1.0 - (after.idle - before.idle) / (after.all - before.all),
    }
}

/// What the allowed CPUs have spent since the machine started.
struct Ticks {
    idle: f64,
    all: f64,
}

impl Ticks {
    fn now() -> Self {
        let (stat, mut sum) =
            (fs::read_to_string("/proc/stat").unwrap(), Self { idle: 0.0, all: 0.0 });
        for name in cpus::allowed().unwrap().iter().map(|cpu| format!("cpu{cpu} ")) {
            let line = stat.lines().find_map(|line| line.strip_prefix(&name)).unwrap();
            // The fourth and fifth are idle and waiting for a disk. Those after eight count twice.
            let ticks: Vec<f64> = line.split(' ').take(8).map(|it| it.parse().unwrap()).collect();
            sum.idle += ticks[3] + ticks[4];
            sum.all += ticks.iter().sum::<f64>();
        }
        sum
    }
}

impl Requests {
    /// Sends one pipeline after another until the window is over. Gives when each request ended.
    fn send(
        &self,
        mut connection: Connection,
        mut rng: Rng,
        pipeline: usize,
        window: &Range<u64>,
    ) -> Vec<u64> {
        // Those of MULTI and two commands, and an array of two.
        let lines = if self.shape == Shape::Transaction { 6 } else { 1 };
        let mut ends = Vec::new();
        while nap::now() < window.end {
            let bytes = Vec::from_iter((0..pipeline).map(|_| self.draw(&mut rng))).concat();
            connection.get_mut().write_all(&bytes).unwrap();
            for _ in 0..pipeline {
                let lines = (0..lines).map(|_| read_line(&mut connection));
                let times = lines.filter_map(|line| line.strip_prefix(':')?.parse::<u64>().ok());
                ends.push(times.max().expect("a script says when it woke"));
            }
        }
        ends
    }

    fn draw(&self, rng: &mut Rng) -> Vec<u8> {
        let [first, second] = ["a", "b"].map(|name| format!("{name}:{}", rng.u32(..KEYS)));
        let [whole, half] = [1, 2].map(|parts| (self.nap_micros / parts).to_string());
        let call = |key: &str, micros: &str| request(&["EVALSHA", &self.sha, "1", key, micros]);
        match self.shape {
            Shape::AllShardsOneIn(count) if rng.u32(..count) == 0 => {
                request(&["EVALSHA", &self.all_shards_sha, "0", &whole])
            }
            Shape::OneKey | Shape::AllShardsOneIn(_) => call(&first, &whole),
            Shape::TaggedKey => call(&format!("{{{first}}}"), &whole),
            Shape::TwoKeys => request(&["EVALSHA", &self.sha, "2", &first, &second, &whole]),
            Shape::Transaction => {
                [request(&["MULTI"]), call(&first, &half), call(&second, &half), request(&["EXEC"])]
                    .concat()
            }
        }
    }
}
