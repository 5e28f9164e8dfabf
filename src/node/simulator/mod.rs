//! Drives several cores in one thread, choosing from a seed which of them moves next.
//!
//! Each run's replies and journal must equal those of the same commands run on one shard in log
//! order, and that order must respect real time. `SLOTWISE_SEED` repeats one seed, and
//! `SLOTWISE_SEEDS` sets how many are tried.

mod deployment;
mod disk;
mod instance;
mod network;
mod oracle;
mod power_cuts;
mod queues;
mod recorder;
mod solo;
mod stand_in;
mod workload;
mod world;

use std::panic::catch_unwind;

use self::workload::Mix;
use self::world::World;
use crate::base::fault::{Fault, INJECTED};

fn strings(seed: u64) {
    oracle::check(&World::new(seed).run(&mut { Mix::STRINGS }));
}

fn scripts(seed: u64) {
    oracle::check(&World::new(seed).run(&mut { Mix::SCRIPTS }));
}

fn caches(seed: u64) {
    oracle::check(&World::new(seed).run(&mut { Mix::CACHES }));
}

fn queues(seed: u64) {
    let mut scenario = queues::Queues::default();
    let history = World::new(seed).run(&mut scenario);
    scenario.check(&history);
}

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

fn try_seeds(simulate: fn(u64)) {
    try_some_seeds(300, simulate);
}

fn try_some_seeds(count: u64, simulate: fn(u64)) {
    let seeds = match number_from("SLOTWISE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_from("SLOTWISE_SEEDS").unwrap_or(count),
    };
    for seed in seeds {
        assert!(catch_unwind(|| simulate(seed)).is_ok(), "repeat with SLOTWISE_SEED={seed}");
    }
}

fn assert_caught(simulate: fn(u64), faults: &[Fault]) {
    for &fault in faults {
        INJECTED.set(Some(fault));
        let is_caught = (0..1000).any(|seed| catch_unwind(|| simulate(seed)).is_err());
        assert!(is_caught, "{fault:?} went unnoticed");
    }
}

#[test]
fn every_interleaving_is_one_serial_history() {
    try_seeds(strings);
}

#[test]
fn scripts_and_functions_keep_their_place_in_the_history() {
    try_seeds(scripts);
}

#[test]
fn invalidations_keep_their_place_among_replies() {
    try_seeds(caches);
}

#[test]
fn each_broken_rule_of_scripts_transactions_and_pushes_is_caught() {
    assert_caught(scripts, &[Fault::ScriptTrustsKeys, Fault::ExecIgnoresWatchedShards]);
    assert_caught(caches, &[Fault::PushOvertakesReply]);
}

#[test]
fn waiters_are_served_in_turn_and_no_element_is_lost() {
    try_seeds(queues);
}

#[test]
fn each_broken_rule_of_waiting_is_caught() {
    assert_caught(
        queues,
        &[
            Fault::WaiterJumpsQueue,
            Fault::TimeoutWithoutRetry,
            Fault::TimeoutAfterServing,
            Fault::BlockingNotLast,
        ],
    );
}

#[test]
fn each_broken_rule_of_order_is_caught() {
    assert_caught(
        strings,
        &[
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
        ],
    );
}

#[test]
fn a_power_cut_leaves_one_moment_and_no_older_than_the_policy_allows() {
    try_some_seeds(12, power_cuts::appending);
}

#[test]
fn a_snapshot_is_of_its_moment_and_never_damages_the_last() {
    try_some_seeds(12, power_cuts::saving);
}

#[test]
fn a_failing_disk_refuses_writes_and_then_loses_none() {
    try_some_seeds(12, power_cuts::failing);
}

#[test]
fn replicas_converge_and_never_join_two_histories() {
    try_some_seeds(40, deployment::run);
}

#[test]
fn each_broken_rule_of_resynchronization_is_caught() {
    assert_caught(deployment::run, &[Fault::PromotionKeepsId, Fault::ResyncPastFork]);
}
