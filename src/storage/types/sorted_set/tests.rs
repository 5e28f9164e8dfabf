use fastrand::Rng;

use super::*;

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

fn random_score(rng: &mut Rng) -> f64 {
    [f64::INFINITY, -0.0, rng.i8(..).into(), rng.f64() - 0.5, rng.i64(..) as f64][rng.usize(..5)]
}

fn check_reads(set: &SortedSet, model: &Model, rng: &mut Rng) {
    let (low, high) = (random_score(rng), random_score(rng));
    let ranks = set.ranks_between(Cut::AfterScore(low), Cut::BeforeScore(high));
    let start = model.partition_point(|(score, _)| *score <= low);
    assert_eq!(ranks, start..model.partition_point(|(score, _)| *score < high).max(start));

    let ranks = start..model.len().min(start + rng.usize(..100));
    let mut expected = model[ranks.clone()].iter().map(|(score, member)| (&member[..], *score));
    let mut pairs = set.range(ranks);
    for _ in 0..=pairs.len() {
        match rng.bool() {
            true => assert_eq!(pairs.next(), expected.next()),
            false => assert_eq!(pairs.next_back(), expected.next_back()),
        }
    }
}

#[test]
fn edits_match_a_sorted_vector_and_leave_copies_alone() {
    let mut rng = Rng::with_seed(1);
    for (names, longest, steps, depth) in
        [(100, 8, 2000, 0), (200, 300, 2000, 2), (5000, 8, 9000, 3)]
    {
        let (mut entry, mut model) = (SortedSet::empty(b"key"), Model::new());
        let (mut copy, mut deepest) = ((entry.duplicate(b"copy"), Model::new()), 0);
        for step in 0..steps {
            let set = SortedSet::view_mut(&mut entry);
            let name = rng.usize(..names);
            let member = format!("{name:0width$}", width = name * 7 % longest).into_bytes();
            let rank = model.iter().position(|(_, other)| *other == member);
            assert_eq!(set.rank(&member), rank.map(|rank| (rank, model[rank].0)));
            let is_shrinking = step > steps * 3 / 4;
            match rng.u8(..8) {
                0 => assert_eq!(set.remove(&member), rank.map(|at| model.remove(at)).is_some()),
                1 => check_reads(set, &model, &mut rng),
                2 if is_shrinking => {
                    let start = rng.usize(..=model.len());
                    let ranks = start..model.len().min(start + rng.usize(..90));
                    set.remove_ranks(ranks.clone());
                    model.drain(ranks);
                }
                _ => {
                    let (old, new) = (rank.map(|at| model.remove(at).0), random_score(&mut rng));
                    set.update(&member, LIMITS, |seen| (seen == old).then_some(new));
                    let pair = (new, member);
                    model.insert(model.partition_point(|other| *other < pair), pair);
                }
            }
            if step % 100 == 0 {
                deepest = set.indexed().map_or(0, |set| set.tree().audit()).max(deepest);
                assert_same(&entry, &model);
                assert_same(&copy.0, &copy.1);
                copy = (entry.duplicate(b"copy"), model.clone());
            }
        }
        assert_eq!(deepest, depth);
        SortedSet::view_mut(&mut entry).remove_ranks(0..model.len());
        assert_same(&entry, &Model::new());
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
