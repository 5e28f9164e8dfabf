//! Many shards on a small machine: `cargo bench --bench shards [-- FILTER [MILLISECONDS]]`.
//!
//! Requests sleep instead of computing, so the real ordering code runs many shards wide on two CPUs.
//! That shows which requests wait for each other, and how large rounds are. It is an upper bound.
//! The output ends with the arguments for the model in `benches/log`.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "it drives real servers")]

mod emulation;
mod loads;
mod nap;
mod one_core;
mod server;

use std::env;
use std::process::ExitCode;

use slotwise::storage::heap;

use self::emulation::CONNECTIONS_PER_SHARD;
use self::loads::LOADS;

#[global_allocator]
static HEAP: heap::Allocator = heap::Allocator;

/// How long a request sleeps. It must be far longer than the work around it, or two CPUs fall behind.
const NAP_MILLIS: u64 = 3;
const WIDTHS: [usize; 2] = [8, 32];
const PIPELINES: [usize; 2] = [1, 16];

fn main() -> ExitCode {
    if env::var_os(server::ROLE).is_some() {
        return slotwise::cli::main();
    }
    let mut words = env::args().skip(1).filter(|word| !word.starts_with('-'));
    let filter = words.next().unwrap_or_default();
    let millis = words.next().map_or(NAP_MILLIS, |word| word.parse().expect("whole milliseconds"));
    assert!(millis > 0, "a request must sleep");
    let loads = Vec::from_iter(LOADS.iter().filter(|load| load.name.contains(&filter)));
    assert!(!loads.is_empty(), "no load has {filter} in its name");
    nap::verify();

    let [narrow, wide] = WIDTHS;
    println!(
        "**This is an upper bound.** Requests sleep for {millis} ms instead of computing, so moving cache \
         lines between cores costs next to nothing. Each shard has {CONNECTIONS_PER_SHARD} \
         connections.\n"
    );
    println!(
        "| Load | Pipeline | Times one core, of {narrow} | Of {wide} | Requests in a round, on \
         {narrow} | On {wide} | CPUs busy, on {wide} |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    let mut arguments = String::new();
    for load in loads {
        let costs = load.real.as_ref().map(|real| one_core::measure(load, real, PIPELINES));
        for (at, pipeline) in PIPELINES.into_iter().enumerate() {
            let one = emulation::run(load, 1, pipeline, 1000 * millis).rate;
            let [narrow, wide] =
                WIDTHS.map(|shards| emulation::run(load, shards, pipeline, 1000 * millis));
            println!(
                "| {} | {pipeline} | {:.1} | {:.1} | {:.1} | {:.1} | {:.0}% |",
                load.name,
                narrow.rate / one,
                wide.rate / one,
                narrow.requests_per_round,
                wide.requests_per_round,
                100.0 * wide.busy_share
            );
            let (Some(real), Some(costs)) = (&load.real, &costs) else { continue };
            let one_core::Cost { nanos, journal_bytes } = costs[at];
            let (name, size, shards) = (load.name, wide.requests_per_round, real.shards);
            let waiting = if real.meets { shards - 1 } else { 0 };
            arguments += &format!(
                " \\\n  '{name}, pipeline {pipeline}:{nanos:.0}:{size:.1}:{shards}:{waiting}:{journal_bytes:.0}'"
            );
        }
    }
    println!(
        "\nWhere the CPUs were nearly all busy, this machine was the limit. Then sleep longer."
    );
    if !arguments.is_empty() {
        println!("\nThe model, with these rounds and what real requests cost on one core:\n");
        println!("cargo bench --bench log --{arguments}");
    }
    ExitCode::SUCCESS
}
