//! Drives several cores in one thread, choosing from a seed which of them moves next.
//!
//! Each run's replies and journal must equal those of the same commands run on one shard in log
//! order, and that order must respect real time. `SLOTWISE_SEED` repeats one seed, and
//! `SLOTWISE_SEEDS` sets how many are tried.

mod deployment;
mod disk;
mod history;
mod instance;
mod listeners;
mod listings;
mod moves;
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
use crate::base::fault::{Fault, INJECTED, complaint_of};

fn simulate(mut mix: Mix, seed: u64) {
    let history = World::run(seed, &mut mix);
    // The oracle's own server must be sound.
    INJECTED.set(None);
    oracle::check(&history);
}

fn queues(seed: u64) {
    let mut scenario = queues::Queues::default();
    let history = World::run(seed, &mut scenario);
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

/// Each fault comes with words from the complaint of the check that is meant to catch it. No other
/// panic counts.
fn assert_caught(simulate: fn(u64), faults: &[(Fault, &str)]) {
    for &(fault, meant) in faults {
        let mut complaints = (0..300).filter_map(|seed| {
            INJECTED.set(Some(fault));
            complaint_of(|| simulate(seed))
        });
        assert!(complaints.any(|it| it.contains(meant)), "{fault:?} never led to: {meant}");
    }
}

const WRONG_OUTPUT: &str = "is not the serial one";
const WRONG_JOURNAL: &str = "the journal is not the serial history";
const STRANDED: &str = "is stranded";
const CHANGED_IN_PAUSE: &str = "data changed in a pause";

#[test]
fn every_interleaving_is_one_serial_history() {
    try_seeds(|seed| simulate(Mix::STRINGS, seed));
}

#[test]
fn every_data_type_keeps_one_serial_history() {
    try_seeds(|seed| simulate(Mix::TYPES, seed));
}

#[test]
fn scripts_and_functions_keep_their_place_in_the_history() {
    try_seeds(|seed| simulate(Mix::SCRIPTS, seed));
}

#[test]
fn invalidations_keep_their_place_among_replies() {
    try_seeds(|seed| simulate(Mix::CACHES, seed));
}

#[test]
fn changes_of_listeners_and_surveys_keep_their_place_in_the_history() {
    try_seeds(|seed| simulate(listeners::VISITS, seed));
}

#[test]
fn keys_in_steps_keeps_its_place_in_the_history() {
    try_seeds(|seed| simulate(listings::MIX, seed));
}

#[test]
fn each_broken_rule_of_listings_is_caught() {
    assert_caught(
        |seed| simulate(listings::MIX, seed),
        &[(Fault::ListingMissesChanges, WRONG_OUTPUT), (Fault::PushOvertakesListing, WRONG_OUTPUT)],
    );
}

#[test]
fn visits_hold_no_meeting() {
    try_some_seeds(30, listeners::without_meetings);
}

#[test]
fn every_shard_forgets_a_listener_that_has_hung_up() {
    try_seeds(|seed| _ = World::run(seed, &mut listeners::Departures));
}

#[test]
fn invalidations_are_sent_before_their_writers_reply() {
    try_seeds(listeners::invalidations);
}

#[test]
fn each_broken_rule_of_visits_and_invalidations_is_caught() {
    assert_caught(
        |seed| simulate(listeners::VISITS, seed),
        &[
            (Fault::ListenersReadAhead, WRONG_OUTPUT),
            (Fault::VisitOvertakesTail, WRONG_OUTPUT),
            (Fault::SurveyEndsEarly, WRONG_OUTPUT),
        ],
    );
    assert_caught(
        listeners::invalidations,
        &[(Fault::ReplyOvertakesInvalidation, "has overtaken")],
    );
}

#[test]
fn evictions_and_refusals_for_memory_keep_their_place_in_the_history() {
    try_seeds(|seed| simulate(Mix::EVICTIONS, seed));
}

#[test]
fn nothing_changes_in_a_pause() {
    try_seeds(|seed| simulate(Mix::PAUSES, seed));
}

#[test]
fn what_is_refused_behind_a_busy_script_has_no_effect() {
    try_seeds(|seed| simulate(Mix::BUSY_SCRIPTS, seed));
}

#[test]
fn each_broken_rule_of_scripts_transactions_and_pushes_is_caught() {
    assert_caught(
        |seed| simulate(Mix::SCRIPTS, seed),
        &[
            (Fault::ScriptTrustsKeys, WRONG_OUTPUT),
            (Fault::ExecIgnoresWatchedShards, WRONG_OUTPUT),
            (Fault::TrialKeepsWrites, WRONG_OUTPUT),
            (Fault::TrialKeepsEffects, WRONG_JOURNAL),
            (Fault::TrialIsOvertaken, WRONG_OUTPUT),
            (Fault::LibraryStatePerShard, WRONG_OUTPUT),
            (Fault::TrialKeepsLibraryState, WRONG_OUTPUT),
            (Fault::SettingsChangeOutOfOrder, WRONG_OUTPUT),
        ],
    );
    assert_caught(
        |seed| simulate(Mix::CACHES, seed),
        &[(Fault::PushOvertakesReply, WRONG_OUTPUT), (Fault::TrialIsObserved, WRONG_OUTPUT)],
    );
    assert_caught(
        |seed| simulate(Mix::BUSY_SCRIPTS, seed),
        &[(Fault::WithdrawsSplitWrite, WRONG_JOURNAL)],
    );
}

#[test]
fn each_broken_rule_of_eviction_is_caught() {
    assert_caught(
        |seed| simulate(Mix::EVICTIONS, seed),
        &[
            (Fault::RefusalPerShard, WRONG_JOURNAL),
            (Fault::EvictionAnnouncedLate, WRONG_OUTPUT),
            (Fault::EvictsInPause, CHANGED_IN_PAUSE),
        ],
    );
}

#[test]
fn waiters_are_served_in_turn_and_no_element_is_lost() {
    try_seeds(queues);
}

#[test]
fn waiters_are_served_as_on_one_shard() {
    try_seeds(|seed| simulate(Mix::WAITERS, seed));
}

#[test]
fn split_transactions_are_atomic() {
    try_seeds(|seed| simulate(Mix::TRANSACTIONS, seed));
}

#[test]
fn each_broken_rule_of_split_transactions_is_caught() {
    assert_caught(
        |seed| simulate(Mix::TRANSACTIONS, seed),
        &[
            (Fault::SplitsWatchedTransaction, WRONG_OUTPUT),
            (Fault::ServesBetweenParts, WRONG_OUTPUT),
        ],
    );
}

#[test]
fn each_broken_rule_of_waiting_is_caught() {
    assert_caught(
        queues,
        &[
            (Fault::WriteIgnoresLinks, "sleeps on"),
            (Fault::TimeoutAfterServing, "a reply too many"),
            (Fault::BlockingNotLast, "was answered with"),
        ],
    );
    assert_caught(
        |seed| simulate(Mix::WAITERS, seed),
        &[(Fault::WriteIgnoresLinks, WRONG_OUTPUT), (Fault::LinksDoNotChain, "is not the serial")],
    );
}

#[test]
fn each_broken_rule_of_order_is_caught() {
    assert_caught(
        |seed| simulate(Mix::STRINGS, seed),
        &[
            (Fault::ExpiryOutsideLog, WRONG_JOURNAL),
            (Fault::LenderRunsOn, WRONG_OUTPUT),
            (Fault::ClockPerShard, WRONG_OUTPUT),
            (Fault::TimeGoesBack, "time went back in the log"),
            (Fault::ClockStepIgnored, "time has left the clock"),
            (Fault::TwoInFlight, WRONG_OUTPUT),
            (Fault::FullLogStopsCore, "the cores never come to rest"),
            (Fault::LappedRoundIsLost, STRANDED),
            (Fault::CommitOutOfOrder, WRONG_JOURNAL),
            (Fault::EffectsInRunOrder, WRONG_JOURNAL),
            (Fault::ReadIgnoresFile, "ahead of the journal"),
            (Fault::AnswersWriterEarly, "ahead of the journal"),
            (Fault::CallOffForgetsSession, WRONG_OUTPUT),
            (Fault::StaleRoundRuns, WRONG_OUTPUT),
            (Fault::NoSleepRecheck, STRANDED),
        ],
    );
}

#[test]
fn a_power_cut_leaves_one_moment_and_no_older_than_the_policy_allows() {
    try_some_seeds(12, power_cuts::appending);
}

#[test]
fn a_reply_that_does_not_wait_for_the_file_is_caught() {
    assert_caught(power_cuts::appending, &[(Fault::ReplyBeforeFile, "or later")]);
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
fn a_replica_that_plans_past_a_stale_round_is_caught() {
    assert_caught(deployment::run, &[(Fault::PlansAheadOfStaleRound, "two histories have joined")]);
}

#[test]
fn each_broken_rule_of_resynchronization_is_caught() {
    let joined = "two histories have joined";
    assert_caught(
        deployment::run,
        &[(Fault::PromotionKeepsId, joined), (Fault::ResyncPastFork, joined)],
    );
}
