//! Runs sequences of operations against a plain model, and shrinks a sequence that fails.

use std::cell::RefCell;

pub use proptest::collection::vec as many;
pub use proptest::prelude::{Strategy, any, prop_oneof};
pub use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Calls `test` with the same `cases` values on every run. It fails by panicking.
pub fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl FnMut(S::Value)) {
    let (rng_seed, test) = (RngSeed::Fixed(1), RefCell::new(test));
    let limits = Config { max_shrink_iters: 100_000, max_shrink_time: 60_000, ..Config::default() };
    let config = Config { cases, rng_seed, failure_persistence: None, ..limits };
    let result = TestRunner::new(config).run(&strategy, |value| {
        test.borrow_mut()(value);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}

/// One byte, repeated.
pub fn filler(len: impl Strategy<Value = usize>) -> impl Strategy<Value = Vec<u8>> {
    (1..=u8::MAX, len).prop_map(|(byte, len)| vec![byte; len])
}

/// An integer of any width, in decimal.
pub fn digits() -> impl Strategy<Value = Vec<u8>> {
    (any::<i64>(), 0..64_u32).prop_map(|(number, shift)| (number >> shift).to_string().into())
}
