use fastrand::Rng;

use super::*;
use crate::storage::model::*;

const LIMITS: PackedLimits = PackedLimits { entries: 128, string_len: 64 };

/// Scores and members, in order.
type Model = Vec<(f64, Vec<u8>)>;

fn assert_same(entry: &Entry, model: &Model) {
    let set = SortedSet::view(entry);
    assert_eq!(set.len(), model.len());
    assert!(set.iter().eq(model.iter().map(|(score, member)| (&member[..], *score))));
    set.indexed().map(|set| set.tree().audit());
}

fn filled(scores: impl Iterator<Item = u32>) -> Entry {
    let mut entry = SortedSet::empty(b"key");
    for (name, score) in scores.enumerate() {
        SortedSet::view_mut(&mut entry).update(&name.to_le_bytes(), LIMITS, |_| Some(score.into()));
    }
    entry
}

fn score() -> impl Strategy<Value = f64> {
    let (small, large) = (any::<i8>().prop_map(f64::from), any::<i64>().prop_map(|it| it as f64));
    prop_oneof![2 => select(&[f64::INFINITY, -0.0]), 1 => small, 1 => -0.5..0.5, 1 => large]
}

/// The bits of `turns` say from which end each pair is read.
fn check_reads(set: &SortedSet, model: &Model, [low, high]: [f64; 2], count: usize, turns: usize) {
    let ranks = set.ranks_between(Boundary::AfterScore(low), Boundary::BeforeScore(high));
    let start = model.partition_point(|(score, _)| *score <= low);
    assert_eq!(ranks, start..model.partition_point(|(score, _)| *score < high).max(start));

    let ranks = start..model.len().min(start + count);
    let mut expected = model[ranks.clone()].iter().map(|(score, member)| (&member[..], *score));
    let mut pairs = set.range(ranks);
    for turn in 0..=pairs.len() {
        match turns >> (turn % 7) & 1 == 0 {
            true => assert_eq!(pairs.next(), expected.next()),
            false => assert_eq!(pairs.next_back(), expected.next_back()),
        }
    }
}

#[test]
fn edits_match_a_sorted_vector_and_leave_copies_alone() {
    for (names, longest, steps, depth) in
        [(100_usize, 8, 1500, 0), (200, 300, 1500, 2), (5000, 8, 9000, 3)]
    {
        let (edit, mut deepest) = ((0..8, 0..names, [score(), score()], 0..100_usize), 0);
        for_all(3, many(edit, ..steps), |edits| {
            let (mut entry, mut model) = (SortedSet::empty(b"key"), Model::new());
            let mut copy = (entry.duplicate(b"copy"), Model::new());
            for (step, &(operation, name, scores, count)) in edits.iter().enumerate() {
                let set = SortedSet::view_mut(&mut entry);
                let member = format!("{name:0width$}", width = name * 7 % longest).into_bytes();
                let rank = model.iter().position(|(_, other)| *other == member);
                assert_eq!(set.rank(&member), rank.map(|rank| (rank, model[rank].0)));
                match operation {
                    0 => assert_eq!(set.remove(&member), rank.map(|at| model.remove(at)).is_some()),
                    1 => check_reads(set, &model, scores, count, name),
                    2 if step > edits.len() * 3 / 4 => {
                        let start = name % (model.len() + 1);
                        set.remove_ranks(start..model.len().min(start + count));
                        model.drain(start..model.len().min(start + count));
                    }
                    _ => {
                        let (old, pair) = (rank.map(|at| model.remove(at).0), (scores[0], member));
                        set.update(&pair.1, LIMITS, |seen| (seen == old).then_some(pair.0));
                        model.insert(model.partition_point(|other| *other < pair), pair);
                    }
                }
                if step % 100 == 0 || step + 1 == edits.len() {
                    deepest = set.indexed().map_or(0, |set| set.tree().audit()).max(deepest);
                    assert_same(&entry, &model);
                    assert_same(&copy.0, &copy.1);
                    copy = (entry.duplicate(b"copy"), model.clone());
                }
            }
            SortedSet::view_mut(&mut entry).remove_ranks(0..model.len());
            assert_same(&entry, &Model::new());
        });
        assert_eq!(deepest, depth);
    }
}

#[test]
fn the_tree_stays_compact_in_any_order_of_insertion() {
    const LEN: u32 = 20_000;
    let mut rng = Rng::with_seed(2);
    let orders: [&mut dyn FnMut(u32) -> u32; 4] =
        [&mut |n| n, &mut |n| LEN - n, &mut |n| n % 10 * LEN + n, &mut |_| rng.u32(..)];
    for order in orders {
        let entry = filled((0..LEN).map(order));
        let bytes = SortedSet::view(&entry).indexed().unwrap().tree().memory_usage();
        assert!(bytes < 13 * LEN as usize, "{bytes}");
    }
}

#[test]
fn removing_most_ranks_leaves_the_rest_in_the_index() {
    for ranks in [0..9000, 500..9500, 1000..10_000] {
        let mut entry = filled(0..10_000);
        let (before, set) = (entry.memory_usage(), SortedSet::view_mut(&mut entry));
        let all = Vec::from_iter(set.iter().map(|(member, score)| (member.to_vec(), score)));
        set.remove_ranks(ranks.clone());
        for (rank, (member, score)) in all.iter().enumerate() {
            assert_eq!(set.score(member), (!ranks.contains(&rank)).then_some(*score));
        }
        assert!(set.iter().count() == 1000 && entry.memory_usage() < before / 7);
    }
}

#[test]
fn a_large_set_is_freed_in_slices_that_spare_its_copy() {
    let mut entry = filled(0..10_000);
    let mut copy = entry.duplicate(b"copy");
    SortedSet::view_mut(&mut copy).remove_ranks(0..5000);
    assert!(entry.is_slow_to_free());
    let slices = (0..).take_while(|_| !entry.free_some(&mut 100)).count();
    assert!(slices > 50, "{slices}");
    drop(entry);
    assert!(
        SortedSet::view(&copy).iter().map(|(_, score)| score).eq((5000..10_000).map(f64::from))
    );
}

#[test]
fn a_set_that_outgrows_its_entry_is_indexed_whatever_the_limits() {
    let unlimited = PackedLimits { entries: usize::MAX, string_len: usize::MAX };
    let names: Vec<_> = (0..70_000_u32).map(u32::to_be_bytes).collect();
    let huge = vec![0; Entry::MAX_INLINE];
    for members in [names.iter().map(|name| &name[..]).collect(), vec![&huge[..]]] {
        let pairs = members.iter().map(|member| (*member, 0.0));
        let entry = SortedSet::entry(b"key", pairs.clone(), unlimited);
        assert_eq!(SortedSet::view(&entry).encoding(), "skiplist");
        assert!(SortedSet::view(&entry).iter().eq(pairs));
    }
}
