#![no_main]

#[path = "../../tests/sequences/harness/mod.rs"]
mod harness;

use fastrand::Rng;
use harness::support;
use slotwise::base;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    harness::run(data);
});

// Changing bytes alone would seldom arrive at a valid command, so half the mutations insert some.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, capacity: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if rng.bool() {
        return libfuzzer_sys::fuzzer_mutate(data, len, capacity);
    }
    let (count, chosen) = (rng.usize(1..40), rng.usize(..=len));
    let at = data[..chosen].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let longer = [&data[..at], &harness::generate(&mut rng, count), &data[at..len]].concat();
    let len = longer.len().min(capacity);
    data[..len].copy_from_slice(&longer[..len]);
    len
});
