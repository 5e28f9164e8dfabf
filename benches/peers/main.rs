//! slotwise beside Redis and Valkey, on one CPU each: `cargo bench --bench peers [-- FILTER]`. The other files here name
//! the words that choose them instead.
//!
//! It prints the table in `docs/performance.md`. The peers and `redis-benchmark` are those that
//! `.ci/run` installs under `$SLOTWISE_CACHE`. The client has another CPU, and since it cannot
//! saturate a fast server, the figure is operations per second of the server's CPU time.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "it drives real servers")]

mod ceiling;
mod cluster;
mod dialogues;
mod durability;
mod extremes;
mod failover;
mod footprint;
mod memory;
mod mixes;
mod soak;
mod stalls;
mod sweep;
mod tls;
mod training;

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use slotwise::runtime::cpus;
use tempfile::TempDir;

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
    ("INCR counter:__rand_int__", 16, 100_000),
    ("MGET key:__rand_int__ key:__rand_int__ key:__rand_int__ key:__rand_int__", 16, 100_000),
    ("LPUSH queue job:__rand_int__", 16, 100_000),
    ("LRANGE queue 0 99", 16, 10_000),
    ("HSET user:__rand_int__ name ann visits 1", 16, 100_000),
    ("SADD members member:__rand_int__", 16, 100_000),
    ("ZADD board __rand_int__ player:__rand_int__", 16, 50_000),
    ("XADD events MAXLEN ~ 100000 * user __rand_int__", 16, 100_000),
];

type Dialogue = fn(u16) -> usize;

/// For these, slotwise has two shards on its one CPU, so that they cross shards.
const DIALOGUES: &[(&str, usize, Dialogue)] = &[
    ("Transaction on two keys", 4, dialogues::transactions),
    ("Script on two undeclared keys", 4, dialogues::scripts),
    ("Message to one of 1,000 subscribers", 8, dialogues::fan_out),
];

struct Server {
    process: Child,
    port: u16,
    /// Its working directory.
    _dir: TempDir,
}

fn main() {
    if env::args().any(|argument| argument == ceiling::FLAG) {
        ceiling::serve();
    }
    let mut words = env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let [filter, detail] = [(); 2].map(|()| words.next().unwrap_or_default());
    let cpus = cpus::allowed().expect("the affinity can be read");
    let [server_cpu, client_cpu, ..] = cpus[..] else { panic!("this needs two CPUs") };
    let (_, open_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, open_files, open_files).unwrap();
    let pin = |cpu| move || cpus::confine(&[cpu]).unwrap();
    match &*filter {
        "cluster" => return cluster::run(pin(server_cpu), pin(client_cpu)),
        "durability" => return durability::run(),
        "failover" => return failover::run(),
        "footprint" => return footprint::run(),
        "soak" => return soak::run(detail.parse().unwrap_or(30)),
        "sweep" => return sweep::run(&detail, pin(server_cpu), pin(client_cpu)),
        "hit-rate" => return memory::hit_rates(),
        "huge-pages" => return memory::huge_pages(pin(server_cpu), pin(client_cpu)),
        "stalls" => return stalls::run(),
        "training" => return training::run(),
        "tls" => return tls::run(pin(server_cpu), pin(client_cpu)),
        _ => {}
    }
    let start_with = |own_flags: &[&str], flags: &[&str]| {
        // A child starts with its parent's affinity.
        cpus::confine(&[server_cpu]).unwrap();
        let own = Server::start(own_program(), &[own_flags, flags].concat());
        let [redis, valkey] =
            ["redis", "valkey"].map(|peer| Server::start(installed(peer, "server"), flags));
        cpus::confine(&[client_cpu]).unwrap();
        [own, redis, valkey]
    };
    let start_all = |own_flags: &[&str]| start_with(own_flags, &[]);
    if filter == "ceiling" {
        return ceiling::run(|| start_all(&[]), pin(server_cpu), pin(client_cpu));
    }

    println!("| Operation | Pipeline | slotwise | Redis | Valkey | Ratio to the better |");
    println!("| --- | --- | --- | --- | --- | --- |");
    if filter == "extremes" {
        return extremes::run(&detail, start_all);
    } else if filter == "mixes" {
        return mixes::run(&detail, start_with);
    }
    let servers = start_all(&[]);
    // Random keys, so three times as many writes leave 95% of them set.
    servers.iter().for_each(|server| _ = benchmark(server.port, SET, 64, 3 * KEYS));
    for &(command, depth, requests) in ROWS.iter().filter(|row| row.0.contains(&filter)) {
        let name = format!("`{}`", command.split(' ').next().unwrap());
        compare(&servers, &name, depth, |port| benchmark(port, command, depth, requests));
    }
    drop(servers);
    let servers = start_all(&["--shards", "2"]);
    for &(name, depth, dialogue) in DIALOGUES.iter().filter(|row| row.0.contains(&filter)) {
        compare(&servers, name, depth, dialogue);
    }
}

/// Prints a row, in thousands of operations per second of each server's CPU time.
fn compare(servers: &[Server; 3], name: &str, depth: usize, mut load: impl FnMut(u16) -> usize) {
    let turn = |_| servers.each_ref().map(|server| server.rate(&mut load));
    let turns: [[f64; 3]; TURNS] = std::array::from_fn(turn);
    let [own, redis, valkey] = [0, 1, 2].map(|at| median(turns.map(|turn| turn[at])) / 1000.0);
    let [over_redis, over_valkey] = [1, 2].map(|at| median(turns.map(|turn| turn[0] / turn[at])));
    let (ratio, decimals) = (over_redis.min(over_valkey), usize::from(own < 100.0));
    println!(
        "| {name} | {depth} | {own:.decimals$} | {redis:.decimals$} | {valkey:.decimals$} | {ratio:.2} |"
    );
}

/// Runs `redis-benchmark` with its 50 connections.
fn benchmark(port: u16, command: &str, depth: usize, requests: usize) -> usize {
    benchmark_with("", port, command, depth, requests)
}

fn benchmark_with(more: &str, port: u16, command: &str, depth: usize, requests: usize) -> usize {
    let options = format!("-h 127.0.0.1 -p {port} -q -r {KEYS} -P {depth} -n {requests} {more}");
    let mut client = Command::new(installed("redis", "benchmark"));
    let output = client.args(options.split_whitespace()).args(command.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    requests
}

/// `$SLOTWISE` names another build to measure.
fn own_program() -> PathBuf {
    env::var_os("SLOTWISE").unwrap_or(env!("CARGO_BIN_EXE_slotwise").into()).into()
}

fn installed(peer: &str, tool: &str) -> PathBuf {
    let home = || env::home_dir().expect("there is a home directory").join(".cache/slotwise");
    let cache = env::var_os("SLOTWISE_CACHE").map_or_else(home, PathBuf::from);
    let program = cache.join(format!("{peer}/bin/{peer}-{tool}"));
    assert!(program.exists(), "{} is missing; .ci/run installs it", program.display());
    program
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn median<const N: usize>(mut figures: [f64; N]) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[N / 2]
}

impl Server {
    fn start(program: PathBuf, flags: &[&str]) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new(program);
        command
            .args(["--maxclients", "10100"])
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(flags);
        let process = command.current_dir(&dir).stdout(Stdio::null()).spawn().unwrap();
        let mut server = Self { process, port, _dir: dir };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert_eq!(server.process.try_wait().unwrap(), None, "a server ended at start-up");
            thread::sleep(Duration::from_millis(10));
        }
        server
    }

    fn shut_down(mut self) {
        durability::ask(&self, "SHUTDOWN NOSAVE");
        assert!(self.process.wait().unwrap().success());
    }

    fn resident_bytes(&self) -> f64 {
        let pages = std::fs::read_to_string(format!("/proc/{}/statm", self.process.id())).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<f64>().unwrap() * 4096.0
    }

    fn cpu_time(&self) -> Duration {
        let clock = clock_getcpuclockid(Pid::from_raw(self.process.id() as i32)).unwrap();
        clock.now().unwrap().into()
    }

    fn rate(&self, load: impl FnOnce(u16) -> usize) -> f64 {
        let before = self.cpu_time();
        let operations = load(self.port);
        operations as f64 / (self.cpu_time() - before).as_secs_f64()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
