use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::storage::model::*;
use crate::storage::table::CURSOR_BITS;

fn scan_order(table: &KeyTable) -> Vec<u32> {
    let (mut order, mut cursor) = (Vec::new(), 0);
    loop {
        cursor = table.scan(cursor, |entry| order.push(number(entry)));
        if cursor == 0 {
            return order;
        }
    }
}

fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn an_empty_table_has_nothing_and_allocates_nothing() {
    let table = KeyTable::default();
    table.prefetch_bucket(7, b"");
    table.prefetch_entry(7, b"");
    assert_eq!((table.memory_usage(), find(&table, 7)), (0, None));
    assert_eq!(table.random(&mut Rng::with_seed(1)), None);
    assert_eq!(table.scan(12345, |_| panic!("there are no entries")), 0);
}

#[test]
fn behaves_as_a_set_through_growth_and_shrinkage() {
    for range in [12, 200, 1500, 12_000_u32] {
        let phase = || many((0..100, 0..range), ..range as usize * 3 + 300);
        let mut largest = 0;
        for_all(3, [(); 5].map(|()| phase()), |phases| {
            let (mut table, mut model) = (KeyTable::default(), BTreeSet::new());
            for (insert_percent, edits) in [90, 50, 3, 70, 0].into_iter().zip(phases) {
                for (percent, n) in edits {
                    if percent >= insert_percent {
                        assert_eq!(remove(&mut table, n).map(|e| number(&e)), model.take(&n));
                    } else if model.insert(n) {
                        assert_eq!(Some(insert(&mut table, n, None)), find(&table, n));
                    }
                }
                assert_eq!(table.len(), model.len());
                largest = table.len().max(largest);
                assert!(sorted(table.iter().map(number).collect()).iter().eq(&model));
                assert!(sorted(scan_order(&table)).iter().eq(&model));
            }
        });
        assert!(largest > range as usize / 2, "{largest} of {range} keys");
    }
}

#[test]
fn a_scan_sees_every_key_that_stays_while_the_table_grows_and_shrinks() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let staying = rng.u32(1..1500);
        let mut end = staying + rng.u32(..2) * 8000;
        let mut table = filled(end, |_| None);
        let (mut unseen, mut cursor, mut goal) = (BTreeSet::from_iter(0..staying), 0, end);
        loop {
            cursor = table.scan(cursor, |entry| _ = unseen.remove(&number(entry)));
            assert!(cursor < 1 << CURSOR_BITS);
            if cursor == 0 {
                break;
            }
            if end == goal && rng.u32(..30) == 0 {
                goal = staying + rng.u32(..2) * rng.u32(..8000);
            }
            for _ in 0..end.abs_diff(goal).min(300) {
                if end < goal {
                    insert(&mut table, end, None);
                    end += 1;
                } else {
                    end -= 1;
                    remove(&mut table, end).unwrap();
                }
            }
        }
        assert_eq!(unseen, BTreeSet::new(), "seed {seed}");
    }
}

#[test]
fn any_cursor_gives_a_small_piece() {
    let (table, mut rng) = (filled(5000, |_| None), Rng::with_seed(5));
    for cursor in [u64::MAX, 1 << CURSOR_BITS].into_iter().chain((0..500).map(|_| rng.u64(..))) {
        let mut visited = 0;
        assert!(table.scan(cursor, |_| visited += 1) < 1 << CURSOR_BITS);
        assert!(visited < 32, "{visited} entries at {cursor}");
    }
}

#[test]
fn removing_in_scan_order_loses_nothing_and_returns_the_memory() {
    let mut table = filled(20_000, |_| None);
    for n in scan_order(&table) {
        assert!(remove(&mut table, n).is_some());
        assert!(table.memory_usage() <= 16_384 + 24 * table.len());
    }
    assert!(table.memory_usage() <= 256, "{} bytes", table.memory_usage());
}

#[test]
fn filling_in_the_order_of_another_table_takes_no_more_room() {
    let mut copy = KeyTable::default();
    for n in scan_order(&filled(20_000, |_| None)) {
        insert(&mut copy, n, None);
        assert!(copy.memory_usage() <= 512 + 15 * copy.len(), "at {} keys", copy.len());
    }
}

#[test]
fn steady_churn_does_not_grow_the_table_without_bound() {
    let mut table = filled(6000, |_| None);
    for n in 0..60_000 {
        remove(&mut table, n).unwrap();
        insert(&mut table, n + 6000, None);
    }
    assert!(table.memory_usage() <= 15 * table.len());
}

#[test]
fn random_picks_are_uniform() {
    // The larger counts have segments of different sizes and depths.
    for count in [3, 40, 1640, 2050] {
        let (table, mut rng) = (filled(count, |_| None), Rng::with_seed(count.into()));
        let mut hits = vec![0.0_f64; count as usize];
        for _ in 0..count * 100 {
            hits[number(table.at(table.random(&mut rng).unwrap())) as usize] += 1.0;
        }
        let chi_squared: f64 = hits.iter().map(|hits| (hits - 100.0).powi(2) / 100.0).sum();
        let (mean, deviation) = (f64::from(count), (2.0 * f64::from(count)).sqrt());
        assert!(chi_squared < mean + 5.0 * deviation, "{chi_squared} for {count} keys");
    }
}

#[test]
fn a_flushed_table_is_freed_within_each_budget() {
    let mut table = filled(5000, |_| None);
    for left in (1..50).rev() {
        assert!(!table.free_some(&mut 100));
        assert_eq!(table.len(), left * 100);
    }
    assert!(table.free_some(&mut 100));
    assert_eq!(table.memory_usage(), 0);
}

#[test]
fn a_table_made_for_its_items_hardly_grows_and_shrinks_as_they_go() {
    for count in [0, 1, 129, 918, 919, 30_000] {
        let mut table = KeyTable::expecting(count as usize);
        let empty = table.memory_usage();
        (0..count).for_each(|n| _ = insert(&mut table, n, None));
        assert!(sorted(scan_order(&table)).into_iter().eq(0..count));
        assert!(table.memory_usage() <= empty + empty / 4, "{count}");
        (10..count).for_each(|n| _ = remove(&mut table, n));
        assert!(table.memory_usage() < 1024, "{count}");
    }
}
