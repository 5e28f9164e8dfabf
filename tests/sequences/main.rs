//! Seeded sequences of commands, run in process. `fuzz/` runs the same harness on mutated ones.

mod harness;

use std::panic::catch_unwind;

use fastrand::Rng;
use harness::{Checks, support};
use slotwise::base;

#[test]
fn shard_counts_agree_and_files_restore_the_data() {
    let seeds = std::env::var("SLOTWISE_SEEDS").map_or(150, |text| text.parse().unwrap());
    let mut checked_fully = 0;
    for seed in 0..seeds {
        let sequence = harness::generate(&mut Rng::with_seed(seed), 100);
        let checks = catch_unwind(|| harness::run(&sequence));
        let checks =
            checks.unwrap_or_else(|_| panic!("on:\n{}", String::from_utf8_lossy(&sequence)));
        checked_fully += u64::from(checks == Checks::All);
    }
    assert!(checked_fully > seeds / 2, "only {checked_fully} sequences could be compared");
}
