//! slotwise beside Redis and Valkey, on one CPU each: `cargo bench --bench peers [-- FILTER]`.
//!
//! It prints the table in `docs/performance.md`. The peers and `redis-benchmark` are those that
//! `.ci/run` installs under `$SLOTWISE_CACHE`. The client has another CPU, and since it cannot
//! saturate a fast server, the figure is operations per second of the server's CPU time.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "it drives real servers")]

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

const KEYS: usize = 1_000_000;
/// The servers take turns, so that a noisy moment falls on all of them.
const TURNS: usize = 7;

const GET: &str = "GET key:__rand_int__";
const SET: &str = "SET key:__rand_int__ 0123456789abcdef0123456789abcdef";

/// A command, its pipeline depth and the requests in a turn. Later rows read what earlier ones wrote.
const ROWS: &[(&str, usize, usize)] = &[
    (GET, 1, 40_000),
    (SET, 1, 40_000),
    (GET, 16, 320_000),
    (SET, 16, 320_000),
    (GET, 64, 640_000),
    (SET, 64, 640_000),
];

struct Server {
    process: Child,
    port: u16,
}

fn main() {
    let filter =
        env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let cpus = core_affinity::get_core_ids().expect("the affinity can be read");
    let [server_cpu, client_cpu, ..] = cpus[..] else { panic!("this needs two CPUs") };
    let programs = [
        env!("CARGO_BIN_EXE_slotwise").into(),
        installed("redis", "server"),
        installed("valkey", "server"),
    ];
    // A child starts with its parent's affinity, and slotwise makes one shard for each CPU.
    core_affinity::set_for_current(server_cpu);
    let servers = programs.map(Server::start);
    core_affinity::set_for_current(client_cpu);
    // Random keys, so three times as many writes leave 95% of them set.
    servers.iter().for_each(|server| _ = server.rate(SET, 64, 3 * KEYS));

    println!("| Command | Pipeline | slotwise | Redis | Valkey | Ratio to the better |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for &(command, depth, requests) in ROWS.iter().filter(|row| row.0.contains(&filter)) {
        let turn = |_| servers.each_ref().map(|server| server.rate(command, depth, requests));
        let turns: [[f64; 3]; TURNS] = std::array::from_fn(turn);
        let [own, redis, valkey] = [0, 1, 2].map(|at| median(turns.map(|turn| turn[at])) / 1000.0);
        let [over_redis, over_valkey] =
            [1, 2].map(|at| median(turns.map(|turn| turn[0] / turn[at])));
        let (name, ratio) = (command.split(' ').next().unwrap(), over_redis.min(over_valkey));
        println!("| `{name}` | {depth} | {own:.0} | {redis:.0} | {valkey:.0} | {ratio:.2} |");
    }
}

fn installed(peer: &str, tool: &str) -> PathBuf {
    let home = || env::home_dir().expect("there is a home directory").join(".cache/slotwise");
    let cache = env::var_os("SLOTWISE_CACHE").map_or_else(home, PathBuf::from);
    let program = cache.join(format!("{peer}/bin/{peer}-{tool}"));
    assert!(program.exists(), "{} is missing; .ci/run installs it", program.display());
    program
}

fn median(mut figures: [f64; TURNS]) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[TURNS / 2]
}

impl Server {
    fn start(program: PathBuf) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(program);
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        let process = command.current_dir(env::temp_dir()).stdout(Stdio::null()).spawn().unwrap();
        let mut server = Self { process, port };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert_eq!(server.process.try_wait().unwrap(), None, "a server ended at start-up");
            thread::sleep(Duration::from_millis(10));
        }
        server
    }

    /// Requests per second of the server's CPU time, from 50 connections.
    fn rate(&self, command: &str, depth: usize, requests: usize) -> f64 {
        let clock = clock_getcpuclockid(Pid::from_raw(self.process.id() as i32)).unwrap();
        let before = clock.now().unwrap();
        let options =
            format!("-h 127.0.0.1 -p {} -q -r {KEYS} -P {depth} -n {requests}", self.port);
        let mut client = Command::new(installed("redis", "benchmark"));
        let output = client.args(options.split(' ')).args(command.split(' ')).output().unwrap();
        assert!(output.status.success(), "{}", output.stderr.escape_ascii());
        requests as f64 / Duration::from(clock.now().unwrap() - before).as_secs_f64()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
