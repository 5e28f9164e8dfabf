//! Resident bytes for each item: `cargo bench --bench peers -- footprint`.

use super::failover::call;
use super::{SET, Server, benchmark, installed};

/// A table's load varies with its size, so the figure is the mean after each of this many batches.
const BATCHES: usize = 4;
const BATCH: usize = 400_000;

/// A name, a command that may add an item, and one that counts them.
const ROWS: &[(&str, &str, &str)] = &[
    ("String", SET, "DBSIZE"),
    (
        "String with a deadline",
        "SETEX key:__rand_int__ 3600 0123456789abcdef0123456789abcdef",
        "DBSIZE",
    ),
    (
        "Hash of four fields",
        "HSET user:__rand_int__ name ann id __rand_int__ visits 1 plan free",
        "DBSIZE",
    ),
    ("Member of a large set", "SADD members member:__rand_int__", "SCARD members"),
    ("Member of a large sorted set", "ZADD board __rand_int__ player:__rand_int__", "ZCARD board"),
];

pub fn run() {
    println!("| Bytes for | slotwise | Redis | Valkey | Share of the leaner |");
    println!("| --- | --- | --- | --- | --- |");
    for (name, add, count) in ROWS {
        let own = bytes_each(&Server::start(crate::own_program(), &["--shards", "2"]), add, count);
        let [redis, valkey] = ["redis", "valkey"]
            .map(|peer| bytes_each(&Server::start(installed(peer, "server"), &[]), add, count));
        let share = own / redis.min(valkey);
        println!("| {name} | {own:.0} | {redis:.0} | {valkey:.0} | {share:.2} |");
    }
}

fn bytes_each(server: &Server, add: &str, count: &str) -> f64 {
    call(server.port, count);
    let idle = server.resident_bytes();
    let after_batch = |_| {
        benchmark(server.port, add, 16, BATCH);
        let items: f64 = call(server.port, count)[0].trim_start_matches(':').parse().unwrap();
        (server.resident_bytes() - idle) / items
    };
    (0..BATCHES).map(after_batch).sum::<f64>() / BATCHES as f64
}
