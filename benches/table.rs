//! Memory and speed of the key table, in process: `cargo bench --bench table`.
//!
//! Keys have 16 bytes and values 32. Each memory figure comes from a fresh process.
#![expect(clippy::disallowed_methods, reason = "a benchmark reads the clock and its own memory")]

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use hdrhistogram::Histogram;
use slotwise::base::{ShardId, UnixMillis, hash};
use slotwise::storage::heap;
use slotwise::storage::table::{Entry, Item, KeyTable, Member, Table};
use slotwise::storage::types::{Str, Value};

#[global_allocator]
static ALLOCATOR: heap::Allocator = heap::Allocator;

const KEYS: u32 = 1_000_000;
const VALUE: [u8; 32] = [b'v'; 32];
const BATCH: usize = 32;

const SHAPES: [(&str, fn()); 5] = [
    ("string", || footprint(|key| Str::entry(key, &VALUE, None))),
    ("string with a deadline", || footprint(|key| Str::entry(key, &VALUE, Some(UnixMillis(1))))),
    ("10-byte member", || footprint(|key| Member::new(&key[6..], b"", None))),
    ("10-byte member with a score", || footprint(|key| Member::new(&key[6..], &[0; 8], None))),
    ("freed on another thread", refill_after_foreign_frees),
];

const SHARD: ShardId = ShardId(0);

fn main() {
    heap::allow_transparent_pages(true);
    heap::open(1, 8 << 30, heap::Backing::Transparent).unwrap();
    std::thread::spawn(heap::make_huge_pages);
    let _heap = heap::enter(SHARD);
    let argument = env::args().nth(1).unwrap_or_default();
    if let Some((name, measure)) = SHAPES.iter().find(|(name, _)| *name == argument) {
        print!("{name:28}");
        return measure();
    }
    for (name, _) in SHAPES {
        let status = Command::new(env::current_exe().unwrap()).arg(name).status().unwrap();
        assert!(status.success());
    }
    speed();
}

/// A fixed prefix, then the number with each of its nibbles as a letter.
fn key(number: u32) -> [u8; 16] {
    let mut nibbles = u64::from(number);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    let letters = nibbles + u64::from_le_bytes(*b"aaaaaaaa");
    (u128::from(letters) << 64 | u128::from(u64::from_le_bytes(*b"key:0000"))).to_le_bytes()
}

fn resident_bytes() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

/// Samples across two doublings, so that no lucky load decides the figure.
fn footprint<T: Item>(make: impl Fn(&[u8]) -> T) {
    let (idle, mut table) = (resident_bytes(), Table::default());
    let (mut resident, mut buckets) = (Vec::new(), Vec::new());
    for count in 1..=1_200_000 {
        let item = make(&key(count));
        table.insert(hash::of(item.key()), item);
        if count >= 300_000 && count % 10_000 == 0 {
            resident.push((resident_bytes() - idle) / f64::from(count));
            buckets.push(table.memory_usage() as f64 / f64::from(count));
        }
    }
    while !table.free_some(&mut 1000) {}
    heap::purge(SHARD);
    while heap::keep_up(SHARD) != heap::Upkeep::Done {}
    let kept = (resident_bytes() - idle) / 1e6;
    let (resident, buckets) = (mean_and_max(&resident), mean_and_max(&buckets));
    println!("resident {resident}, table {buckets}, {kept:.1} MB left after a flush");
}

/// Shows whether a heap reuses what another thread has freed.
fn refill_after_foreign_frees() {
    let idle = resident_bytes();
    let table = filled(None);
    let first = resident_bytes() - idle;
    thread::spawn(move || drop(table)).join().unwrap();
    let _table = filled(None);
    println!("resident {:.2} times the first fill", (resident_bytes() - idle) / first);
}

fn mean_and_max(bytes: &[f64]) -> String {
    let mean = bytes.iter().sum::<f64>() / bytes.len() as f64;
    format!("{mean:.1} B (at most {:.1})", bytes.iter().copied().fold(0.0, f64::max))
}

/// Prints the best of five runs, since other load on the machine only ever adds time.
fn report<S>(name: &str, mut prepare: impl FnMut() -> S, mut run: impl FnMut(&mut S)) {
    let mut best = Duration::MAX;
    for _ in 0..5 {
        let (mut state, start) = (prepare(), Instant::now());
        run(&mut state);
        best = best.min(start.elapsed());
    }
    println!("{name:28}{:6.1} ns a key", best.as_nanos() as f64 / f64::from(KEYS));
}

fn filled(deadline: Option<UnixMillis>) -> KeyTable {
    let mut table = KeyTable::default();
    for key in (0..KEYS).map(key) {
        table.insert(hash::of(&key), Str::entry(&key, &VALUE, deadline));
    }
    table
}

/// Runs `operation` on `KEYS` random keys from `first` on, prefetching a batch at a time.
fn batched(table: &mut KeyTable, first: u32, operation: impl Fn(&mut KeyTable, u64, &[u8])) {
    let mut rng = Rng::with_seed(1);
    for _ in 0..KEYS as usize / BATCH {
        let keys: [_; BATCH] = std::array::from_fn(|_| key(first + rng.u32(..KEYS)));
        let hashes = keys.each_ref().map(|key| hash::of(key));
        hashes.iter().for_each(|&hash| table.prefetch_bucket(hash, b""));
        hashes.iter().for_each(|&hash| table.prefetch_entry(hash, b""));
        keys.iter().zip(hashes).for_each(|(key, hash)| operation(table, hash, key));
    }
}

fn get(table: &mut KeyTable, hash: u64, key: &[u8]) {
    let value = table.find(hash, key).map(|position| Str::view(table.at(position)).bytes());
    black_box(value.and_then(<[u8]>::last).copied());
}

fn overwrite(table: &mut KeyTable, hash: u64, key: &[u8]) {
    let position = table.find(hash, key).unwrap();
    Str::view_mut(table.at_mut(position)).set(black_box(&VALUE));
}

fn speed() {
    report("insert", KeyTable::default, |table| *table = filled(None));
    let table = &mut filled(None);
    let seeded = || Rng::with_seed(1);
    report("look up, one by one", seeded, |rng| {
        (0..KEYS).map(|_| key(rng.u32(..KEYS))).for_each(|key| get(table, hash::of(&key), &key));
    });
    report("look up, batched", || 0, |first| batched(table, *first, get));
    report("look up absent, batched", || KEYS, |first| batched(table, *first, get));
    report("overwrite, batched", || 0, |first| batched(table, *first, overwrite));
    report("random pick", seeded, |rng| (0..KEYS).for_each(|_| _ = black_box(table.random(rng))));
    let read = |entry: &Entry| _ = black_box(entry.key().len());
    report("walk", || (), |()| table.iter().for_each(read));
    let scan = |cursor: &mut u64| {
        *cursor = table.scan(0, read);
        while *cursor != 0 {
            *cursor = table.scan(*cursor, read);
        }
    };
    report("scan", || 0, scan);
    let expire = |table: &mut KeyTable| {
        while table.remove_expired(UnixMillis(2), &mut 1000, drop) {}
        assert!(table.is_empty());
    };
    report("expire", || filled(Some(UnixMillis(1))), expire);
    single_inserts();
}

fn single_inserts() {
    let (mut table, mut nanos) = (KeyTable::default(), Histogram::<u64>::new(2).unwrap());
    for key in (0..4 * KEYS).map(key) {
        let start = Instant::now();
        table.insert(hash::of(&key), Str::entry(&key, &VALUE, None));
        nanos.record(start.elapsed().as_nanos() as u64).unwrap();
    }
    let [typical, rare, worst] = [0.999, 0.9999, 1.0].map(|q| nanos.value_at_quantile(q) / 1000);
    println!("one insert of 4 million: 99.9% {typical} µs, 99.99% {rare} µs, worst {worst} µs");
}
