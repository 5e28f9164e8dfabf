use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

#[test]
fn removes_exactly_the_keys_that_are_due() {
    for (seed, range) in [(1, 10), (2, 600), (3, 6000)] {
        let mut rng = Rng::with_seed(seed);
        let (mut table, mut model) = (KeyTable::default(), BTreeMap::new());
        for now in 0..150 {
            // The last third only lets time pass, so that the table shrinks under the sweep.
            for _ in 0..if now < 100 { range / 20 + 2 } else { 0 } {
                let n = rng.u32(..range);
                let deadline = (rng.u32(..8) > 0).then(|| now + rng.i64(-2..40));
                model.insert(n, deadline);
                match (find(&table, n), rng.u32(..3)) {
                    (None, _) => _ = insert(&mut table, n, deadline),
                    (Some(at), 0) => table.set_deadline(at, deadline.map(UnixMillis)),
                    (Some(at), 1) => _ = table.replace(at, entry(n, deadline)),
                    (Some(at), _) => _ = model.remove(&number(&table.remove(at))),
                }
            }
            let mut budget = if now % 10 == 9 { usize::MAX } else { rng.usize(..1500) };
            let more = table.remove_expired(UnixMillis(now), &mut budget, |entry| {
                assert!(model.remove(&number(&entry)).flatten().unwrap() < now);
            });

            let deadlines = Vec::from_iter(model.values().flatten().copied());
            let (earliest, bound) = (deadlines.iter().min(), table.earliest_deadline());
            assert_eq!((table.len(), table.volatile_len()), (model.len(), deadlines.len()));
            assert_eq!(bound.is_some(), earliest.is_some());
            assert!(bound <= earliest.copied().map(UnixMillis));
            assert!(budget == 0 || !more && bound.is_none_or(|bound| bound.0 >= now));
            let average = deadlines.iter().sum::<i64>().checked_div(deadlines.len() as i64);
            assert_eq!(table.average_deadline(), average.map(UnixMillis));
        }
        assert_eq!(table.volatile_len(), 0);
    }
}

/// How many keys a sweep without a limit removes, and how much budget it takes.
fn sweep(table: &mut KeyTable, now: i64) -> (usize, usize) {
    let (mut budget, mut removed) = (usize::MAX, 0);
    table.remove_expired(UnixMillis(now), &mut budget, |_| removed += 1);
    (removed, usize::MAX - budget)
}

#[test]
fn a_key_lives_through_the_millisecond_of_its_deadline() {
    let mut table = filled(1, |_| Some(10));
    assert_eq!(sweep(&mut table, 10), (0, 0));
    assert_eq!(sweep(&mut table, 11).0, 1);
}

#[test]
fn one_due_key_among_many_costs_one_segment() {
    let mut table = filled(20_000, |n| Some(if n == 77 { 10 } else { i64::MAX }));
    let (removed, cost) = sweep(&mut table, 20);
    assert!(removed == 1 && cost < 1500, "{removed} removed for {cost}");
    assert_eq!(sweep(&mut table, 30), (0, 0));
}

#[test]
fn keys_without_a_deadline_are_not_read() {
    let mut table = filled(20_000, |n| (n % 100 == 0).then_some(10));
    let (removed, cost) = sweep(&mut table, 20);
    assert!(removed == 200 && cost < 2000, "{removed} removed for {cost}");
}

#[test]
fn asks_for_more_time_only_while_much_is_due() {
    for (one_in, more) in [(2, true), (100, false)] {
        let mut table = filled(20_000, |n| Some(if n % one_in == 0 { 10 } else { 1000 }));
        assert_eq!(table.remove_expired(UnixMillis(20), &mut 2000, drop), more);
        assert!(table.len() > 18_000 && table.earliest_deadline() == Some(UnixMillis(10)));
    }
}
