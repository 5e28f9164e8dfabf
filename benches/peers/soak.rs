//! A long run of everything at once: `cargo bench --bench peers -- soak [MINUTES]`.
//!
//! A primary evicts, expires and rewrites its append-only file under mixed commands, on connections
//! that come and go. Its memory and its replica's must stay flat, and their data must end up equal.

use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::failover::{call, until};
use super::{Server, benchmark};

const COMMANDS: &[&str] = &[
    "SET key:__rand_int__ value:__rand_int__:__rand_int__:__rand_int__",
    "SET session:__rand_int__ __rand_int__ EX 5",
    "MSET key:__rand_int__ a key:__rand_int__ b",
    "GET key:__rand_int__",
    "APPEND log:__rand_int__ line:__rand_int__",
    "HSETEX user:__rand_int__ EX 20 FIELDS 1 token __rand_int__",
    "HINCRBY user:__rand_int__ visits 1",
    "LPUSH queue job:__rand_int__",
    "BLMOVE queue done:__rand_int__ RIGHT LEFT 0.001",
    "SADD members __rand_int__",
    "SPOP members",
    "ZADD board __rand_int__ player:__rand_int__",
    "ZPOPMIN board",
    "XADD events MAXLEN ~ 10000 * user __rand_int__",
    "PFADD visitors __rand_int__",
    "PUBLISH news __rand_int__",
    "COPY key:__rand_int__ copy:__rand_int__ REPLACE",
    "EVAL redis.call('incr',KEYS[1])redis.call('expire',KEYS[1],10) 1 limit:__rand_int__",
    "UNLINK user:__rand_int__ key:__rand_int__",
];

pub fn run(minutes: usize) {
    let dirs = [(); 2].map(|()| TempDir::new().unwrap());
    let start = |dir: &TempDir, flags: &str| {
        let flags = format!(
            "{flags} --enable-debug-command local --appendonly yes --auto-aof-rewrite-min-size 16mb --dir"
        );
        let flags = Vec::from_iter(flags.split(' ').chain(dir.path().to_str()));
        Server::start(crate::own_program(), &flags)
    };
    let primary = start(&dirs[0], "--shards 4 --maxmemory 48mb --maxmemory-policy allkeys-lru");
    let replica = start(&dirs[1], &format!("--shards 3 --replicaof 127.0.0.1 {}", primary.port));
    let figure = |name: &str| {
        let lines = call(primary.port, "INFO");
        lines
            .iter()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.to_owned()))
            .unwrap()
    };

    println!(
        "| Minute | Primary, MB | Replica, MB | Commands | Connections | Expired | Evicted | Rewrites |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    let mut sizes = Vec::new();
    for minute in 1..=minutes {
        let (started, mut samples) = (Instant::now(), Vec::new());
        while started.elapsed() < Duration::from_secs(60) {
            COMMANDS.iter().for_each(|command| _ = benchmark(primary.port, command, 8, 8000));
            samples.push([&primary, &replica].map(|server| server.resident_bytes() / 1e6));
            thread::sleep(Duration::from_secs(1));
        }
        let [own, copy] = mean(&samples);
        let counts = [
            "total_commands_processed",
            "total_connections_received",
            "expired_keys",
            "evicted_keys",
            "aof_rewrites",
        ];
        println!("| {minute} | {own:.0} | {copy:.0} | {} |", counts.map(figure).join(" | "));
        sizes.push([own, copy]);
    }

    call(primary.port, "DEBUG SET-ACTIVE-EXPIRE 0\r\nCONFIG SET maxmemory 0");
    // Past the last deadline, so that both hide the same keys and fields.
    thread::sleep(Duration::from_secs(21));
    until(|| call(primary.port, "SET end 1\r\nWAIT 1 100") == ["+OK", ":1"]);
    assert_eq!(
        call(primary.port, "DEBUG DIGEST"),
        call(replica.port, "DEBUG DIGEST"),
        "the data differs"
    );
    let [middle, last] =
        [&sizes[minutes / 3..2 * minutes / 3], &sizes[2 * minutes / 3..]].map(mean);
    let growth = [0, 1].map(|at| last[at] / middle[at]);
    println!(
        "The data is equal after {} full sync. Memory in the last third is {growth:.3?} of that in the second.",
        figure("sync_full")
    );
    assert!(growth.iter().all(|growth| *growth < 1.05), "memory is growing");
}

fn mean(samples: &[[f64; 2]]) -> [f64; 2] {
    [0, 1].map(|at| samples.iter().map(|sample| sample[at]).sum::<f64>() / samples.len() as f64)
}
