//! Drives several cores in one thread, choosing from a seed which of them moves next.
//!
//! Each run's replies and journal must equal those of the same commands run on one shard in log
//! order, and that order must respect real time. `SLOTWISE_SEED` repeats one seed, and
//! `SLOTWISE_SEEDS` sets how many are tried.

mod oracle;
mod solo;
mod stand_in;
mod workload;
mod world;

use std::panic::catch_unwind;

use crate::base::fault::{Fault, INJECTED};

fn simulate(seed: u64) {
    oracle::check(&world::World::new(seed).run());
}

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

#[test]
fn every_interleaving_is_one_serial_history() {
    let seeds = match number_from("SLOTWISE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_from("SLOTWISE_SEEDS").unwrap_or(300),
    };
    for seed in seeds {
        assert!(catch_unwind(|| simulate(seed)).is_ok(), "repeat with SLOTWISE_SEED={seed}");
    }
}

#[test]
fn each_broken_rule_is_caught() {
    for fault in [
        Fault::ExpiryOutsideLog,
        Fault::LenderRunsOn,
        Fault::AcknowledgeEarly,
        Fault::ClockPerShard,
        Fault::TimeGoesBack,
        Fault::TwoInFlight,
        Fault::FullLogStopsCore,
        Fault::IdleShardIgnoresCommit,
        Fault::CommitOutOfOrder,
        Fault::EffectsInRunOrder,
        Fault::ReplyBeforeCommit,
        Fault::StaleRoundRuns,
        Fault::NoSleepRecheck,
    ] {
        INJECTED.set(Some(fault));
        let is_caught = (0..300).any(|seed| catch_unwind(|| simulate(seed)).is_err());
        assert!(is_caught, "{fault:?} went unnoticed");
    }
}
