//! Seeded sequences of commands, run in process. `fuzz/` runs the same harness on mutated ones.

mod harness;

use std::panic::catch_unwind;

use fastrand::Rng;
use harness::{Checks, support};
use slotwise::protocol::spec::Flag;
use slotwise::{base, commands};

#[test]
fn shard_counts_agree_and_files_restore_the_data() {
    check(150, |sequence| sequence);
}

/// With several shards nearly every write is made, undone and made again. With one it is made once.
#[test]
fn writes_that_are_undone_leave_no_trace() {
    check(100, |sequence| {
        let lines = String::from_utf8(sequence).unwrap();
        let lines =
            lines.lines().enumerate().map(|(number, line)| in_straying_script(number, line));
        let unpacked =
            ["hash-max-listpack-entries", "set-max-listpack-entries", "list-max-listpack-size"];
        let unpacked = unpacked.map(|directive| format!("CONFIG SET {directive} 1\n"));
        String::from_iter(unpacked.into_iter().chain(lines)).into()
    });
}

fn in_straying_script(number: usize, line: &str) -> String {
    let words = base::words::split(line.as_bytes()).unwrap_or_default();
    let [name, key, ..] = &words[..] else { return format!("{line}\n") };
    let mut rows = commands::table().rows.iter();
    let row = rows.find(|row| row.full_name.as_bytes().eq_ignore_ascii_case(name));
    // The harness must see a filter's size, to keep it small.
    let may_be_huge =
        ["BF.RESERVE", "BF.INSERT"].iter().any(|it| it.as_bytes().eq_ignore_ascii_case(name));
    if may_be_huge || !row.is_some_and(|row| row.flags.has(Flag::Write)) {
        return format!("{line}\n");
    }
    // The number makes each a new script, of which the server has learnt nothing.
    let script = "local reply = redis.pcall(unpack(ARGV)) \
        redis.call('EXISTS', 's', 't', 'u', 'v', 'w', 'x', 'y', 'z') return reply";
    format!("EVAL \"{script} --{number}\" 1 {} {line}\n", base::words::quote(key))
}

fn check(seeds: u64, change: impl Fn(Vec<u8>) -> Vec<u8>) {
    let seeds = std::env::var("SLOTWISE_SEEDS").map_or(seeds, |text| text.parse().unwrap());
    let mut checked_fully = 0;
    for seed in 0..seeds {
        let sequence = change(harness::generate(&mut Rng::with_seed(seed), 100));
        let checks = catch_unwind(|| harness::run(&sequence));
        let checks =
            checks.unwrap_or_else(|_| panic!("on:\n{}", String::from_utf8_lossy(&sequence)));
        checked_fully += u64::from(checks == Checks::All);
    }
    assert!(checked_fully > seeds / 2, "only {checked_fully} sequences could be compared");
}
